"""A cohort's members in this process, without masks, which change no total."""

import time
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from hashfed.learning.cohort.sums import Exchange
from hashfed_sim.methods.sums import summed_rounds

T = TypeVar("T")


class TrainingCost(NamedTuple):
    rounds: int
    bytes_sent: int
    """By each member."""
    seconds: float


def together(members: Sequence[Exchange[T]]) -> tuple[list[T], TrainingCost]:
    start, results = time.perf_counter(), list[T]()
    sizes = list(summed_rounds(members, results))
    return results, TrainingCost(len(sizes), sum(sizes), time.perf_counter() - start)
