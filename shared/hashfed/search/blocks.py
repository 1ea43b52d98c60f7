"""Items grouped by code, and codes by likeness, so that a search scores few codes and each only once."""

import numpy as np
from numpy.typing import NDArray

from hashfed.search.boxes import Boxes, Points, clustered, points_of
from hashfed.search.planes import Query, Rows, Scores
from hashfed.space.scoring import Codes

Ranks = NDArray[np.int64]
"""Scores and row numbers, each pair in one integer, so that the best score and lowest row sorts first."""

_ROW = 2**32 - 1
# Up to this many codes, one scan is quicker than finding out what to skip.
_FEW_CODES = 8192
_SMALLEST_SHIFT = 6
_FIRST_SCAN = 1024
_GROWTH = 16
# A scan's distances should stay in the processor's cache.
_LONGEST_SCAN = 1 << 16


def ranks_of(scores: Scores, rows: Rows) -> Ranks:
    return rows - np.left_shift(scores, 32, dtype=np.int64)


def scores_of(ranks: Ranks) -> Ranks:
    return -(ranks >> 32)


def rows_of(ranks: Ranks) -> Ranks:
    return ranks & _ROW


def spans(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> Rows:
    """The ranges from each start, of each length, end to end."""
    offsets = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    return offsets + np.arange(len(offsets))


class Blocks:
    """The distinct codes of some items, in blocks of equal size, and for each code its items' rows.

    A search scans the blocks with the highest bounds first. The best items so far set a score to reach,
    and it ends when no other block's bound reaches that score. Codes that the bounds cannot tell apart,
    such as random ones, are all scanned.
    """

    def __init__(self, codes: Codes, axes: Points | None) -> None:
        width = codes.shape[1]
        keys = codes.view(np.uint64 if width == 8 else f"V{width}")[:, 0]
        distinct, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
        codes = distinct.view(np.uint8).reshape(-1, width)
        # Bounds cost more with many blocks, and scans with large ones; a size near √n / 4 evens them out.
        self._shift = max(_SMALLEST_SHIFT, len(codes).bit_length() // 2 - 1)
        size = 1 << self._shift
        self._boxes = None
        if axes is not None and len(codes) > _FEW_CODES:
            points = points_of(codes, axes)
            order = clustered(points, size)
            self._boxes = Boxes.around(points, order, size, axes)
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            codes, counts, numbers = codes.take(order, axis=0), counts[order], places[numbers]
        # The last block is filled up with codes that have no items.
        spare = -len(codes) % size
        self._codes = np.pad(codes, ((0, spare), (0, 0)), mode="edge").reshape(-1, size, width)
        self._counts = np.pad(counts.astype(np.int32), (0, spare))
        self._starts = self._counts.cumsum(dtype=np.int32) - self._counts
        self._members = rows_of(np.sort(numbers << 32 | np.arange(len(numbers)))).astype(np.int32)

    def best(self, query: Query, count: int, least: int, start: int | None) -> Ranks:
        """The first `count` ranks of the items that score at least `least`, from the rank `start` on."""
        found = self._best_codes(query, count, least, start)
        if not len(found):
            return found
        numbers = rows_of(found)
        starts, counts = self._starts[numbers], self._counts[numbers]
        if start is not None:
            # A code's rows are in order, so a page begins in a long list without reading through it.
            for tied in ((counts > count) & (found >> 32 == start >> 32)).nonzero()[0]:
                members = self._members[starts[tied] : starts[tied] + counts[tied]]
                passed = members.searchsorted(np.int32(start & _ROW))
                starts[tied] += passed
                counts[tied] -= passed
        counts = np.minimum(counts, count)
        ranks: Ranks = (found - numbers).repeat(counts) + self._members[spans(starts, counts)]
        if start is not None:
            ranks = ranks[ranks >= start]
        ranks.sort()
        return ranks[:count]

    def _best_codes(self, query: Query, count: int, least: int, start: int | None) -> Ranks:
        """The ranks of the codes that those items can have."""
        blocks, size, width = self._codes.shape
        if blocks * size <= _FEW_CODES:
            rows, scores = query.reaching(self._codes.reshape(-1, width), least)
            return self._cut(ranks_of(scores, rows), count, least, start)[0]
        bounds = self._boxes.bounds(query.weights) if self._boxes else np.full(blocks, np.inf)
        found = np.empty(0, np.int64)
        step = max(_FIRST_SCAN, 4 * count) // size or 1
        while len(waiting := (bounds >= least).nonzero()[0]):
            if len(waiting) > step:
                waiting = waiting[bounds[waiting].argpartition(-step)[-step:]]
            bounds[waiting] = -np.inf
            scanned = [self._scan(query, part, least) for part in self._parts(waiting)]
            found, least = self._cut(np.concatenate([found, *scanned]), count, least, start)
            step *= _GROWTH
        return found

    def _parts(self, blocks: Rows) -> list[Rows]:
        step = _LONGEST_SCAN >> self._shift
        return [blocks[first : first + step] for first in range(0, len(blocks), step)]

    def _scan(self, query: Query, blocks: Rows, least: int) -> Ranks:
        codes = self._codes.take(blocks, axis=0)
        rows, scores = query.reaching(codes.reshape(-1, codes.shape[2]), least)
        within = rows & (1 << self._shift) - 1
        return ranks_of(scores, (blocks << self._shift)[rows >> self._shift] + within)

    def _cut(self, found: Ranks, count: int, least: int, start: int | None) -> tuple[Ranks, int]:
        """The codes that hold the first `count` items, ties included, and the score that they all reach."""
        found.sort()
        sure = 0
        if start is not None:
            # The items of a code that ties with `start` may all lie before it, so they are not counted.
            found = found[found.searchsorted(start & ~_ROW) :]
            sure = int(found.searchsorted(start | _ROW))
        totals = self._counts[rows_of(found[sure : sure + count + (1 << self._shift)])].cumsum()
        last = sure + totals.searchsorted(count)
        if last == sure + len(totals):
            return found, least
        rank = int(found[last])
        return found[: found.searchsorted(rank | _ROW)], -(rank >> 32)
