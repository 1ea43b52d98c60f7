"""Everyday accidents lose nothing and disclose nothing."""

import asyncio
import json
import shutil
import sqlite3
import time
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pytest

from direct import direct_federation
from federating import CLASSES, hashfed, owner_files, put_codes
from hashfed import CodeSpace, HashfedError
from hashfed.errors import DamageError
from hashfed.search.catalog import Catalog
from hashfed.wire import broker_pb2 as pb
from hashfed_client import Scope, running
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.settings import kept_limits, put_in_force, read_config
from hashfed_client.status import owner_status
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.space import read_space, receive_space
from hashfed_client.training.job import train
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.recovery import proof_of
from hashfed_sim.local import write_owner

SPACE = CodeSpace.build(CLASSES, 32)
GUARDED = """\
name: north
share: [title]
codes: hold
cohort: null
policy:
  max_k: 25
  allow: [asker, south, spy]
  deny:
    - spy
    - south
"""


@pytest.fixture
def federation(tmp_path):
    with direct_federation(tmp_path, SPACE) as federation:
        federation.admit("asker")
        put_codes(federation.admit("north"), SPACE, 5, prefix="secret-")
        federation.publish("north")
        yield federation


def search(federation, **scope):
    return federation.client("asker").search(classes="car", k=100, scope=Scope(**scope))[0]


def found(federation):
    return {hit.id.removeprefix("secret-") for hit in search(federation).hits}


def on_disk(federation, text):
    return any(text.encode() in file.read_bytes() for file in federation.coordinator.state.glob("codes.db*"))


def test_settings_cut_short_at_any_byte_never_disclose_more(tmp_path):
    folder = write_owner(tmp_path, {})
    folder.config_file.write_text(GUARDED)
    whole, readable = put_in_force(folder), 0
    for end in range(len(GUARDED)):
        folder.config_file.write_text(GUARDED[:end])
        try:
            config = put_in_force(folder)
        except HashfedError:
            continue
        readable += 1
        assert (config.codes, config.policy.allow, config.policy.deny) == (
            "hold",
            whole.policy.allow,
            ("spy", "south"),
        )
        assert config.policy.max_k <= 25
    assert readable > 30


def test_a_limit_is_lifted_by_writing_another_value(tmp_path):
    folder = write_owner(tmp_path, {"codes": "hold", "policy": {"deny": ["a", "b"], "max_k": 3}})
    put_in_force(folder)
    write_owner(tmp_path, {"policy": {"deny": ["b"]}})
    assert read_config(folder).policy.deny == ("b",) and '`codes: "publish"`' in kept_limits(folder)
    write_owner(tmp_path, {"codes": "publish", "policy": {"deny": [], "max_k": None}})
    put_in_force(folder)
    config = read_config(write_owner(tmp_path, {"name": "north"}))
    assert (config.codes, config.policy.deny, config.policy.max_k, kept_limits(folder)) == (
        "publish",
        (),
        None,
        None,
    )


def test_a_holder_whose_file_loses_its_end_publishes_nothing(federation):
    federation.configure("north", codes="hold", policy={"deny": ["asker"]})
    federation.configure("north")
    federation.attach("north")
    assert search(federation).missing == {"north": "refused by its policy"} and not on_disk(
        federation, "secret"
    )


def empty(file):
    file.write_bytes(b"")


def corrupt(file):
    content = bytearray(file.read_bytes())
    content[-4096:-3900] = bytes(range(196))
    file.write_bytes(content)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    with direct_federation(root, SPACE) as federation:
        settings = owner_files(root / "north", "image", 8, rows=40)
        train(federation.admit("north", **settings, training={"epochs": 2}))
        federation.publish("north")
        hashfed("owner", "backup", root / "owner.zip", "-d", root / "north")
        hashfed("coordinator", "backup", root / "coordinator.zip", "-d", root / "coordinator")
    return root


@pytest.mark.parametrize("damage", [empty, corrupt, lambda file: file.unlink()])
@pytest.mark.parametrize(
    ("side", "pattern"),
    [
        ("owner", "collection.db"),
        ("owner", "ledger.db"),
        ("owner", "encoder-????????.safetensors"),
        ("coordinator", "coordinator.db"),
        ("coordinator", "codes.db"),
    ],
)
def test_damaged_state_stops_the_party_and_fails_doctor_and_backup(trained, tmp_path, side, pattern, damage):
    hashfed(side, "restore", trained / f"{side}.zip", "-d", tmp_path)
    (file,) = (tmp_path / f"{side}-state").glob(pattern)
    damage(file)
    for command in (["backup", tmp_path / "again.zip"], ["run" if side == "owner" else "serve"]):
        said = hashfed(side, *command, "-d", tmp_path, ok=False).stderr
        assert file.name in said and "backup" in said
    assert not (tmp_path / "again.zip").exists()
    with patch("hashfed_client.upkeep.greet", side_effect=HashfedError("away")):
        checks = json.loads(hashfed(side, "doctor", "--json", "-d", tmp_path, ok=False).stdout)
    assert any(file.name in check["finding"] for check in checks if check["check"] == "disk")


def test_an_upgraded_owner_with_an_emptied_collection_does_not_start_again_from_its_files(trained, tmp_path):
    hashfed("owner", "restore", trained / "owner.zip", "-d", tmp_path)
    folder = OwnerFolder(tmp_path)
    (folder.state / "collection.db.made").unlink()
    empty(folder.collection_file)
    with pytest.raises(DamageError, match=r"delete collection.db, encoder-.* brings back removed items"):
        running.run(folder)


@pytest.mark.parametrize("codes", ["publish", "hold"])
def test_of_two_copies_that_both_change_the_second_is_stopped_until_it_takes_over(
    federation, tmp_path, codes
):
    def publish_copy():
        publish(copy, Collection(copy), BrokerLink(copy, federation.stub("north")))

    federation.configure("north", codes=codes)
    copy = OwnerFolder(shutil.copytree(federation.folders["north"].path, tmp_path / "copy"))
    federation.client("north").remove("secret-0")
    Collection(copy).remove(["secret-1"])
    with pytest.raises(ShutOutError, match="take-over"):
        publish_copy()
    assert owner_status(copy).state == "shut out"
    assert codes == "hold" or found(federation) == set("1234")
    Collection(copy).set_takes_over(True)
    publish_copy()
    assert owner_status(copy).state == "ready"
    assert codes == "hold" or found(federation) == set("0234")
    with pytest.raises(HashfedError, match="another copy"):
        federation.client("north").remove("secret-2")


def restore_coordinator(federation, tmp_path):
    hashfed("coordinator", "restore", tmp_path / "before.zip", "-d", tmp_path / "restored")
    federation.coordinator = CoordinatorFolder(tmp_path / "restored")
    federation.restart_broker()


def add_classes(federation, *groups, owners=(), proven=True):
    for names in groups:
        space = federation.coordinator.roster.revise(lambda old, names=names: old.add_classes(names), "added")
    for name in owners:
        receive_space(federation.folders[name], space, proof_of(federation.coordinator, space) * proven)
    return space


@pytest.mark.parametrize("again", [[], [["e", "f"]], [["f"], ["g"]]], ids=["not", "at once", "otherwise"])
def test_a_restored_coordinator_gets_lost_classes_back_from_an_owner(federation, tmp_path, again):
    hashfed("coordinator", "backup", tmp_path / "before.zip", "-d", federation.coordinator.path)
    lost = add_classes(federation, ["e"], ["f"], owners=["north"])
    put_codes(federation.folders["north"], lost, 1, prefix="new-")
    federation.client("north").remove("secret-0")
    restore_coordinator(federation, tmp_path)
    if again:
        add_classes(federation, *again, owners=["asker"])
    federation.publish("north")
    space = federation.coordinator.roster.space()
    assert set(space.classes[4:]) == {"e", "f", *(name for names in again for name in names)}
    assert np.array_equal(space.w[:, :6], lost.w)
    for folder in federation.folders.values():
        receive_space(folder, space)
    assert found(federation) == {*"1234", "new-0"}


def test_classes_without_proof_wait_for_the_operator_and_nothing_stale_is_served(federation, tmp_path):
    north = federation.folders["north"]
    hashfed("coordinator", "backup", tmp_path / "before.zip", "-d", federation.coordinator.path)
    add_classes(federation, ["e"], owners=["north"], proven=False)
    federation.client("north").remove("secret-0")
    restore_coordinator(federation, tmp_path)
    with pytest.raises(HashfedError, match="classes recover"):
        federation.publish("north")
    assert (
        search(federation).missing == {"north": "not ready"}
        and "classes recover" in owner_status(north).text()
    )
    asyncio.run(federation.broker.report())
    assert "classes recover" in hashfed("coordinator", "status", "-d", tmp_path / "restored").stdout
    assert "FAILED classes" in hashfed("coordinator", "doctor", "-d", tmp_path / "restored", ok=False).stdout
    hashfed("coordinator", "classes", "recover", north.space_file, "-d", tmp_path / "restored")
    federation.publish("north")
    assert federation.coordinator.roster.space() == read_space(north) and found(federation) == set("1234")


@pytest.mark.parametrize(
    "way",
    [
        lambda federation: federation.coordinator.revoke("north"),
        lambda federation: federation.link("north").leave(),
        lambda federation: federation.client("north").withdraw(),
        lambda federation: federation.client("north").remove([f"secret-{n}" for n in range(5)]),
    ],
    ids=["revoked", "left", "withdrawn", "removed"],
)
def test_what_is_taken_back_is_gone_from_the_brokers_files(federation, way):
    assert on_disk(federation, "secret-3")
    way(federation)
    assert not on_disk(federation, "secret-") and not found(federation)


@pytest.mark.parametrize("edition", [False, True])
def test_after_a_failed_index_build_the_broker_serves_nothing_stale_and_catches_up(federation, edition):
    collection = Collection(federation.folders["north"])
    collection.remove(["secret-0"])
    if edition:
        collection.start_edition(held=False)
    with (
        patch.object(Catalog, "replace" if edition else "apply", side_effect=MemoryError),
        pytest.raises(HashfedError, match="index"),
    ):
        federation.publish("north")
    assert search(federation).missing == {"north": "not ready"}
    federation.publish("north")
    assert found(federation) == set("1234")


def test_text_that_is_not_unicode_is_refused_and_what_a_release_stored_still_leaves(trained, tmp_path):
    with direct_federation(tmp_path, SPACE) as federation:
        federation.admit("asker")
        north = federation.admit(
            "north", **owner_files(tmp_path / "north", "image", 6, rows=8), training={"epochs": 1}
        )
        train(north)
        for bad in ({"ids": ["caf\udce9"]}, {"ids": ["a"], "fields": {"place": ["caf\udce9"]}}):
            with pytest.raises(HashfedError, match="not valid Unicode"):
                federation.client("north").add(features=np.zeros((1, 6)), **bad)
        with pytest.raises(HashfedError, match="columns"):
            federation.client("north").add(["wide"], np.zeros((1, 9)), labels=["car"])
        with closing(sqlite3.connect(north.collection_file)) as database, database:
            database.execute("UPDATE items SET fields = ?", [json.dumps({"place": "caf\udce9"})])
        federation.publish("north")
        assert [hit.fields for hit in search(federation).hits] == [{"place": "caf?"}] * 8


@pytest.mark.parametrize("quota", [{"items": 7}, {"megabytes": 0.00019}])
def test_a_quota_refuses_more_items_but_never_a_removal(federation, quota):
    with (federation.coordinator.path / "coordinator.yaml").open("a") as settings:
        settings.write(f"quota: {json.dumps(quota)}\n")
    federation.coordinator = CoordinatorFolder(federation.coordinator.path)
    federation.restart_broker()
    put_codes(federation.folders["north"], SPACE, 4, prefix="secret-1")
    with patch("hashfed_client.link.publishing._PAGE", 4):
        for removed, left in (([], "01234"), (["secret-0"], "1234")):
            with pytest.raises(HashfedError, match="federation's quota"):
                federation.client("north").remove(removed)
            assert found(federation) == set(left)
        federation.client("north").remove("secret-1")
    assert found(federation) == {*"234", "10", "11", "12", "13"}


def test_old_entries_are_merged_and_the_totals_stay(federation):
    ledger, audit = Ledger(federation.folders["north"]), federation.coordinator.audit
    for days in (40, 35, 1):
        with patch("time.time", return_value=time.time() - days * 24 * 3600):
            ledger.record("hits", 10, "asker")
            audit.note("search", "asker", "north", 3)
            audit.flush()
    totals = ledger.totals()
    ledger.merge_older(30)
    audit.merge_older(30)
    assert ledger.totals() == totals and [
        sent.bytes for sent in ledger.entries(99) if sent.kind == "hits"
    ] == [20, 10]
    assert [(e.times, e.detail) for e in audit.entries(99, kinds=["search"])] == [
        (6, "total up to this time"),
        (3, "north"),
    ]


def test_a_preview_is_only_for_a_hit_that_the_asker_got_unless_the_owner_allows_any(federation):
    def gap(item_id):
        return (
            federation.link("asker")
            .preview(pb.PreviewRequest(owner="north", modality="image", id=item_id))
            .gap
        )

    federation.configure("north", share=["title"])
    federation.attach("north")
    (hit,) = federation.client("asker").search(classes="car", k=1)[0].hits
    guessed = next(f"secret-{n}" for n in range(2) if f"secret-{n}" != hit.id)
    assert (gap(hit.id), gap(guessed)) == (pb.GAP_NONE, pb.GAP_FORBIDDEN)
    federation.configure("north", share=["title"], policy={"previews": "any"})
    assert gap(guessed) == pb.GAP_NONE
