"""PostgreSQL, `serve` and a broker without the authority's key, in real processes that are killed in turn."""

import json
import re
import signal
import time
from contextlib import closing, contextmanager, suppress

import pytest

from federating import CLASSES, hashfed, put_codes, running_here
from hashfed import CodeSpace, HashfedError
from hashfed_client import Scope, connect
from hashfed_client.identity import read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.store.collection import Collection
from hashfed_server.status import federation_status
from hashfed_sim.local import ADDED_BROKER, COORDINATOR, LocalFederation

SPACE = CodeSpace.build(CLASSES, 32)
OUTAGE_SECONDS = 8


@pytest.fixture(scope="module")
def federation(tmp_path_factory, postgres):
    root, settings = tmp_path_factory.mktemp("failover"), {"outage_seconds": OUTAGE_SECONDS}
    with LocalFederation(root, SPACE, database=postgres.new_database(), **settings) as federation:
        federation.serve()
        for name, codes in {"asker": "publish", "publisher": "publish", "holder": "hold"}.items():
            put_codes(federation.admit(name, {"codes": codes}), SPACE, 30)
        with running_here(*federation.owners.values()):
            # After they have joined, so that they must learn of it while they run.
            federation.add_broker()
            settle(federation)
            yield federation
    assert not any(postgres.password in log.read_text() for log in root.rglob("*.log"))
    assert not any("Traceback" in log.read_text() for log in root.glob("*.log"))


def settle(federation):
    def is_whole():
        with suppress(HashfedError):
            brokers = federation_status(federation.coordinator).brokers
            states = [(one.state, one.behind, one.owners_online) for one in brokers]
            return states == [("serving", 0, 3)] * 2 and not search(federation).missing
        return False

    federation.wait(lambda: is_whole() and federation.answers("/readyz"), "both brokers")


def search(federation, **options):
    with connect(federation.owners["asker"].path) as client:
        return client.search(classes="car", **{"k": 100} | options)[0]


@contextmanager
def without(federation, name):
    federation.kill(name)
    try:
        yield
    finally:
        # Its last report must not pass for a new one.
        federation.coordinator.brokers.report("" if name == COORDINATOR else federation.added_address, "{}")
        federation.start(name)
        settle(federation)


def test_the_added_broker_has_no_authority_and_owners_keep_its_address(federation):
    assert not list((federation.root / ADDED_BROKER).rglob("authority*"))
    for folder in federation.owners.values():
        assert read_identity(folder).membership.brokers == [federation.added_address]
    checks = json.loads(hashfed("coordinator", "doctor", "--json", "-d", federation.coordinator.path).stdout)
    assert federation.added_address in checks[-1]["finding"]


@pytest.mark.parametrize("victim", [ADDED_BROKER, COORDINATOR])
def test_searches_pages_and_changes_go_on_without_either(federation, victim):
    before, first = search(federation), search(federation, k=25)
    assert {hit.owner for hit in before.hits} == {"publisher", "holder"}
    with without(federation, victim), connect(federation.owners["publisher"].path) as publisher:
        assert search(federation) == before
        assert first.hits + search(federation, after=first.next).hits == before.hits
        publisher.remove([(gone := next(hit for hit in before.hits if hit.owner == "publisher")).id])
        rest = [hit for hit in before.hits if hit != gone]
        assert search(federation).hits == rest
    assert search(federation).hits == rest


def test_an_asker_passes_over_a_broker_that_does_not_answer_its_connection(federation):
    with closing(BrokerLink(federation.owners["asker"])) as link:
        is_added, serve = bool(link.brokers()[0]), federation.parties[COORDINATOR]
        party = federation.parties[ADDED_BROKER]
        send = party.ask_to_stop if is_added else serve.descendant("broker.service").send_signal
        send(signal.SIGSTOP)
        try:
            assert len(link.members()) == 3 and bool(link.brokers()[0]) != is_added
        finally:
            send(signal.SIGCONT)


def test_without_postgresql_writes_wait_and_searches_last_for_the_stated_time(federation, postgres):
    def is_refused():
        try:
            assert search(federation) == before
        except HashfedError as error:
            return "cannot use its database" in str(error)
        return False

    before, folder = search(federation), federation.owners["publisher"]
    gone = next(item.id for item in Collection(folder).items())
    started = time.monotonic()
    postgres.kill()
    try:
        assert not is_refused()
        with connect(folder.path) as client, pytest.raises(HashfedError, match=r"its database.*will deliver"):
            client.remove([gone])
        assert (
            "Check that PostgreSQL runs"
            in hashfed(COORDINATOR, "status", "-d", federation.coordinator.path, ok=False).stderr
        )
        federation.wait(is_refused, "the brokers to stop answering")
        assert time.monotonic() - started > OUTAGE_SECONDS - 2 and not federation.answers("/readyz")
    finally:
        postgres.start()
    settle(federation)
    federation.wait(lambda: len(search(federation).hits) == len(before.hits) - 1, "the removal")


def test_a_released_holder_keeps_to_the_first_broker_and_is_still_found(federation, first_release):
    def is_listed():
        brokers = federation_status(federation.coordinator).brokers
        return [one.owners_online for one in brokers] == [4, 3]

    first_release.start_owner(federation, "old", {"codes": "hold"})
    federation.wait_ready("old")
    federation.wait(is_listed, "the brokers' reports")
    with connect(federation.owners["asker"].path) as client:

        def is_found_from_the_added_broker():
            client._link._channels.answered(federation.added_address)
            return not client.search(classes="car", scope=Scope(owners="old"))[0].missing

        federation.wait(is_found_from_the_added_broker, "the released holder", 20)
    assert (
        "publisher"
        in first_release.hashfed("search", "--class", "car", "-k", 50, "-d", federation.root / "old").stdout
    )
    federation.kill("old")
    federation.coordinator.revoke("old")


def test_after_a_new_authority_the_added_broker_is_certified_again_without_a_restart(federation):
    path = federation.coordinator.path
    hashfed(COORDINATOR, "authority", "replace", "-d", path)
    owners = federation.owners.values()
    federation.wait(lambda: all(read_identity(one).next_certificate for one in owners), "the next authority")
    assert "Certify again" in hashfed(COORDINATOR, "authority", "retire", "-d", path).stdout
    fingerprint = re.findall(r"with the key (\w+)", federation.parties[ADDED_BROKER].log())[-1]
    hashfed(COORDINATOR, "broker", "certify", federation.added_address, fingerprint, "-d", path)
    federation.wait(lambda: not any(read_identity(one).next_authority for one in owners), "the change")
    settle(federation)
    before = search(federation)
    federation.kill(COORDINATOR)

    def is_served():
        with suppress(HashfedError):
            return search(federation) == before

    federation.wait(is_served, "the new certificate", 20)

    hashfed(COORDINATOR, "broker", "remove", federation.added_address, "-d", path)
    party = federation.parties.pop(ADDED_BROKER)
    federation.wait(lambda: party.poll() is not None, "it to stop")
    assert "has been removed" in party.log()
