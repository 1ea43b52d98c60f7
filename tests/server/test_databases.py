"""The stores on both databases, and the ways from one to the other."""

import json
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from direct import direct_federation
from federating import CLASSES, hashfed, put_codes
from hashfed import CodeSpace, HashfedError
from hashfed.config.loading import parse
from hashfed.errors import OutageError
from hashfed.items import Item
from hashfed.wire import broker_pb2 as pb
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.settings import Quota, Settings
from hashfed_server.store.urls import split_password

SPACE = CodeSpace.build(CLASSES, 32)
ODD_IDS = ["nul\0inside", "tab\tand\nline", "back\\slash", "\\N", "😀" * 512, "'; --"]


@pytest.fixture
def federation(tmp_path, database):
    with direct_federation(tmp_path, SPACE, database) as federation:
        yield federation


def items(ids, code=b"\0\\\n\xff"):
    return [Item("image", str(id), code, 4, {"note": str(id)[:9]}, b"\0detail") for id in ids]


def send(codes, changes, owner="north", after=0, quota=None, last=None):
    request = pb.SyncRequest(edition="one", after=after, last=last or after + len(changes), complete=True)
    return codes.upload(owner, request, changes, quota=quota)


def stored(codes, owner="north"):
    return sorted(item[:6] for batch in codes.live_items(owner) for item in batch)


def contents(folder):
    """Every row of every table, but for the random ones."""
    found = {}
    for database in (folder.database, folder.codes._database):
        with database.reading() as connection:
            (tables := sa.MetaData()).reflect(connection)
            for name in tables.tables.keys() - {"items", "alembic_version", "roster_token"}:
                found[name] = sorted(map(repr, connection.execute(tables.tables[name].select())))
    return found | {"items": {owner: stored(folder.codes, owner) for owner in folder.codes.live_owners()}}


@pytest.mark.parametrize("others", [0, 100], ids=["singly", "in bulk"])
def test_any_id_and_number_is_stored_replaced_and_removed(federation, others):
    codes, ids = federation.coordinator.codes, [*ODD_IDS, *range(others)]
    send(codes, items(ids, b"1234"), last=2**40)
    assert send(codes, items(ids), after=2**40).last == 2**40 + len(ids)
    assert stored(codes) == sorted(item[:6] for item in items(ids))
    send(codes, [Item("image", id) for id in ODD_IDS], after=2**40 + len(ids))
    assert len(stored(codes)) == others


def test_an_item_that_changes_while_its_edition_arrives_is_stored_once(federation):
    codes = federation.coordinator.codes
    codes.upload("north", pb.SyncRequest(edition="one", last=100), items(range(100), b"1234"))
    send(codes, items(range(99, 199)), after=100)
    assert stored(codes) == sorted(item[:6] for item in items(range(99), b"1234") + items(range(99, 199)))


def test_a_quota_holds_against_writers_at_once(federation):
    folders = [CoordinatorFolder(federation.coordinator.path) for _ in range(4)]

    def fill(folder):
        last = 0
        while True:
            result = send(folder.codes, items(range(last, last + 60)), after=last, quota=Quota(items=200))
            if result.over_quota:
                return result.last
            last = result.last

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fill, folders)) == [180] * 4
    assert len(stored(federation.coordinator.codes)) == 180


def test_the_change_log_leads_on_from_a_token_until_it_is_trimmed(federation):
    def changes_after(token):
        with codes.state_of("north", token) as state:
            return state.changes

    codes = federation.coordinator.codes
    codes.logs_changes = True
    token = send(codes, items("ab")).tokens[1]
    send(codes, items("x"), owner="south")
    send(codes, items("c"), after=2)
    last = send(codes, [Item("image", "a"), *items("c", b"4321")], after=3).tokens[1]
    assert changes_after(token) == [*items("c", b"4321"), Item("image", "a")]
    assert changes_after("of another database") is None
    codes.trim_log(0)
    assert (changes_after(token), changes_after(last)) == (None, [])
    assert [entry.owner for entry in codes.log_entries()] == ["south", "north"]


def test_owners_that_write_at_once_get_numbers_of_their_own(federation):
    codes = federation.coordinator.codes
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda owner: send(codes, items("a"), owner), "abcdefgh"))
    assert [entry.number for entry in codes.log_entries()] == list(range(1, 9))


def test_a_change_log_with_an_entry_trimmed_from_its_middle_leads_nowhere(federation):
    codes, tokens = federation.coordinator.codes, []
    codes.logs_changes, now = True, time.time()
    for after, (id, behind) in enumerate(zip("abcd", (0, 0, 1000, 0), strict=True)):
        with patch("time.time", return_value=now - behind):
            tokens.append(send(codes, items(id), after=after).tokens[1])
    codes.trim_log(500)
    with codes.state_of("north", tokens[0]) as state:
        assert state.changes is None and len(next(state.batches)) == 4


def test_invites_cohorts_and_the_audit_log(federation):
    coordinator = federation.coordinator
    for name in ("b", "B", "a"):
        federation.admit(name)
    coordinator.invite("late")
    coordinator.cohorts.start("trio", ["a", "b", "late"])
    coordinator.cohorts.update(coordinator.cohorts.get("trio"), b"\0sum", step=1)
    for _ in range(2):
        coordinator.audit.note("search", "a", "b B", 2**31)
        coordinator.audit.flush()
    assert list(coordinator.roster.owners()) == ["B", "a", "b"]
    assert list(coordinator.roster.open_invites()) == ["late"]
    assert coordinator.cohorts.total("trio") == b"\0sum"
    assert [entry.kind for entry in coordinator.audit.entries(3, owner="B")] == [
        "admission",
        "search",
        "search",
    ]
    coordinator.audit.merge_older(0)
    assert [entry.times for entry in coordinator.audit.entries(9, kinds=["search"])] == [2**32]


def test_a_server_that_dies_while_codes_load_is_an_outage_and_logs_no_traceback(tmp_path, postgres, caplog):
    with direct_federation(tmp_path, SPACE, postgres.new_database()) as federation:
        send(codes := federation.coordinator.codes, items("abc"))
        with pytest.raises(OutageError), codes.state_of("north", None) as state:
            assert len(next(state.batches)) == 3
            postgres.kill()
            postgres.start()
            state.batches.close()
    assert [record.message for record in caplog.records if record.exc_info] == []


def test_a_move_and_backups_either_way_keep_every_row_and_no_password(tmp_path, postgres):
    with direct_federation(tmp_path, SPACE) as federation:
        path = federation.coordinator.path
        put_codes(federation.admit("north"), SPACE, 90)
        federation.admit("asker")
        federation.publish("north")
        send(federation.coordinator.codes, items(ODD_IDS), owner="odd")
        federation.coordinator.cohorts.start(
            "trio", ["north", "asker", federation.coordinator.invite("c").name]
        )
        before, hits = contents(federation.coordinator), federation.client("asker").search(classes="car")
        with (path / "coordinator.yaml").open("a") as settings:
            settings.write("# The operator's note")

        said = hashfed("coordinator", "move-database", url := postgres.new_database(), "-d", path).stdout
        federation.coordinator = CoordinatorFolder(path)
        assert contents(federation.coordinator) == before and not list(path.glob("*/*.db*"))
        assert "operator's note" in (path / "coordinator.yaml").read_text()
        assert (path / "database.password").stat().st_mode & 0o077 == 0
        federation.coordinator.codes.forget("odd")
        federation.restart_broker()
        assert federation.client("asker").search(classes="car") == hits
        put_codes(federation.admit("south"), SPACE, 5)
        federation.publish("south")

    before = contents(federation.coordinator)
    said += hashfed("coordinator", "backup", backup := tmp_path / "backup.zip", "-d", path).stdout
    with zipfile.ZipFile(backup) as archive:
        assert not any(postgres.password.encode() in archive.read(name) for name in archive.namelist())
    restore = ["coordinator", "restore", backup, "--database"]
    said += hashfed(*restore, url, "-d", tmp_path / "taken", ok=False).stderr
    assert "already holds a federation" in said and not list((tmp_path / "taken").iterdir())
    hashfed(*restore, url, "--keys-only", "-d", tmp_path / "keys")
    assert contents(keys := CoordinatorFolder(tmp_path / "keys")) == before
    assert keys.authority.fingerprint == federation.coordinator.authority.fingerprint
    for name, database in {"files": "sqlite", "server": postgres.new_database()}.items():
        said += hashfed(*restore, database, "-d", tmp_path / name).stdout
        after = contents(restored := CoordinatorFolder(tmp_path / name))
        assert restored.database.is_shared == (name == "server")
        assert {table for table in before if after[table] != before[table]} == {"audit", "invites", "owners"}
        assert restored.roster.owners().keys() == {"north", "south", "asker"}
    assert postgres.password not in said


def test_the_first_releases_files_move_whole(tmp_path, postgres):
    released = Path(__file__).parents[1] / "released" / "0.1.0" / "coordinator-backup.zip"
    hashfed("coordinator", "restore", released, "-d", tmp_path)
    before = contents(CoordinatorFolder(tmp_path))
    hashfed("coordinator", "move-database", postgres.new_database(), "-d", tmp_path)
    assert contents(CoordinatorFolder(tmp_path)) == before and any(before["items"].values())


def test_the_password_may_come_from_the_environment_and_a_wrong_one_is_explained(
    tmp_path, postgres, monkeypatch
):
    url, _ = split_password(postgres.new_database())
    init = ["coordinator", "init", "--classes", 4, "--database", url, "-d", tmp_path]
    monkeypatch.setenv("PGPASSWORD", "not-the-one")
    said = hashfed(*init, ok=False).stderr
    assert "password authentication failed" in said and "not-the-one" not in said
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    hashfed(*init)
    assert json.loads(hashfed("coordinator", "status", "--json", "-d", tmp_path).stdout)["classes"] == 4

    shutil.rmtree(tmp_path / "coordinator-state")
    assert "already holds a federation" in hashfed(*init, ok=False).stderr


def test_a_database_that_is_named_by_hand_is_not_taken_for_an_empty_federation(
    tmp_path, postgres, monkeypatch
):
    hashfed("coordinator", "init", "--classes", 4, "-d", tmp_path)
    settings, url = (tmp_path / "coordinator.yaml").read_text(), postgres.new_database()
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    for given, words in ((url, "holds a password"), (split_password(url)[0], "move-database")):
        (tmp_path / "coordinator.yaml").write_text(f"{settings}database: {given}\n")
        said = hashfed("coordinator", "status", "-d", tmp_path, ok=False).stderr
        assert words in said and postgres.password not in said


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("postgres://me:p%40ss@db/fed", ("postgresql://me@db/fed", "p@ss")),
        ("postgresql://me:p@ss@a:1,b:2/fed", ("postgresql://me@a:1,b:2/fed", "p@ss")),
        ("postgresql:///fed?password=p&sslmode=require", ("postgresql:///fed?sslmode=require", "p")),
    ],
)
def test_a_password_is_taken_out_of_a_url(url, parts):
    assert split_password(url) == parts


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hush@db/x",
        "postgresql://me:1/hush@db/x",
        "postgresql://me:1#hush@db",
        "postgres://a:[hush@db",
        "postgresql://me@db/x&password=hush",
        "postgresql://me@db/x?sslmode=require;Password=hush",
    ],
)
def test_a_url_that_cannot_be_read_is_not_quoted(url):
    with pytest.raises(HashfedError, match="Write the database as") as refusal:
        split_password(url)
    assert "hush" not in str(refusal.value)


def test_a_database_setting_that_is_not_text_is_not_quoted():
    with pytest.raises(HashfedError, match="Write the database as") as refusal:
        parse(Settings, {"database": {"url": "postgresql://me:hush@db/x"}}, "coordinator.yaml")
    assert "hush" not in str(refusal.value)
