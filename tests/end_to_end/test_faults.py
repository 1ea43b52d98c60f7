"""Real processes are killed, starved and cut off. Each recovers by itself, or stops with a clear message."""

import json
import resource
import signal
import socket
import threading
from contextlib import closing, suppress

import pytest
import yaml

from federating import (
    CLASSES,
    assert_stops,
    family,
    gone,
    hashfed,
    hashfed_process,
    owner_files,
    put_codes,
    running_here,
)
from hashfed import CodeSpace, HashfedError
from hashfed_client import Scope, connect
from hashfed_client.identity import read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.gateway import greet
from hashfed_client.link.publishing import publish
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import read_space, receive_space, received_space
from hashfed_client.training.progress import read_progress, write_progress
from hashfed_server.folder import CoordinatorFolder
from hashfed_sim.local import COORDINATOR, LocalFederation, free_ports

SPACE = CodeSpace.build(CLASSES, 32)


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    with LocalFederation(tmp_path_factory.mktemp("federation"), SPACE) as federation:
        federation.serve()
        for name, codes in [("asker", "publish"), ("keeper", "hold"), ("giver", "publish")]:
            put_codes(federation.admit(name, {"codes": codes}), SPACE, 30)
        with running_here(*federation.owners.values()):
            wait_until_found(federation, keeper=30, giver=30)
            with closing(BrokerLink(federation.owners["asker"])) as link:
                federation.wait(
                    lambda: all(member.counts == {"image": 30} for member in link.members()), "counts"
                )
            yield federation
    assert not any("Traceback" in log.read_text() for log in federation.root.glob("*.log"))


@pytest.fixture(autouse=True)
def serving(federation):
    """A test may leave the coordinator stopped."""
    if COORDINATOR not in federation.parties:
        federation.serve()
    wait_until_found(federation, keeper=30)


def count(federation, owner):
    try:
        with connect(federation.owners["asker"].path) as client:
            return len(client.search(classes="car", k=10_000, scope=Scope(owners=owner))[0].hits)
    except HashfedError:
        return None


def wait_until_found(federation, **counts):
    federation.wait(lambda: all(count(federation, owner) == n for owner, n in counts.items()), f"{counts}")


def wait_until_flower_delivers(federation, new_class):
    federation.coordinator.roster.revise(lambda space: space.add_classes([new_class]), new_class)
    federation.wait(lambda: new_class in read_space(federation.owners["giver"]).classes, "the new revision")


def test_a_second_process_on_a_folder_is_refused(federation):
    assert (
        "already serving"
        in hashfed("coordinator", "serve", "-d", federation.coordinator.path, ok=False).stderr
    )
    error = hashfed_process(
        "owner", "run", "--json-logs", "-d", federation.owners["giver"].path, ok=False
    ).stderr
    assert json.loads(error)["level"] == "error" and "running already" in json.loads(error)["message"]


def test_a_killed_broker_comes_back_with_every_acknowledged_change(federation):
    before = count(federation, "giver")
    with connect(federation.owners["giver"].path) as giver:
        giver.remove("0")
    broker = federation.parties[COORDINATOR].descendant("broker.service")
    broker.kill()
    federation.wait(lambda: gone([broker]), "the broker to die")
    wait_until_found(federation, keeper=30, giver=before - 1)


def test_flower_comes_back_after_a_kill_and_searches_go_on_meanwhile(federation):
    federation.wait(lambda: federation.answers("/readyz"), "Flower")
    superlink = federation.parties[COORDINATOR].descendant("flower.superlink")
    superlink.kill()
    assert count(federation, "keeper") == 30
    wait_until_flower_delivers(federation, "after the kill")


def test_a_killed_coordinator_leaves_no_process_and_owners_wait_for_it_on_its_new_broker_port(federation):
    federation.admit("early", {"codes": "publish"})
    before = count(federation, "giver")
    assert_stops(federation.parties.pop(COORDINATOR), signal.SIGKILL)
    with connect(federation.owners["giver"].path) as giver, pytest.raises(HashfedError, match="stored here"):
        giver.remove("1")
    early = federation.start("early")
    federation.wait(lambda: "Cannot reach the coordinator" in early.log(), "the owner's warning")

    file = federation.coordinator.path / "coordinator.yaml"
    changed = {"broker_port": free_ports(1)[0], "hosts": ["127.0.0.1", "localhost"]}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changed))
    federation.coordinator = CoordinatorFolder(file.parent)
    federation.serve()
    federation.wait_ready("early")
    wait_until_found(federation, keeper=30, giver=before - 1)
    assert_stops(federation.parties.pop("early"), signal.SIGINT)

    moved = f"localhost:{federation.coordinator.settings.port}"
    hashfed("owner", "join", "--address", moved, "-d", federation.owners["early"].path)
    assert read_identity(federation.owners["early"]).membership.host == "localhost"


def test_killed_training_resumes_from_its_checkpoint_and_a_failing_owner_holds_up_nobody(federation):
    broken = owner_files(federation.root / "broken", "text", 5)
    (federation.root / "broken/rows.csv").write_text(
        "id,class,year\n" + "".join(f"{i},wolf,1\n" for i in range(120))
    )
    federation.admit("broken", broken)
    failing = federation.start("broken")
    del federation.parties["broken"]

    endless = owner_files(federation.root / "slow", "image", 9) | {"training": {"epochs": 100_000}}
    folder = federation.admit("slow", endless)
    federation.start("slow")
    federation.wait(lambda: (folder.state / "checkpoint.safetensors").exists(), "a checkpoint")
    saved = read_progress(folder).fraction
    assert_stops(federation.parties.pop("slow"), signal.SIGKILL)
    write_progress(folder, None)
    federation.start("slow")
    fractions = []

    def resumed():
        if (progress := read_progress(folder)) and progress.stage == "training":
            fractions.append(progress.fraction)
        return fractions

    federation.wait(resumed, "training to resume")
    assert fractions[0] > 0.6 * saved > 0
    assert count(federation, "keeper") == 30
    assert_stops(federation.parties.pop("slow"), signal.SIGTERM)

    federation.wait(lambda: failing.poll() is not None, "the broken owner to stop")
    assert "unknown class 'wolf'" in failing.log()
    failing.stop()
    assert "wolf" not in repr(federation.coordinator.roster.owners()["broken"])


class Cable:
    """Forwards one loopback port to another until it is cut."""

    def __init__(self, target):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.ends = self.listener.getsockname()[1], []
        threading.Thread(target=self.accept, args=(target,), daemon=True).start()

    def accept(self, target):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(("127.0.0.1", target))
                self.ends += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def cut(self):
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def test_an_owner_whose_connections_are_cut_comes_back(federation):
    settings = federation.coordinator.settings
    gateway, broker = Cable(settings.port), Cable(settings.broker_port)
    folder = federation.admit("remote", {"codes": "hold"})
    put_codes(folder, SPACE, 7)
    greet(folder, moved_to=f"127.0.0.1:{gateway.port}")
    with running_here(folder):
        federation.wait(lambda: received_space(folder), "the code space")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hashfed_client.link.channels.address", lambda host, _: f"{host}:{broker.port}")
        with running_here(folder):
            wait_until_found(federation, remote=7)
            gateway.cut()
            broker.cut()
            put_codes(folder, SPACE, 9)
            wait_until_found(federation, remote=9)
            wait_until_flower_delivers(federation, "after the cut")
            federation.wait(lambda: "after the cut" in read_space(folder).classes, "the new revision")


def test_a_full_disk_at_the_broker_refuses_the_upload_and_takes_it_later(federation):
    folder = federation.admit("bulky", {"codes": "publish"})
    receive_space(folder, SPACE)
    broker = federation.parties[COORDINATOR].descendant("broker.service")
    with closing(BrokerLink(folder)) as link:
        put_codes(folder, SPACE, 5)
        publish(folder, Collection(folder), link)
        broker.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        put_codes(folder, SPACE, 3000)
        with pytest.raises(HashfedError, match="coordinator cannot write to its disk"):
            publish(folder, Collection(folder), link)
        assert count(federation, "bulky") == 5
        broker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        publish(folder, Collection(folder), link)
    assert count(federation, "bulky") == 3000


def test_a_full_disk_at_an_owner_gives_a_clear_error_and_loses_nothing(federation):
    folder = federation.admit("cramped", {"codes": "publish"})
    receive_space(folder, SPACE)
    put_codes(folder, SPACE, 3000)
    before = Collection(folder).items()

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    error = hashfed_process(
        "owner", "remove", *range(3000), "-d", folder.path, ok=False, preexec_fn=small_disk
    ).stderr
    assert "collection.db" in error and "room" in error
    assert Collection(folder).items() == before


def test_sigterm_stops_the_coordinator_and_all_that_it_started(federation):
    federation.wait(lambda: federation.answers("/readyz"), "the coordinator")
    assert len(family(federation.parties[COORDINATOR])) >= 3
    assert_stops(federation.parties.pop(COORDINATOR), signal.SIGTERM)
    assert "not serving" in hashfed("coordinator", "status", "-d", federation.coordinator.path).stdout
