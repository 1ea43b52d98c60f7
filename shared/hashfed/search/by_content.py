"""Search by content: a scan of each source's detail codes, beside the kernel's scan of the other items."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.query import DetailScores
from hashfed.query import Query
from hashfed.search.kernel.library import HIT, HitRecords
from hashfed.search.plan import Numbers, ScanPlan
from hashfed.search.segment import Segment
from hashfed.space.scoring import integer_scores
from hashfed.storage import Indices


def best_by_content(
    plan: ScanPlan, owners: Numbers, query: Query, rooms: Numbers | None
) -> Iterator[tuple[HitRecords, list[int | None]]]:
    """Each query's hits, with the class scores of those whose detail codes were compared."""
    plan.check(query)
    scans = {
        number: _SegmentScan(segment, owners, query)
        for number, segment in enumerate(plan.segments)
        if segment.details is not None and query.compares_with(segment.details.quantizer)
    }
    by_class, counts = np.empty(0, HIT), [0] * len(query)
    if query.match == "both" and (others := [n for n in range(len(plan.segments)) if n not in scans]):
        rest = ScanPlan([plan.segments[number] for number in others], owners, query.where)
        by_class, counts = rest.best(query.by_class_alone(), rooms)
        by_class["segment"] = np.array(others)[by_class["segment"]]
    for place, hits in enumerate(np.split(by_class, np.cumsum(counts)[:-1])):
        hits["score"] = query.content[place].class_alone_scores(hits["score"])
        for number, scan in scans.items():
            source = scan.segment.group.detailed_source
            room = query.k if rooms is None else int(rooms[place, owners[source]])
            least = int(hits["score"][-1]) if len(hits) == query.k else query.least_score
            rows, scores = scan.best(place, room, least) if room else ((), ())
            more = np.zeros(len(rows), HIT)
            more["score"], more["row"], more["segment"], more["source"] = scores, rows, number, source
            more["tie"] = scan.segment.keys.ties[more["row"]]
            hits = np.concatenate([hits, more])
            hits = hits[np.lexsort((hits["tie"], -hits["score"]))]
            hits = (hits if rooms is None else hits[_has_room(owners[hits["source"]], rooms[place])])[
                : query.k
            ]
        class_scores = np.full(len(hits), None)
        for number in scans.keys() & set(hits["segment"].tolist()):
            own = hits["segment"] == number
            class_scores[own] = scans[number].class_scores(place, hits["row"][own]).tolist()
        yield hits, class_scores.tolist()


def _has_room(owners: Numbers, rooms: Numbers) -> NDArray[np.bool_]:
    order = owners.argsort(kind="stable")
    earlier = np.empty(len(owners), np.intp)
    earlier[order] = np.arange(len(owners)) - owners[order].searchsorted(owners[order])
    return np.asarray(earlier < rooms[owners])


class _SegmentScan:
    """One segment's detail codes under one filter, for each query of a batch."""

    def __init__(self, segment: Segment, owners: Numbers, query: Query) -> None:
        self.segment, self._query = segment, query
        self._allowed = segment.alive
        if query.where and segment.fields:
            self._allowed = segment.fields.passing(query.where) & segment.live_mask()
        self._best_class_scores = None
        if query.match == "both":
            best = replace(query, k=1, after=(), content=())
            self._best_class_scores = ScanPlan([segment], owners, {}).best(best)[0]["score"]

    def class_scores(self, place: int, rows: NDArray[np.integer]) -> DetailScores:
        weights = self._query.weights.rounded[self.segment.group.classes][place : place + 1]
        return np.asarray(integer_scores(weights, self.segment.tree.codes_at(rows))[0], np.int64)

    def best(self, place: int, k: int, least: int) -> tuple[Indices, DetailScores]:
        from hashfed.detail.scan import After, Offsets

        content, cursor, offsets = self._query.content[place], self._query.cursor(place), None
        if self._best_class_scores is not None:
            most = int(content.class_terms(self._best_class_scores[place]))
            offsets = Offsets(lambda rows: content.class_terms(self.class_scores(place, rows)), most)
        after = After(cursor.score, cursor.tie, self.segment.keys.ties) if cursor else None
        assert self.segment.details is not None
        return self.segment.details.best(
            content, k, offsets=offsets, allowed=self._allowed, least=least, after=after
        )
