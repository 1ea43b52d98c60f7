"""An exact index of codes, for use on its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from threading import Lock
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.detail.quantizer import Quantizer
from hashfed.detail.query import ContentQuery
from hashfed.detail.reference import SAMPLE_ROWS, Reference, covers_classes
from hashfed.detail.vectors import checked_vectors
from hashfed.detail.verdicts import Matched, class_cut
from hashfed.errors import HashfedError
from hashfed.items import Id, ItemBatch, stacked, tie_hashes
from hashfed.query import ClassWeights, Matching, Query, filter_of, listed
from hashfed.search.catalog import Catalog
from hashfed.search.matches import Match
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes, checked_codes
from hashfed.storage import Format, PathLike

_FORMAT = Format("index", 2)
# An index without vectors is saved in the format that every release opens.
_CLASS_FORMAT = Format("index", 1)
_OWNER, _MODALITY = "", "items"
_MODEL = "given"


@dataclass(frozen=True, eq=False)
class Hits:
    """What one query found, best first.

    Attributes:
        ids: The items' ids, as they were given.
        scores: For weights, weights . b / L; for a packed query, 1 - 2 * distance / L. With vectors,
            the best of a thousand unrelated items gets about 0.5.
        matched: For each hit, "content", "class" or "both". None in a search by class alone.
        weak: For each hit, whether chance could explain it. None in a search by class alone.
    """

    ids: list[Any]
    scores: NDArray[np.float64]
    matched: list[Matched] | None = None
    weak: list[bool] | None = None

    def __len__(self) -> int:
        return len(self.ids)


class Index:
    """Codes by id. Searches are exact, and any thread may search or change it.

    Args:
        space: The code space that made the codes.
    """

    def __init__(self, space: CodeSpace) -> None:
        if not isinstance(space, CodeSpace):
            raise HashfedError(f"space is {space!r}. Give a CodeSpace, as CodeSpace.build makes one.")
        self._quantizers: dict[str, Quantizer] = {}
        self._catalog = Catalog(space, {_OWNER: self._quantizers})
        self._adding_vectors = Lock()
        self._forget_reference()

    @property
    def space(self) -> CodeSpace:
        """The code space that made the codes."""
        return self._catalog.space

    def __len__(self) -> int:
        return sum(self._catalog.counts(_OWNER).values())

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str | int | np.integer) and self._catalog.has(_OWNER, _MODALITY, _ids(id)[0])

    def __repr__(self) -> str:
        return f"<Index: {len(self):,} items, {self.space.bits} bits>"

    def add(
        self,
        ids: Id | Iterable[Id],
        codes: ArrayLike,
        fields: Mapping[str, Iterable[object]] | None = None,
        *,
        vectors: ArrayLike | None = None,
    ) -> None:
        """Add items. An id that is already here is replaced, with its fields and vector.

        Args:
            ids: Strings or whole numbers, one for each code.
            codes: Packed codes (n, L/8), as `Encoder.encode` makes them.
            fields: For each name, one value an item, or None. Values are compared as text.
            vectors: A pretrained model's vectors (n, d), to search by content. They are kept as detail
                codes, whose quantizer is fitted to the first vectors that the index gets.
        """
        keys = _ids(ids)
        by_item = _by_item(fields, len(keys))
        if vectors is None:
            self._put(keys, codes, by_item)
            return
        with self._adding_vectors:
            rows = self._checked(vectors, len(keys), "ids")
            if first := bool(keys) and not self._quantizers:
                self._quantizers[_MODALITY] = Quantizer.fit(rows, _MODEL, _MODALITY)
            try:
                self._put(keys, codes, by_item, self._quantizers[_MODALITY].encode(rows) if keys else None)
            except HashfedError:
                if first:
                    self._quantizers.clear()
                raise

    def remove(self, ids: Id | Iterable[Id]) -> int:
        """Remove items, and say how many of them were here.

        Args:
            ids: One id or several.
        """
        removed = self._catalog.remove(_OWNER, _MODALITY, _ids(ids))
        self._forget_reference()
        return removed

    def search(
        self,
        queries: ArrayLike | None = None,
        k: int = 10,
        *,
        radius: int | None = None,
        where: Mapping[str, object] | None = None,
        vectors: ArrayLike | None = None,
        match: Matching | None = None,
    ) -> list[Hits]:
        """The best items for each query. Equal scores are ordered by a fixed hash of the id.

        Args:
            queries: Float weights (n, L), or packed codes (n, L/8) to rank by Hamming distance.
            k: The most hits for each query. The cut comes after `radius` and `where`.
            radius: The greatest Hamming distance of a hit; only for packed codes, matched by class.
            where: Keeps the items that have one of the values in every field, as in
                {"year": ["1990", "1991"]}.
            vectors: The queries' vectors (n, d), by the model that made the items' vectors.
            match: "class" compares `queries`, "content" compares `vectors`, and "both" compares both.
                By default, whatever is given is compared.
        """
        if match is None:
            match = "class" if vectors is None else "content" if queries is None else "both"
        elif match not in get_args(Matching):
            raise HashfedError(f"match is {match!r}. Choose 'class', 'content' or 'both'.")
        if radius is not None and match != "class":
            raise HashfedError("radius is a distance between class codes. Leave it out, or match by class.")
        weights, content = self._asked(queries, vectors, match)
        query = Query(weights, k, radius, where=filter_of(where), content=content)
        view, scales = self._catalog.view(), weights.scale.tolist()
        if content:
            return list(map(self._judged, view.search(query), content, scales))
        found = view.ids_and_scores(query)
        return [Hits(ids, scores * scale) for (ids, scores), scale in zip(found, scales, strict=True)]

    def _asked(
        self, queries: ArrayLike | None, vectors: ArrayLike | None, match: Matching
    ) -> tuple[ClassWeights, list[ContentQuery]]:
        weights = None
        if match != "content":
            if queries is None:
                raise HashfedError("There are no queries. Give them, or give vectors and match by content.")
            weights = ClassWeights.of(self.space, queries)
            if match == "class":
                return weights, []
        if vectors is None:
            raise HashfedError(f"match is {match!r}, but there are no vectors. Give them, or match by class.")
        rows = self._checked(vectors, None if weights is None else len(weights.scale), "queries")
        reference = self._reference()
        if match == "content" and not reference.samples and len(self):
            raise HashfedError("No item has a vector. Add the items with vectors, or match by class.")
        # The queries may be of another kind than the items. Named apart, each is tested for a gap.
        content = [reference.query(row, "queries") for row in rows]
        if weights is None:
            return ClassWeights.of(self.space, np.zeros((len(rows), self.space.bits))), content
        return weights, list(map(ContentQuery.with_classes, content, weights.scale.tolist()))

    def _judged(self, matches: list[Match], content: ContentQuery, scale: float) -> Hits:
        items, cut = len(self), class_cut(self.space)
        verdicts = [match.verdict(content, scale, items, cut) for match in matches]
        ids, scores = (
            [match.item.id for match in matches],
            np.array([verdict.score for verdict in verdicts], float),
        )
        return Hits(ids, scores, [v.matched for v in verdicts], [v.weak for v in verdicts])

    def save(self, path: PathLike) -> None:
        """Write the items and their code space.

        Args:
            path: The file to write or replace.
        """
        batches = sorted(self._catalog.view().batches(), key=lambda batch: batch.details is None)
        fields = [item_fields for batch in batches for item_fields in batch.fields or ()]
        header = {"ids": [id for b in batches for id in b.ids], "fields": fields if any(fields) else None}
        codes = np.concatenate([np.empty((0, self.space.bits // 8), np.uint8), *(b.codes for b in batches)])
        arrays = {"codes": codes, "space": np.frombuffer(self.space.to_bytes(), np.uint8)}
        if details := [batch.details for batch in batches if batch.details is not None]:
            arrays["details"] = np.concatenate(details)
            arrays["quantizer"] = np.frombuffer(self._quantizers[_MODALITY].to_bytes(), np.uint8)
        (_FORMAT if details else _CLASS_FORMAT).save(path, header, arrays)

    @classmethod
    def load(cls, path: PathLike) -> "Index":
        """Read an index.

        Args:
            path: A file that `save` wrote.
        """
        header, arrays = _FORMAT.load(path)
        try:
            index = cls(CodeSpace.from_bytes(arrays["space"].tobytes(), str(path)))
            ids, codes, fields, n = _ids(header["ids"]), arrays["codes"], header["fields"], 0
            if header["version"] > _CLASS_FORMAT.version:
                quantizer = index._quantizers[_MODALITY] = Quantizer.from_bytes(arrays["quantizer"].tobytes())
                # The items that have detail codes come first.
                n = len(details := quantizer.check(arrays["details"]))
                if n > len(ids):
                    raise ValueError("its parts do not agree")
                index._put(ids[:n], codes[:n], fields and fields[:n], details)
            index._put(ids[n:], codes[n:], fields and fields[n:])
        except (AttributeError, HashfedError, KeyError, TypeError, ValueError) as error:
            raise HashfedError(f"{path} holds a damaged index. Restore it or make it again.") from error
        return index

    def _put(
        self,
        ids: list[Id],
        codes: ArrayLike,
        fields: list[dict[str, str]] | None,
        details: Codes | None = None,
    ) -> None:
        rows = checked_codes(codes, self.space.bits)
        self._catalog.put(_OWNER, ItemBatch(_MODALITY, len(self.space.classes), ids, rows, fields, details))
        self._forget_reference()

    def _checked(self, vectors: ArrayLike, count: int | None, counted: str) -> NDArray[np.number]:
        rows, quantizer = checked_vectors(vectors), self._quantizers.get(_MODALITY)
        if quantizer and rows.shape[1] != quantizer.dimension:
            raise HashfedError(
                f"vectors have {rows.shape[1]:,} columns, but those in the index have "
                f"{quantizer.dimension:,}. Give vectors of the same model."
            )
        if count is not None and count != len(rows):
            raise HashfedError(f"There are {len(rows):,} vectors for {count:,} {counted}. Give one for each.")
        return rows

    def _forget_reference(self) -> None:
        # A search that is still sampling the earlier items fills the earlier cache.
        self._reference = cache(partial(_reference_of, self._catalog))


def _reference_of(catalog: Catalog) -> Reference:
    """What puts content scores on their scale: a sample of the items that are there now."""
    items = [item for batch in catalog.view().batches(SAMPLE_ROWS) for item in batch.items() if item.detail]
    # The lowest ties make a sample that depends on the ids alone.
    items = [
        items[row] for row in tie_hashes(_OWNER, _MODALITY, [i.id for i in items]).argsort()[:SAMPLE_ROWS]
    ]
    if not items:
        return Reference.fit(_MODEL, {})
    vectors = catalog.quantizers[_OWNER][_MODALITY].decode(stacked([item.detail for item in items]))
    general = covers_classes(catalog.space.decode(stacked([item.code for item in items])).clip(0))
    return Reference.fit(_MODEL, {_MODALITY: vectors}, [_MODALITY] if general else [])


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
