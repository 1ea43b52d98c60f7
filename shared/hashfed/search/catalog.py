"""One owner's items, of every modality and revision."""

from collections.abc import Mapping, Sequence
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from hashfed.search.matches import Match, merge, rescore
from hashfed.search.requests import Request
from hashfed.space.codespace import CodeSpace


class Catalog:
    """What the broker keeps for a publishing owner, and a holding owner for itself. Thread-safe."""

    def __init__(self, owner: str, space: CodeSpace) -> None:
        self.owner = owner
        self.space = space
        self._lock = Lock()
        self._items: dict[str, dict[str, tuple[bytes, int, Mapping[str, str]]]] = {}

    def set_space(self, space: CodeSpace) -> None:
        self.space = space

    def put(
        self,
        modality: str,
        classes: int,
        ids: Sequence[str],
        codes: NDArray[np.uint8],
        fields: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        with self._lock:
            items = self._items.setdefault(modality, {})
            for row, id in enumerate(ids):
                items[id] = codes[row].tobytes(), classes, dict(fields[row]) if fields else {}

    def remove(self, modality: str, ids: Sequence[str]) -> int:
        with self._lock:
            return sum(self._items.get(modality, {}).pop(id, None) is not None for id in ids)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return {modality: len(items) for modality, items in self._items.items() if items}

    def search(self, request: Request) -> list[list[Match]]:
        with self._lock:
            return [merge([self._matches(request, query)], request.k) for query in range(len(request))]

    def _matches(self, request: Request, query: int) -> list[Match]:
        return [
            match
            for modality, items in self._items.items()
            for id, item in items.items()
            if (match := rescore(request, query, self.owner, modality, id, *item))
        ]
