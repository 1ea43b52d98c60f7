"""One cohort's life with real processes. The tests follow on from each other."""

import json

import numpy as np
import pytest

from federating import CLASSES, blobs, hashfed
from hashfed import CodeSpace, Encoder
from hashfed_client import connect
from hashfed_client.cohort.supervision import cohort_status
from hashfed_sim.local import COORDINATOR, LocalFederation

MEMBERS = {"north": ["bird", "boat"], "south": ["boat", "car"], "west": ["car", "dog"]}


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    with LocalFederation(
        tmp_path_factory.mktemp("cohort"), CodeSpace.build(CLASSES, 32), name="x"
    ) as federation:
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
            federation.start(name)
        yield federation


def coordinator(federation, *arguments, **options):
    return hashfed("coordinator", *arguments, "-d", federation.root / COORDINATOR, **options)


def cohort(federation):
    return federation.coordinator.cohorts.get("scans")


def class_found_for_a_dog(federation):
    with connect(federation.root / "north") as client:
        (result,) = client.search(blobs(6, 4, seed=9)[0][3:], k=1)
    return result.hits[0].classes[0]


def test_a_cohort_waits_for_a_killed_member_and_the_others_stay_searchable(federation):
    coordinator(federation, "cohort", "start", "scans", *MEMBERS)
    federation.wait(lambda: cohort(federation).step >= 8, "some rounds", 200)
    federation.kill("south")
    federation.wait(lambda: cohort(federation).waiting_for == {"south": "offline"}, "the gap to show")
    assert "for south (not answering)" in coordinator(federation, "status").stdout
    federation.wait(lambda: cohort_status(federation.owners["north"]).waiting_for == ("south",), "the notice")
    assert class_found_for_a_dog(federation) != "dog"
    refused = coordinator(federation, "cohort", "start", "scans", "north", "west", ok=False)
    assert "would have 2 members" in refused.stderr


def test_it_resumes_when_the_member_and_a_killed_coordinator_are_back(federation):
    before = cohort(federation)
    federation.kill(COORDINATOR)
    federation.start("south")
    federation.serve()
    federation.wait(lambda: not cohort(federation).is_active, "the end", 300)
    assert (cohort(federation).state, cohort(federation).attempt) == ("finished", before.attempt)
    features, labels = blobs(6, 40, seed=9)
    encoders = [Encoder.load(o.state / o.collection.trained().file) for o in federation.owners.values()]
    first, *others = (encoder.probabilities(features) for encoder in encoders)
    assert all(np.array_equal(first, other) for other in others)
    assert [CLASSES[number] for number in first.argmax(axis=1)] == labels
    assert class_found_for_a_dog(federation) == "dog"


def test_a_member_sees_the_comparison_and_what_it_sent(federation):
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
