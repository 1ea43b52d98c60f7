"""A code space's revisions. An earlier one's codes say nothing about the classes added since."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.errors import HashfedError
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes, unpack

_SUGGESTIONS = 3


class Revision(NamedTuple):
    """People see its number, messages carry its fingerprint, and a stored code keeps its class count."""

    number: int
    fingerprint: str
    classes: int


@lru_cache(maxsize=16)
def history(space: CodeSpace) -> tuple[Revision, ...]:
    return tuple(Revision(number, *known) for number, known in enumerate(space.revisions.items(), 1))


def latest(space: CodeSpace) -> Revision:
    return history(space)[-1]


def with_fingerprint(space: CodeSpace, fingerprint: str) -> Revision:
    for revision in history(space):
        if revision.fingerprint == fingerprint:
            return revision
    raise HashfedError(
        f"The code space {fingerprint[:12]!r} is not a revision of this federation's "
        f"({space.fingerprint[:12]}). Use an encoder that was trained in this federation."
    )


def with_classes(space: CodeSpace, classes: int) -> Revision:
    """The first revision with this many classes. Later ones only rename them, so their codes are alike."""
    for revision in history(space):
        if revision.classes == classes:
            return revision
    raise HashfedError(f"No revision of the code space has {classes} classes. Code the items again.")


def rejoined(ours: CodeSpace, theirs: CodeSpace) -> CodeSpace:
    """A revision that follows from both, with the codewords of `theirs` and the classes of both.

    A revision that only `ours` has stays known, but counts only for the classes that the two have alike.
    """
    if history(ours)[0] != history(theirs)[0]:
        raise HashfedError(
            "That code space belongs to another federation. Take one from an owner of this one."
        )
    if ours.fingerprint in theirs.revisions:
        return theirs
    common = max(count for known, count in ours.revisions.items() if known in theirs.revisions)
    spellings = {name.casefold() for name, _ in theirs.class_list.spellings()}
    more = [name for name in ours.classes[common:] if name.casefold() not in spellings]
    joined = theirs.add_classes(more) if more else theirs
    abandoned = [(known, common) for known in ours.revisions if known not in joined.revisions]
    return replace(joined, _earlier=(*joined.revisions.items(), *abandoned))


@lru_cache(maxsize=16)
def _projections(space: CodeSpace, classes: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Two matrices (L, L) that take weights to weights that the first `classes` classes can make.

    One gives the nearest such weights. The other takes Qp to the weights of p's first entries alone; where
    the class codes are not independent, weights do not tell p, and it too gives the nearest.
    """
    q = space.class_codes.astype(float)
    early = q[:, :classes]
    nearest = (early @ np.linalg.pinv(early, rtol=1e-9)).T
    if np.linalg.matrix_rank(q) < q.shape[1]:
        return nearest, nearest
    return nearest, (early @ np.linalg.pinv(q)[:classes]).T


def restrict(space: CodeSpace, weights: NDArray[np.floating], classes: int) -> NDArray[np.floating]:
    """Weights (n, L) that score the codes of the revision with `classes` classes on those classes only.

    Weights that were made under that revision come back exactly as they are.
    """
    if classes == len(space.classes):
        return weights
    nearest, without_later = _projections(space, classes)
    rounding = 1e-5 * np.abs(weights).max(axis=1, keepdims=True)
    restricted = (weights @ without_later).astype(weights.dtype)
    restricted[(np.abs(restricted) <= rounding).all(axis=1)] = 0
    unchanged = (np.abs(weights @ nearest - weights) <= rounding).all(axis=1, keepdims=True)
    return np.where(unchanged, weights, restricted)


def suggested_classes(space: CodeSpace, codes: Codes, classes: int) -> list[list[str]]:
    """For each code of the revision with `classes` classes, the few that it points at, likeliest first."""
    strengths, names = unpack(codes) @ _class_signs(space, classes), space.classes
    order = (-strengths).argsort(axis=1, kind="stable")[:, : _SUGGESTIONS + 2 * space.multi_label]
    best = strengths[np.arange(len(codes))[:, None], order]
    return [
        [names[i] for i, strength in zip(row, top, strict=True) if 2 * strength > top[0] > 0]
        for row, top in zip(order.tolist(), best.tolist(), strict=True)
    ]


@lru_cache(maxsize=16)
def _class_signs(space: CodeSpace, classes: int) -> NDArray[np.float32]:
    return np.ascontiguousarray(space.class_codes[:, :classes], np.float32)
