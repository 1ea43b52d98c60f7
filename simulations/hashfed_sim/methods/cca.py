"""Canonical correlation analysis, then iterative quantization (Gong and Lazebnik 2011)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from hashfed.learning.matrices import any_present, modalities_present
from hashfed.learning.model import Modalities
from hashfed.learning.scaling import Scaling, as_dense
from hashfed.learning.tuning import best_scaling
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels
from hashfed.space.scoring import Codes, pack
from hashfed.storage import Floats

MOST_COLUMNS = 8_192
_ITQ_STEPS = 50


def canonical_directions(views: list[Floats], ridge: float) -> tuple[list[Floats], Floats]:
    """Each centred view's directions (d, k), and their correlations (k,), strongest first.

    They solve (C − D) v = ρ (M − 1) (D + ridge I) v, where C is the covariance of all M views side by side,
    and D its diagonal blocks. For two views this is the usual CCA.
    """
    every, ends = np.hstack(views), np.cumsum([view.shape[1] for view in views])
    within = linalg.block_diag(*(view.T @ view for view in views)) / len(every)
    between = (every.T @ every / len(every) - within) / (len(views) - 1)
    correlations, vectors = linalg.eigh(between, within + max(ridge, 1e-6) * np.eye(ends[-1]))
    count = ends[-1] - max(view.shape[1] for view in views)
    kept = np.argsort(-correlations)[: min(count, ends[-1] // 2)]
    return np.split(vectors[:, kept], ends[:-1]), correlations[kept].clip(0)


def itq_rotation(points: Floats, bits: int, rng: np.random.Generator) -> Floats:
    """R (k, L) with orthonormal rows that lowers ‖sign(V R) − V R‖, by turns: the signs, then Procrustes."""
    target = rng.normal(size=(points.shape[1], bits))
    for _ in range(_ITQ_STEPS):
        left, _, right = np.linalg.svd(target, full_matrices=False)
        rotation = left @ right
        target = points.T @ np.sign(points @ rotation)
    return np.asarray(rotation)


def _scaled(views: Any, scalings: list[Scaling]) -> Floats:
    return np.hstack([as_dense(s.apply(view)) for s, view in zip(scalings, views, strict=True)], dtype=float)


@dataclass(frozen=True)
class CcaItq:
    """A row with several modalities gets the signs of the sum of their projections."""

    scalings: Mapping[str, list[Scaling]]
    means: Mapping[str, Floats]
    projections: Mapping[str, Floats]

    @classmethod
    def fit(
        cls, features: Modalities, labels: Labels, space: CodeSpace, seed: int, *, ridge: float, power: float
    ) -> "CcaItq":
        """On the rows that have every modality. The labels only choose each view's scaling, as for an MHN.

        A direction is weighted by its correlation to this `power`.
        """
        rows, labelled = np.flatnonzero(modalities_present(features).all(axis=0)), labels.any(axis=1)
        scalings = {
            name: [best_scaling(view, labels, np.flatnonzero(labelled), space.multi_label) for view in views]
            for name, views in features.items()
        }
        scaled = {name: _scaled([v[rows] for v in views], scalings[name]) for name, views in features.items()}
        means = {name: x.mean(axis=0) for name, x in scaled.items()}
        centred = [x - means[name] for name, x in scaled.items()]
        directions, correlations = canonical_directions(centred, ridge)
        weighted = [(own * correlations**power)[:, : space.bits] for own in directions]
        points = np.vstack([x @ own for x, own in zip(centred, weighted, strict=True)])
        rotation = itq_rotation(points, space.bits, np.random.default_rng(seed))
        return cls(
            scalings, means, {name: own @ rotation for name, own in zip(scaled, weighted, strict=True)}
        )

    @property
    def widths(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(len(one.scale) for one in own) for name, own in self.scalings.items()}

    def probabilities(self, features: Modalities) -> NDArray[np.float32]:
        raise TypeError("CCA gives codes, and knows no classes.")

    def encode(self, features: Modalities) -> Codes:
        projected = [
            any_present(views)[:, None]
            * (_scaled(views, self.scalings[name]) - self.means[name])
            @ self.projections[name]
            for name, views in features.items()
        ]
        return pack(np.sum(projected, axis=0))
