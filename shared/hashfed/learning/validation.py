"""Holds rows out of training, scores probabilities on them, and warns of what the scores show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from hashfed.errors import HashfedError
from hashfed.learning.report import TrainingReport
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels, label_matrix
from hashfed.storage import Floats, Indices

_MOST_ROWS = 5_000
RARE = 5
"""A class needs this many rows to spare one for validation."""


def checked_labels(labels: Any, space: CodeSpace, rows: int, first_class: int | None = None) -> Labels:
    truth = label_matrix(labels, space.class_list, first_class=first_class)
    if len(truth) != rows:
        raise HashfedError(
            f"labels has {len(truth):,} rows but features has {rows:,}. "
            "Give one label for each row, in the same order."
        )
    return truth


def split(labels: Labels, seed: int) -> tuple[Indices, Indices]:
    """Labelled rows to train on and to validate on: a fifth of each class, or less of a large set."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels.any(axis=1)))
    by_rarity = np.argsort(labels.sum(axis=0), kind="stable")
    rarest = labels[np.ix_(rows, by_rarity)].argmax(axis=1)
    order = np.argsort(rarest, kind="stable")
    rows, rarest = rows[order], rarest[order]
    place = np.arange(len(rows)) - np.searchsorted(rarest, rarest)
    held = place % max(RARE, len(rows) // _MOST_ROWS) == RARE - 1
    return np.sort(rows[~held]), np.sort(rows[held])


def as_probabilities(logits: NDArray[Any], multi_label: bool) -> NDArray[Any]:
    return np.asarray(special.expit(logits) if multi_label else special.softmax(logits, axis=1))


def cross_entropy(logits: Floats, targets: NDArray[Any], multi_label: bool) -> tuple[float, Floats]:
    """Its sum over the rows, and its gradient in the logits."""
    if multi_label:
        logs = special.log_expit(logits)
        return float(np.sum((1.0 - targets) * logits - logs)), np.exp(logs) - targets
    logs, targets = special.log_softmax(logits, axis=1), targets / targets.sum(axis=1, keepdims=True)
    return -float(np.sum(targets * logs)), np.exp(logs) - targets


def brier(probabilities: NDArray[Any], labels: Labels) -> float:
    """The mean squared distance between a row's probabilities and its labels."""
    return float(np.square(probabilities - labels).sum(axis=1).mean())


def likeliest_weights(
    scores: NDArray[Any], labels: Labels, multi_label: bool, expected: Floats | None = None
) -> tuple[Floats, float]:
    """The weights (k,) of k sets of scores (k, n, c), and the offset, that make the labels likeliest.

    The weighted sum goes through a softmax, or for multiple labels a sigmoid, which alone needs the offset.
    `expected` (k, 2) gives each weight a normal prior's mean and spread, and the offset then has one about 0.
    """
    # Platt's softened targets keep the weights finite when every row is right.
    smoothing, classes = 0.5 / (len(labels) + 1), labels.shape[1]
    if multi_label:
        targets = labels + smoothing * (1 - 2 * labels) / classes
    else:
        targets = (1 - smoothing) * labels / labels.sum(axis=1, keepdims=True) + smoothing / classes
    centres, spreads = scores.mean(axis=(1, 2)), scores.std(axis=(1, 2)).clip(1e-6)
    design = (scores.reshape(len(scores), -1) - centres[:, None]) / spreads[:, None]

    def cost(point: Floats) -> tuple[float, Floats]:
        logits = (point[1:] @ design + point[0]).reshape(labels.shape)
        loss, errors = cross_entropy(logits, targets, multi_label)
        gradient = np.append(errors.sum(), design @ errors.ravel())
        if expected is not None:
            offset = point[0] - point[1:] / spreads @ centres
            deviations = (point[1:] / spreads - expected[:, 0]) / expected[:, 1]
            loss += (offset**2 + deviations @ deviations) / 2
            gradient += np.append(offset, (deviations / expected[:, 1] - offset * centres) / spreads)
        return loss / len(labels), gradient / len(labels)

    # The lower bound keeps the order of scores that tell nothing.
    start, bounds = np.ones(1 + len(scores)), [(None, None)] + [(0.01, None)] * len(scores)
    if expected is not None:
        start = np.append(expected[:, 0] @ centres, expected[:, 0] * spreads)
        bounds[1:] = [(0, None)] * len(scores)
    found = scipy.optimize.minimize(cost, start, jac=True, bounds=bounds, tol=1e-7).x
    return found[1:] / spreads, float(found[0] - found[1:] / spreads @ centres)


@dataclass(frozen=True)
class Assessment:
    score: float | None = None
    chance: float | None = None
    by_class: dict[str, float] = field(default_factory=dict)


def summary(assessments: Mapping[str, Assessment]) -> dict[str, Any]:
    """A training report's `score`, `chance` and `by_class`, from each modality's assessment."""
    scored = [(a.score, a.chance) for a in assessments.values() if a.score is not None]
    score, chance = np.mean(np.array(scored), axis=0).tolist() if scored else (None, None)
    return {"score": score, "chance": chance, "by_class": {k: a.by_class for k, a in assessments.items()}}


def assess(probabilities: NDArray[Any], labels: Labels, classes: Sequence[str]) -> Assessment:
    """The average precision of ranking the rows by each class's probability, and the mean of those."""
    rows, counts = len(labels), labels.sum(axis=0)
    scored = np.flatnonzero((counts > 0) & (counts < rows))
    if not len(scored):
        return Assessment()
    by_class = {classes[int(k)]: _average_precision(probabilities[:, k], labels[:, k]) for k in scored}
    # The exact expectation under a random order, which on few rows lies well above the class's fraction.
    relevant, harmonic = counts[scored].mean(), np.sum(1 / np.arange(1, rows + 1))
    chance = (relevant - 1 + (rows - relevant) * harmonic / rows) / (rows - 1)
    return Assessment(float(np.mean(list(by_class.values()))), float(chance), by_class)


def _average_precision(scores: NDArray[Any], relevant: Labels) -> float:
    """Tied rows all take the last of their places, so their order cannot matter."""
    found = np.sort(-scores[relevant])
    ranks = np.searchsorted(np.sort(-scores), found, "right")
    return float(np.mean(np.searchsorted(found, found, "right") / ranks))


def data_warnings(report: TrainingReport, labels: Labels, space: CodeSpace) -> Iterator[str]:
    """What an owner should be told, in plain words, about the encoder that its data gave."""
    counts = labels.sum(axis=0)
    if report.score is not None and report.chance is not None:
        # Luck alone lifts the score of the best epoch by about this much.
        luck = 2 * np.sqrt(report.chance * (1 - report.chance) / counts.sum())
        if report.score - report.chance < max(0.25 * min(report.chance, 1 - report.chance), luck):
            yield (
                f"The validation score, {report.score:.3f}, is near chance ({report.chance:.3f}), so "
                "searches will be close to random. Check that labels and features are in the same row order, "
                "and that the features can tell these classes apart."
            )
    if np.count_nonzero(counts) == 1:
        only = space.classes[counts.argmax()]
        yield f"Every row is of class {only!r}, so everything will be coded as that."
    if rare := [space.classes[k] for k in np.flatnonzero((counts > 0) & (counts < RARE))]:
        more = f" and {len(rare) - 5:,} more" if len(rare) > 5 else ""
        yield (
            f"Some classes have fewer than {RARE} rows, too few to learn or check well: "
            f"{', '.join(rare[:5])}{more}. Label more of them."
        )
    if not space.multi_label and (several := np.count_nonzero(labels.sum(axis=1) > 1)):
        yield (
            f"{several:,} rows have several labels, but the code space expects one, so their classes divide "
            "one probability. If that is usual, build the code space with labels_per_item above 1."
        )
