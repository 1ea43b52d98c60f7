"""A classifier from kernel ridge regression and, where some rows have no label, label spreading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from hashfed.learning.kernels import ridge as kernel_ridge
from hashfed.learning.kernels.ridge import (
    KernelRidge,
    gaussian,
    sample,
    side_by_side,
    solve,
    squared_distances,
)
from hashfed.learning.kernels.spreading import log_lifts, neighbour_weights, spread
from hashfed.learning.model import View, nest, unnest
from hashfed.learning.scaling import Moments, Scaling, is_mostly_zero, restore_scalings, scaling_arrays
from hashfed.learning.validation import as_probabilities, brier, cross_entropy, likeliest_weights
from hashfed.space.labels import Labels
from hashfed.storage import Arrays, Floats, Indices

_SETTINGS = ((0.5, 0.1), (0.15, 0.01), (1, 0.03), (1, 0.3), (2.5, 0.1), (2.5, 1), (6, 0.3))
"""Pairs of γ, over the mean squared distance, and λ. The first serves where few labels cannot choose."""
_TUNING_ROWS = range(100, 1200)
_CALIBRATION_ROWS = 4000
_GRAPH_ROWS, _LEAST_UNLABELLED = 3000, 20
_MOST_VALUES = 2**25
_EXPECTED = np.array([[1.0, 0.3], [5.0, 2.0], [1.0, 0.5]])
"""The mean and spread of the weights of the classes' priors, the regression and the graph."""
_ENOUGH_A_CLASS, _LEAST_SPREAD = 20, 0.7
_MIXED_CLASSES, _MIXING_PENALTY = 100, 10


@dataclass(frozen=True)
class KernelClassifier:
    """Its logits are (regression, then the graph's log lifts, if it has a graph) @ `mixing` + `offset`."""

    scalings: Sequence[Scaling]
    ridge: KernelRidge
    mixing: Floats
    offset: Floats
    graph: KernelRidge | None = None
    """The graph's rows as landmarks, with their densities from `spread` as coefficients."""

    def logits(self, views: Sequence[View]) -> Floats:
        rows = side_by_side(views, self.scalings)
        parts = [self.ridge(rows)]
        if self.graph is not None:
            weights = neighbour_weights(squared_distances(rows, self.graph.landmarks))
            parts.append(log_lifts(weights @ self.graph.coefficients))
        return np.asarray(np.hstack(parts) @ self.mixing + self.offset)

    def arrays(self) -> Arrays:
        arrays = {"mixing": self.mixing, "offset": self.offset} | nest("ridge", self.ridge.arrays())
        graph = nest("graph", self.graph.arrays()) if self.graph else {}
        return arrays | scaling_arrays(self.scalings) | graph

    @classmethod
    def restore(cls, arrays: Arrays, views: int) -> "KernelClassifier":
        ridge = KernelRidge.restore(unnest("ridge", arrays))
        graph = KernelRidge.restore(kept) if (kept := unnest("graph", arrays)) else None
        return cls(restore_scalings(arrays, views), ridge, arrays["mixing"], arrays["offset"], graph)


@dataclass(frozen=True)
class KernelFit:
    classifier: KernelClassifier
    left_out: Floats
    """The logits of the labelled rows, each from the other rows' labels."""
    unlabelled: int = 0


def most_rows(views: Sequence[View], scalings: Sequence[Scaling]) -> int:
    """How many scaled rows may be held at once."""
    dense = sum(
        view.shape[1] for view, scaling in zip(views, scalings, strict=True) if scaling.mean is not None
    )
    return min(kernel_ridge.MOST_ROWS, _MOST_VALUES // max(1, dense))


def fit_kernel(
    views: Sequence[View],
    scalings: Sequence[Scaling],
    labelled: Indices,
    labels: Labels,
    unlabelled: Indices,
    multi_label: bool,
) -> KernelFit:
    """Learn the `labels` of the `labelled` rows, which have every class.

    The `scalings` came from the labelled rows alone. Where unlabelled rows take part, they give better ones,
    and the labels choose among those.
    """
    extra = sample(unlabelled, max(0, min(_GRAPH_ROWS, most_rows(views, scalings)) - len(labelled)))
    if len(extra) >= len(labelled) / 2:
        # Rows far beyond every labelled one, such as placeholders, would set the scale for all the others.
        scaled = side_by_side([view[np.append(labelled, extra)] for view in views], scalings)
        sizes = (scaled * scaled).sum(axis=1)
        extra = extra[sizes[len(labelled) :] <= 16 * sizes[: len(labelled)].mean()]
    if len(extra) < max(_LEAST_UNLABELLED, len(labelled) / 2):
        return _fit([view[labelled] for view in views], scalings, labels, multi_label)
    rows = [view[np.append(labelled, extra)] for view in views]
    moments = [Moments.of(view, np.arange(view.shape[0])) for view in rows]
    candidates = [[Scaling.of(each) for each in moments]]
    dense = [each for each in moments if not is_mostly_zero(each.nonzero)]
    if dense:
        candidates.append([Scaling.alike(each) for each in moments])
    if any(each.covariance is not None for each in dense):
        candidates.append([Scaling.of(each, whiten=True) for each in moments])
    fits = (_fit(rows, candidate, labels, multi_label) for candidate in candidates)
    best = min(fits, key=lambda fit: cross_entropy(fit.left_out, labels, multi_label)[0])
    return replace(best, unlabelled=len(extra) if best.classifier.graph else 0)


def _fit(views: Sequence[View], scalings: Sequence[Scaling], labels: Labels, multi_label: bool) -> KernelFit:
    """The first rows of the views have the labels, and any others have none."""
    rows, classes = side_by_side(views, scalings), labels.shape[1]
    priors = (labels.sum(axis=0) + 0.5) / (len(labels) + 1)
    prior, targets = special.logit(priors) if multi_label else np.log(priors), labels - labels.mean(axis=0)
    settings = _tuned(rows, targets, labels, multi_label)
    ridge, left_out = KernelRidge.fit(rows[: len(labels)], targets, *settings)
    parts, graph = [np.broadcast_to(prior, labels.shape), left_out], None
    if rows.shape[0] > len(labels):
        densities, from_others = spread(squared_distances(rows, rows), labels)
        graph = KernelRidge(rows, densities, 0)
        parts.append(log_lifts(from_others))
    # A class's only row cannot be right once it is left out, which says nothing of the method.
    telling = sample(np.flatnonzero(labels[:, labels.sum(axis=0) > 1].any(axis=1)), _CALIBRATION_ROWS)
    expected = _EXPECTED[: len(parts)]
    weights, offset = expected[:, 0], 0.0
    if len(telling):
        weights, offset = likeliest_weights(
            np.array(parts)[:, telling], labels[telling], multi_label, expected
        )
    few = len(labels) < _ENOUGH_A_CLASS * classes
    if few and not multi_label and np.tensordot(weights[1:], parts[1:], 1).std() < _LEAST_SPREAD:
        # A few labels often show no skill where there is a little, and even probabilities all get one code.
        weights = weights + 0.05 * expected[:, 0]
        weights[1:] *= _LEAST_SPREAD / max(0.05, np.tensordot(weights[1:], parts[1:], 1).std())
    if graph and not weights[2]:
        parts, weights, graph = parts[:2], weights[:2], None
    mixing, offsets = np.kron(weights[1:, None], np.eye(classes)), weights[0] * prior + offset
    if classes <= _MIXED_CLASSES and not few:
        logits = np.hstack(parts[1:])[telling] @ mixing + offsets
        correction = _corrected(logits, labels[telling], multi_label)
        mixing, offsets = mixing @ correction[:-1], offsets @ correction[:-1] + correction[-1]
    classifier = KernelClassifier(scalings, ridge, mixing, offsets, graph)
    return KernelFit(classifier, np.hstack(parts[1:]) @ mixing + offsets)


def _tuned(rows: View, targets: Floats, labels: Labels, multi_label: bool) -> tuple[float, float]:
    """γ and λ, by the leave-one-out Brier score of a sample, once calibrated."""
    some = sample(np.arange(len(labels)), _TUNING_ROWS.stop)
    distances = squared_distances(rows[some], rows[some])
    # Distances far below the rows' own sizes are mostly rounding error.
    typical = max(float(distances.mean()), 0.01 * float((rows * rows).sum(axis=1).mean()), 1e-6)

    def error(setting: tuple[float, float]) -> float:
        kernel = gaussian(distances, setting[0] / typical)
        scores = solve(kernel, targets[some].astype(np.float32), setting[1])[1] + labels.mean(axis=0)
        weights, offset = likeliest_weights(scores[None], labels[some], multi_label)
        return brier(as_probabilities(weights[0] * scores + offset, multi_label), labels[some])

    gamma, ridge = min(_SETTINGS, key=error) if len(labels) >= _TUNING_ROWS.start else _SETTINGS[0]
    return gamma / typical, ridge


def _corrected(logits: Floats, labels: Labels, multi_label: bool) -> Floats:
    """The likeliest matrix near the identity, with a last row of offsets, to multiply the logits by.

    Regression scores a class that lies between others too low, which no temperature can put right.
    """
    centre = logits.mean(axis=0)
    design = np.pad(logits - centre, ((0, 0), (0, 1)), constant_values=1)

    def cost(point: Floats) -> tuple[float, NDArray[Any]]:
        change = point.reshape(design.shape[1], -1)
        loss, errors = cross_entropy(logits + design @ change, labels, multi_label)
        gradient = (design.T @ errors).ravel() + _MIXING_PENALTY * point
        return (loss + _MIXING_PENALTY * float(point @ point) / 2) / len(labels), gradient / len(labels)

    start = np.zeros(design.shape[1] * logits.shape[1])
    found = scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 40})
    change = found.x.reshape(design.shape[1], -1)
    return np.vstack([np.eye(len(centre)) + change[:-1], change[-1] - centre @ change[:-1]])
