"""Browsing, labelling and retraining over HTTP, with the real broker and no socket."""

from types import SimpleNamespace

import numpy as np
import pytest

from direct import direct_federation
from federating import CLASSES, blobs, owner_files
from hashfed import CodeSpace
from hashfed.runtime.locks import only_instance
from hashfed_client.page import retraining
from hashfed_client.training import job
from hashfed_client.training.progress import Progress, write_progress
from hashfed_sim.local import wait_for
from serving_pages import api_of, npy, picture, upload
from tiny_models import colour_model, colour_picture

SPACE = CodeSpace.build([*CLASSES, "fish"], 32)


@pytest.fixture
def federation(tmp_path):
    with direct_federation(tmp_path, SPACE) as federation:
        yield federation


@pytest.fixture
def api(federation):
    """Of 60 items, whose ids start with their true class, the last 20 have no label."""
    config = owner_files(federation.root / "photos", "image", 8, rows=60)
    folder = federation.admit("photos", **config, training={"epochs": 15})
    job.train(folder)
    with api_of(folder, federation.link("photos")) as api:
        label(api, {f"{CLASSES[n % 4]}-{n}": [] for n in range(40, 60)})
        yield api


def label(api, labels):
    return api.post("labels", json={"labels": [{"id": k, "classes": v} for k, v in labels.items()]}).json()


def ids(api, **query):
    return [item["id"] for item in api.get("items", params=query).json()["items"]]


def found_as(api, name):
    body = {"classes": [name], "include_own": True, "include_unrelated": False}
    return {hit["id"] for hit in api.post("search", json=body).json()["hits"]}


def test_items_are_found_by_part_of_an_id_or_title_by_fields_and_by_suggestion(api):
    api.post(
        "items", json={"id": "x", "features": [0] * 8, "title": "The Straße at dusk", "classes": ["car"]}
    )
    assert ids(api, find="OG-1") == ["dog-11", "dog-15", "dog-19"] and ids(api, find="dusk strasse") == ["x"]
    assert ids(api, find="dog", where=["year>1990", "year!=1992"], label="dog") == [
        "dog-7",
        "dog-19",
        "dog-31",
    ]
    assert ids(api, suggested="boat") == [f"boat-{n}" for n in range(41, 60, 4)]
    assert {"name": "boat", "labelled": 10, "suggested": 5} in api.get("classes").json()
    unsure = api.get("items", params={"show": "unlabelled", "order": "least_sure", "limit": 20}).json()
    certainties = [item["certainty"] for item in unsure["items"]]
    assert certainties == sorted(certainties) and (unsure["total"], unsure["next"]) == (20, None)
    assert "Did you mean 'year'?" in api.get("items", params={"where": "Year=1990"}).json()["notices"][0]


def test_labels_change_searches_at_once_all_or_none_and_can_be_undone(api):
    before = api.get("labels.csv").text
    assert label(api, {"car-2": ["fish"], "nobody": ["fish"]})["code"] == "not_found"
    assert "cat" in label(api, {"car-2": ["fish"], "car-6": ["cat"]})["error"]
    change = label(api, {"car-2": ["Fish"], "car-42": ["fish"], "dog-3": ["dog"]})
    assert change["changed"] == 2 and found_as(api, "fish") == set(ids(api, label="fish")) == {
        "car-2",
        "car-42",
    }
    assert "car-2,image,fish,collection,car" in api.get("labels.csv").text
    api.post("labels", json=change["undo"])
    assert found_as(api, "fish") == set() and api.get("labels.csv").text == before


def test_a_label_is_kept_while_the_coordinator_is_away(api, federation):
    with api_of(federation.folders["photos"]) as alone:
        assert "stored here" in label(alone, {"car-2": ["fish"]})["notices"][0]
    assert ids(api, label="fish") == ["car-2"]


def test_retraining_says_what_changed_and_marks_a_class_without_rows(api, federation, monkeypatch):
    def job_here(_, arguments):
        job._main(federation.folders["photos"], again=True)
        return SimpleNamespace(poll=lambda: 0, stop=lambda: None)

    def lacks():
        return {one["name"]: one["lacks"] for one in api.get("training").json()["model"]["classes"]}

    monkeypatch.setattr(retraining, "Child", job_here)
    assert lacks() == dict.fromkeys(CLASSES) | {"fish": "training rows"}
    label(api, {f"dog-{n}": ["fish"] for n in range(3, 40, 4)})
    assert api.post("training", json={}).status_code == 202
    wait_for(lambda: api.get("training").json()["job"]["state"] == "idle", "the retraining", {}, 60)
    changes = api.get("training").json()["model"]["changes"]
    assert changes["moves"] == [{"before": ["dog"], "now": ["fish"], "items": 15}]
    assert set(ids(api, show="changed")) == found_as(api, "fish") and lacks()["dog"] == "training rows"


def test_a_training_that_nobody_runs_is_stopped(federation):
    folder = federation.admit("photos", **owner_files(federation.root / "photos", "image", 8))
    write_progress(folder, Progress(stage="training", fraction=0.04))
    with api_of(folder, federation.link("photos")) as api:
        with only_instance(folder.train_lock, "taken"):
            assert api.get("training").json()["job"]["progress"] == 0.04
            assert api.post("training", json={}).json()["code"] == "busy"
        assert api.get("status").json()["state"] == api.get("training").json()["job"]["state"] == "stopped"


def test_a_failure_is_forgotten_once_a_command_has_retrained(api, federation, monkeypatch):
    monkeypatch.setattr(retraining, "Child", lambda *_: SimpleNamespace(poll=lambda: 1, stop=lambda: None))
    api.post("training", json={})
    wait_for(lambda: api.get("training").json()["job"]["state"] == "failed", "the failure", {}, 60)
    job._main(federation.folders["photos"], again=True)
    assert api.get("training").json()["job"]["state"] == "idle"


def test_a_file_of_several_rows_is_added_only_with_its_row_named(api):
    features, labels = blobs(8, 2)
    file = upload("two.npy", npy(features))
    assert "two.npy has 2 rows" in api.post("items", json={"id": "new", "file": file}).json()["error"]
    api.post("items", json={"id": "new", "file": file | {"row": 1}})
    assert "new" in ids(api, suggested=labels[1])


def test_an_add_never_replaces_an_item_that_is_listed_under_another_modality(federation):
    config = owner_files(federation.root / "photos", "image", 8, rows=20)
    folder = federation.admit("photos", **config, index_as={"record": ["image"]}, training={"epochs": 1})
    job.train(folder)
    with api_of(folder, federation.link("photos")) as api:
        new = {"id": "car-2", "features": [0] * 8, "modality": "image"}
        assert api.post("items", json=new).json()["code"] == "exists" and "car-2" in ids(api, label="car")
        assert api.post("items", json=new | {"replace": True}).json()["changed"] == 1


def test_an_owner_of_vectors_alone_adds_and_searches_by_a_file_of_one(federation):
    vectors, root = np.random.default_rng(0).normal(size=(40, 16)), federation.root / "own"
    root.mkdir()
    np.save(root / "vectors.npy", vectors[1:])
    folder = federation.admit("own", detail="ours", items={"vectors": {"image": "vectors.npy"}})
    job.do_what_is_due(folder)
    with api_of(folder, federation.link("own")) as api:
        file = upload("new.npy", npy(vectors[:1]))
        assert "vectors" in api.get("status").json()["reads"]["files"]
        assert api.post("items", json={"id": "new", "file": file}).json()["changed"] == 1
        assert api.post("search", json={"file": file, "include_own": True}).json()["hits"][0]["id"] == "new"


def test_an_uploads_name_is_never_a_path(api, tmp_path):
    features, labels = blobs(8, 2)
    (target := tmp_path / "kept.npy").write_bytes(npy(features[:1]))
    file = upload(f"../../..{target}", npy(features[1:]))
    hits = api.post("search", json={"file": file, "include_own": True}).json()["hits"]
    api.post("items", json={"id": "new", "file": file})
    assert hits[0]["classes"] == [labels[1]] and "new" in ids(api, suggested=labels[1])
    assert target.read_bytes() == npy(features[:1])


@pytest.fixture
def library(federation):
    text = {"file": "rows.csv:body", "kind": "text", "extractor": "tfidf"}
    block = {"features": {"text": text}, "labels": "rows.csv:class"}
    folder = federation.admit("library", train=block, training={"epochs": 30, "width": 32})
    lines = [f"{name},A story of a {name} number {row}" for row, name in enumerate(CLASSES * 15)]
    (folder.path / "rows.csv").write_text("\n".join(["class,body", *lines]))
    job.train(folder)
    with api_of(folder, federation.link("library")) as api:
        yield api


def test_a_raw_file_goes_through_the_owners_extractor(library):
    file = upload("My notes: 2.TXT", b"a boat")
    library.post("items", json={"id": "notes", "file": file})
    hits = library.post("search", json={"file": file, "include_own": True}).json()["hits"]
    assert hits[0]["classes"][0] == "boat" and ids(library, suggested="boat") == ["notes"]


def test_an_upload_is_deleted_with_its_item_whichever_way_that_goes(library, federation):
    def kept():
        return sorted(file.read_text() for file in federation.folders["library"].uploads.iterdir())

    for name in CLASSES:
        library.post("items", json={"id": name, "file": upload("a.txt", name.encode())})
    client = federation.client("library")
    client.remove("bird", modality="other")
    assert kept() == CLASSES
    client.remove("bird")
    client.add(["boat"], text="a boat")
    library.post("items", json={"id": "car", "file": upload("a.txt", b"a car"), "replace": True})
    assert kept() == ["a car", "dog"]
    client.withdraw()
    assert kept() == []


def test_pictures_are_added_found_by_words_and_likeness_and_removed(federation, tmp_path):
    (tmp_path / "photos").mkdir()
    for colours in (("red", "blue"), ("red", "green"), ("black", "green")):
        colour_picture(tmp_path / "photos" / f"{'-'.join(colours)}.png", *colours)
    config = {
        "detail": str(colour_model(tmp_path / "model")),
        "items": {"features": {"image": str(tmp_path / "photos")}},
    }
    for name in ("flags", "others"):
        job.do_what_is_due(federation.admit(name, **config, share=["preview"]))
        federation.publish(name)
    federation.attach("others")
    uploads = federation.folders["flags"].uploads
    with api_of(federation.folders["flags"], federation.link("flags")) as api:

        def best(**body):
            return api.post("search", json={"owners": ["flags"], **body}).json()["hits"][0]["id"]

        new = {"id": "new", "file": upload("a.PNG", colour_picture(tmp_path / "a.png", "cyan").read_bytes())}
        assert api.post("items", json=new).json()["changed"] == 1 and best(text="cyan") == "new"
        assert api.post("items", json=new).json()["code"] == "exists"
        assert (
            "b.png"
            in api.post("items", json={"id": "b", "file": upload("b.png", picture(8)[:40])}).json()["error"]
        )
        assert api.get("preview", params={"owner": "flags", "modality": "image", "id": "new"}).json()["image"]
        green = upload("g.png", colour_picture(tmp_path / "g.png", "green").read_bytes())
        assert best(text="black", file=green) == best(text="black", owners=["others"]) == "black-green.png"
        assert best(like={"owner": "others", "modality": "image", "id": "red-blue.png"}) == "red-blue.png"
        assert len(list(uploads.iterdir())) == 1
        api.post("items/remove", json={"items": [{"id": "new"}, {"id": "red-blue.png"}]})
        assert ids(api) == ["black-green.png", "red-green.png"] and not list(uploads.iterdir())
        assert (tmp_path / "photos" / "red-blue.png").exists()
