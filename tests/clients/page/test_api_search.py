"""Searching over HTTP, with the real broker and no socket."""

import csv
import io
from types import SimpleNamespace

import numpy as np
import pytest

from direct import direct_federation
from federating import CLASSES, put_codes
from hashfed import CodeSpace
from hashfed.items import Item
from hashfed.wire import broker_pb2 as pb
from hashfed_client.link import holding
from hashfed_client.page.api.search import _is_related
from hashfed_client.results import Hit
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from serving_pages import READER, api_of, picture, upload

SPACE = CodeSpace.build([*CLASSES, "fish"], 32)


def put_class(folder, name, ids, **more):
    code = SPACE.encode_labels(np.array([[one == name for one in SPACE.classes]]))[0].tobytes()
    Collection(folder).add([(None, [Item("image", id, code, len(SPACE.classes), **more) for id in ids])])


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with direct_federation(tmp_path_factory.mktemp("api"), SPACE) as federation:
        asker = federation.admit("asker")
        put_codes(federation.admit("north", policy={"max_k": 100}), SPACE, 150)
        put_codes(federation.admit("south", codes="hold"), SPACE, 150, seed=1)
        few = federation.admit("few", share=["title", "preview"], contact="desk@example.org")
        put_class(few, "fish", ["=pike", "perch"], title="Øre", fields={"place": "Oslo; east"})
        put_class(few, "dog", ["pug"])
        for name in federation.folders:
            federation.publish(name)
            federation.attach(name)
        with api_of(asker, federation.link("asker")) as api:
            yield SimpleNamespace(
                federation=federation,
                api=api,
                search=lambda **body: api.post("search", json={"classes": ["fish"]} | body).json(),
            )


def keys(reply):
    return [(hit["owner"], hit["id"]) for hit in reply["hits"]]


def pages(world, **body):
    found = [world.search(**body)]
    while found[-1]["next"]:
        found.append(world.search(**body, after=found[-1]["next"]))
    return found


def test_the_released_route_and_the_client_give_the_same_hits(world):
    body = {"classes": ["car"], "k": 100, "where": {"year": ["1"]}}
    old, new = (
        world.api.post(f"http://localhost/api/{path}", json=body).json() for path in ("search", "v1/search")
    )
    assert keys(old) == keys(new) and len(keys(new)) == 100
    (result,) = world.federation.client("asker").search(classes="fish", k=10_000)
    assert keys(world.search(k=10_000)) == [(hit.owner, hit.id) for hit in result.hits]
    assert world.api.post("http://localhost/api/search", json={}).json().keys() == {"error"}


@pytest.mark.parametrize(
    ("narrowing", "k"), [({"owners": ["south"]}, 50), ({}, 23), ({"max_per_owner": 7}, 1)]
)
def test_pages_neither_repeat_nor_skip_and_the_last_is_not_empty(world, narrowing, k):
    found = pages(world, k=k, **narrowing)
    assert [key for page in found for key in keys(page)] == keys(world.search(k=1000, **narrowing))
    assert {len(page["hits"]) for page in found} == {k}


def test_an_owner_that_returns_between_pages_is_named(world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(holding.Holder, "answer", lambda *_: pb.Answer(refusal=pb.GAP_OFFLINE))
        first = world.search()
        assert first["missing"] == {"south": "offline"} and not world.search(after=first["next"])["notices"]
    assert "left out south, whose better hits were missed" in world.search(after=first["next"])["notices"][0]


def test_a_class_with_few_items_gives_only_those(world):
    reply = world.search(owners=["few"], include_unrelated=False, k=2)
    assert {hit["id"] for hit in reply["hits"]} == {"=pike", "perch"}
    assert (reply["next"], reply["unrelated_left_out"]) == (None, True)


def test_with_several_labels_an_item_a_low_score_does_not_hide_a_real_match(tmp_path):
    space = CodeSpace.build(CLASSES, 32, labels_per_item=2)
    codes = space.encode_labels(np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool))
    with direct_federation(tmp_path, space) as federation:
        folder = federation.admit("own")
        Collection(folder).add([(None, [Item("image", str(n), codes[n].tobytes(), 4) for n in range(2)])])
        federation.publish("own")
        with api_of(folder, federation.link("own")) as api:
            body = {"classes": ["Bird"], "include_own": True, "include_unrelated": False}
            assert keys(api.post("search", json=body).json()) == [("own", "0")]
            reply = api.post("search", json=body | {"include_unrelated": True}).json()
            assert [hit["weak"] for hit in reply["hits"]] == [False, True] and not reply["notices"]


@pytest.mark.parametrize("matched", ["content", "class"])
def test_sharing_a_class_never_makes_a_hit_by_content_count_as_unrelated(matched):
    hit = Hit("north", "image", "1", 0.2, ("car",), {}, b"", matched, weak=True)
    assert _is_related(SPACE, set(), True, hit) and not _is_related(SPACE, set(), False, hit)


def test_comparisons_pass_the_same_items_at_publishers_and_holders(world):
    every = world.search(k=1000, owners=["south"])["hits"]
    for where, years in [({">=": 1}, "12"), ({"!=": ["1"], "<": "9"}, "02")]:
        hits = world.search(k=1000, where={"year": where})["hits"]
        assert [h for h in hits if h["owner"] == "south"] == [
            h for h in every if h["fields"]["year"] in years
        ]
        assert sorted(int(h["id"]) for h in hits if h["owner"] == "north") == [
            n for n in range(150) if str(n % 3) in years
        ]


def test_a_party_that_cannot_compare_is_named_and_gives_no_hits(world, monkeypatch):
    monkeypatch.setattr(holding, "has_conditions", lambda _: False)
    reply = world.search(k=1000, where={"year": {">": 1}})
    assert "too old" in reply["missing"]["south"] and {owner for owner, _ in keys(reply)} == {"north"}
    monkeypatch.setattr("hashfed_client.link.broker.BrokerLink.search", lambda *_: pb.SearchResponse())
    assert "coordinator is too old" in world.search(where={"year": {">": 1}})["error"]


def test_fields_are_learned_from_hits_and_a_filter_that_fits_none_is_explained(world):
    assert len(world.search(where={"place": "Oslo; east"})["hits"]) == 2
    assert world.api.get("fields").json()["place"] == ["Oslo; east"]
    assert "Did you mean 'place'?" in world.search(where={"Place": "Oslo"})["notices"][0]
    assert "Did you mean 'Oslo; east'?" in world.search(where={"place": "oslo; east"})["notices"][0]
    assert "Did you mean 'image'?" in world.search(modalities=["Image"])["notices"][0]
    assert world.search(where={"place": None})["error"].startswith("Check where.place: ")


def test_hits_say_whom_to_ask_and_download_as_text(world):
    body = {"classes": ["fish"], "owners": ["few"], "k": 2, "previews": True}
    assert {hit["contact"] for hit in world.search(**body)["hits"]} == {"desk@example.org"}
    assert {hit["contact"] for hit in world.search(owners=["north"])["hits"]} == {None}
    rows = csv.DictReader(io.StringIO(world.api.post("search.csv", json=body).content.decode("utf-8-sig")))
    assert {(row["id"], row["title"]) for row in rows} == {("'=pike", "Øre"), ("perch", "Øre")}


def test_more_like_a_hit_without_content_goes_by_its_classes(world):
    like = {"owner": "few", "modality": "image", "id": "pug", "classes": ["dog"]}
    reply = world.search(classes=None, like=like)
    assert keys(reply) == keys(world.search(classes=["dog"])) and "classes" in reply["notices"][0]


@pytest.mark.parametrize("image", [b"<svg/>", picture(8, "GIF"), picture(2000), picture(8)], ids=len)
def test_only_a_small_png_is_passed_on_as_a_preview(world, monkeypatch, image):
    monkeypatch.setattr(holding, "preview_of", lambda *_: pb.PreviewResponse(image=image))
    world.search(owners=["few"])
    shown = world.api.get("preview", params={"owner": "few", "modality": "image", "id": "pug"}).json()
    assert bool(shown["image"]) == (image == picture(8))


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"txt": "a"},
        {"text": "words"},
        {"item": "nothing"},
        {"classes": ["cat"]},
        {"file": upload("a.npy", b"")},
        *(
            {"classes": ["car"]} | more
            for more in ({"k": 10_001}, {"after": "?"}, {"match": "content"}, {"owners": ["nort"]})
        ),
        {"classes": ["car"], "where": {"year": {"~": "1"}}},
    ],
)
def test_an_error_has_a_code_and_a_fix_that_needs_no_command_line(world, body):
    reply = world.api.post("search", json=body)
    assert reply.status_code == 400 and all(reply.json()[key] for key in ("code", "error", "fix"))
    assert not any(
        word in reply.text for word in ("--", "`hashfed", "owner.yaml", str(world.federation.root))
    )


def test_the_document_types_every_route_and_each_change_needs_the_right_to_write(world):
    paths = world.api.get("openapi.json", headers=READER).json()["paths"]
    changes = [path for path in paths if "post" in paths[path] and "search" not in path]
    assert len(changes) == 4 and all(path.startswith("/api/v1/") for path in paths)
    for operation in (one for methods in paths.values() for one in methods.values()):
        assert operation["security"] and "Problem" in str(operation["responses"]["default"])
    for url in (f"http://localhost{path}" for path in changes):
        assert world.api.post(url, json={}, headers=READER).json()["code"] == "read_only"
        assert world.api.post(url, json={}, headers={"origin": "https://example.org"}).status_code == 403
        assert world.api.post(url, content="{}", headers={"content-type": "text/plain"}).status_code == 415
    assert world.api.post("search", json={"classes": ["car"]}, headers=READER).json()["hits"]
    assert world.api.get("status", headers={"authorization": "Bearer other"}).json()["code"] == "bad_token"


def test_without_a_coordinator_a_search_says_so_and_nothing_counts_as_sent(world):
    folder = world.federation.folders["asker"]
    before = Ledger(folder).totals()
    with api_of(folder) as api:
        for reply in (api.post("search", json={"classes": ["car"]}), api.get("owners")):
            assert (reply.status_code, reply.json()["code"]) == (503, "unreachable")
    assert Ledger(folder).totals() == before


def test_the_audit_log_has_each_outcome_and_tells_by_from_of(world, monkeypatch):
    audit = world.federation.broker.audit
    audit.flush()
    monkeypatch.setattr(holding.Holder, "answer", lambda *_: pb.Answer(refusal=pb.GAP_OFFLINE))
    world.federation.client("north").search(classes="car")
    monkeypatch.setattr(holding.Holder, "answer", lambda *_: pb.Answer(refusal=pb.GAP_FORBIDDEN))
    world.federation.client("north").search(classes="car")
    audit.flush()
    assert [(entry.kind, entry.detail) for entry in audit.entries(9, by="north", of="south")] == [
        ("absence", "south missed a search (offline)"),
        ("refusal", "south refused a search under its policy"),
    ]
    assert "north" not in {entry.actor for entry in audit.entries(99, of="north")}
