"""An exact index of codes, for use on its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.errors import HashfedError
from hashfed.search.catalog import Catalog, Found
from hashfed.search.matches import Id
from hashfed.search.requests import Where, listed, make_request
from hashfed.search.scan.ranks import rows_of, scores_of
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import checked_codes
from hashfed.storage import Format, PathLike

_FORMAT = Format("index", 1)
_MODALITY = "items"


@dataclass(frozen=True, eq=False)
class Hits:
    """What one query found, best first."""

    ids: list[Any]
    scores: NDArray[np.float64]
    """weights . b / L; for a packed query, 1 - 2 * distance / L."""

    def __len__(self) -> int:
        return len(self.ids)


class Index:
    """Codes of one code space, by id. Searches are exact, and any thread may search or change it.

    Ids are strings or whole numbers, and hits give them back as they were given.
    """

    def __init__(self, space: CodeSpace) -> None:
        if not isinstance(space, CodeSpace):
            raise HashfedError(f"space is {space!r}. Give a CodeSpace, as CodeSpace.build makes one.")
        self._catalog = Catalog("", space)
        self._shelf = self._catalog.shelf(_MODALITY)

    @property
    def space(self) -> CodeSpace:
        return self._catalog.space

    def __len__(self) -> int:
        return len(self._shelf)

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str | int | np.integer) and _ids(id)[0] in self._shelf

    def __repr__(self) -> str:
        return f"<Index: {len(self):,} items, {self.space.bits} bits>"

    def add(
        self, ids: Id | Iterable[Id], codes: ArrayLike, fields: Mapping[str, Iterable[object]] | None = None
    ) -> None:
        """Add items. An id that is already here is replaced, fields and all.

        `fields` gives, for each name, one value an item, or None. Values are compared as text.
        """
        keys = _ids(ids)
        rows = checked_codes(codes, self.space.bits)
        self._catalog.put(_MODALITY, len(self.space.classes), keys, rows, _by_item(fields, len(keys)))

    def remove(self, ids: Id | Iterable[Id]) -> int:
        """Remove these items, and say how many of them were here."""
        return self._shelf.remove(_ids(ids))

    def search(
        self, queries: ArrayLike, k: int = 10, *, radius: int | None = None, where: Where | None = None
    ) -> list[Hits]:
        """The best k items for each query: float weights (n, L), or packed codes (n, L/8) for Hamming.

        `radius` is the greatest Hamming distance of a hit. `where`, such as {"year": ["1990", "1991"]},
        keeps the items that have one of the values in every field. Both apply before the cut to k.
        Equal scores are ordered by a fixed hash of the id.
        """
        request, scales = make_request(self.space, queries, k=k, radius=radius, where=where)
        found = self._catalog.find(request)
        return [_hits(parts, request.k, scale) for parts, scale in zip(found, scales.tolist(), strict=True)]

    def save(self, path: PathLike) -> None:
        """Write the items and their code space to one file."""
        size = self.space.bits // 8
        ids: list[Id] = []
        fields: list[dict[str, str]] = []
        codes = [np.empty((0, size), np.uint8)]
        for segment in self._shelf.segments():
            rows = segment.alive.nonzero()[0]
            ids += segment.items.ids[rows].tolist()
            fields += segment.items.fields.at(rows)
            codes.append(segment.items.codes_at(rows)[:, :size])
        header = {"ids": ids, "fields": fields if any(fields) else None}
        space = np.frombuffer(self.space.to_bytes(), np.uint8)
        _FORMAT.save(path, header, {"codes": np.concatenate(codes), "space": space})

    @classmethod
    def load(cls, path: PathLike) -> "Index":
        header, arrays = _FORMAT.load(path)
        try:
            index = cls(CodeSpace.from_bytes(arrays["space"].tobytes(), str(path)))
            index._catalog.put(
                _MODALITY, len(index.space.classes), _ids(header["ids"]), arrays["codes"], header["fields"]
            )
        except (AttributeError, HashfedError, KeyError, TypeError, ValueError) as error:
            raise HashfedError(f"{path} holds a damaged index. Restore it or make it again.") from error
        return index


def _hits(parts: Sequence[Found], k: int, scale: float) -> Hits:
    if len(parts) == 1:
        _, items, ranks = parts[0]
        ids, scores = items.ids[rows_of(ranks)], scores_of(ranks)
    elif parts:
        ids = np.concatenate([part.items.ids[rows_of(part.ranks)] for part in parts])
        ties = np.concatenate([part.items.ties[rows_of(part.ranks)] for part in parts])
        scores = scores_of(np.concatenate([part.ranks for part in parts]))
        best = np.lexsort((ties, -scores))[:k]
        ids, scores = ids[best], scores[best]
    else:
        return Hits([], np.empty(0))
    return Hits(ids.tolist(), np.multiply(scores, scale))


def _ids(ids: object) -> list[Id]:
    """The ids as plain strings and numbers, whatever numpy or pandas made of them."""
    given: list[Any] = listed(ids.tolist() if isinstance(ids, np.ndarray) else ids)
    kinds = set(map(type, given)) - {str, int}
    for kind in kinds:
        if kind is bool or not issubclass(kind, str | int | np.integer):
            raise HashfedError(f"ids holds a {kind.__name__}. Give strings or whole numbers.")
    return [str(id) if isinstance(id, str) else int(id) for id in given] if kinds else given


def _by_item(fields: Mapping[str, Iterable[object]] | None, items: int) -> list[dict[str, str]] | None:
    if fields is None:
        return None
    if not isinstance(fields, Mapping):
        raise HashfedError("fields is not a mapping. Give a list for each name: {'year': ['1990', '1991']}.")
    rows: list[dict[str, str]] = [{} for _ in range(items)]
    for name, column in fields.items():
        values = listed(column)
        if len(values) != items:
            raise HashfedError(
                f"fields: {name!r} has {len(values):,} values for {items:,} ids. Give one for each."
            )
        for row, value in zip(rows, values, strict=True):
            if value is not None:
                row[str(name)] = str(value)
    return rows
