"""A cohort's members in this process, without masks, which change no total; and as real processes."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hashfed import CodeSpace
from hashfed.errors import HashfedError
from hashfed.learning.cohort.sums import Exchange
from hashfed.space.labels import Labels
from hashfed.storage import Indices
from hashfed_client.store.ledger import Ledger
from hashfed_sim.local import LocalFederation
from hashfed_sim.methods.sums import summed_rounds

T = TypeVar("T")
_MOST_SECONDS = 3600


class TrainingCost(NamedTuple):
    rounds: int
    bytes_sent: int
    """By each member."""
    seconds: float


def together(members: Sequence[Exchange[T]]) -> tuple[list[T], TrainingCost]:
    start, results = time.perf_counter(), list[T]()
    sizes = list(summed_rounds(members, results))
    return results, TrainingCost(len(sizes), sum(sizes), time.perf_counter() - start)


def with_processes(
    space: CodeSpace, features: Any, labels: Labels, parts: Sequence[Indices], rounds: int
) -> TrainingCost:
    """From listing members that have trained alone, until all have installed the cohort's encoder."""
    names = [f"member{number}" for number in range(1, len(parts) + 1)]
    with (
        tempfile.TemporaryDirectory() as root,
        LocalFederation(Path(root), space, {"OMP_NUM_THREADS": "1"}, name="bench") as federation,
    ):
        federation.serve()
        for name, rows in zip(names, parts, strict=True):
            train = {"features": {"image": "features.npy"}, "labels": "labels.npy"}
            owner = federation.admit(name, {"train": train, "cohort": {"name": "bench", "rounds": rounds}})
            np.save(owner.path / "features.npy", features[rows])
            np.save(owner.path / "labels.npy", labels[rows])
            federation.start(name)
        federation.wait_ready(*names, seconds=_MOST_SECONDS)
        start, cohorts = time.perf_counter(), federation.coordinator.cohorts
        cohorts.start("bench", names)
        federation.wait(lambda: not cohorts.get("bench").is_active, "the cohort", _MOST_SECONDS)
        seconds, cohort = time.perf_counter() - start, cohorts.get("bench")
        if cohort.state == "failed":
            raise HashfedError(cohort.describe())
        sent = max(
            sum(entry.bytes for entry in Ledger(owner).totals()) for owner in federation.owners.values()
        )
        return TrainingCost(cohort.step, sent, seconds)
