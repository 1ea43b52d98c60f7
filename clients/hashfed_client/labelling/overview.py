"""Every item's label and suggested classes, in memory, so that they can be browsed and counted at once."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hashfed.items import Item, stacked
from hashfed.space.codespace import CodeSpace
from hashfed_client.folder import OwnerFolder
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import ItemKey, Label, Trained
from hashfed_client.store.space import read_space
from hashfed_client.training.coding import CHUNK_ROWS, Coder, label_of, labels_in
from hashfed_client.training.models import OwnerModels

_GUESSES = 3


class ItemSummary(NamedTuple):
    """An item without its codes and vector."""

    modality: str
    id: str
    title: str | None
    text: str | None
    fields: Mapping[str, str]
    has_file: bool
    label: Label
    suggestion: Label
    """What the models make of it, whatever its label."""
    guesses: tuple[tuple[int, float], ...]
    """The likeliest classes with their probabilities."""
    certainty: float
    """The likeliest class's probability or, with multiple labels, that of the closest call."""
    words: str
    """Its id, title and text, in one letter case."""


@dataclass(frozen=True, eq=False)
class Overview:
    """The collection at one moment."""

    space: CodeSpace
    trained: Trained | None
    items: Mapping[ItemKey, ItemSummary]
    """By id, with 9 before 10."""
    trained_before: Trained | None = None
    suggested_before: Mapping[ItemKey, Label] = field(default_factory=dict)
    """Only for the items whose suggestion the latest training changed."""

    @cached_property
    def labelled(self) -> Counter[int]:
        return Counter(k for one in self.items.values() for k in one.label)

    @cached_property
    def suggested(self) -> Counter[int]:
        """Of the items that have no label."""
        return Counter(k for one in self.items.values() if not one.label for k in one.suggestion)

    @cached_property
    def fields(self) -> set[tuple[str, str]]:
        return {pair for one in self.items.values() for pair in one.fields.items()}

    def names(self, label: Label) -> list[str]:
        return [self.space.classes[k] for k in label]


def _order(key: ItemKey) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), key[1].casefold()), key[0]


def _summaries(items: Sequence[Item], coder: Coder) -> Iterator[ItemSummary]:
    space = coder.space
    for numbers, has_vector in coder.alike(items):
        alike = [items[number] for number in numbers]
        if (p := coder.probabilities(alike, has_vector)) is None:
            # Release 0.1.0 kept only the code, which tells nothing new where a label gave it.
            p = space.decode(stacked([item.code for item in alike])).clip(0) * (not alike[0].by_label)
        best = np.argsort(-p, axis=1, kind="stable")[:, :_GUESSES]
        chosen = p >= 0.5 if space.multi_label else (np.arange(p.shape[1]) == best[:, :1]) & (p > 0)
        certainties = np.maximum(p, 1 - p).min(axis=1) if space.multi_label else p.max(axis=1)
        likeliest = np.take_along_axis(p, best, axis=1).tolist()
        for item, suggestion, classes, values, certainty in zip(
            alike, labels_in(chosen), best.tolist(), likeliest, certainties.tolist(), strict=True
        ):
            yield ItemSummary(
                *(item.modality, item.id, item.title, item.text, item.fields, bool(item.file)),
                label=label_of(item, space),
                suggestion=suggestion,
                guesses=tuple((k, value) for k, value in zip(classes, values, strict=True) if value > 0),
                certainty=certainty,
                words="\n".join(filter(None, (item.id, item.title, item.text))).casefold(),
            )


class OverviewKeeper:
    """Follows the collection's numbered changes, so a label costs only the reading of its own item."""

    def __init__(self, folder: OwnerFolder, collection: Collection, models: OwnerModels) -> None:
        self._folder, self._collection, self._models = folder, collection, models
        self._lock = threading.Lock()
        self._overview: Overview | None = None
        self._edition, self._last = "", 0
        self._basis: object = None

    def current(self) -> Overview:
        with self._lock:
            while True:
                head, space, old = self._collection.head(), read_space(self._folder), self._overview
                follows = old is not None and (old.space, self._edition) == (space, head.edition)
                if old and follows and self._last == head.last:
                    return old
                trained, details = self._collection.trained(), self._models.details()
                items = dict(old.items) if old and follows else {}
                self._read(items, self._last if follows else 0, Coder(space, details))
                if not (old and follows and items.keys() <= old.items.keys()):
                    items = {key: items[key] for key in sorted(items, key=_order)}
                if self._collection.head().edition == head.edition:
                    self._overview = self._compared(space, trained, items, details and details.record.id)
                    self._edition, self._last = head.edition, head.last
                    return self._overview

    def _read(self, items: dict[ItemKey, ItemSummary], after: int, coder: Coder) -> None:
        while changes := self._collection.changes(after, CHUNK_ROWS):
            after = changes[-1][0]
            for _, item in changes:
                if not item.code:
                    items.pop(item.key, None)
            present = [item for _, item in changes if item.code]
            items.update(((one.modality, one.id), one) for one in _summaries(present, coder))

    def _compared(
        self, space: CodeSpace, trained: Trained | None, items: dict[ItemKey, ItemSummary], details: object
    ) -> Overview:
        old, basis, self._basis = self._overview, self._basis, (trained, details)
        if old is None:
            return Overview(space, trained, items)
        if basis == self._basis:
            before = {key: label for key, label in old.suggested_before.items() if key in items}
            return Overview(space, trained, items, old.trained_before, before)
        kept = old.items.keys() & items.keys()
        before = {k: old.items[k].suggestion for k in kept if old.items[k].suggestion != items[k].suggestion}
        return Overview(space, trained, items, old.trained, before)
