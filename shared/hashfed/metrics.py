"""Retrieval quality. An item is relevant to a query if they have a class in common.

Many items have equal codes, so ties are the rule. Every figure is the expected value over all orders of tied
items (McSherry and Najork 2008): the order of a file cannot change it.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln

from hashfed.errors import HashfedError
from hashfed.space.labels import Labels, matching_labels
from hashfed.space.scoring import integer_queries, integer_scores, number_rows
from hashfed.storage import Floats

LEFT_OUT = np.int64(-(2**62))
"""The score of an item that a search does not rank. It is never found, though it may be relevant."""

Divisor = Literal["min", "relevant", "found"]
"""What MAP@k divides by: min(R, k), all R relevant items, or those of them in the first k ranks."""

_CURVE_POINTS = 50
_CHUNK_CELLS = 1 << 23


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Means over all queries. The `without_relevant` queries that have nothing relevant count as 0.

    Attributes:
        map: The mean of `average_precisions`, each Σ_i P(i) rel(i) / R over all items, R of them relevant.
        map_at_k: The mean of the same sum over the first k ranks, divided by min(R, k) unless another
            `divisor` was asked for.
        k: As asked, or the number of items if there are fewer.
        chance: The expected MAP of a random order.
        ranks, recall, precision: The precision-recall curve, with a point for a cut after each rank.
    """

    map: float
    map_at_k: float
    precision_at_k: float
    k: int
    chance: float
    queries: int
    items: int
    without_relevant: int
    ranks: NDArray[np.int64] = field(repr=False)
    recall: Floats = field(repr=False)
    precision: Floats = field(repr=False)
    average_precisions: Floats = field(repr=False)


def _group_sums(before: Any, size: Any, places: Any, earlier: Any, relevant: Any, harmonic: Floats) -> Floats:
    """The expected Σ P(i) rel(i) over the first `places` of tied groups, after `earlier` relevant items.

    Place j of a group of n with r relevant is relevant with chance r/n, and each earlier place of the
    group then is with chance (r - 1)/(n - 1). Summing over j leaves harmonic numbers.
    """
    others = (relevant - 1) / np.maximum(size - 1, 1)
    reciprocals = harmonic[before + places] - harmonic[before]
    sums = others * places + (earlier + 1 - others * (before + 1)) * reciprocals
    return np.asarray(sums * relevant / size)


@dataclass(frozen=True)
class _Ties:
    """The groups of equally scored items that hold a relevant one, best first."""

    before: NDArray[Any]
    sizes: NDArray[Any]
    relevant_before: NDArray[Any]
    relevant: NDArray[Any]

    @classmethod
    def of(cls, scores: NDArray[Any], is_relevant: NDArray[np.bool_]) -> "_Ties":
        ordered = np.sort(scores)
        levels, relevant = np.unique(scores[is_relevant], return_counts=True)
        low, high = np.searchsorted(ordered, levels)[::-1], np.searchsorted(ordered, levels, "right")[::-1]
        relevant = relevant[::-1]
        return cls(len(scores) - high, high - low, np.cumsum(relevant) - relevant, relevant)

    def precision_sum(self, cut: int, harmonic: Floats) -> float:
        """The expected Σ P(i) rel(i) over the first `cut` ranks; harmonic[i] is 1 + 1/2 + … + 1/i."""
        places = np.clip(cut - self.before, 0, self.sizes)
        sums = _group_sums(self.before, self.sizes, places, self.relevant_before, self.relevant, harmonic)
        return float(sums.sum())

    def precision_of_found(self, cut: int, harmonic: Floats) -> float:
        """The expected `precision_sum` over the number of relevant items in the first `cut` ranks.

        That number varies only where the cut divides a group: x of its m places above the cut are relevant,
        with a hypergeometric chance, and those places are then a group of their own.
        """
        if (last := int(np.searchsorted(self.before, cut)) - 1) < 0:
            return 0.0
        before, size, earlier, relevant = (int(column[last]) for column in astuple(self))
        places = min(cut - before, size)
        x = np.arange(max(0, places - size + relevant), min(places, relevant) + 1)
        cells = np.array([x, relevant - x, places - x, size - relevant - places + x])
        log_weights = -gammaln(cells + 1).sum(axis=0)
        sums = _group_sums(before, places, places, earlier, x, harmonic)
        sums += self.precision_sum(before, harmonic)
        weights = np.exp(log_weights - log_weights.max())
        return float(np.average(sums / np.maximum(earlier + x, 1), weights=weights))

    def found(self, cuts: NDArray[Any]) -> Floats:
        """The expected number of relevant items up to each rank."""
        group = np.maximum(np.searchsorted(self.before, cuts) - 1, 0)
        fraction = np.clip((cuts - self.before[group]) / self.sizes[group], 0, 1)
        return np.asarray(self.relevant_before[group] + fraction * self.relevant[group])


def _chance(relevant: NDArray[Any], items: int, harmonic: Floats) -> float:
    """`_Ties.precision_sum` for one group of all the items, as a mean AP."""
    others = (relevant - 1) / max(items - 1, 1)
    return float(np.mean((relevant > 0) * (others + (1 - others) * harmonic[items] / items)))


def evaluate_scores(
    score_rows: Callable[[slice], NDArray[Any]],
    query_labels: Any,
    item_labels: Any,
    *,
    k: int = 100,
    divisor: Divisor = "min",
) -> Evaluation:
    """Evaluate any scoring. `score_rows` gives a slice of the queries' scores (q, n); higher is better."""
    return _measure(score_rows, *matching_labels(query_labels, item_labels), k, divisor)


def _measure(
    score_rows: Callable[[slice], NDArray[Any]], asked: Labels, held: Labels, k: int, divisor: Divisor
) -> Evaluation:
    queries, items = len(asked), len(held)
    if not queries or not items:
        raise HashfedError(f"There are {queries} queries and {items} items. Give at least one of each.")
    if not isinstance(k, Integral) or k < 1:
        raise HashfedError(f"k is {k!r}. Give a whole number, 1 or more.")
    if divisor not in get_args(Divisor):
        raise HashfedError(f"divisor is {divisor!r}. Choose from {', '.join(get_args(Divisor))}.")
    k = min(int(k), items)
    members = np.ascontiguousarray(held.T)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, items + 1)))
    spaced = [*np.geomspace(1, items, _CURVE_POINTS), *np.linspace(1, items, _CURVE_POINTS), k]
    ranks = np.unique(np.rint(spaced).astype(np.int64))
    relevant, sums, sums_at_k = np.zeros((3, queries))
    precision, recall = np.zeros((2, len(ranks)))
    step = max(1, _CHUNK_CELLS // items)
    for start in range(0, queries, step):
        stop = min(start + step, queries)
        scores = score_rows(slice(start, stop))
        if scores.shape != (stop - start, items) or np.isnan(scores).any():
            raise HashfedError(f"The scores hold NaN or are not {stop - start} × {items}. Score every item.")
        for query, row in enumerate(scores, start):
            is_relevant = members[asked[query]].any(axis=0)
            relevant[query] = np.count_nonzero(is_relevant)
            is_relevant &= row != LEFT_OUT
            if is_relevant.any():
                ties = _Ties.of(row, is_relevant)
                at_k = ties.precision_of_found if divisor == "found" else ties.precision_sum
                sums[query], sums_at_k[query] = ties.precision_sum(items, harmonic), at_k(k, harmonic)
                found = ties.found(ranks)
                precision += found / ranks
                recall += found / relevant[query]
    average_precisions = sums / np.maximum(relevant, 1)
    most = {"min": k, "relevant": items, "found": 1}[divisor]
    return Evaluation(
        map=float(average_precisions.mean()),
        map_at_k=float(np.mean(sums_at_k / np.clip(relevant, 1, most))),
        precision_at_k=float(precision[np.searchsorted(ranks, k)] / queries),
        k=k,
        chance=_chance(relevant, items, harmonic),
        queries=queries,
        items=items,
        without_relevant=int(np.count_nonzero(relevant == 0)),
        ranks=ranks,
        recall=recall / queries,
        precision=precision / queries,
        average_precisions=average_precisions,
    )


def _found_by(cut: int, before: int, tied: int, pairs: int) -> float:
    """The chance of a pair in the first `cut` ranks, if `pairs` are among `tied` items after `before` others.

    The m places of the tie within the cut all miss with chance Π_{i<m} (tied - pairs - i) / (tied - i).
    """
    left = tied - np.arange(min(cut - before, tied))
    return float(1 - np.prod(np.maximum(left - pairs, 0) / left))


def pair_recalls(
    score_rows: Callable[[slice], NDArray[Any]],
    pairs: Sequence[NDArray[np.intp]],
    items: int,
    cuts: Sequence[int],
) -> tuple[Floats, Floats]:
    """R@k for each of the `cuts`, and a random order's: the share of queries with a pair in their first k.

    `pairs` has the numbers of each query's paired items. `score_rows` is as for `evaluate_scores`.
    """
    found, chance = np.zeros((2, len(cuts)))
    step = max(1, _CHUNK_CELLS // items)
    for start in range(0, len(pairs), step):
        some = slice(start, start + step)
        for row, own in zip(score_rows(some), pairs[some], strict=True):
            chance += [_found_by(cut, 0, items, len(own)) for cut in cuts]
            if (best := row[own].max()) != LEFT_OUT:
                counts = [int(np.count_nonzero(part)) for part in (row > best, row == best, row[own] == best)]
                found += [_found_by(cut, *counts) for cut in cuts]
    return found / len(pairs), chance / len(pairs)


def _is_binary(rows: NDArray[Any]) -> bool:
    ones = rows == 1
    return bool((ones | (rows == 0)).all() or (ones | (rows == -1)).all())


def evaluate(
    queries: ArrayLike,
    items: ArrayLike,
    query_labels: Any,
    item_labels: Any,
    *,
    k: int = 100,
    divisor: Divisor = "min",
) -> Evaluation:
    """Rank all items for each query exactly as a search does, and measure the rankings.

    Args:
        queries: Float weights (q, L), or codes in any form of `items`, compared by Hamming distance.
        items: Packed codes (n, L/8), or rows (n, L) of ±1 or 0/1 for codes made elsewhere.
        query_labels, item_labels: Names, numbers, "a;b" lists or 0/1 rows, one for each row.
        k: The cut for `map_at_k` and `precision_at_k`.
        divisor: What `map_at_k` divides by, with R relevant items: `min` for min(R, k), `relevant` for R, or
            `found` for the relevant items in the first k ranks.
    """
    asking, codes = number_rows(queries, "queries"), number_rows(items, "items")
    asked, held = matching_labels(query_labels, item_labels)
    for name, rows, labels in (("query", asking, asked), ("item", codes, held)):
        if len(rows) != len(labels):
            raise HashfedError(
                f"{name}_labels has {len(labels):,} rows for {len(rows):,} {name} rows. Give one for each."
            )
    bits = codes.shape[1]
    if codes.dtype == np.uint8 and (asking.dtype == np.uint8 or asking.shape[1] != bits):
        bits *= 8
    elif _is_binary(codes):
        codes = np.packbits(codes > 0, axis=1)
    else:
        raise HashfedError("items are not codes. Give packed uint8 rows, or only ±1 or only 0/1: take signs.")
    if asking.shape[1] == bits and _is_binary(asking):
        asking = np.where(asking > 0, 1.0, -1.0)
    weights = np.pad(integer_queries(asking, bits).weights, ((0, 0), (0, -bits % 8)))
    packed = codes.astype(np.uint8, copy=False)
    return _measure(lambda rows: integer_scores(weights[rows], packed), asked, held, k, divisor)
