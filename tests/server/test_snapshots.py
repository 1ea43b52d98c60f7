"""A broker restarts from its snapshot and the changes after it, and never from a wrong one."""

import asyncio
import shutil

import pytest

from direct import direct_federation
from federating import CLASSES, hashfed, put_codes
from hashfed import CodeSpace
from hashfed.search.catalog import Catalog
from hashfed_client.store.collection import Collection
from hashfed_server.broker import snapshot
from hashfed_server.folder import CoordinatorFolder
from hashfed_sim.local import wait_for

SPACE = CodeSpace.build(CLASSES, 32)


@pytest.fixture
def federation(tmp_path, database, monkeypatch):
    monkeypatch.setattr(snapshot, "LEAST_ITEMS", 30)
    with direct_federation(tmp_path, SPACE, database) as federation:
        federation.admit("asker")
        for name in ("north", "south"):
            put_codes(federation.admit(name), SPACE, 40, prefix=f"{name}-item-")
            federation.publish(name)
        federation.broker._published.write_snapshot()
        federation.file = federation.coordinator.state / "snapshot" / "index.bin"
        assert b"north-item-7" in federation.file.read_bytes()
        yield federation


def hits(federation):
    return federation.client("asker").search(classes="car", k=1000)[0].hits


def restart(federation, monkeypatch):
    """The owners that were loaded from the database."""
    loaded, load, replace = [], Catalog.load, Catalog.replace
    monkeypatch.setattr(Catalog, "load", lambda *given: loaded.append(given[1]) or load(*given))
    monkeypatch.setattr(Catalog, "replace", lambda *given: loaded.append(given[1]) or replace(*given))
    federation.restart_broker()
    return sorted(set(loaded))


def change_north(federation):
    put_codes(federation.folders["north"], SPACE, 5, seed=1, prefix="north-item-")
    put_codes(federation.folders["north"], SPACE, 5, prefix="later-")
    federation.client("north").remove(["north-item-7", "later-0"])


def on_disk(federation, text):
    files = [file for file in federation.coordinator.state.rglob("*") if file.is_file()]
    logged = [item for item in changes_logged(federation) if text in item]
    return bool(logged) or any(text in file.read_bytes() for file in files)


def changes_logged(federation):
    with federation.coordinator.codes._database.reading() as connection:
        return list(filter(None, connection.exec_driver_sql("SELECT changes FROM change_log").scalars()))


def test_a_restart_reads_only_the_changes_after_the_snapshot(federation, monkeypatch):
    change_north(federation)
    federation.coordinator.roster.revise(lambda space: space.add_classes("late"), "added")
    before = hits(federation)
    assert restart(federation, monkeypatch) == []
    assert hits(federation) == before and len(before) == 83


def test_an_owner_whose_changes_have_left_the_log_is_loaded_afresh(federation, monkeypatch):
    change_north(federation)
    federation.coordinator.codes.trim_log(0)
    before = hits(federation)
    assert restart(federation, monkeypatch) == ["north"]
    assert hits(federation) == before


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: bytes([data[0] ^ 1]) + data[1:]])
@pytest.mark.parametrize("database", [None])
def test_a_damaged_snapshot_is_made_again(federation, monkeypatch, damage):
    before, whole = hits(federation), federation.file.read_bytes()
    federation.file.write_bytes(damage(whole))
    assert restart(federation, monkeypatch) == ["north", "south"]
    assert hits(federation) == before and federation.broker._published.snapshot.is_due()


@pytest.mark.parametrize("database", [None])
def test_a_snapshot_does_not_hide_damage_to_the_stored_codes(federation, monkeypatch):
    started, file = [], federation.coordinator.state / "codes.db"
    monkeypatch.setattr(
        "hashfed_server.serving._Supervisor._supervise_broker", lambda _: started.append(True)
    )
    federation.coordinator.codes.empty_log()
    file.write_bytes(file.read_bytes().replace(b"north-item-17", b"north-item-99"))
    said = hashfed("coordinator", "serve", "-d", federation.coordinator.path, ok=False).stderr
    assert started and "codes.db is damaged" in said


@pytest.mark.parametrize("database", [None])
def test_a_snapshot_from_after_the_databases_state_is_not_believed(federation, monkeypatch, tmp_path):
    before, state = hits(federation), federation.coordinator.state
    federation.coordinator.codes.empty_log()
    shutil.copy(state / "codes.db", tmp_path)
    change_north(federation)
    put_codes(federation.admit("east"), SPACE, 5)
    federation.publish("east")
    federation.broker._published.write_snapshot()
    federation.coordinator.codes._database.close()
    shutil.copy(tmp_path / "codes.db", state)
    federation.coordinator = CoordinatorFolder(state.parent)
    assert restart(federation, monkeypatch) == ["north"]
    assert hits(federation) == before and not federation.file.exists()


@pytest.mark.parametrize(
    "take_back",
    [
        lambda federation: federation.client("north").withdraw(),
        lambda federation: federation.configure("north", codes="hold"),
        lambda federation: federation.link("north").leave(),
        lambda federation: CoordinatorFolder(federation.coordinator.path).revoke("north"),
    ],
    ids=["withdrawal", "holding", "leaving", "revocation"],
)
def test_codes_that_are_taken_back_leave_the_snapshot_and_the_log_at_once(federation, take_back):
    change_north(federation)
    assert any(b"north-item-" in changes for changes in changes_logged(federation))
    take_back(federation)
    assert not on_disk(federation, b"north-item-")


def test_a_removed_item_leaves_the_snapshot_and_the_log_in_time(federation, monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_STALE_SECONDS", 0)
    monkeypatch.setattr("hashfed_server.broker.published._LOG_SECONDS", 0)
    federation.client("north").remove(["north-item-7"])
    assert on_disk(federation, b"north-item-7")
    maintenance = asyncio.run_coroutine_threadsafe(federation.broker._keep_tidy(), federation._loop)
    wait_for(lambda: not on_disk(federation, b"north-item-7"), "the erasure", {}, 30)
    maintenance.cancel()
    assert b"north-item-8" in federation.file.read_bytes()


@pytest.mark.parametrize("database", [None])
def test_a_small_federation_keeps_no_snapshot_and_logs_no_codes(federation):
    federation.client("south").withdraw()
    federation.client("north").remove(
        [item.id for item in Collection(federation.folders["north"]).items()][:20]
    )
    federation.broker._published.write_snapshot()
    change_north(federation)
    assert not federation.file.exists() and changes_logged(federation) == []
