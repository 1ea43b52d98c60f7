"""One owner's items, of every modality and revision, and exact search among them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from hashfed.errors import HashfedError
from hashfed.search.matches import Id, Match, merge
from hashfed.search.requests import Request
from hashfed.search.scan.ranks import Ranks, rows_of, score_of, scores_of
from hashfed.search.segment import Items, SegmentSearch
from hashfed.search.shelf import Shelf
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes, checked_codes


class Found(NamedTuple):
    """One segment's best items for one query, best first."""

    modality: str
    items: Items
    ranks: Ranks


class Catalog:
    """What the broker keeps for a publishing owner, and a holding owner for itself.

    It is thread-safe. A search sees each change whole or not at all, and runs while the next is made.
    """

    def __init__(self, owner: str, space: CodeSpace) -> None:
        self.owner = owner
        self.space = space
        self._shelves: dict[str, Shelf] = {}

    def set_space(self, space: CodeSpace) -> None:
        """Move on to a later revision. The items stay."""
        if self.space.fingerprint not in space.revisions:
            raise HashfedError(f"{space!r} is not a revision of {self.space!r}. Code the items again in it.")
        self.space = space
        for shelf in self._shelves.copy().values():
            shelf.space = space

    def put(
        self,
        modality: str,
        classes: int,
        ids: Sequence[Id],
        codes: Codes,
        fields: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        """Add items, or replace those with the same ids. `classes` is their revision's class count."""
        codes = checked_codes(codes, self.space.bits)
        if classes not in self.space.revisions.values():
            raise HashfedError(f"No revision of the code space has {classes} classes. Code the items again.")
        for name, column in (("codes", codes), ("sets of fields", ids if fields is None else fields)):
            if len(column) != len(ids):
                raise HashfedError(
                    f"There are {len(ids):,} ids but {len(column):,} {name}. Give one for each id."
                )
        if len(ids):
            self.shelf(modality).put(classes, ids, codes, fields)

    def remove(self, modality: str, ids: Sequence[str]) -> int:
        """Remove these items, and say how many of them were here."""
        return self._shelves[modality].remove(ids) if modality in self._shelves else 0

    def counts(self) -> dict[str, int]:
        return {modality: size for modality, shelf in self._shelves.copy().items() if (size := len(shelf))}

    def arrange(self) -> None:
        """Do now the slow work that the first search after a load would do."""
        for shelf in self._shelves.copy().values():
            shelf.arranged()

    def shelf(self, modality: str) -> Shelf:
        """The items of one modality."""
        return self._shelves.setdefault(modality, Shelf(self.owner, modality, self.space))

    def search(self, request: Request) -> list[list[Match]]:
        """For each query, at most k matches, best first."""
        return [
            self._matches(parts[0]) if len(parts) == 1 else merge(map(self._matches, parts), request.k)
            for parts in self.find(request)
        ]

    def find(self, request: Request) -> Iterator[list[Found]]:
        """For each query, what the segments found. The best k of it all are the query's hits."""
        searches = [
            (modality, segment.items, SegmentSearch(segment, request.where))
            for modality, shelf in self._shelves.copy().items()
            if not request.modalities or modality in request.modalities
            for segment in shelf.arranged()
        ]
        revisions = {items.classes for _, items, _ in searches}
        if not revisions <= request.weights.keys():
            raise HashfedError("The query was made before the code space was revised. Ask again.")
        floor = request.least_score
        for number in range(len(request)):
            least, after, found = floor, request.position(number), []
            for modality, items, search in searches:
                ranks = search.best(request.prepared(items.classes, number), request.k, least, after)
                if len(ranks):
                    found.append(Found(modality, items, ranks))
                if len(ranks) == request.k:
                    least = score_of(ranks[-1])
            yield found

    def _matches(self, found: Found) -> list[Match]:
        modality, items, ranks = found
        rows, size = rows_of(ranks), self.space.bits // 8
        codes = np.ascontiguousarray(items.codes_at(rows)[:, :size]).view(f"V{size}")[:, 0]
        columns = zip(
            scores_of(ranks).tolist(),
            items.ties[rows].tolist(),
            repeat(self.owner),
            repeat(modality),
            items.ids[rows].tolist(),
            codes.tolist(),
            repeat(items.classes),
            items.fields.at(rows),
        )
        return list(map(Match._make, columns))
