"""One federation's life, through the commands that people type."""

import csv
import io
import json
from types import SimpleNamespace

import grpc
import httpx
import numpy as np
import psutil
import pytest

from federating import CLASSES, admit_trained, blobs, hashfed, owner_files, running_here
from hashfed import CodeSpace, HashfedError
from hashfed_client import Scope, connect
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import read_space, receive_space
from hashfed_client.training.job import train
from hashfed_sim.local import LocalFederation, write_owner


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("federation")
    with LocalFederation(root, CodeSpace.build(CLASSES, 32), name="consortium") as federation:
        federation.serve()
        for name, modality, width, codes in [
            ("photos", "image", 12, "publish"),
            ("radio", "audio", 7, "hold"),
        ]:
            federation.owners[name] = write_owner(
                root / name, owner_files(root / name, modality, width) | {"codes": codes}
            )
            token = hashfed("coordinator", "invite", name, "-d", root / "coordinator").stdout
            assert f"Joined consortium as {name}" in hashfed("owner", "join", token, "-d", root / name).stdout
        # One training job shows that `owner run` trains, and a second would only cost its imports.
        federation.start("photos")
        receive_space(federation.owners["radio"], federation.coordinator.roster.space())
        train(federation.owners["radio"])
        federation.start("radio")
        federation.wait_ready("photos", "radio")
        with connect(root / "photos") as photos, connect(root / "radio") as radio:
            yield SimpleNamespace(federation=federation, root=root, photos=photos, radio=radio)


@pytest.fixture(autouse=True)
def newcomers_leave(world):
    """Every test meets the same two owners."""
    yield
    for name in set(world.federation.owners) - {"photos", "radio"}:
        world.federation.coordinator.revoke(name)
        del world.federation.owners[name]


def ids(results):
    return [hit.id for hit in results[0].hits]


def status(world):
    owners = json.loads(hashfed("coordinator", "status", "--json", "-d", world.root / "coordinator").stdout)[
        "owners"
    ]
    return {owner["name"]: owner for owner in owners}


def encoder_of(world, name):
    return Collection(world.federation.owners[name]).trained().file


def test_a_picture_finds_recordings_of_its_class_and_back(world):
    for client, width, other in [(world.photos, 12, "radio"), (world.radio, 7, "photos")]:
        features, labels = blobs(width, 8, seed=1)
        for result, label in zip(client.search(features, k=5), labels, strict=True):
            assert [(hit.owner, hit.id.split("-")[0], hit.classes[0]) for hit in result.hits] == [
                (other, label, label)
            ] * 5
            assert result.missing == {}


def test_the_command_prints_a_table_json_and_csv(world):
    search = ["search", "-d", world.root / "photos", "-k", "3", "--where", "year=1991"]
    assert "| radio | audio    | boat-" in hashfed(*search, "--class", "BOAT").stdout
    (result,) = json.loads(hashfed(*search, "--item", "dog-3", "--json").stdout)
    assert [(hit["classes"], hit["fields"]) for hit in result["hits"]] == [(["dog"], {"year": "1991"})] * 3
    rows = list(
        csv.DictReader(io.StringIO(hashfed(*search, "--row", "0", "--row", "2", "--format", "csv").stdout))
    )
    assert [(row["query"], row["classes"]) for row in rows] == [("0", "bird")] * 3 + [("1", "car")] * 3


def test_both_sides_report_the_owners_state(world):
    def states():
        owners = status(world)
        keys = ("state", "codes", "items", "rows", "online")
        return [[owners[name][key] for key in keys] for name in ("photos", "radio")]

    expected = [["ready", "publish", {"image": 120}, 120, True], ["ready", "hold", {"audio": 120}, 120, True]]
    world.federation.wait(lambda: states() == expected, "the status")
    text = hashfed("owner", "status", "-d", world.root / "photos").stdout
    assert "ready; running" in text and "Validation score" in text


def test_a_late_owner_is_found_and_nobody_retrains(world):
    before = encoder_of(world, "photos"), encoder_of(world, "radio")
    library = admit_trained(world.federation, "library", "text", 20)
    assert world.photos.search(classes="car")[0].missing == {"library": "not ready"}
    picture, texts = blobs(12, 1, seed=2)[0][0], Scope(modalities="text")
    with running_here(library), connect(library.path) as client:
        world.federation.wait(lambda: not world.photos.search(classes="car")[0].missing, "the late owner")
        assert {hit.id[:4] for hit in world.photos.search(picture, scope=texts)[0].hits} == {"bird"}
        hits = client.search(blobs(20, 1, seed=2)[0], k=60)[0].hits
    assert {(hit.owner, hit.id[:4]) for hit in hits} == {("photos", "bird"), ("radio", "bird")}
    assert (encoder_of(world, "photos"), encoder_of(world, "radio")) == before


def test_a_restart_does_not_train_again_and_only_reports_changed_inputs(world):
    before = encoder_of(world, "radio")
    world.federation.stop("radio")
    assert world.photos.search(classes="car")[0].missing == {"radio": "offline"}
    owner_files(world.root / "radio", "audio", 7, rows=124)
    party = world.federation.start("radio")
    world.federation.wait_ready("radio")
    assert "changed since training" in party.log() and "Training:" not in party.log()
    assert encoder_of(world, "radio") == before


@pytest.mark.parametrize(("name", "asker", "width"), [("photos", "radio", 12), ("radio", "photos", 7)])
def test_a_change_shows_in_the_very_next_search(world, name, asker, width):
    owner, asker = getattr(world, name), getattr(world, asker)
    features, _ = blobs(width, 4, seed=3)

    def found():
        hits = asker.search(classes=CLASSES, scope=Scope(owners=name, where={"shelf": "new"}))[0].hits
        return {hit.id: hit.classes[0] for hit in hits}

    owner.add(["007", "=b/é c"], features[:2], fields={"shelf": ["new", "new"]})
    assert found() == {"007": "bird", "=b/é c": "boat"}
    owner.add(["007"], features[3], fields={"shelf": ["new"]})
    assert found() == {"007": "dog", "=b/é c": "boat"}
    assert owner.remove(["=b/é c", "car-2", "never there"]) == {"=b/é c", "car-2"}
    assert found() == {"007": "dog"}
    owner.remove("007")
    owner.add(["car-2"], features[2], fields={"year": ["1992"]})
    assert found() == {}


def test_a_bad_addition_changes_nothing(world):
    before = Collection(world.federation.owners["photos"]).head()
    with pytest.raises(HashfedError, match="12"):
        world.photos.add(["wide"], np.ones((1, 13)))
    with pytest.raises(HashfedError, match="ids has 2 entries for 1 rows"):
        world.photos.add(["a", "b"], np.ones((1, 12)))
    refusal = hashfed("owner", "add", "features.npy", ok=False, cwd=world.root / "photos").stderr
    assert "no ids" in refusal
    assert Collection(world.federation.owners["photos"]).head() == before


def predictions(folder):
    return list(csv.DictReader(io.StringIO(hashfed("owner", "predict", "-d", folder).stdout)))


def test_a_new_class_moves_no_ranking_and_a_retrained_owner_learns_it(world, request):
    def classes(*words):
        hashfed("coordinator", "classes", *words, "-d", world.root / "coordinator")
        latest = world.federation.coordinator.roster.space()
        owners = [world.federation.owners[name] for name in ("photos", "radio")]
        world.federation.wait(
            lambda: all(read_space(owner) == latest for owner in owners), "the new revision"
        )

    def ranking():
        hits = world.radio.search(blobs(7, 1, seed=4)[0], k=200, scope=Scope(owners="photos"))[0].hits
        return [(hit.id, hit.score) for hit in hits]

    zoo, before = admit_trained(world.federation, "zoo", "image", 12), ranking()
    with running_here(zoo), connect(zoo.path) as client:
        client.add(["007"], blobs(12, 4, seed=3)[0][3])
        client.remove("car-2")
        classes("add", "fish")
        classes("rename", "dog", "hound")
        request.addfinalizer(lambda: classes("rename", "hound", "dog"))
        assert ranking() == before and len(before) == 120
        world.federation.wait(lambda: read_space(zoo).revision == 3, "the new revision")

        fish = np.full((30, 12), 20, np.float32) + np.random.default_rng(0).normal(size=(30, 12))
        np.save(zoo.path / "one.npy", fish[:1])
        (zoo.path / "one.csv").write_text("id\nadded-fish\n")
        assert (
            "Added 1 items" in hashfed("owner", "add", "one.npy", "--ids", "one.csv:id", cwd=zoo.path).stdout
        )
        np.save(zoo.path / "features.npy", np.vstack([np.load(zoo.path / "features.npy"), fish[1:]]))
        with (zoo.path / "rows.csv").open("a") as rows:
            rows.writelines(f"\nfish-{row},fish,2000" for row in range(29))
        assert "before," in hashfed("owner", "retrain", "-d", zoo.path).stdout

        assert "added-fish" in ids(world.radio.search(classes="fish", k=30, scope=Scope(owners="zoo")))
        everything = ids(world.radio.search(classes="hound", k=500, scope=Scope(owners="zoo")))
        assert "007" in everything and "car-2" not in everything and len(everything) == 150
        assert [status(world)[name]["encoder_revision"] for name in ("zoo", "radio")] == [3, 1]
    predicted = {row["id"]: row["class_1"] for row in predictions(zoo.path)}
    assert (predicted["007"], predicted["added-fish"], len(predicted)) == ("hound", "fish", 150)


def test_predictions_list_every_item_least_sure_first(world):
    certainties = [float(row["certainty"]) for row in predictions(world.root / "photos")]
    assert len(certainties) == 120 and certainties == sorted(certainties)


def test_withdrawing_removes_everything(world):
    def found():
        return ids(world.radio.search(classes="car", scope=Scope(owners="leaver")))

    with running_here(leaver := admit_trained(world.federation, "leaver", "image", 12)):
        world.federation.wait(found, "the published codes")
        hashfed("owner", "remove", "--all", "-d", leaver.path)
        assert found() == []
    assert list(world.federation.coordinator.codes.live_items("leaver")) == []


@pytest.fixture
def wiretap(monkeypatch):
    """Every byte that this process hands to HTTP or gRPC, before TLS hides it."""
    sent = []
    send, open_channel = httpx.Client.send, grpc.secure_channel

    def recording_send(client, request, **options):
        sent.append(repr((request.url, request.headers.raw)).encode() + request.read())
        return send(client, request, **options)

    def recorded(kind):
        def method(path, request_serializer, **options):
            def serialize(message):
                sent.append(request_serializer(message))
                return sent[-1]

            return kind(path, request_serializer=serialize, **options)

        return method

    def recording_channel(*arguments):
        real = open_channel(*arguments)
        return SimpleNamespace(
            unary_unary=recorded(real.unary_unary),
            stream_stream=recorded(real.stream_stream),
            close=real.close,
        )

    monkeypatch.setattr(httpx.Client, "send", recording_send)
    monkeypatch.setattr(grpc, "secure_channel", recording_channel)
    return sent


def test_marker_values_in_the_features_never_leave(world, wiretap):
    config = owner_files(world.root / "guarded", "scan", 9) | {"share": ["title", "preview"]}
    features, markers = (
        np.load(world.root / "guarded/features.npy"),
        np.float32([7.654321, -3.141592, 0.987654]),
    )
    features[:, 0] = markers[0]
    features[::2, 1], features[1::2, 1] = markers[1:]
    np.save(world.root / "guarded/features.npy", features)
    folder = world.federation.admit("guarded", config)

    def is_found():
        return world.photos.search(classes="car", scope=Scope(owners="guarded"))[0].hits

    with running_here(folder), connect(folder.path) as client:
        world.federation.wait(is_found, "the published codes")
        client.add(["added"], features[:1])
        client.search(features[:3])
        write_owner(folder.path, config | {"codes": "hold"})
        world.federation.wait(
            lambda: world.federation.coordinator.codes.terms()["guarded"].hold and is_found(), "held codes"
        )
        world.federation.wait(lambda: b'"ready"' in b"".join(wiretap), "a status")

    everything = b"".join(wiretap)
    assert b"bird-0" in everything and b"added" in everything and b"CERTIFICATE REQUEST" in everything
    for marker in markers:
        forms = [np.array(marker, kind).tobytes() for kind in ("<f4", ">f4", "<f8", ">f8")]
        assert not [form for form in [*forms, str(marker)[:7].encode()] if form in everything]
    assert len(everything) < (folder.state / Collection(folder).trained().file).stat().st_size


def test_the_coordinator_never_loads_torch(world):
    def has_torch(process):
        return any("libtorch" in region.path for region in process.memory_maps())

    coordinator = psutil.Process(world.federation.parties["coordinator"].pid)
    assert has_torch(psutil.Process())
    assert not any(map(has_torch, [coordinator, *coordinator.children(recursive=True)]))
