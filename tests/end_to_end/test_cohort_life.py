"""One cohort's life over real sockets, with a member and a coordinator that are killed on the way."""

import json

import numpy as np
import pytest

from federating import CLASSES, blobs, hashfed, running_here
from hashfed import CodeSpace, Encoder
from hashfed_client import connect
from hashfed_client.cohort.supervision import cohort_status
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import receive_space
from hashfed_client.training.job import train
from hashfed_sim.local import COORDINATOR, LocalFederation

SPACE = CodeSpace.build(CLASSES, 32)
MEMBERS = {"north": ["bird", "boat"], "south": ["boat", "car"], "west": ["car", "dog"]}


@pytest.fixture
def federation(tmp_path):
    """Only `south`, which will be killed, needs a process of its own."""
    with LocalFederation(tmp_path, SPACE, name="x") as federation:
        federation.serve()
        for seed, (name, classes) in enumerate(MEMBERS.items()):
            config = {
                "train": {"features": {"image": "features.npy"}, "labels": "labels.txt"},
                "training": {"epochs": 3},
                "cohort": {"name": "scans", "rounds": 12, "width": 32},
            }
            owner, (features, labels) = federation.admit(name, config), blobs(6, 160, seed)
            own = np.isin(labels, classes)
            np.save(owner.path / "features.npy", features[own])
            (owner.path / "labels.txt").write_text("\n".join(np.array(labels)[own]))
            receive_space(owner, SPACE)
            train(owner)
        federation.start("south")
        with running_here(federation.owners["north"], federation.owners["west"]):
            yield federation


def coordinator(federation, *arguments, **options):
    return hashfed("coordinator", *arguments, "-d", federation.root / COORDINATOR, **options)


def cohort(federation):
    return federation.coordinator.cohorts.get("scans")


def class_found_for_a_dog(federation):
    with connect(federation.root / "north") as client:
        (result,) = client.search(blobs(6, 4, seed=9)[0][3:], k=1)
    return result.hits[0].classes[0]


def assert_it_waits_for_a_killed_member_and_the_others_stay_searchable(federation):
    coordinator(federation, "cohort", "start", "scans", *MEMBERS)
    federation.wait(lambda: cohort(federation).step >= 8, "some rounds", 200)
    federation.kill("south")
    federation.wait(lambda: cohort(federation).waiting_for == {"south": "offline"}, "the gap to show")
    assert "for south (not answering)" in coordinator(federation, "status").stdout
    federation.wait(lambda: cohort_status(federation.owners["north"]).waiting_for == ("south",), "the notice")
    assert class_found_for_a_dog(federation) != "dog"
    refused = coordinator(federation, "cohort", "start", "scans", "north", "west", ok=False)
    assert "would have 2 members" in refused.stderr


def assert_it_resumes_when_the_member_and_a_killed_coordinator_are_back(federation):
    before = cohort(federation)
    federation.kill(COORDINATOR)
    federation.start("south")
    federation.serve()
    federation.wait(lambda: not cohort(federation).is_active, "the end", 300)
    assert (cohort(federation).state, cohort(federation).attempt) == ("finished", before.attempt)
    features, labels = blobs(6, 40, seed=9)
    encoders = [Encoder.load(o.state / Collection(o).trained().file) for o in federation.owners.values()]
    first, *others = (encoder.probabilities(features) for encoder in encoders)
    assert all(np.array_equal(first, other) for other in others)
    assert [CLASSES[number] for number in first.argmax(axis=1)] == labels
    assert class_found_for_a_dog(federation) == "dog"


def assert_a_member_sees_the_comparison_and_what_it_sent(federation):
    status = hashfed("owner", "status", "-d", federation.root / "south").stdout
    assert "Cohort scans (north, south, west) finished." in status
    assert "learned 4 classes from 240 rows; this owner alone has 2" in status
    assert "and its own encoder" in status
    ledger = json.loads(
        hashfed("owner", "ledger", "--totals", "--json", "-d", federation.root / "south").stdout
    )
    sent = {entry["kind"]: entry["messages"] for entry in ledger}
    assert sent["masked sums"] >= cohort(federation).step > 12
    assert sent["cohort offer"] == 1


def test_a_cohort_outlives_kills_and_ends_with_one_encoder(federation):
    assert_it_waits_for_a_killed_member_and_the_others_stay_searchable(federation)
    assert_it_resumes_when_the_member_and_a_killed_coordinator_are_back(federation)
    assert_a_member_sees_the_comparison_and_what_it_sent(federation)
