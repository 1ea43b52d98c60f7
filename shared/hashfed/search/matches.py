"""Hits with exact integer scores, and the one order in which every party ranks them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.quantizer import Quantizer
from hashfed.detail.query import ContentQuery, content_scores
from hashfed.detail.verdicts import Verdict, judge
from hashfed.items import Item, ItemBatch
from hashfed.query import Cursor, Query
from hashfed.space.scoring import integer_scores


class Match(NamedTuple):
    score: int
    tie: int
    owner: str
    item: Item
    class_score: int | None = None
    """Only where its detail code was compared too."""

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.score, self.tie)

    def verdict(self, content: ContentQuery, scale: float, items: int, cut: float) -> Verdict:
        """`scale` is that of the query's class weights. The other arguments are those of `judge`."""
        if self.class_score is None:
            class_score, by_content = self.score // content.class_alone_factor, None
        else:
            class_score = self.class_score
            by_content = self.score - int(content.class_terms(class_score))
        return judge(content, self.score, by_content, min(items, 2**40), class_score * scale, cut)


def matches_from(*columns: Iterable[Any]) -> list[Match]:
    """From a column for each attribute, in half the time that the constructor takes."""
    return list(map(tuple.__new__, repeat(Match), zip(*columns, strict=False)))


def merge(lists: Iterable[Iterable[Match]], k: int) -> list[Match]:
    """The best k matches of all the lists."""
    return sorted(chain.from_iterable(lists), key=lambda match: (-match.score, match.tie))[:k]


def batch_scores(
    query: Query, numbers: Sequence[int], batch: ItemBatch, quantizers: Mapping[str, Quantizer]
) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """The whole scores (queries, items) for some of the queries; None if their match leaves the items out.

    The class scores come second, where detail codes were compared too.
    """
    by_class = integer_scores(query.weights.rounded[batch.classes][list(numbers)], batch.codes)
    if query.match == "class":
        return by_class, None
    contents = [query.content[number] for number in numbers]
    rows = list(zip(contents, by_class, strict=True))
    if batch.details is not None and query.compares_with(quantizer := quantizers[batch.modality]):
        terms = np.array([content.class_terms(row) for content, row in rows])
        return content_scores(contents, quantizer, batch.details) + terms, by_class
    if query.match == "content":
        return None, None
    return np.array([content.class_alone_scores(row) for content, row in rows]), None
