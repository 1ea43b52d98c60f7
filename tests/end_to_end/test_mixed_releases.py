"""Parties that run the first release work beside those that run today's code."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from federating import BRIEF, CLASSES, admit_trained, blobs, hashfed, owner_files, running_here
from hashfed import CodeSpace, HashfedError
from hashfed_client import Scope, connect
from hashfed_client.store.space import received_space
from hashfed_client.training.job import train
from hashfed_sim.local import COORDINATOR, LocalFederation, free_ports, wait_for, write_owner

VECTORS = np.random.default_rng(0).normal(size=(120, 64))


def with_detail(folder, modality, width):
    """The settings of `owner_files`, with `VECTORS` as those of a model that only has a name."""
    settings = owner_files(folder, modality, width) | {"detail": "agreed-1", "training": BRIEF}
    np.save(folder / "vectors.npy", VECTORS)
    settings["train"]["vectors"] = {modality: "vectors.npy"}
    return settings


def search(command, folder, *options):
    """The same search can be made with either release's command."""
    (result,) = json.loads(command("search", "--json", "-d", folder, *options).stdout)
    assert not result["missing"]
    return [(hit["owner"], hit["id"], hit["score"], hit["classes"], hit["fields"]) for hit in result["hits"]]


@pytest.fixture(scope="module")
def federation(tmp_path_factory, first_release):
    """Today's coordinator and owners, which have detail codes, with the released owner `old`."""
    root = tmp_path_factory.mktemp("mixed")
    with LocalFederation(root, CodeSpace.build(CLASSES, 32)) as federation:
        federation.serve()
        first_release.start_owner(federation, "old", owner_files(root / "old", "image", 12))
        publisher = admit_trained(
            federation, "publisher", "audio", 7, **with_detail(root / "publisher", "audio", 7)
        )
        holder = admit_trained(
            federation, "holder", "text", 9, codes="hold", **with_detail(root / "holder", "text", 9)
        )
        with running_here(publisher, holder), connect(publisher.path) as client:
            federation.wait_ready("old")
            everyone = Scope(include_own=True)
            federation.wait(lambda: not client.search(classes="car", scope=everyone)[0].missing, "the owners")
            yield federation


def test_a_released_owner_finds_todays_publisher_and_holder(federation, first_release):
    hits = search(first_release.hashfed, federation.root / "old", "--row", 1, "-k", 60)
    assert {(owner, *classes) for owner, _, _, classes, _ in hits} == {
        ("publisher", "boat"),
        ("holder", "boat"),
    }


def test_both_releases_get_the_same_hits(federation, first_release):
    options = ["--class", "car", "--class", "dog", "--where", "year=1991", "--owner", "holder", "-k", 30]
    hits = search(hashfed, federation.root / "publisher", *options)
    assert len(hits) == 30
    assert search(first_release.hashfed, federation.root / "old", *options) == hits


def pages_by_item(client):
    """Every hit for one boat under `both`, having checked how the released owner takes part."""
    search = partial(client.search, item="boat-1", scope=Scope(deadline=60))
    pages = search(k=50)
    while pages[-1].next:
        pages += search(k=50, after=pages[-1].next)
    assert not any(page.missing for page in pages)
    hits = [hit for page in pages for hit in page.hits]
    assert hits == search(k=240)[0].hits and len(hits) == 240
    assert (hits[0].owner, hits[0].id, hits[0].matched) == ("holder", "boat-1", "both")
    old = [hit for hit in hits if hit.owner == "old"]
    assert {(hit.matched, *hit.classes, hit.weak) for hit in old[:30]} == {("class", "boat", False)}
    (result,) = search(k=240, match="content")
    assert {hit.owner for hit in result.hits} == {"holder"}
    assert result.missing == {"old": "items without detail codes of this model"}
    return hits


def test_a_released_owner_is_found_whether_it_publishes_or_holds(federation):
    features, labels = blobs(7, 4, seed=1)
    file, scope = federation.root / "old/owner.yaml", Scope(owners="old", where={"year": 1990})
    with connect(federation.root / "publisher") as client:
        published, by_item = client.search(features, k=10, scope=scope), pages_by_item(client)
        for result, label in zip(published, labels, strict=True):
            assert [(hit.id.split("-")[0], *hit.classes) for hit in result.hits] == [(label, label)] * 10
        file.write_text(file.read_text() + "codes: hold\n")
        federation.wait(
            lambda: (
                not list(federation.coordinator.codes.live_items("old"))
                and not client.search(classes="car", scope=scope)[0].missing
            ),
            "the released owner to hold",
        )
        assert client.search(features, k=10, scope=scope) == published
        assert pages_by_item(client) == by_item
        (result,) = client.search(classes="car", k=500, scope=Scope(where={"year": {">": 1991}}))
        assert {(hit.owner, hit.fields["year"]) for hit in result.hits} == {("holder", "1992")}
        assert result.missing == {"old": "too old to filter by a range or by !="}


def test_a_released_owner_takes_a_new_revision_and_reports_its_state(federation):
    folder = federation.coordinator.path
    hashfed("coordinator", "classes", "add", "fish", "-d", folder)

    def is_current():
        owners = json.loads(hashfed("coordinator", "status", "--json", "-d", folder).stdout)["owners"]
        (old,) = [owner for owner in owners if owner["name"] == "old"]
        space = CodeSpace.load(federation.root / "old/owner-state/space.safetensors")
        return "fish" in space.classes and (old["state"], old["items"]) == ("ready", {"image": 120})

    federation.wait(is_current, "the released owner's revision and state")


@pytest.fixture
def released_hub(tmp_path, first_release):
    """A released coordinator, serving."""
    hub, (port, broker_port) = SimpleNamespace(root=tmp_path, parties={}), free_ports(2)
    options = [
        "--classes",
        ",".join(CLASSES),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--broker-port",
        broker_port,
    ]
    first_release.hashfed(COORDINATOR, "init", *options, "-d", tmp_path / COORDINATOR)
    first_release.start(hub, COORDINATOR, COORDINATOR, "serve")
    hub.wait = lambda condition, what: wait_for(condition, what, hub.parties, 200)
    try:
        hub.wait(lambda: " is ready at " in hub.parties[COORDINATOR].log(), "the released coordinator")
        yield hub
    finally:
        hub.parties[COORDINATOR].stop()


def test_todays_owners_publish_hold_and_search_under_a_released_coordinator(released_hub, first_release):
    root, owners, widths = released_hub.root, {}, {"publish": 12, "hold": 7}
    for name in widths:
        owners[name] = write_owner(root / name, {"codes": name})
        token = first_release.hashfed(COORDINATOR, "invite", name, "-d", root / COORDINATOR).stdout
        hashfed("owner", "join", token, "-d", root / name)
    with running_here(*owners.values()):
        released_hub.wait(lambda: all(received_space(owner) for owner in owners.values()), "the code space")
    for name, width in widths.items():
        train(write_owner(root / name, with_detail(root / name, "image", width) | {"codes": name}))
    with running_here(*owners.values()), connect(root / "publish") as first, connect(root / "hold") as second:
        released_hub.wait(lambda: all(c.search(classes="car")[0].hits for c in (first, second)), "the items")
        for client, other in [(first, "hold"), (second, "publish")]:
            features, labels = blobs(widths[client.name], 4, seed=1)
            for result, label in zip(client.search(features, k=5), labels, strict=True):
                assert [(hit.owner, hit.id.split("-")[0]) for hit in result.hits] == [(other, label)] * 5
            (result,) = client.search(item="boat-1", k=5)
            assert [(hit.owner, hit.matched, *hit.classes) for hit in result.hits] == [
                (other, "class", "boat")
            ] * 5
            assert result.notices == (
                "The coordinator is too old to match by content, so these hits match by class.",
            )
            with pytest.raises(HashfedError, match="too old to match by content"):
                client.search(item="boat-1", match="content")
            with pytest.raises(HashfedError, match="too old to filter"):
                client.search(item="boat-1", scope=Scope(where={"year": {"!=": 1990}}))
