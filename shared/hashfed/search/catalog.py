"""The items of any number of owners, of every modality and revision, in one index."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from threading import Lock

import numpy as np

from hashfed.detail.quantizer import Quantizer
from hashfed.errors import HashfedError
from hashfed.items import Id, Item, ItemBatch
from hashfed.search.fields import Fields
from hashfed.search.segment import ItemKeys, ItemSource, LooseItems, Segment, SegmentGroup
from hashfed.search.tree import axes_of, words_of
from hashfed.search.view import CatalogView
from hashfed.space.codespace import CodeSpace
from hashfed.space.revisions import with_classes
from hashfed.space.scoring import checked_codes

Quantizers = Mapping[str, Quantizer]

# A segment is made again once the smaller ones, or its own removed items, reach this fraction of it.
# Every segment slows each search a little, and a smaller fraction means making them more often.
_MERGE_FRACTION = 1 / 6
_ALWAYS_MERGED = 512
_MOST_WAITING = 1024


class Catalog:
    """The one way into search: for an `Index`, for a holder, and for all the publishers at the broker.

    It is thread-safe. A search takes a `view`, which has each change whole or not at all. Segments are
    built and merged outside the lock, so one owner's large change holds up no other's small one.
    """

    def __init__(
        self,
        space: CodeSpace,
        quantizers: Mapping[str, Quantizers] | None = None,
        view: CatalogView | None = None,
    ) -> None:
        """An owner's `quantizers` may gain a modality before its first code. `view` is a snapshot's."""
        self.space = space
        self.quantizers: Mapping[str, Quantizers] = dict(quantizers or {})
        """For each owner that is here, those of its detail codes. It is replaced, and never changed."""
        self._view = view or CatalogView((), ())
        self._sources = list(self._view.sources)
        self._numbers = {source: number for number, source in enumerate(self._sources)}
        self._lock = Lock()
        self._waiting: list[LooseItems] = []
        self._searched = False
        self._merging: set[int] = set()

    def set_space(self, space: CodeSpace) -> None:
        """Move on to a later revision. The items stay."""
        if self.space.fingerprint not in space.revisions:
            raise HashfedError(f"{space!r} is not a revision of {self.space!r}. Code the items again in it.")
        self.space = space

    def view(self) -> CatalogView:
        """Every item so far, ready to be searched."""
        self._searched = True
        if self._waiting:
            self._change()
        return self._view

    def __contains__(self, owner: object) -> bool:
        return owner in self.quantizers

    def counts(self, owner: str) -> Mapping[str, int]:
        """Its items by modality."""
        if self._waiting:
            self._change()
        return self._view.counts.get(owner, {})

    def has(self, owner: str, modality: str, id: Id) -> bool:
        keys = self._keys(ItemSource(owner, modality), [id])
        return any(len(segment.find(keys)) for segment in self.view().segments)

    def put(self, owner: str, batch: ItemBatch) -> None:
        """Add items, or replace those with the same ids.

        While nobody searches, as during a load, batches only queue up, and the next `view` indexes them all
        at once. Between searches the writer does that work itself, so that they never wait for it.
        """
        items = self._loose(owner, batch, self._quantizers_of(owner))
        with self._lock:
            searched, self._searched = self._searched, False
            if len(batch.ids) and not searched:
                self._waiting.append(items)
        if searched or len(self._waiting) >= _MOST_WAITING:
            self._change(self._segments_of([items] if searched else []))

    def load(self, owner: str, quantizers: Quantizers, pages: Iterable[Iterable[Item]]) -> None:
        """Queue the items of an owner that is not here yet. Many owners load faster so than by `replace`."""
        parts = self._parts(owner, quantizers, pages)
        with self._lock:
            self._waiting = sorted([*self._waiting, *parts], key=lambda part: part.group)
        self._set_owner(owner, quantizers)

    def replace(self, owner: str, quantizers: Quantizers, pages: Iterable[Iterable[Item]]) -> None:
        """Swap all of an owner's items for these, at one stroke."""
        new = self._segments_of(self._parts(owner, quantizers, pages))
        self._change(new, lambda segment: self._without_owner(segment, owner))
        self._set_owner(owner, quantizers)

    def drop(self, owner: str) -> None:
        if owner in self or self.counts(owner):
            self._set_owner(owner, None)
            self._change((), lambda segment: self._without_owner(segment, owner))

    def apply(self, owner: str, changes: Iterable[Item]) -> None:
        """`changes` name each item at most once. Those without a code are removals."""
        batches, quantizers = list(ItemBatch.grouped(changes)), self._quantizers_of(owner)
        parts = [self._loose(owner, batch, quantizers) for batch in batches if batch.codes.size]
        gone = [self._keys(ItemSource(owner, b.modality), b.ids) for b in batches if not b.codes.size]
        if batches:
            self._change(self._segments_of(parts), lambda segment: _without(segment, gone))

    def remove(self, owner: str, modality: str, ids: Sequence[Id]) -> int:
        """Remove these items, and say how many of them were here."""
        keys = self._keys(ItemSource(owner, modality), ids)
        return self._change((), lambda segment: _without(segment, [keys]))

    def _quantizers_of(self, owner: str) -> Quantizers:
        if owner not in self:
            self._set_owner(owner, {})
        return self.quantizers[owner]

    def _set_owner(self, owner: str, quantizers: Quantizers | None) -> None:
        with self._lock:
            others = {name: own for name, own in self.quantizers.items() if name != owner}
            self.quantizers = others if quantizers is None else others | {owner: quantizers}

    def _keys(self, source: ItemSource, ids: Sequence[Id]) -> ItemKeys:
        if source not in self._numbers:
            with self._lock:
                if source not in self._numbers:
                    self._sources.append(source)
                    self._numbers[source] = len(self._sources) - 1
        return ItemKeys.of(source, self._numbers[source], ids)

    def _loose(self, owner: str, batch: ItemBatch, quantizers: Quantizers) -> LooseItems:
        checked_codes(batch.codes, self.space.bits)
        with_classes(self.space, batch.classes)
        for name, column in (("codes", batch.codes), ("sets of fields", batch.fields)):
            if column is not None and len(column) != len(batch.ids):
                raise HashfedError(
                    f"There are {len(batch.ids):,} ids but {len(column):,} {name}. Give one for each id."
                )
        source = ItemSource(owner, batch.modality)
        keys, fields = self._keys(source, batch.ids), Fields.of(batch.fields) if batch.fields else None
        quantizer = None if batch.details is None else quantizers[batch.modality]
        group = SegmentGroup(batch.classes, self._numbers[source] if quantizer else -1)
        return LooseItems(group, keys, words_of(batch.codes), fields, batch.details, quantizer)

    def _parts(self, owner: str, quantizers: Quantizers, pages: Iterable[Iterable[Item]]) -> list[LooseItems]:
        """The pages name each item once, so their order does not matter."""
        batches = (batch for page in pages for batch in ItemBatch.grouped(page))
        return sorted((self._loose(owner, batch, quantizers) for batch in batches), key=lambda p: p.group)

    def _segments_of(self, parts: Sequence[LooseItems]) -> list[Segment]:
        runs = groupby((part for part in parts if len(part.codes)), key=lambda part: part.group)
        return [Segment.of(axes_of(self.space, group.classes), list(run))[0] for group, run in runs]

    def _without_owner(self, segment: Segment, owner: str) -> Segment:
        own = [number for number, source in enumerate(self._sources) if source.owner == owner]
        return segment.without(segment.rows_from(own))

    def _change(self, new: Sequence[Segment] = (), cut: Callable[[Segment], Segment] | None = None) -> int:
        """Take in the queue, cut items out, and add new ones, which replace those of the same keys.

        Returns how many were cut.
        """
        with self._lock:
            before = _with(self._view.segments, self._segments_of(self._waiting))
            after = list(map(cut, before)) if cut else before
            self._swap(_with(after, new))
            # Only now, or a search would find the queue empty and take the old view.
            self._waiting = []
        while self._merge():
            pass
        return sum(old.size - rest.size for old, rest in zip(before, after, strict=True))

    def _swap(self, segments: Iterable[Segment]) -> None:
        ordered = sorted((s for s in segments if s.size), key=lambda s: (s.group, -s.size))
        self._view = CatalogView(tuple(ordered), tuple(self._sources))

    def _merge(self) -> bool:
        """Make one segment of the first that is due and the smaller ones of its group."""
        with self._lock:
            due = _due([s for s in self._view.segments if id(s.tree) not in self._merging])
            self._merging |= (trees := {id(segment.tree) for segment in due})
        try:
            if not due:
                return False
            alive = np.concatenate([segment.live_mask() for segment in due])
            merged, origins = Segment.of(due[0].tree.axes, [segment.loose() for segment in due], alive)
            with self._lock:
                now = {id(segment.tree): segment for segment in self._view.segments}
                # Other writers may have removed items meanwhile.
                masks = [
                    now.pop(id(s.tree)).live_mask() if id(s.tree) in now else np.zeros(s.rows, bool)
                    for s in due
                ]
                self._swap([*now.values(), merged.without(np.flatnonzero(~np.concatenate(masks)[origins]))])
            return True
        finally:
            with self._lock:
                self._merging -= trees


def _without(segment: Segment, keys: Iterable[ItemKeys]) -> Segment:
    for some in keys:
        segment = segment.without(segment.find(some))
    return segment


def _with(segments: Sequence[Segment], new: Iterable[Segment]) -> list[Segment]:
    for segment in new:
        segments = [
            *(_without(old, [segment.keys]) if _meet(old, segment) else old for old in segments),
            segment,
        ]
    return list(segments)


def _meet(one: Segment, other: Segment) -> bool:
    """Whether they have items of one source."""
    both = min(len(one.counts), len(other.counts))
    return bool(np.minimum(one.counts[:both], other.counts[:both]).any())


def _due(segments: Sequence[Segment]) -> list[Segment]:
    for _, run in groupby(segments, key=lambda segment: segment.group):
        rest = list(run)
        while rest:
            first, strays = rest[0], rest[0].rows - rest[0].size + sum(s.size for s in rest[1:])
            if strays and (strays > _MERGE_FRACTION * first.size or first.size <= _ALWAYS_MERGED):
                return rest
            del rest[0]
    return []
