"""Rows' vectors under the detail model: computed from raw media, or given and checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hashfed.data.formats.folders import media_kind
from hashfed.data.media.detail import DetailModel
from hashfed.data.rows import LoadedBlock, has_view
from hashfed.detail.vectors import checked_vectors
from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.runtime.logs import log
from hashfed_client.previews import PREVIEW_CHARACTERS
from hashfed_client.store.records import DetailModality, ItemKey

Vectors = NDArray[Any]

_EMBEDDED_AT_ONCE = 64
_PROBES, _LEAST_AGREEMENT = 3, 0.8


def kind_of(rows: LoadedBlock, part: str) -> str:
    return rows.kinds[part] if part in rows.raw else part


def packed_vectors(vectors: Vectors) -> list[bytes]:
    """Each row as an item keeps it; nothing for a row of NaN."""
    rows = np.asarray(vectors, float)
    units = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("<f2")
    return [b"" if np.isnan(row[0]) else row.tobytes() for row in units]


def vectors_of(items: Sequence[Item]) -> Vectors:
    return np.frombuffer(b"".join(item.vector for item in items), "<f2").reshape(len(items), -1)


class Embedder:
    """The detail model, as far as it runs here.

    Args:
        model: The owner's detail model.
        embeds: The kinds of raw media that it can read.
        cache: Where vectors are kept, by their items' content.
        width: The width of its vectors, if that is known.
        query: Whether what it reads are queries.
    """

    def __init__(
        self, model: DetailModel, embeds: Sequence[str], cache: Path, width: int | None, query: bool = False
    ) -> None:
        self.model, self.embeds, self.cache, self.width = model, tuple(embeds), cache, width
        self._query = query

    def filled(self, rows: LoadedBlock, progress: Callable[[float], None] | None = None) -> LoadedBlock:
        """The rows with a vector for all that the model reads. Those that they came with are checked."""
        vectors = {part: self._checked(rows, part, f"{rows.origin}.vectors.{part}") for part in rows.vectors}
        for part, raw in rows.raw.items():
            if part not in vectors and rows.kinds[part] in self.embeds:
                vectors[part] = self.embed(raw, rows.kinds[part], progress)
        return replace(rows, vectors=vectors)

    def embed(
        self, raw: Sequence[Path | str], kind: str, progress: Callable[[float], None] | None = None
    ) -> Vectors:
        """A row of NaN stands for what cannot be read. Without `progress`, only long work shows its own."""
        quiet = progress is not None or len(raw) <= _EMBEDDED_AT_ONCE
        step = _EMBEDDED_AT_ONCE if quiet else len(raw)
        notes, found, failure = list[str](), {}, None
        for start in range(0, len(raw), step):
            if progress:
                progress(start / len(raw))
            some = raw[start : start + step]
            try:
                found[start] = self.model.embed(
                    some, kind, query=self._query, cache=self.cache, notes=notes, quiet=quiet
                )
            except HashfedError as error:
                # Once the model has run, the fault can only be in these items.
                if not found and any(some):
                    raise
                failure = error
        if not found:
            raise failure or HashfedError("There is nothing for the detail model to read. Give some items.")
        for note in dict.fromkeys(notes):
            log.info("%s", note)
        self.width = next(iter(found.values())).shape[1]
        vectors = np.full((len(raw), self.width), np.nan, np.float32)
        for start, part in found.items():
            vectors[start : start + len(part)] = part
        return vectors

    def for_added(self, items: Sequence[Item], modalities: Mapping[str, DetailModality]) -> list[Item]:
        """Added items, with this model's vectors wherever their file or their whole text is still at hand."""
        model, embedded = self.model.fingerprint, dict[ItemKey, bytes]()
        for modality, known in modalities.items():
            lacking = (item for item in items if item.modality == modality and item.model != model)
            raw = {item.key: found for item in lacking if (found := _raw_of(item, known.kind))}
            if raw and known.kind in self.embeds:
                embedded.update(
                    zip(raw, packed_vectors(self.embed([*raw.values()], known.kind)), strict=True)
                )
        return [i._replace(vector=embedded[i.key], model=model) if i.key in embedded else i for i in items]

    def _checked(self, rows: LoadedBlock, part: str, origin: str) -> Vectors:
        given = rows.vectors[part]
        vectors: Vectors = given.toarray() if sparse.issparse(given) else given
        # A row may lack its vector only if it lacks the whole modality.
        wanted = np.flatnonzero(has_view(vectors) | rows.present(part))
        try:
            checked_vectors(vectors if len(wanted) == len(vectors) else _only(vectors, wanted), self.width)
        except HashfedError as error:
            raise HashfedError(f"{origin}: {str(error).removeprefix('vectors: ')}") from error
        self.width = vectors.shape[1]
        if part in rows.raw and rows.kinds[part] in self.embeds and len(wanted):
            probes = wanted[:: -(-len(wanted) // _PROBES)]
            own = self.embed([rows.raw[part][row] for row in probes], rows.kinds[part])
            theirs = vectors[probes] / np.linalg.norm(vectors[probes], axis=1, keepdims=True)
            if own.shape != theirs.shape or np.nanmean((own * theirs).sum(axis=1)) < _LEAST_AGREEMENT:
                raise HashfedError(
                    f"{origin}: these are not the vectors that {self.model.name} gives for these items. "
                    "They come from another model, or are in another order. Compute them again, or remove "
                    "`vectors`."
                )
        return vectors


def _raw_of(item: Item, kind: str) -> Path | str | None:
    if item.file and media_kind(item.file) == kind and Path(item.file).is_file():
        return Path(item.file)
    return item.text if item.text and kind == "text" and len(item.text) < PREVIEW_CHARACTERS else None


def _only(vectors: Vectors, rows: NDArray[np.intp]) -> Vectors:
    """The other rows made harmless, so that a fault keeps its row's number."""
    kept = np.ones_like(vectors)
    kept[rows] = vectors[rows]
    return kept
