"""The kernel's instructions for searching some segments under one filter, and its calls."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof, c_char, c_int64
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.errors import HashfedError
from hashfed.filters import Filter
from hashfed.query import Query
from hashfed.search.details import ContentTables
from hashfed.search.kernel import library
from hashfed.search.kernel.library import HIT, CPlan, CSegment, HitRecords, address_of
from hashfed.search.ragged import unpacked_ids
from hashfed.search.segment import Segment
from hashfed.space.scoring import Codes

Numbers = NDArray[np.int32]

# With fewer than one item in this many passing, most leaves have none.
_SPARSE = 256
# Starting a thread takes about as long as searching this many items, counted once for each query.
_ITEMS_A_THREAD = 8_000_000
_ITEMS_A_QUERY = 200_000
_FIRST_PAGE = 2**30 + 1, 0
_ID_BYTES = 64


def _cores() -> int:
    """Those that this process may use, unless OMP_NUM_THREADS asks for fewer, as it does of numpy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores


class ScanPlan:
    """Any number of searches may use it at once."""

    def __init__(self, segments: Sequence[Segment], owners: Numbers, where: Filter) -> None:
        """`owners` has the number of each source's owner, or -1 where the source is left out."""
        self.segments: list[Segment] = []
        self._owners, self._wanted = owners, []
        self.most = rows = 0
        """No more items pass than this."""
        for segment in segments:
            most, wanted = int(segment.counts @ (owners[: len(segment.counts)] >= 0)), None
            if most and where:
                wanted, by_fields = segment.fields.wanted(where) if segment.fields else (None, 0)
                most = min(most, by_fields)
            if most:
                self.segments.append(segment)
                self._wanted.append(wanted)
                self.most += most
        self._classes = sorted({segment.group.classes for segment in self.segments})
        self._structs = (CSegment * len(self.segments))(*(segment.struct for segment in self.segments))
        for struct, segment, wanted in zip(self._structs, self.segments, self._wanted, strict=True):
            struct.wanted, struct.first = address_of(wanted), rows
            struct.revision = self._classes.index(segment.group.classes)
            rows += segment.rows
        if rows >= 2**32:
            raise HashfedError("One search covers at most 4,294,967,295 items. Name fewer owners.")
        self._bits = self.segments[0].tree.axes.bits if self.segments else 0
        self._struct = CPlan(
            addressof(self._structs),
            len(self.segments),
            address_of(owners),
            int(owners.max(initial=-1)) + 1,
            len(where),
            self.most * _SPARSE < rows,
            library.best_instructions,
        )

    def check(self, query: Query) -> None:
        rounded = query.weights.rounded
        if not all(count in rounded and rounded[count].shape[1] == self._bits for count in self._classes):
            raise HashfedError("The query was made before the code space was revised. Ask again.")

    def best(self, query: Query, rooms: Numbers | None = None) -> tuple[HitRecords, list[int]]:
        """Each query's hits by class, end to end, and their counts. `rooms` are (queries, owners)."""
        queries = len(query)
        if not (self.most and queries):
            return np.empty(0, HIT), [0] * queries
        self.check(query)
        threads = min(queries, queries * (self.most + _ITEMS_A_QUERY) // _ITEMS_A_THREAD)
        if threads < 2 or (threads := min(threads, _cores())) < 2:
            return self._best(query, slice(0, queries), rooms)
        parts = [slice(*ends) for ends in pairwise(queries * n // threads for n in range(threads + 1))]
        with ThreadPoolExecutor(threads) as pool:
            hits, counts = zip(*pool.map(lambda part: self._best(query, part, rooms), parts), strict=True)
        return np.concatenate(hits), [count for some in counts for count in some]

    def _best(self, query: Query, part: slice, rooms: Numbers | None) -> tuple[HitRecords, list[int]]:
        queries, k, rounded = part.stop - part.start, min(int(query.k), self.most), query.weights.rounded
        weights = b"".join([rounded[count][part].tobytes() for count in self._classes])
        after = None
        if query.after:
            after = np.array([(c or _FIRST_PAGE)[:2] for c in query.after[part]], "i8,u8").tobytes()
        limits = None if rooms is None else rooms[part, : self._struct.owner_count].tobytes()
        hits, counts = np.empty(queries * k, HIT), (c_int64 * queries)()
        if not library.search(
            addressof(self._struct),
            weights,
            queries,
            query.weights.hamming,
            k,
            query.least_score,
            after,
            limits,
            _start_of(hits),
            counts,
        ):
            raise MemoryError
        found: list[int] = counts[:]
        return hits[: sum(found)], found

    def best_of_details(
        self, number: int, tables: ContentTables, query: Query, place: int, k: int, least: int
    ) -> HitRecords:
        """The best k of one segment by content, in no order, for the query at this place in the batch."""
        segment, cursor = self.segments[number], query.cursor(place)
        assert segment.details
        probe, hits = tables.probe(segment.details), np.empty(min(k, segment.size), HIT)
        weights = query.weights.rounded[segment.group.classes][place].tobytes()
        after = np.array((*cursor[:2], 0, 0, 0, 0), HIT).tobytes() if cursor else None
        count = library.search_details(
            addressof(self._struct),
            number,
            addressof(probe),
            weights,
            len(hits),
            least,
            after,
            _start_of(hits),
        )
        return hits[:count]

    def ids(self, hits: HitRecords) -> list[Any]:
        if not len(hits):
            return []
        room, needed = 0, _ID_BYTES * len(hits)
        while needed > room:
            text = bytearray(room := needed)
            needed = library.read_ids(self._structs, _start_of(hits), len(hits), _start_of(text), room)
        return unpacked_ids(text[:needed])

    def codes(self, hits: HitRecords) -> Codes:
        codes = np.empty((len(hits), self._bits // 8), np.uint8)
        library.read_codes(self._structs, _start_of(hits), len(hits), _start_of(codes))
        return codes


def _start_of(array: NDArray[Any] | bytearray) -> int:
    """Like `address_of`, in a third of the time, for an array that is writable and not empty."""
    return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
