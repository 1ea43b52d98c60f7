"""Where a person's time is best spent: on labels that look wrong, and on the rows to label next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.errors import HashfedError
from hashfed.learning.kernels.names import fit_names
from hashfed.learning.kernels.ridge import (
    LANDMARKS,
    MOST_ROWS,
    KernelRidge,
    gaussian,
    sample,
    side_by_side,
    squared_distances,
)
from hashfed.learning.matrices import all_views, as_features, chunks
from hashfed.learning.model import View
from hashfed.learning.scaling import Moments, Scaling
from hashfed.learning.validation import as_probabilities, checked_labels, likeliest_weights
from hashfed.space.codespace import CodeSpace
from hashfed.storage import Indices

MOST_SUGGESTIONS = 1000
_LEAST_ODDS = 20


@dataclass(frozen=True)
class SuspectLabel:
    """A labelled `row` for which the other rows point to other classes, `guess`, by these `odds` to one."""

    row: int
    guess: tuple[str, ...]
    odds: float


class _ScaledRows:
    """Any rows of some features, scaled and side by side."""

    def __init__(self, features: Any) -> None:
        self._views = all_views(as_features(features))
        self.count = int(self._views[0].shape[0])
        some = sample(np.arange(self.count), MOST_ROWS)
        self._scalings = [Scaling.of(Moments.of(view, some)) for view in self._views]

    def __getitem__(self, rows: Indices) -> View:
        return side_by_side([view[rows] for view in self._views], self._scalings)


def suspect_labels(
    space: CodeSpace, features: Any, labels: Any, prompts: Sequence[ArrayLike] | None = None
) -> list[SuspectLabel]:
    """The labels that look wrong, the most doubtful first. No row's own label has a say in its guess.

    Args:
        space: The federation's code space.
        features: The rows, as for `Encoder.fit`; with `prompts`, their vectors under the pretrained model.
        labels: As for `Encoder.fit`, with None for each unlabelled row.
        prompts: As for `NameClassifier.fit`. With them, even an owner's only label can be checked.
    """
    scaled = _ScaledRows(features)
    truth = checked_labels(labels, space, scaled.count)
    labelled = np.flatnonzero(truth.any(axis=1))
    if len(labelled) < (1 if prompts is not None else 10):
        return []
    probabilities = np.zeros(truth.shape, np.float32)
    if prompts is not None:
        classifier, used, left_out = fit_names(space, prompts, features, truth)
        probabilities[labelled] = classifier.probabilities(np.asarray(features)[labelled])
        probabilities[used] = left_out
    else:
        used = sample(labelled, MOST_ROWS)
        rows, prior = scaled[used], truth[used].mean(axis=0)
        gamma = 1 / max(1e-12, squared_distances(rows[:500], rows[-500:]).mean())
        ridge, left_out = KernelRidge.fit(rows, truth[used] - prior, gamma, 0.3)
        weights, offset = likeliest_weights((left_out + prior)[None], truth[used], space.multi_label)
        rest = np.setdiff1d(labelled, used)
        for part in chunks(len(rest), [rows]):
            probabilities[rest[part]] = ridge(scaled[rest[part]])
        probabilities[used] = left_out
        probabilities = as_probabilities(weights[0] * (probabilities + prior) + offset, space.multi_label)
        # Without its only rows a class is unknown, so nothing can be said against them.
        labelled = labelled[~truth[labelled][:, truth.sum(axis=0) < 3].any(axis=1)]
    p, given = probabilities[labelled].clip(1e-6, 1 - 1e-6), truth[labelled]
    if space.multi_label:
        guesses, odds = p > 0.5, np.where(given, (1 - p) / p, p / (1 - p)).max(axis=1)
    else:
        guesses = p == p.max(axis=1, keepdims=True)
        odds = np.where(p.max(axis=1) > 0.5, p.max(axis=1) / (p * given).max(axis=1), 1)
    return [
        SuspectLabel(
            int(labelled[k]), tuple(space.classes[c] for c in np.flatnonzero(guesses[k])), float(odds[k])
        )
        for k in np.argsort(-odds, kind="stable")[: np.count_nonzero(odds > _LEAST_ODDS)]
    ]


def rows_to_label(
    features: Any, labelled: ArrayLike, count: int, probabilities: ArrayLike | None = None
) -> Indices:
    """Unlabelled rows that are typical of those which no labelled row is near, the most useful first.

    Each is the row that brings the most rows nearer to a labelled one (greedy facility location), so a batch
    is varied, and holds no outliers.

    Args:
        features: The rows, as for `Encoder.fit`, or their vectors under a pretrained model.
        labelled: For each row, whether it has a label.
        count: How many rows to suggest, up to 1,000.
        probabilities: The current class probabilities (n, c), if there are any. Unsure rows then count more.
    """
    scaled, done = _ScaledRows(features), np.asarray(labelled, bool)
    if not 0 <= count <= MOST_SUGGESTIONS:
        raise HashfedError(f"Cannot suggest {count:,} rows. Ask for 0 to {MOST_SUGGESTIONS:,} at a time.")
    if done.shape != (scaled.count,) or (
        probabilities is not None and np.shape(probabilities)[0] != len(done)
    ):
        raise HashfedError(
            f"There are {scaled.count:,} rows. Give labelled and probabilities for each of them."
        )
    pool = sample(np.flatnonzero(~done), LANDMARKS)
    if len(pool) < 2:
        return pool[:count]
    rows = scaled[pool]
    distances = squared_distances(rows, rows)
    gamma = 2 / max(1e-12, distances.mean())
    need: NDArray[Any] = np.ones(len(pool), np.float32)
    if probabilities is not None:
        p = np.asarray(probabilities)[pool]
        need = (0.1 + (p * (1 - p)).sum(axis=1) + (1 - p.sum(axis=1)).clip(0)).astype(np.float32)
    nearness, covered = gaussian(distances, gamma), np.zeros(len(pool), np.float32)
    # A row's nearness to itself would make every outlier look worth a label.
    np.fill_diagonal(nearness, 0)
    known = np.flatnonzero(done)
    for part in chunks(len(known), [nearness, rows]):
        nearest = squared_distances(rows, scaled[known[part]]).min(axis=1)
        covered = np.maximum(covered, gaussian(nearest, gamma))
    # Gains only fall, so a row whose fresh gain leads the others' older ones is the best.
    gains, chosen = np.full(len(pool), np.inf), list[int]()
    while len(chosen) < min(count, len(pool)):
        best = int(gains.argmax())
        gains[best] = (nearness[best] - covered).clip(0) @ need
        if gains.argmax() == best:
            chosen.append(best)
            covered = np.maximum(covered, nearness[best])
            gains[best], covered[best] = -np.inf, 1
    return pool[chosen]
