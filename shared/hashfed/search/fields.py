"""The fields of a run of items, with each distinct name and value stored once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from hashfed.filters import Filter
from hashfed.search.ragged import Ragged
from hashfed.storage import Indices

Pair = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Fields:
    pairs: Sequence[Pair]
    """Names with their values."""
    numbers: Ragged
    """For each item, the numbers of its pairs."""

    @classmethod
    def of(cls, fields: Sequence[Mapping[str, str]]) -> "Fields":
        known: dict[Pair, int] = {}
        flat = [known.setdefault(pair, len(known)) for item in fields for pair in item.items()]
        lengths = np.fromiter(map(len, fields), np.int64, len(fields))
        return cls(list(known), Ragged.of(lengths, np.array(flat, np.int32)))

    @classmethod
    def blank(cls, items: int) -> "Fields":
        return cls([], Ragged(np.zeros(items + 1, np.int64), np.empty(0, np.int32)))

    @classmethod
    def joined(cls, parts: Sequence["Fields"]) -> "Fields":
        known: dict[Pair, int] = {}
        renumbered = []
        for part in parts:
            numbers = np.array([known.setdefault(pair, len(known)) for pair in part.pairs], np.int32)
            renumbered.append(Ragged(part.numbers.starts, numbers[part.numbers.values]))
        return cls(list(known), Ragged.joined(renumbered))

    def take(self, rows: Indices) -> "Fields":
        """These rows, without the pairs that only other rows have."""
        starts, numbers = self.numbers.take(rows)
        used = np.zeros(len(self.pairs), bool)
        used[numbers] = True
        renumbered = (used.cumsum(dtype=np.int32) - 1)[numbers]
        return Fields(list(compress(self.pairs, used)), Ragged(starts, renumbered))

    def at(self, rows: Indices) -> list[dict[str, str]]:
        starts, numbers = self.numbers.take(rows)
        pairs = list(map(self.pairs.__getitem__, numbers.tolist()))
        return [dict(pairs[start:end]) for start, end in pairwise(starts.tolist())]

    def wanted(self, where: Filter) -> tuple[NDArray[np.bool_], int]:
        """For each pair, whether the filter takes it; and the most items that can pass.

        An item has each name once, so it passes if it has as many wanted pairs as the filter has names.
        """
        by_name, counts = self._census
        wanted, most = np.zeros(len(self.pairs), bool), len(self.numbers.starts)
        for name, condition in where.items():
            known = by_name.get(name, {})
            values = condition if isinstance(condition, frozenset) else filter(condition.__contains__, known)
            numbers = [known[value] for value in values if value in known]
            wanted[numbers], most = True, min(most, int(counts[numbers].sum()))
        return wanted, most

    @cached_property
    def _census(self) -> tuple[dict[str, dict[str, int]], NDArray[np.intp]]:
        """Each pair's number by its name and value, and how many items have it."""
        by_name: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for number, (name, value) in enumerate(self.pairs):
            by_name[name][value] = number
        return by_name, np.bincount(self.numbers.values)
