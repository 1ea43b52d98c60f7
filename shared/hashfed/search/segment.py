"""A run of items that never changes, so that searches need no lock."""

from collections.abc import Sequence
from ctypes import addressof
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.quantizer import Quantizer
from hashfed.errors import HashfedError
from hashfed.items import Id, tie_hashes
from hashfed.search.details import DetailBlocks
from hashfed.search.fields import Fields
from hashfed.search.kernel.library import CSegment, address_of, find_rows
from hashfed.search.ragged import Ragged, packed_ids
from hashfed.search.tree import Axes, Tree, Words
from hashfed.space.scoring import Codes
from hashfed.storage import Indices


class ItemSource(NamedTuple):
    """Where items come from. A catalog numbers its sources, and each item keeps that number."""

    owner: str
    modality: str


class ItemKeys(NamedTuple):
    """What tells items apart. The tie, a hash of the other two, finds an item without a dictionary."""

    sources: NDArray[np.uint32]
    ids: Ragged
    ties: NDArray[np.uint64]

    @classmethod
    def of(cls, source: ItemSource, number: int, ids: Sequence[Id]) -> "ItemKeys":
        try:
            ties = tie_hashes(*source, ids)
        except UnicodeEncodeError as error:
            id = error.object.split("/", 2)[-1]
            raise HashfedError(f"The id {id!r} is not valid Unicode. Give the item another id.") from error
        return cls(np.full(len(ids), number, np.uint32), packed_ids(ids), ties)

    @classmethod
    def joined(cls, parts: Sequence["ItemKeys"]) -> "ItemKeys":
        sources, ids, ties = zip(*parts, strict=True)
        return cls(np.concatenate(sources), Ragged.joined(ids), np.concatenate(ties))

    def take(self, rows: Indices) -> "ItemKeys":
        return ItemKeys(self.sources[rows], self.ids.take(rows), self.ties[rows])

    def latest_by_tie(self, chosen: NDArray[np.bool_] | None) -> Indices:
        """The chosen rows in the order of their ties. Of a repeated key, only the last is kept."""
        rows = self.ties.argsort()
        rows = rows if chosen is None else rows[chosen[rows]]
        ordered = self.ties[rows]
        if not len(same := (ordered[1:] == ordered[:-1]).nonzero()[0]):
            return rows
        suspects = np.unique(rows[np.append(same, same + 1)])
        sources, ids, _ = self.take(suspects)
        names = zip(sources.tolist(), ids.values.tobytes().split(b"\0"), strict=False)
        kept = np.ones(len(self.ties), bool)
        kept[suspects] = False
        kept[list(dict(zip(names, suspects.tolist(), strict=True)).values())] = True
        return rows[kept[rows]]


class SegmentGroup(NamedTuple):
    """Only items of one group share a segment."""

    classes: int
    detailed_source: int = -1
    """Each source's detail codes have their own quantizer, so they are scanned apart."""


@dataclass(frozen=True, eq=False)
class LooseItems:
    """Items of one group in columns, in any order, on their way into a segment."""

    group: SegmentGroup
    keys: ItemKeys
    codes: Words
    fields: Fields | None
    details: Codes | None
    quantizer: Quantizer | None


@dataclass(frozen=True, eq=False)
class Segment:
    """Items of any owners, in the order of their codes in the tree and then of their ties.

    Removing items makes a new segment that differs only in `alive` and `counts`.
    """

    group: SegmentGroup
    keys: ItemKeys
    by_tie: NDArray[np.uint32]
    tree: Tree
    fields: Fields | None
    details: DetailBlocks | None
    counts: NDArray[np.int64]
    """Its live items, by the number of their source."""
    alive: NDArray[np.bool_] | None = None
    """None if every row is."""

    @classmethod
    def of(
        cls, axes: Axes, parts: Sequence[LooseItems], chosen: NDArray[np.bool_] | None = None
    ) -> tuple["Segment", Indices]:
        """The chosen rows of the parts laid end to end, and which of those each of its rows was."""
        keys = ItemKeys.joined([part.keys for part in parts])
        rows = keys.latest_by_tie(chosen)
        tree, order = Tree.of(axes, np.concatenate([part.codes for part in parts]).take(rows, axis=0))
        by_tie = np.empty(len(rows), np.uint32)
        by_tie[order], rows = np.arange(len(rows), dtype=np.uint32), rows[order]
        keys, fields, details = keys.take(rows), None, None
        if any(part.fields and part.fields.pairs for part in parts):
            fields = Fields.joined([part.fields or Fields.blank(len(part.codes)) for part in parts]).take(
                rows
            )
        if quantizer := parts[0].quantizer:
            codes = np.concatenate([part.details for part in parts if part.details is not None])
            details = DetailBlocks.of(quantizer, codes[rows])
        return cls(parts[0].group, keys, by_tie, tree, fields, details, np.bincount(keys.sources)), rows

    def loose(self) -> LooseItems:
        """All of its rows, with the removed ones."""
        details, quantizer = None, None
        if self.details:
            details, quantizer = self.details.codes_at(np.arange(self.rows)), self.details.quantizer
        return LooseItems(self.group, self.keys, self.tree.codes(), self.fields, details, quantizer)

    @property
    def rows(self) -> int:
        return len(self.by_tie)

    @cached_property
    def size(self) -> int:
        return int(self.counts.sum())

    def live_mask(self) -> NDArray[np.bool_]:
        return np.ones(self.rows, bool) if self.alive is None else self.alive.copy()

    @cached_property
    def struct(self) -> CSegment:
        tree, keys, pairs = self.tree, self.keys, self.fields.numbers if self.fields else (None, None)
        arrays: list[NDArray[Any] | None] = [tree.leaves, tree.boxes, tree.starts, keys.ties, self.by_tie]
        arrays += [keys.sources, *keys.ids, *pairs, self.alive]
        return CSegment(tree.axes.address, self.rows, len(tree.starts) - 1, *map(address_of, arrays))

    def find(self, keys: ItemKeys) -> Indices:
        """The rows of those items that are here."""
        order, rows = keys.ties.argsort(), np.empty(len(keys.ties), np.intp)
        arrays: list[NDArray[Any]] = [order, keys.ties, keys.sources, *keys.ids, rows]
        find_rows(addressof(self.struct), len(rows), *map(address_of, arrays))
        return np.unique(rows[rows >= 0])

    def without(self, rows: Indices) -> "Segment":
        if not len(rows):
            return self
        alive = self.live_mask()
        alive[rows] = False
        gone = np.bincount(self.keys.sources[rows], minlength=len(self.counts))
        return replace(self, alive=alive, counts=self.counts - gone)

    def rows_from(self, sources: Sequence[int]) -> Indices:
        """The live rows of these sources."""
        here = [number for number in sources if number < len(self.counts) and self.counts[number]]
        return np.flatnonzero(np.isin(self.keys.sources, here) & self.live_mask() if here else ())
