"""Searches through a real broker, over owners that publish and owners that hold."""

import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from queue import SimpleQueue
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from federating import CLASSES, hashfed, put_codes, running_here
from hashfed import CodeSpace, HashfedError
from hashfed.items import tie_hashes
from hashfed.space.scoring import integer_queries, integer_scores
from hashfed.wire import broker_pb2 as pb
from hashfed_client import Scope, connect
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.gateway import UnreachableError
from hashfed_client.link.publishing import publish
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.space import receive_space, received_space
from hashfed_sim.local import LocalFederation, write_owner

SPACE = CodeSpace.build(CLASSES, 32)
BOTH = ["north", "south"]
MODES = pytest.mark.parametrize("mode", ["publish", "hold"])


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with LocalFederation(tmp_path_factory.mktemp("federation"), SPACE) as federation:
        federation.serve()
        folders = {name: federation.admit(name, {"name": name}) for name in [*BOTH, "asker", "odd"]}
        for seed, name in enumerate(BOTH):
            put_codes(folders[name], SPACE, 150, seed)
            put_codes(folders[name], SPACE, 50, seed + 5, modality="text")
        put_codes(folders["asker"], SPACE, 5)
        receive_space(folders["odd"], SPACE)
        with (
            running_here(*(folders[name] for name in [*BOTH, "asker"])),
            connect(folders["asker"].path) as asker,
        ):
            federation.wait(
                lambda: all(received_space(folder) for folder in folders.values()), "the code space"
            )
            yield SimpleNamespace(federation=federation, asker=asker, folders=folders)


def settle(world, name, **config):
    """Change a running owner's settings, and wait until the broker acts on them."""
    policy = {"allow": None, "deny": [], "max_k": None, "queries_per_minute": None} | config.pop("policy", {})
    folder = write_owner(
        world.folders[name].path, {"name": name, "codes": "publish", "policy": policy} | config
    )
    with closing(BrokerLink(folder)) as link:
        publish(folder, Collection(folder), link)
        world.federation.wait(lambda: next(m for m in link.members() if m.name == name).online, name)


@pytest.fixture(autouse=True)
def plain_terms(world):
    for name in BOTH:
        settle(world, name)


def search(world, k=25, after=None, classes=("car", "dog"), **scope):
    (result,) = world.asker.search(classes=classes, k=k, after=after, scope=Scope(**{"owners": BOTH} | scope))
    return result


def brute_force(world, keep=lambda owner, entry: True):
    weights = integer_queries(SPACE.weights([[0, 0, 1, 1]]), SPACE.bits).weights
    ranked = [
        (
            -integer_scores(weights, np.frombuffer(e.code, np.uint8)[None]).item(),
            tie_hashes(owner, e.modality, [e.id])[0],
            owner,
            e.modality,
            e.id,
        )
        for owner in BOTH
        for e in Collection(world.folders[owner]).items()
        if keep(owner, e)
    ]
    return [row[2:] for row in sorted(ranked)]


def keys(hits):
    return [(hit.owner, hit.modality, hit.id) for hit in hits]


def pages(world, **scope):
    result = search(world, k=7, **scope)
    hits = list(result.hits)
    while result.next:
        result = search(world, k=7, after=result.next, **scope)
        hits += result.hits
    return hits


def test_held_and_published_codes_give_the_same_hits(world):
    scopes = [{}, {"modalities": "text"}, {"where": {"year": [0, 2]}}, {"radius": 9}, {"max_per_owner": 4}]
    published = [search(world, **scope) for scope in scopes]
    assert keys(published[0].hits) == brute_force(world)[:25]
    assert all(result.hits and not result.missing for result in published)
    for name in BOTH:
        settle(world, name, codes="hold")
        assert [search(world, **scope) for scope in scopes] == published
        assert list(world.federation.coordinator.codes.live_items(name)) == []


@MODES
def test_filters_apply_before_the_cut_to_k(world, mode):
    settle(world, "north", codes=mode)
    wanted = brute_force(world, lambda _, e: e.modality == "text" and e.fields["year"] == "1")
    assert keys(search(world, k=20, modalities=["text"], where={"year": "1"}).hits) == wanted[:20]


@MODES
def test_pages_neither_repeat_nor_skip(world, mode):
    settle(world, "north", codes=mode)
    assert keys(pages(world)) == brute_force(world)
    assert pages(world, max_per_owner=10) == search(world, k=100, max_per_owner=10).hits


def test_a_mistyped_filter_is_pointed_out(world):
    filters = ["--modality", "txt", "--modality", "text", "--where", "yaer=1"]
    done = hashfed("search", "--class", "car", *filters, cwd=world.folders["asker"].path)
    assert done.stdout == "No hits.\n"
    assert "'txt'. Did you mean 'text'?" in done.stderr and done.stderr.count("No owner offers") == 1
    assert "--where must match exactly" in done.stderr


def test_an_item_asked_for_in_the_wrong_modality_is_told_its_own(world):
    (entry,) = Collection(world.folders["asker"]).items(0, 1)
    with pytest.raises(HashfedError, match=f"--as {entry.modality}"):
        world.asker.search(item=entry.id, modality="sound")


def test_a_radius_finds_exactly_the_codes_within_it(world):
    centre = SPACE.encode_labels(["car"])[0]
    near = brute_force(world, lambda _, e: np.unpackbits(np.frombuffer(e.code, np.uint8) ^ centre).sum() <= 8)
    assert 0 < len(near) < 400
    assert set(keys(search(world, k=400, classes="car", radius=8).hits)) == set(near)


def test_own_items_are_left_out_unless_asked_for(world):
    world.federation.wait(lambda: search(world, owners="asker").hits, "the asker's items")
    assert "asker" not in {hit.owner for hit in search(world, k=500, owners=()).hits}
    assert "asker" in {hit.owner for hit in search(world, k=500, owners=(), include_own=True).hits}


@MODES
def test_policy_says_who_may_search_how_deep_and_how_often(world, mode):
    for policy in ({"allow": ["south"]}, {"deny": ["asker"]}, {"allow": []}):
        settle(world, "north", codes=mode, policy=policy)
        result = search(world)
        assert result.missing == {"north": "refused by its policy"}
        assert {hit.owner for hit in result.hits} == {"south"}

    settle(world, "north", codes=mode, policy={"allow": ["asker"], "max_k": 3})
    assert search(world, k=300).missing == {"north": "capped by its policy"}
    assert [key for key in keys(pages(world)) if key[0] == "north"] == brute_force(
        world, lambda o, _: o == "north"
    )[:3]

    settle(world, "north", codes=mode, policy={"queries_per_minute": 2})
    assert [search(world).missing for _ in range(3)] == [{}, {}, {"north": "over its rate limit"}]


@contextmanager
def odd_holder(world, answer):
    """An owner whose answers the test makes up. It stays silent where `answer` gives None."""
    folder = write_owner(world.folders["odd"].path, {"codes": "hold"})
    link, outbox, attached = BrokerLink(folder), SimpleQueue(), threading.Event()
    publish(folder, Collection(folder), link)

    def listen():
        with pytest.raises(UnreachableError):
            for question in link.attach(iter(outbox.get, None)):
                attached.set()
                if question.number and (reply := answer()) is not None:
                    reply.number = question.number
                    outbox.put((reply, "hits", question.asker))

    thread = threading.Thread(target=listen)
    thread.start()
    assert attached.wait(30)
    try:
        yield
    finally:
        link.close()
        thread.join()
        outbox.put(None)


def test_a_slow_owner_gives_a_partial_result_that_names_it(world):
    with odd_holder(world, lambda: None):
        result = search(world, owners=[*BOTH, "odd"], deadline=0.3)
    assert result.missing == {"odd": "too slow"}
    assert keys(result.hits) == brute_force(world)[:25]


GOOD = {"modality": "image", "id": "x", "code": b"abcd"}


@pytest.mark.parametrize(
    "items",
    [
        [GOOD | {"code": b"abc"}],
        [GOOD | {"code": b""}],
        [GOOD | {"modality": "../north"}],
        [GOOD | {"modality": "ruled-out"}],
        [GOOD | {"space": 7}],
        [GOOD | {"id": "x" * 600}],
        [GOOD, GOOD],
        [GOOD | {"id": str(number)} for number in range(26)],
    ],
)
def test_a_malformed_answer_is_dropped_and_reported(world, items):
    def answering(items):
        return lambda: pb.Answer(spaces=[SPACE.fingerprint], found=[pb.Items(items=items)])

    with odd_holder(world, answering([GOOD])):
        assert keys(search(world, owners="odd", modalities="image").hits) == [("odd", "image", "x")]
    with odd_holder(world, answering(items)):
        result = search(world, owners=["odd", "south"], modalities="image")
    assert result.missing == {"odd": "malformed answer"}
    assert {hit.owner for hit in result.hits} == {"south"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": 10_001}, "10,000"),
        ({"codes": bytes(4 * 1001)}, "1,000"),
        ({"codes": bytes(4 * 500), "k": 500}, "100,000"),
        ({"codes": bytes(5)}, "32 bits"),
        ({"codes": b"", "weights": [float("nan")] * 32}, "NaN"),
        ({"codes": bytes(65 * 2**20)}, "larger than max"),
        ({"space": CodeSpace.build(5, 32).fingerprint}, "not a revision of this federation"),
        ({"owners": ["nroth"]}, "Did you mean 'north'"),
        ({"deadline_seconds": 1e9}, "deadline"),
    ],
)
def test_the_broker_refuses_what_is_past_its_limits(world, change, cause):
    request = pb.SearchRequest(**{"space": SPACE.fingerprint, "codes": bytes(4), "k": 5} | change)
    with closing(BrokerLink(world.folders["asker"])) as link, pytest.raises(HashfedError, match=cause):
        link._call("Search", request)


def test_the_audit_log_says_who_searched_whom_and_the_ledger_what_left(world):
    settle(world, "north", codes="hold")
    started = time.time()
    search(world, where={"year": ["1", "a-secret-word"]})
    audit = world.federation.coordinator.audit
    world.federation.wait(
        lambda: any(entry.time > started for entry in audit.entries(1, kinds=["search"])), "the audit log"
    )
    text = hashfed(
        "coordinator", "audit", "--owner", "north", "--limit", 9999, "-d", world.federation.coordinator.path
    ).stdout
    rows = [[cell.strip() for cell in line.split("|")[2:5]] for line in text.splitlines()]
    assert ["search", "asker", "north south"] in rows and ["upload", "north", "holds its codes"] in rows
    assert "a-secret-word" not in repr(audit.entries(99_999))
    sent = {(entry.kind, entry.recipient) for entry in Ledger(world.folders["north"]).totals() if entry.bytes}
    assert {("hits", "asker"), ("codes", "coordinator"), ("status", "coordinator")} <= sent


def test_health_and_reflection_are_served(world):
    state, port = world.folders["asker"].state, world.federation.coordinator.settings.broker_port
    files = [state / name for name in ("authority.crt", "owner.key", "owner.crt")]
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
    with grpc.secure_channel(f"127.0.0.1:{port}", credentials) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert check.status == health_pb2.HealthCheckResponse.SERVING
        assert "hashfed.v1.Broker" in ProtoReflectionDescriptorDatabase(channel).get_services()
    if not shutil.which("grpcurl"):
        pytest.skip("grpcurl is not installed")
    command = ["grpcurl", "-cacert", files[0], "-key", files[1], "-cert", files[2], f"127.0.0.1:{port}"]
    assert '"north"' in subprocess.check_output([*command, "hashfed.v1.Broker/Members"], text=True)
