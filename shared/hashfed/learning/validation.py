"""Holds rows out of training, and scores probabilities on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.learning.model import Labels, Rows

_MOST_ROWS = 5_000
RARE = 5
"""A class needs this many rows to spare one for validation."""


def split(labels: Labels, seed: int) -> tuple[Rows, Rows]:
    """Labelled rows to train on and to validate on: a fifth of each class, or less of a large set."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels.any(axis=1)))
    by_rarity = np.argsort(labels.sum(axis=0), kind="stable")
    rarest = labels[np.ix_(rows, by_rarity)].argmax(axis=1)
    order = np.argsort(rarest, kind="stable")
    rows, rarest = rows[order], rarest[order]
    place = np.arange(len(rows)) - np.searchsorted(rarest, rarest)
    held = place % max(RARE, len(rows) // _MOST_ROWS) == RARE - 1
    return np.sort(rows[~held]), np.sort(rows[held])


def brier(probabilities: NDArray[Any], labels: Labels) -> float:
    """The mean squared distance between a row's probabilities and its labels."""
    return float(np.square(probabilities - labels).sum(axis=1).mean())


@dataclass(frozen=True)
class Assessment:
    score: float | None
    chance: float | None
    by_class: dict[str, float]


def assess(probabilities: NDArray[Any], labels: Labels, classes: Sequence[str]) -> Assessment:
    """The average precision of ranking the rows by each class's probability, and the mean of those."""
    rows, counts = len(labels), labels.sum(axis=0)
    scored = np.flatnonzero((counts > 0) & (counts < rows))
    if not len(scored):
        return Assessment(None, None, {})
    by_class = {classes[int(k)]: _average_precision(probabilities[:, k], labels[:, k]) for k in scored}
    # The exact expectation under a random order, which on few rows lies well above the class's share.
    relevant, harmonic = counts[scored].mean(), np.sum(1 / np.arange(1, rows + 1))
    chance = (relevant - 1 + (rows - relevant) * harmonic / rows) / (rows - 1)
    return Assessment(float(np.mean(list(by_class.values()))), float(chance), by_class)


def _average_precision(scores: NDArray[Any], relevant: Labels) -> float:
    """Tied rows all take the last of their places, so their order cannot matter."""
    found = np.sort(-scores[relevant])
    ranks = np.searchsorted(np.sort(-scores), found, "right")
    return float(np.mean(np.searchsorted(found, found, "right") / ranks))
