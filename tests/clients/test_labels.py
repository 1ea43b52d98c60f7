"""Labels that an owner gives in its collection, and how they meet those in its files."""

import csv
import io

import numpy as np
import pytest

from direct import direct_federation
from federating import BRIEF, CLASSES, blobs, hashfed, owner_files
from hashfed import CodeSpace, HashfedError
from hashfed_client import Scope
from hashfed_client.folder import OwnerFolder
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import GivenLabel
from hashfed_client.training.job import train

SPACE = CodeSpace.build([*CLASSES, "fish"], 32)
QUICK = {"training": BRIEF}


@pytest.fixture
def photos(tmp_path):
    with direct_federation(tmp_path, SPACE) as federation:
        folder = federation.admit("photos", **owner_files(tmp_path / "photos", "image", 8, rows=60), **QUICK)
        client = federation.client("photos")
        client.folder, client.federation = folder, federation
        client.retrain = lambda: (train(folder), federation.publish("photos"))
        client.retrain()
        yield client


def found_as(client, name):
    hits = client.search(classes=name, k=200, scope=Scope(include_own=True, min_score=0.5))[0].hits
    return {hit.id for hit in hits}


def label_of(client, item_id):
    (one,) = (one for one in client.labels() if one.id == item_id)
    return one.classes, one.source, one.file_classes


def edit_file(client, old, new):
    file = client.folder.path / "rows.csv"
    file.write_text(file.read_text().replace(old, new))


def test_a_label_changes_the_code_at_once_and_clearing_it_gives_the_encoders(photos):
    photos.label("car-2", "fish")
    assert found_as(photos, "fish") == {"car-2"} and "car-2" not in found_as(photos, "car")
    assert label_of(photos, "car-2") == (("fish",), "collection", ("car",))
    photos.label("car-2", None)
    assert "car-2" in found_as(photos, "car") and label_of(photos, "car-2")[0] == ()


def test_a_label_holds_through_retraining_and_a_backup_until_the_files_changes(photos, tmp_path):
    photos.label("car-2", "fish")
    edit_file(photos, "dog-3,dog", "dog-3,boat")
    assert "changed since training" in hashfed("owner", "status", cwd=photos.folder.path).stdout
    photos.retrain()
    assert "changed since" not in hashfed("owner", "status", cwd=photos.folder.path).stdout
    assert found_as(photos, "fish") == {"car-2"} and "dog-3" in found_as(photos, "boat")
    hashfed("owner", "backup", tmp_path / "backup.zip", cwd=photos.folder.path)
    hashfed("owner", "restore", tmp_path / "backup.zip", "--dir", tmp_path / "copy")
    assert Collection(OwnerFolder(tmp_path / "copy")).given_labels() == {("image", "car-2"): ((4,), (2,))}
    edit_file(photos, "car-2,car", "car-2,bird")
    photos.retrain()
    assert label_of(photos, "car-2") == (("bird",), "file", ()) and "car-2" in found_as(photos, "bird")


def test_added_labels_are_trained_on_and_follow_later_edits_to_the_file(photos):
    fish = 20 + np.random.default_rng(0).normal(size=(13, 8))
    photos.add([f"fish-{n}" for n in range(12)], fish[:12], labels=["fish"] * 12)
    photos.add(["unknown"], fish[12])
    photos.add(["car-2"], blobs(8, 3)[0][2], labels=["dog"])
    assert "unknown" not in found_as(photos, "fish")
    edit_file(photos, "car-2,car", "car-2,boat")
    photos.retrain()
    assert "unknown" in found_as(photos, "fish") and "car-2" in found_as(photos, "boat")


def test_labels_on_items_outside_the_training_rows_teach_the_encoder(photos):
    np.save(photos.folder.path / "items.npy", 20 + np.random.default_rng(0).normal(size=(20, 8)))
    config = owner_files(photos.folder.path, "image", 8, rows=60) | {
        "items": {"features": {"image": "items.npy"}}
    }
    photos.federation.configure("photos", **config, **QUICK)
    photos.retrain()
    photos.label(map(str, range(10)), "fish")
    photos.retrain()
    assert found_as(photos, "fish") == set(map(str, range(20)))


def test_a_table_of_labels_goes_out_and_comes_back_whole_or_not_at_all(photos, tmp_path):
    photos.add(["=sum"], np.zeros(8))
    photos.export_labels(file := tmp_path / "labels.csv")
    assert photos.import_labels(file) == []
    file.write_text(file.read_text().replace("'=sum,image,", "'=sum,image,Fish"))
    assert [(one.id, one.classes) for one in photos.import_labels(file)] == [("=sum", ("fish",))]
    for rows, words in (
        ("nobody;car", "no item 'nobody'"),
        ("car-2;cat", "cat"),
        ("car-2;2,0", "An import takes no settings"),
        ("bird-0;car", "two different"),
    ):
        file.write_text(f"ID;Class\nbird-0;dog\n{rows}\n")
        with pytest.raises(HashfedError, match=words):
            photos.import_labels(file)
    file.write_text("id,modality,label\nbird-0,photo,dog\n")
    with pytest.raises(HashfedError, match="'bird-0' in the modality 'photo'"):
        photos.import_labels(file)
    assert label_of(photos, "bird-0") == (("bird",), "file", ())


def test_predictions_show_the_label_beside_the_guess_and_flag_a_wrong_one(photos):
    photos.label("car-2", "dog")
    photos.label(["bird-4", "boat-5"], None)
    done = hashfed("owner", "predict", cwd=photos.folder.path)
    rows = {row["id"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert [rows["car-2"][key] for key in ("class_1", "label", "file_label", "looks_like")] == [
        "car",
        "dog",
        "car",
        "car",
    ]
    assert {name for name, row in rows.items() if row["looks_like"]} == {"car-2"}
    assert {name for name, row in rows.items() if row["label_next"]} == {"bird-4", "boat-5"}


@pytest.mark.parametrize(
    ("given", "read", "label"),
    [
        (GivenLabel((1,), (2,)), (2,), (1,)),
        (GivenLabel((1,), (2,)), (3,), (3,)),
        (GivenLabel((1,), ()), (3,), (3,)),
        (GivenLabel((1,), (2,)), (), (1,)),
        (GivenLabel((2,), (2,)), (), ()),
        (GivenLabel((1,), None), (3,), (1,)),
        (GivenLabel((), (2,)), (2,), ()),
        (GivenLabel((1,), (2,)), None, (1,)),
    ],
)
def test_the_latest_statement_wins(given, read, label):
    assert given.after_reading(read).label == label


@pytest.mark.parametrize("ids", [["a", "a"], ["a", None], ["a", float("nan")]])
def test_repeated_and_missing_ids_are_refused(photos, ids):
    with pytest.raises(HashfedError, match="ids"):
        photos.add(ids, np.zeros((2, 8)))
    assert len(photos.labels()) == 60
