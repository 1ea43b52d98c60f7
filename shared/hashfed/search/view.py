"""A catalog's items at one moment, and exact search among them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.items import NO_FIELDS, ItemBatch, items_from, unstacked
from hashfed.query import Query
from hashfed.search.by_content import best_by_content
from hashfed.search.kernel.library import HitRecords
from hashfed.search.matches import Match, matches_from
from hashfed.search.plan import Numbers, ScanPlan
from hashfed.search.ragged import unpacked_ids
from hashfed.search.segment import ItemSource, Segment
from hashfed.storage import Indices

_MOST_PLANS = 2048, 16


class CatalogView:
    """`owners` always names those to search, and None stands for all of them."""

    def __init__(self, segments: Sequence[Segment], sources: Sequence[ItemSource]) -> None:
        """The segments are in the order of their groups, and the largest of each group comes first."""
        self.segments = segments
        self.sources = sources
        self._plans: tuple[dict[object, ScanPlan], ...] = {}, {}

    @cached_property
    def _sizes(self) -> dict[int, int]:
        """The items of each source that has any, by its number."""
        sizes = np.zeros(len(self.sources), np.int64)
        for segment in self.segments:
            sizes[: len(segment.counts)] += segment.counts
        return dict(zip(sizes.nonzero()[0].tolist(), sizes[sizes > 0].tolist(), strict=True))

    @cached_property
    def counts(self) -> Mapping[str, Mapping[str, int]]:
        """Each owner's items by modality. An owner's place here is its number in a scan."""
        counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for number, size in self._sizes.items():
            counts[self.sources[number].owner][self.sources[number].modality] = size
        return dict(counts)

    def search(
        self,
        query: Query,
        owners: frozenset[str] | None = None,
        limits: Mapping[str, int] = MappingProxyType({}),
    ) -> list[list[Match]]:
        """The best k items for each query. `limits` are the most hits from some owners, over all pages."""
        rooms, plan = self._rooms(query, owners, limits), self._plan(query, owners)
        if not query.content:
            hits, counts = plan.best(query, rooms)
            matches = self._matches(plan, hits, [None] * len(hits))
            return [matches[start:end] for start, end in pairwise(accumulate(counts, initial=0))]
        found = best_by_content(plan, self._owner_numbers(query, owners), query, rooms)
        return [self._matches(plan, hits, class_scores) for hits, class_scores in found]

    def ids_and_scores(self, query: Query) -> Iterator[tuple[list[Any], NDArray[np.int64]]]:
        """The hits of a search by class, in far less time than whole items take."""
        plan = self._plan(query, None)
        hits, counts = plan.best(query)
        ids, scores, start = plan.ids(hits), hits["score"], 0
        for count in counts:
            yield ids[start : start + count], scores[start : (start := start + count)]

    def lacking_details(self, query: Query, owners: frozenset[str] | None = None) -> set[str]:
        """The owners of whom `match: content` leaves some items out."""
        if query.match != "content":
            return set()
        searched = self._owner_numbers(query, owners) >= 0
        return {
            self.sources[number].owner
            for segment in self.segments
            if segment.details is None or not query.compares_with(segment.details.quantizer)
            for number in np.flatnonzero(segment.counts * searched[: len(segment.counts)]).tolist()
        }

    def batches(self, most: int | None = None) -> Iterator[ItemBatch]:
        """The items of a catalog that has one source; at most so many from each segment, by their ties."""
        for segment in self.segments:
            rows: Indices = segment.by_tie[segment.live_mask()[segment.by_tie]][:most].astype(np.intp)
            yield ItemBatch(
                self.sources[0].modality,
                segment.group.classes,
                unpacked_ids(segment.keys.ids.take(rows).values.tobytes()),
                segment.tree.codes_at(rows),
                segment.fields.at(rows) if segment.fields else [{}] * len(rows),
                None if segment.details is None else segment.details.codes_at(rows),
            )

    def _owner_numbers(self, query: Query, owners: frozenset[str] | None) -> Numbers:
        places = {
            owner: place for place, owner in enumerate(self.counts) if owners is None or owner in owners
        }
        numbers = np.full(len(self.sources), -1, np.int32)
        for number in self._sizes:
            owner, modality = self.sources[number]
            if not query.modalities or modality in query.modalities:
                numbers[number] = places.get(owner, -1)
        return numbers

    def _plan(self, query: Query, owners: frozenset[str] | None) -> ScanPlan:
        # A filter's key and plan can be large, and askers choose them, so few of those are kept.
        narrowed = bool(query.where or query.modalities)
        plans, key = self._plans[narrowed], (owners, query.modalities, *query.where.items())
        if (plan := plans.get(key)) is None:
            if len(plans) >= _MOST_PLANS[narrowed]:
                plans.clear()
            plan = plans[key] = ScanPlan(self.segments, self._owner_numbers(query, owners), query.where)
        return plan

    def _rooms(
        self, query: Query, owners: frozenset[str] | None, limits: Mapping[str, int]
    ) -> Numbers | None:
        """For each query, the most hits that each owner can give. Their sum tells the scan when to stop."""
        if not limits:
            return None
        sizes = [
            sum(size for modality, size in counts.items() if modality in (query.modalities or counts))
            if owners is None or owner in owners
            else 0
            for owner, counts in self.counts.items()
        ]
        rooms = np.tile(np.minimum(sizes, min(query.k, 2**31 - 1)).astype(np.int32), (len(query), 1))
        for place, owner in enumerate(self.counts):
            if owner in limits:
                given = [cursor.given.get(owner, 0) if cursor else 0 for cursor in query.after] or [0]
                rooms[:, place] = np.minimum(rooms[:, place], np.maximum(limits[owner] - np.array(given), 0))
        return rooms

    def _matches(self, plan: ScanPlan, hits: HitRecords, class_scores: Sequence[int | None]) -> list[Match]:
        """A hit has a class score of its own where its detail code was compared."""
        if not len(hits):
            return []
        fields, details = [NO_FIELDS] * len(hits), [b""] * len(hits)
        numbers = hits["segment"].tolist()
        for number in set(numbers):
            segment = plan.segments[number]
            compared = class_scores[numbers.index(number)] is not None
            if segment.fields or compared:
                places = np.flatnonzero(hits["segment"] == number)
                rows = hits["row"][places].astype(np.intp)
                if segment.fields:
                    _fill(fields, places, segment.fields.at(rows))
                if segment.details and compared:
                    _fill(details, places, unstacked(segment.details.codes_at(rows)))
        owners, modalities = zip(*map(self.sources.__getitem__, hits["source"].tolist()), strict=True)
        classes = map([segment.group.classes for segment in plan.segments].__getitem__, numbers)
        items = items_from(modalities, plan.ids(hits), unstacked(plan.codes(hits)), classes, fields, details)
        return matches_from(hits["score"].tolist(), hits["tie"].tolist(), owners, items, class_scores)


def _fill(column: list[Any], places: Indices, values: Sequence[object]) -> None:
    for place, value in zip(places.tolist(), values, strict=True):
        column[place] = value
