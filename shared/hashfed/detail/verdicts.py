"""What a person is told of a hit: its score, what it matched by, and whether the match is weak."""

from functools import lru_cache
from math import ceil, isnan, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from hashfed.detail.query import CHANCE_SCORE, COSINE_UNIT, SCORE_UNIT, ContentQuery, Scale
from hashfed.errors import HashfedError
from hashfed.space.codespace import CodeSpace

Matched = Literal["content", "class", "both"]

_ITEMS = 1000
_DEVIATIONS_AT_LEAST = -NormalDist().inv_cdf(1 / _ITEMS)
# The spread counts related items too. Among unrelated ones alone it is about this much of that.
_UNRELATED_SPREAD = 0.5
_STANDARD = Scale.of(0, 1)


class Verdict(NamedTuple):
    score: float
    matched: Matched
    weak: bool


@lru_cache
def chance_score(items: int) -> float:
    """The content score that the best of this many unrelated items can be expected to reach.

    It does not fall below a thousand items' score, or many small owners would each offer a chance match.
    """
    deviations = -NormalDist().inv_cdf(1 / max(items, _ITEMS))
    rooms = 1 + _UNRELATED_SPREAD * (deviations / _DEVIATIONS_AT_LEAST - 1)
    chance, higher = _STANDARD.scores(np.array([COSINE_UNIT, round(rooms * COSINE_UNIT)]))
    return CHANCE_SCORE + float(higher - chance) / SCORE_UNIT


def least_score(min_score: float) -> int:
    """The lowest integer score that people see as `min_score` or more."""
    if isnan(min_score):
        raise HashfedError("min_score is NaN. Give a number, such as 0.5.")
    return ceil(min(max(min_score, -(2**20)), 2**20) * SCORE_UNIT)


def class_cut(space: CodeSpace) -> float:
    """The score of an item whose probability of the asked class is midway, in ratio, from chance to 1."""
    chance = space.labels_per_item / len(space.classes)
    # With several labels, a code holds each probability less chance, and scaled: see `graded.targets`.
    return (sqrt(chance) - chance * space.multi_label) / sqrt(space.labels_per_item)


def judge(
    query: ContentQuery, score: int, content: int | None, items: int, class_score: float, cut: float
) -> Verdict:
    """The verdict on one hit.

    Args:
        query: The query that found it.
        score: Its whole integer score.
        content: Its integer content score, or None if it has no comparable detail code.
        items: How many items its owner has of its modality.
        class_score: Its class score as people see it. This is ignored under `match: content`.
        cut: The code space's `class_cut`.
    """
    by_class = query.class_factor > 0 and class_score >= cut
    if content is None:
        return Verdict(score / SCORE_UNIT, "class", not by_class)
    # Every query gets some class, even one about none of them, so only content can vouch for a hit.
    if content >= chance_score(items) * SCORE_UNIT:
        return Verdict(score / SCORE_UNIT, "both" if by_class else "content", False)
    return Verdict(score / SCORE_UNIT, "class" if by_class else "content", True)
