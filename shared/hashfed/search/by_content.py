"""Search by content: a scan of each source's detail codes, merged with one of the other items' classes."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from hashfed.query import Query
from hashfed.search.details import ContentTables
from hashfed.search.kernel.library import HIT, HitRecords
from hashfed.search.plan import Numbers, ScanPlan


def best_by_content(
    plan: ScanPlan, owners: Numbers, query: Query, rooms: Numbers | None
) -> Iterator[tuple[HitRecords, list[int | None]]]:
    """Each query's hits, with the class scores of those whose detail codes were compared."""
    plan.check(query)
    compared = {
        number: segment.details.quantizer.bits
        for number, segment in enumerate(plan.segments)
        if segment.details and query.compares_with(segment.details.quantizer)
    }
    by_class, counts = np.empty(0, HIT), [0] * len(query)
    if query.match == "both" and (others := [n for n in range(len(plan.segments)) if n not in compared]):
        rest = ScanPlan([plan.segments[number] for number in others], owners, query.where)
        by_class, counts = rest.best(query.by_class_alone(), rooms)
        by_class["segment"] = np.array(others)[by_class["segment"]]
    for place, hits in enumerate(np.split(by_class, np.cumsum(counts)[:-1])):
        hits["score"] = query.content[place].class_alone_scores(hits["score"])
        tables = cache(partial(ContentTables, query.content[place]))
        for number, bits in compared.items():
            owner = owners[plan.segments[number].group.detailed_source]
            room = query.k if rooms is None else int(rooms[place, owner])
            least = int(hits["score"][-1]) if len(hits) == query.k else query.least_score
            if room and len(more := plan.best_of_details(number, tables(bits), query, place, room, least)):
                hits = np.concatenate([hits, more])
                hits = hits[np.lexsort((hits["tie"], -hits["score"]))]
                hits = (hits if rooms is None else hits[_has_room(owners[hits["source"]], rooms[place])])[
                    : query.k
                ]
        found = zip(hits["segment"].tolist(), hits["by_class"].tolist(), strict=True)
        yield hits, [score if number in compared else None for number, score in found]


def _has_room(owners: Numbers, rooms: Numbers) -> NDArray[np.bool_]:
    order = owners.argsort(kind="stable")
    earlier = np.empty(len(owners), np.intp)
    earlier[order] = np.arange(len(owners)) - owners[order].searchsorted(owners[order])
    return np.asarray(earlier < rooms[owners])
