"""The fields that this owner knows of. They come from hits, so no owner discloses anything new."""

import threading
from collections.abc import Iterable, Mapping

from hashfed.errors import did_you_mean
from hashfed.filters import Filter

_MOST_NAMES = 500
_MOST_VALUES = 500


class KnownFields:
    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self._values: dict[str, set[str]] = {}
        self._lock = threading.Lock()
        self.note(pairs)

    def note(self, pairs: Iterable[tuple[str, str]]) -> None:
        with self._lock:
            for name, value in pairs:
                if name in self._values or len(self._values) < _MOST_NAMES:
                    values = self._values.setdefault(name, set())
                    values.update([value] * (len(values) < _MOST_VALUES))

    def pairs(self) -> list[tuple[str, str]]:
        with self._lock:
            return [(name, value) for name, values in self._values.items() for value in values]

    def by_name(self) -> dict[str, list[str]]:
        with self._lock:
            return {name: sorted(values) for name, values in sorted(self._values.items())}


def filter_hints(where: Filter, known: Mapping[str, list[str]]) -> list[str]:
    """Why a filter may have let nothing pass."""
    hints = []
    for name, wanted in where.items():
        if name not in known:
            hints.append(f"No item seen so far has the field {name!r}.{did_you_mean(name, known)}")
        elif isinstance(wanted, frozenset):
            hints += [
                f"No item seen so far has {value!r} as its {name}.{did_you_mean(value, known[name])}"
                for value in sorted(wanted - set(known[name]))[:3]
            ]
    return ["Nothing passes the filters, whose names and values must match exactly.", *hints]
