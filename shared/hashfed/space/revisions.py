"""Reading the codes of an earlier revision, which say nothing about the classes added since."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes

_SUGGESTIONS = 3


@lru_cache(maxsize=16)
def _projection(space: CodeSpace, classes: int) -> NDArray[np.float64]:
    """The matrix (L, L) that takes weights Qp to those of p's first `classes` entries alone.

    Where the class codes are not independent, weights no longer tell p. The nearest weights that the
    earlier classes can make are taken instead.
    """
    q = space.class_codes.astype(float)
    known = q if np.linalg.matrix_rank(q) == q.shape[1] else q[:, :classes]
    return np.asarray(q[:, :classes] @ np.linalg.pinv(known, rtol=1e-9)[:classes]).T


def restrict(space: CodeSpace, weights: NDArray[np.floating], classes: int) -> NDArray[np.floating]:
    """Weights (n, L) that score the codes of the revision with `classes` classes on those classes only.

    Weights that were made under that revision come back exactly as they are.
    """
    if classes == len(space.classes):
        return weights
    restricted = (weights @ _projection(space, classes)).astype(weights.dtype)
    rounding = 1e-5 * np.abs(weights).max(axis=1, keepdims=True)
    restricted[(np.abs(restricted) <= rounding).all(axis=1)] = 0
    unchanged = (np.abs(restricted - weights) <= rounding).all(axis=1, keepdims=True)
    return np.where(unchanged, weights, restricted)


def suggested_classes(space: CodeSpace, codes: Codes, classes: int) -> list[list[str]]:
    """For each code of the revision with `classes` classes, the few that it points at, likeliest first."""
    strengths = space.decode(codes)[:, :classes]
    limit = _SUGGESTIONS + 2 * space.multi_label
    order = np.argsort(-strengths, axis=1, kind="stable")[:, :limit]
    best = np.take_along_axis(strengths, order, axis=1)
    counts = np.count_nonzero((best > 0) & (best > 0.5 * best[:, :1]), axis=1)
    names = space.classes
    return [
        [names[i] for i in row[:count]] for row, count in zip(order.tolist(), counts.tolist(), strict=True)
    ]
