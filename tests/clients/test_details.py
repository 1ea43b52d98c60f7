"""Search by content, and classes from their names, through the real broker with a tiny model of colours."""

import csv
import io
from dataclasses import replace
from functools import partialmethod
from itertools import combinations

import numpy as np
import pytest

from direct import direct_federation
from federating import hashfed, put_codes
from hashfed import CodeSpace, HashfedError
from hashfed.wire import broker_pb2 as pb
from hashfed_client import Scope
from hashfed_client.link.broker import BrokerLink
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.space import receive_space
from hashfed_client.training.job import do_what_is_due, train
from tiny_models import COLOURS, colour_model, colour_picture

pytestmark = pytest.mark.slow

SPACE = CodeSpace.build(["red", "green", "blue", "yellow"], 32)
PAIRS = list(combinations(COLOURS, 2))


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    root = tmp_path_factory.mktemp("media")
    colour_model(root / "model")
    (root / "photos").mkdir()
    (root / "texts").mkdir()
    for colours in [*PAIRS, *((colour,) for colour in COLOURS)]:
        colour_picture(root / "photos" / f"{'-'.join(colours)}.png", *colours)
        (root / "texts" / f"{'-'.join(colours)}.txt").write_text(f"A flag of {' and '.join(colours)}")
    return root


def settings(media, modality="image", **more):
    folder = {"image": "photos", "text": "texts"}[modality]
    return {"detail": str(media / "model"), "items": {"features": {modality: str(media / folder)}}} | more


def bring_in(federation, name, **config):
    do_what_is_due(federation.admit(name, **config))
    federation.publish(name)
    federation.attach(name)
    return federation.client(name)


@pytest.fixture
def federation(tmp_path, media):
    with direct_federation(tmp_path, SPACE) as federation:
        federation.archive = bring_in(federation, "archive", **settings(media))
        federation.library = bring_in(federation, "library", **settings(media, "text", share=["preview"]))
        yield federation


def ids(results):
    return [hit.id for hit in results[0].hits]


def all_pages(client, scope, **asked):
    results = client.search(k=7, scope=scope, **asked)
    while results[-1].next:
        results += client.search(k=7, scope=scope, after=results[-1].next, **asked)
    return [hit for result in results for hit in result.hits]


def test_words_files_and_items_find_the_very_item_with_no_labels(federation, media):
    (result,) = federation.library.search(text="something cyan and black")
    assert (result.hits[0].id, result.hits[0].weak, result.notices) == ("cyan-black.png", False, ())
    assert ids(federation.archive.search(text="white and green"))[0] == "green-white.txt"
    assert ids(federation.archive.search(file=media / "photos/red-blue.png"))[0] == "red-blue.txt"
    assert ids(federation.archive.search(item="blue-yellow.png", match="content"))[0] == "blue-yellow.txt"
    assert ids(federation.library.search(classes="green"))[0] == "green.png"
    assert federation.library.search(text="red")[0].hits[0].matched == "both"


def test_words_and_a_file_find_what_has_something_of_both(federation, media):
    for match in ("content", "both"):
        found = federation.library.search(text="cyan", file=media / "photos/black.png", match=match)
        assert ids(found)[0] == "cyan-black.png" and not found[0].hits[0].weak and found[0].hits[-1].weak


def test_what_nobody_has_is_marked_weak_and_a_lowest_score_cuts_it(federation):
    (result,) = federation.library.search(text="an elephant in a river")
    assert result.notices == ("Nothing matches well.",) and all(hit.weak for hit in result.hits)
    (cut,) = federation.library.search(text="red and blue", k=30, scope=Scope(min_score=0.5))
    assert 0 < len(cut.hits) < 30 and min(hit.score for hit in cut.hits) >= 0.5 and cut.next is None
    (none,) = federation.library.search(text="red and blue", scope=Scope(min_score=50))
    assert none.notices == (f"No hit reaches a score of 50; the best has {cut.hits[0].score:.3f}.",)


def test_a_query_that_cannot_be_used_whole_is_refused(federation, media):
    red, blue = media / "photos/red.png", media / "photos/blue.png"
    for asked, words in [
        ({"file": [red, blue]}, "one file for a query"),
        ({"file": media / "photos"}, "one file for a query"),
        ({"item": "red"}, r"one of its ids is '.*\.png'"),
    ]:
        with pytest.raises(HashfedError, match=words):
            federation.archive.search(**asked)


def test_files_that_are_named_one_by_one_are_added_as_an_item_each(federation, tmp_path, monkeypatch):
    monkeypatch.setattr(
        BrokerLink, "__init__", partialmethod(BrokerLink.__init__, stub=federation.stub("archive"))
    )
    pictures = [colour_picture(tmp_path / f"{n}.png", "red", "cyan", n) for n in ("white", "black")]
    (tmp_path / "note.txt").write_text("black, blue\nand yellow")
    folder = federation.folders["archive"].path
    for files in (pictures, [tmp_path / "note.txt"]):
        assert hashfed("owner", "add", *files, cwd=folder).stderr == ""
    assert ids(federation.library.search(text="red cyan black"))[0] == "black.png"
    assert ids(federation.library.search(text="black", scope=Scope(modalities="text"))) == ["note.txt"]
    assert "is blank" in hashfed("owner", "label", "set", "red.png", "", cwd=folder, ok=False).stderr
    hashfed("owner", "label", "set", "red.png", "blue", cwd=folder)
    hashfed("owner", "label", "clear", "red.png", cwd=folder)
    status = hashfed("owner", "status", cwd=folder).stdout
    assert "encoder" not in status and "labels were given" not in status


@pytest.mark.parametrize("match", ["content", "both"])
def test_held_and_published_hits_are_equal_on_every_page_beside_owners_without_details(
    federation, media, match
):
    put_codes(federation.admit("plain"), SPACE, 30)
    federation.publish("plain")
    federation.attach("plain")
    federation.archive.remove("red-green.png")
    asked = {"scope": Scope(include_own=True), "text": "red and green", "match": match}
    published = all_pages(federation.library, **asked)
    assert len({(hit.owner, hit.id) for hit in published}) == len(published) == 71 + 30 * (match == "both")
    assert [hit.score for hit in published] == sorted((hit.score for hit in published), reverse=True)
    assert {hit.matched for hit in published if hit.owner == "plain"} <= {"class"}
    federation.configure("archive", **settings(media, codes="hold"))
    federation.configure("plain", codes="hold")
    assert all_pages(federation.library, **asked) == published
    assert ("plain" in federation.library.search(**asked)[0].missing) == (match == "content")
    alone = all_pages(federation.library, **asked | {"scope": Scope(owners="archive")})
    assert alone == [hit for hit in published if hit.owner == "archive"]


def test_a_holder_sends_detail_codes_only_for_content_queries_and_records_it(federation, media):
    def kinds():
        return {sent.kind for sent in Ledger(federation.folders["holder"]).totals()}

    bring_in(federation, "holder", **settings(media, codes="hold"))
    assert federation.library.search(text="red", match="class", scope=Scope(owners="holder"))[0].hits
    assert kinds() == {"terms", "hits"}
    federation.library.search(text="red", scope=Scope(owners="holder"))
    assert "hits with detail codes" in kinds()


def test_codes_of_another_model_are_never_compared(federation, media, tmp_path):
    bring_in(
        federation, "other", **settings(media, detail=str(colour_model(tmp_path / "other-model", seed=1)))
    )
    (result,) = federation.library.search(text="red", match="content", scope=Scope(owners="other"))
    assert not result.hits and "detail codes" in result.missing["other"]
    (result,) = federation.library.search(text="red", scope=Scope(owners="other"))
    assert (result.hits[0].id, result.hits[0].matched) == ("red.png", "class")


def test_added_items_are_found_by_content_and_outlast_a_retraining(federation, tmp_path):
    federation.archive.add(["new"], files=[colour_picture(tmp_path / "new.png", "red", "cyan", "white")])
    federation.archive.add(["note"], text="black, blue and yellow")
    for _ in range(2):
        assert ids(federation.library.search(text="red cyan white"))[0] == "new"
        assert (
            ids(federation.library.search(text="black blue yellow", scope=Scope(modalities="text")))[0]
            == "note"
        )
        train(federation.folders["archive"])
        federation.publish("archive")


def test_turning_detail_off_erases_its_codes_from_the_brokers_files(federation, media):
    def stored():
        content = b"".join(file.read_bytes() for file in federation.coordinator.state.glob("codes.db*"))
        return sum(item.detail in content for item in items)

    items = Collection(federation.folders["archive"]).items()
    assert stored() == len(items) == 36
    federation.configure("archive", items=settings(media)["items"])
    assert stored() == 0
    assert {hit.matched for hit in federation.library.search(text="red")[0].hits} == {"class"}
    federation.restart_broker()
    (result,) = federation.client("archive").search(classes="red", scope=Scope(owners="archive"))
    assert result.hits[0].id == "red.png"


def vector_owner(tmp_path, rows=80, **more):
    """Features that tell the classes well, and vectors of a model that only has a name."""
    rng, classes = np.random.default_rng(0), np.arange(rows) % 4
    np.save(tmp_path / "features.npy", 5 * np.eye(4, 6)[classes] + rng.normal(size=(rows, 6)))
    np.save(tmp_path / "vectors.npy", vectors := rng.normal(size=(rows, 128)))
    np.save(tmp_path / "labels.npy", classes)
    block = {"features": {"audio": "features.npy"}, "labels": "labels.npy", **more}
    return {"base": str(tmp_path), "train": block}, vectors


def test_turning_detail_on_keeps_the_encoder_and_the_class_codes(federation, tmp_path):
    config, vectors = vector_owner(tmp_path)
    radio = bring_in(federation, "radio", **config)
    collection = Collection(federation.folders["radio"])
    before = collection.trained(), {item.id: item.code for item in collection.items()}
    federation.configure(
        "radio", **vector_owner(tmp_path, vectors={"audio": "vectors.npy"})[0], detail="ears-1"
    )
    do_what_is_due(federation.folders["radio"])
    federation.publish("radio")
    assert (collection.trained(), {item.id: item.code for item in collection.items()}) == before
    own = Scope(owners="radio")
    assert (
        ids(radio.search(vectors=vectors[17], scope=own))[0]
        == ids(radio.search(item="17", scope=own))[0]
        == "17"
    )
    for bad, words in ((vectors[:1, :9], "9 columns"), (np.full(128, np.nan), "NaN")):
        with pytest.raises(HashfedError, match=words):
            radio.search(vectors=bad)
        with pytest.raises(HashfedError, match=words):
            radio.add(["bad"], np.zeros((1, 6)), vectors=bad)
    assert len(collection.items()) == 80


def test_an_item_asks_by_its_probabilities_unless_hamming_is_wanted(federation, tmp_path):
    config = vector_owner(tmp_path)[0]
    radio = bring_in(federation, "radio", **config, items={"features": {"audio": "features.npy"}})
    row, own = np.load(tmp_path / "features.npy")[5], Scope(owners="radio")
    assert radio.search(item="5", scope=own) == radio.search(row, scope=own)
    assert radio.search(item="5", scope=own, hamming=True) == radio.search(row, scope=replace(own, radius=32))
    assert not radio.search(row)[0].notices or "resembles" not in radio.search(row)[0].notices[-1]
    assert "resembles none" in radio.search(np.array([0, 0, 0, 0, 30, -30]))[0].notices[-1]


def test_another_models_vectors_are_refused_before_anything_leaves(federation, media, tmp_path):
    for width, words in ((64, "not the vectors that"), (48, "48 columns")):
        np.save(tmp_path / "theirs.npy", np.random.default_rng(0).normal(size=(36, width)))
        config = settings(media)
        config["items"]["vectors"] = {"image": str(tmp_path / "theirs.npy")}
        config["items"]["features"]["image"] = {"file": str(media / "photos"), "order": "numeric"}
        with pytest.raises(HashfedError, match=f"items.vectors.image: .*{words}"):
            do_what_is_due(federation.admit(f"wrong-{width}", **config))


def test_a_class_that_the_coordinator_adds_is_covered_without_retraining(federation):
    later = federation.coordinator.roster.revise(lambda space: space.add_classes("cyan"), "added cyan")
    for folder in federation.folders.values():
        receive_space(folder, later)
    do_what_is_due(federation.folders["archive"])
    federation.publish("archive")
    assert ids(federation.library.search(classes="cyan"))[0] == "cyan.png"


@pytest.mark.parametrize("damage", [lambda code: code[:-1], lambda code: code[:-3] + b"\xff" * 3, None])
def test_the_broker_refuses_malformed_detail_codes(federation, damage):
    page = Collection(federation.folders["archive"]).page(0, 1)
    (item,) = page.changes
    change = pb.Item(modality="image", id="x", code=item.code, detail=(damage or bytes)(item.detail))
    request = pb.SyncRequest(
        edition="forged", last=1, spaces=[SPACE.fingerprint], changes=[change], complete=True
    )
    request.quantizers.update(page.quantizers if damage else {})
    with pytest.raises(HashfedError, match="detail codes of image"):
        federation.stub("archive").Sync(request)
    assert len(federation.library.search(text="red", k=99)[0].hits) == 36


def test_previews_carry_what_an_owner_shares_and_nothing_else(federation):
    assert federation.archive.search(text="red", previews=True)[0].hits[0].text == "A flag of red"
    assert federation.library.search(text="red", previews=True)[0].hits[0].text is None


def test_a_folder_is_drafted_and_its_classes_are_shown_before_joining(tmp_path, media):
    drafted = hashfed("owner", "init", media / "photos", "--detail", media / "model", cwd=tmp_path).stdout
    assert "codes: hold" in drafted and "train:" not in drafted
    done = hashfed("owner", "check", "--classes", "red,green,blue,yellow", cwd=tmp_path)
    assert "Extracting" not in done.stderr and "its own label" not in drafted + (checked := done.stdout)
    assert "| green.png (" in checked and "(no class)" in checked and "Validation" not in checked
    assert "roughly what its item shows or says" in checked
    assert "siglip" in hashfed("owner", "init", media / "texts", "--dir", tmp_path / "default").stdout


def test_predictions_need_no_encoder(federation):
    federation.archive.label("red.png", "blue")
    done = hashfed("owner", "predict", "--suggest", 5, cwd=federation.folders["archive"].path)
    rows = {row["id"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert rows["green.png"]["class_1"] == "green" and sum(bool(r["label_next"]) for r in rows.values()) == 5
    assert (rows["red.png"]["label"], rows["red.png"]["looks_like"]) == ("blue", "red")
