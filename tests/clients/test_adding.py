"""Items that are added one by one, or while the owner retrains."""

import sqlite3

import numpy as np
import pytest
from sqlalchemy import Engine, event

from direct import direct_federation
from federating import CLASSES, blobs, owner_files
from hashfed import CodeSpace, Encoder, HashfedError
from hashfed_client.store.collection import Collection
from hashfed_client.training import additions, installing, job
from hashfed_client.training.models import OwnerModels

SPACE = CodeSpace.build(CLASSES, 32)
ROWS, NAMES = blobs(8, 40, seed=1)
QUICK = {"training": {"epochs": 2}}


@pytest.fixture
def federation(tmp_path):
    with direct_federation(tmp_path, SPACE) as federation:
        yield federation


def trained_client(federation, **config):
    job.train(folder := federation.admit("photos", **config, **QUICK))
    client = federation.client("photos")
    client.folder, client.collection = folder, Collection(folder)
    return client


@pytest.fixture
def photos(federation):
    return trained_client(federation, **owner_files(federation.root / "photos", "image", 8, rows=40))


def once_after(monkeypatch, holder, name, action):
    original = getattr(holder, name)

    def hooked(*arguments, **options):
        monkeypatch.setattr(holder, name, original)
        result = original(*arguments, **options)
        action()
        return result

    monkeypatch.setattr(holder, name, hooked)


def assert_coded_from(client, features):
    """The added items are exactly these, each as the present encoder sees its features."""
    encoder = OwnerModels(client.folder, client.collection).encoder()
    added = {item.id: item for item in client.collection.added()}
    assert added.keys() == features.keys()
    for item_id, row in features.items():
        kept = np.frombuffer(added[item_id].probabilities, "<u4,<f4")
        np.testing.assert_allclose(np.sort(kept)["f1"], encoder.probabilities(row)[0], rtol=1e-3, atol=1e-7)


def reseed(client):
    client.folder.config_file.write_text(client.folder.config_file.read_text() + "seed: 7\n")


def test_an_add_does_no_more_work_in_the_database_after_many(photos):
    steps = []

    def count_steps(connection, *_):
        if isinstance(connection, sqlite3.Connection):
            connection.set_progress_handler(lambda: steps.append(1), 1)

    def work():
        steps.clear()
        event.listen(
            Engine, "engine_connect", listener := lambda c: count_steps(c.connection.dbapi_connection)
        )
        photos.collection.add([(b"features", [item._replace(id="measured")])])
        event.remove(Engine, "engine_connect", listener)
        return len(steps)

    (item,) = photos.collection.items(0, 1)
    work()
    at_first = work()
    photos.collection.add([(b"features", [item._replace(id=str(number))]) for number in range(200)])
    assert 0 < work() < 1.2 * at_first
    assert len(photos.collection.batch_ids()) == 201


def test_retraining_codes_single_adds_together_and_outside_any_transaction(photos, monkeypatch):
    for number in range(12):
        photos.add([str(number)], ROWS[number])
    photos.add(["pair", "3"], ROWS[20:22])
    photos.remove(["pair", "5"])
    sizes, encoded = [], additions.encoded

    def watched(encoder, items, features):
        with sqlite3.connect(photos.folder.collection_file, timeout=0) as other:
            other.execute("BEGIN IMMEDIATE")
        sizes.append(len(items))
        return encoded(encoder, items, features)

    monkeypatch.setattr(additions, "encoded", watched)
    monkeypatch.setattr("hashfed_client.training.coding.encoded", watched)
    reseed(photos)
    job.train(photos.folder)
    assert sizes == [40, 11]
    assert_coded_from(photos, {str(n): ROWS[[21 if n == 3 else n]] for n in range(12) if n != 5})


def test_changes_made_while_the_new_encoder_codes_are_kept_and_coded_by_it(photos, monkeypatch):
    photos.add(["kept", "replaced", "removed", "labelled"], ROWS[:4])

    def meanwhile():
        photos.add(["new", "replaced", "car-2"], ROWS[4:7])
        photos.remove(["removed", "dog-3"])
        photos.label(["labelled", "bird-0"], "boat")

    once_after(monkeypatch, installing, "reencoded_additions", meanwhile)
    reseed(photos)
    job.train(photos.folder)
    rows = {"kept": 0, "labelled": 3, "new": 4, "replaced": 5, "car-2": 6}
    assert_coded_from(photos, {item_id: ROWS[[row]] for item_id, row in rows.items()})
    assert not photos.collection.find("dog-3")
    boat = SPACE.encode_labels(["boat"]).tobytes()
    assert [item.code for item in photos.collection.find_all(["labelled", "bird-0"])] == [boat, boat]


def test_an_add_that_a_retraining_overtakes_is_coded_by_the_new_encoder(photos, monkeypatch):
    reseed(photos)
    once_after(monkeypatch, additions, "items_in", lambda: job.train(photos.folder))
    photos.add(["late"], ROWS[:1])
    assert_coded_from(photos, {"late": ROWS[:1]})


@pytest.fixture
def notes(federation):
    """An owner of text whose next training would weigh the words differently."""
    (folder := federation.root / "photos").mkdir()
    file, lines = folder / "rows.csv", [f"{n},{name},a {name} {n % 3}" for n, name in enumerate(NAMES)]
    file.write_text("\n".join(["id,class,words", *lines]))
    features = {"text": {"file": "rows.csv:words", "kind": "text", "extractor": "tfidf"}}
    client = trained_client(federation, train={"features": features, "labels": "rows.csv:class"})
    file.write_text(file.read_text().replace(",a ", ",one small "))
    return client


def test_an_add_during_training_keeps_the_extractors_that_made_its_features(notes, monkeypatch):
    before = notes.collection.trained()
    once_after(monkeypatch, Encoder, "fit", lambda: notes.add(["new"], text="a boat"))
    job.train(notes.folder)
    after = notes.collection.trained()
    assert after.file != before.file and after.extractors == before.extractors
    assert notes.collection.find("new")


def test_features_of_extractors_that_have_just_been_replaced_are_refused(notes, monkeypatch):
    once_after(monkeypatch, additions, "check_items", lambda: job.train(notes.folder))
    with pytest.raises(HashfedError, match="changed the extractors meanwhile, so nothing was added"):
        notes.add(["new"], text="a boat")
    assert not notes.collection.added()
