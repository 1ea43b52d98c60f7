"""Two brokers on one PostgreSQL database, called directly."""

import asyncio
import threading
import time
from unittest.mock import patch

import pytest

from direct import direct_federation
from federating import CLASSES, hashfed, put_codes
from hashfed import CodeSpace, HashfedError
from hashfed.errors import OutageError
from hashfed.search.catalog import Catalog
from hashfed.trust import certificates
from hashfed_client.store.space import receive_space
from hashfed_server.authority import brokers
from hashfed_server.broker.core import Broker, DeclinedError
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.status import federation_status
from hashfed_server.store.codes import CodeStore
from hashfed_server.store.roster import NotAdmittedError

SPACE = CodeSpace.build(CLASSES, 32)
ADDED = "127.0.0.1:1"


class Pair:
    """`with pair.second:` sends owners' calls to the added broker."""

    def __init__(self, federation):
        self.federation, self.first = federation, federation.broker
        folder = CoordinatorFolder(federation.coordinator.path)
        folder.broker_state(ADDED).mkdir()
        self.key = certificates.new_key()
        folder.brokers.register(ADDED, certificates.public_pem(self.key))
        brokers.certify(folder, ADDED, certificates.fingerprint(self.key))
        self.added, self.second = Broker(folder, ADDED), self

    def __enter__(self):
        self.federation.broker = self.added

    def __exit__(self, *_):
        self.federation.broker = self.first

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.federation._loop).result()

    def report(self):
        for broker in (self.first, self.added, self.first):
            self.wait(broker.report())


@pytest.fixture
def federation(tmp_path, postgres):
    with direct_federation(tmp_path, SPACE, postgres.new_database(), quota={"items": 100}) as federation:
        federation.admit("asker")
        put_codes(federation.admit("north"), SPACE, 20)
        federation.publish("north")
        yield federation


@pytest.fixture
def pair(federation):
    return Pair(federation)


def search(client, **options):
    return client.search(classes="car", **{"k": 200} | options)[0]


def test_every_change_through_one_broker_shows_in_the_next_search_through_the_other(federation, pair):
    with pair.second:
        far_asker, far_north = federation.client("asker"), federation.client("north")
    near_asker, folder = federation.client("asker"), federation.folders["north"]

    def counts():
        far, near = search(far_asker), search(near_asker)
        assert far == near
        return len(far.hits)

    put_codes(folder, SPACE, 10, prefix="new")
    federation.publish("north")
    assert counts() == 30
    far_north.remove(["3", "new3"])
    assert counts() == 28
    federation.configure("north", policy={"max_k": 4})
    assert counts() == 4

    later = federation.coordinator.roster.revise(lambda space: space.add_classes("late"), "added")
    for owner in federation.folders.values():
        receive_space(owner, later)
    federation.client("north").withdraw()
    assert counts() == 0
    put_codes(folder, later, 3)
    federation.publish("north")
    assert counts() == 3

    federation.coordinator.revoke("north")
    assert counts() == 0
    with pytest.raises(NotAdmittedError):
        pair.wait(pair.added.receive(federation.key("north")))


def test_a_page_marker_from_one_broker_works_at_the_other(federation, pair):
    with pair.second:
        clients = [federation.client("asker")]
    clients.append(federation.client("asker"))
    pages = [search(clients[0], k=3)]
    while pages[-1].next:
        pages.append(search(clients[len(pages) % 2], k=3, after=pages[-1].next))
    assert [hit for page in pages for hit in page.hits] == search(clients[0]).hits and len(pages) == 7


def test_a_broker_that_has_slept_through_the_log_catches_up(federation, pair):
    with pair.second:
        asker = federation.client("asker")
    search(asker)
    for id in "123":
        federation.client("north").remove([id])
    federation.coordinator.codes.trim_log(0)
    assert len(search(asker).hits) == 17


def test_a_broker_that_could_not_read_a_change_declines_until_it_has(federation, pair):
    with pair.second:
        asker = federation.client("asker")
    search(asker)
    federation.client("north").remove(["1"])
    with patch.object(CodeStore, "state_of", side_effect=OutageError("away")), pytest.raises(DeclinedError):
        search(asker)
    assert len(search(asker).hits) == 19


def test_a_broker_that_is_cut_off_serves_only_searches_and_shuts_nobody_out(federation, pair):
    federation.admit("late")
    with patch.object(pair.added._follower, "_tokens", side_effect=OutageError("away")):
        assert pair.wait(pair.added.receive(federation.key("asker"), reading=True)).name == "asker"
        for name, call in [
            ("asker", {}),
            ("asker", {"reading": True, "choosy": True}),
            ("late", {"reading": True}),
        ]:
            with pytest.raises(DeclinedError, match="its database"):
                pair.wait(pair.added.receive(federation.key(name), **call))


def test_searches_wait_for_a_new_edition_only_once_its_owner_has_been_told(federation, pair, monkeypatch):
    loading, replace = {broker: threading.Event() for broker in (pair.first, pair.added)}, Catalog.replace

    def slowly(catalog, *arguments):
        next(go for broker, go in loading.items() if broker._published.catalog is catalog).wait(30)
        replace(catalog, *arguments)

    with pair.second:
        asker = federation.client("asker")
    monkeypatch.setattr(Catalog, "replace", slowly)
    (withdrawal := threading.Thread(target=federation.client("north").withdraw)).start()
    while federation.coordinator.codes.log_entries()[-1].awaited:
        time.sleep(0.01)
    assert len(search(asker).hits) == 20
    loading[pair.first].set()
    withdrawal.join()
    with pytest.raises(DeclinedError, match="still loading"):
        pair.wait(pair.added.receive(federation.key("asker"), reading=True, choosy=True))
    loading[pair.added].set()
    assert search(asker).hits == []


def test_the_coordinators_quota_holds_at_a_broker_whose_settings_have_none(federation):
    file = federation.coordinator.path / "coordinator.yaml"
    file.write_text(file.read_text().replace("items: 100", "items: null"))
    (pair := Pair(federation)).report()
    put_codes(federation.folders["north"], SPACE, 90, prefix="more")
    with pair.second, pytest.raises(HashfedError, match="quota is 100"):
        federation.publish("north")


def test_a_broker_sends_choosy_askers_on_while_a_holder_is_attached_only_to_another(federation, pair):
    def ask(broker):
        return pair.wait(broker.receive(federation.key("asker"), reading=True, choosy=True)).name

    federation.configure("north", codes="hold")
    federation.attach("north")
    assert ask(pair.added) == "asker"
    pair.report()
    assert ask(pair.first) == "asker"
    with pytest.raises(DeclinedError, match="only to another broker"):
        ask(pair.added)
    with pair.second:
        federation.attach("north")
    assert ask(pair.added) == "asker"


def test_status_lists_the_brokers_and_how_far_each_is_behind(federation, pair):
    def behind():
        pair.report()
        return {one.address: one.behind for one in federation_status(federation.coordinator).brokers}[ADDED]

    pair.wait(pair.added.receive(federation.key("asker"), reading=True))
    assert behind() == 0
    for id in "12":
        federation.client("north").remove([id])
    assert behind() == 2
    assert f"| {ADDED} " in hashfed("coordinator", "status", "-d", federation.coordinator.path).stdout


def test_only_the_printed_key_is_certified_and_only_the_authoritys_own_are_renewed(
    federation, pair, monkeypatch
):
    folder, path = federation.coordinator, federation.coordinator.path
    for address, words in ((ADDED, "another fingerprint"), ("127.0.0.1:2", "Did you mean")):
        assert (
            words in hashfed("coordinator", "broker", "certify", address, "00", "-d", path, ok=False).stderr
        )
    folder.brokers.register("gateway:9443", federation.key("north"))
    (owners,) = certificates.x509.load_pem_x509_certificates(folder.roster.owners()["north"].certificate)
    folder.brokers.certify("gateway:9443", owners, folder.authority.certificate)
    before = folder.brokers.all()
    monkeypatch.setattr(certificates, "is_due", lambda _: True)
    brokers.renew_due(folder, before.values())
    assert [name for name, record in folder.brokers.all().items() if record != before[name]] == [ADDED]

    for step in (["replace"], ["retire", "--now"]):
        hashfed("coordinator", "authority", *step, "-d", path)
    brokers.renew_due(folder, folder.brokers.all().values())
    assert federation_status(folder).brokers[1].state == "needs a certificate"


def test_an_added_broker_needs_postgresql(tmp_path):
    hashfed("coordinator", "init", "--classes", 4, "-d", tmp_path)
    assert "move-database" in hashfed("coordinator", "broker", "--port", 1, "-d", tmp_path, ok=False).stderr
