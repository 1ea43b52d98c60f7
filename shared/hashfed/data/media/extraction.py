"""From a view's files or texts to its matrix: in batches, through the cache, past unreadable files."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from hashfed.data.assembly.parts import Part
from hashfed.data.formats.arrays import DataMatrix
from hashfed.data.media import tfidf
from hashfed.data.media.cache import content_key, open_cache
from hashfed.data.media.decoding import read_text
from hashfed.data.media.extractors import choose, extractor_name, load_extractor
from hashfed.data.media.items import RawItem
from hashfed.data.media.plugins import Extractor
from hashfed.data.rows import Spec, take_rows
from hashfed.errors import HashfedError
from hashfed.tables import printable

_BATCH_ITEMS = 32
_BATCH_BYTES = 2**25


def spec_for(part: Part, kind: str, base: Path, trained: Spec | None) -> Spec:
    source = part.source
    if trained and source.extractor and extractor_name(source, kind, base) != trained["name"]:
        raise HashfedError(
            f"the training rows went through {trained['name']}, so these cannot go through "
            f"{source.extractor}. Remove `extractor` here, or train again."
        )
    is_lines = not (part.lists_files or source.part or source.columns)
    return trained or {**choose(source, kind, base), "lines": is_lines}


def extract_view(
    items: Sequence[RawItem],
    spec: Spec,
    cache: Path | None,
    notes: list[str],
    *,
    query: bool = False,
    quiet: bool = False,
) -> tuple[DataMatrix, Spec]:
    """A row for each item, all NaN for one that cannot be read; and `spec` with what was learnt from them."""
    skipped: list[str] = []
    if spec["name"] == tfidf.NAME:
        texts = {row: text for row, item in enumerate(items) if (text := _read(read_text, item, skipped))}
        matrix, spec = tfidf.features(list(texts.values()), spec)
        rows = list(texts)
    else:
        vectors = _vectors(items, spec, cache, skipped, query, quiet)
        rows = sorted(vectors)
        matrix = np.array([vectors[row] for row in rows])
    if not rows:
        raise HashfedError(" ".join(["no item can be read.", *skipped[:3]]))
    notes += skipped
    index = np.full(len(items), -1)
    index[rows] = np.arange(len(rows))
    return take_rows(matrix, index), {**spec, "width": int(matrix.shape[1])}


def extract_one(item: RawItem, spec: Spec) -> DataMatrix:
    """The features of a query, which leaves no trace in the cache."""
    extractor = None if spec["name"] == tfidf.NAME else load_extractor(spec)
    skipped: list[str] = []
    if (decoded := _read(extractor.read if extractor else read_text, item, skipped)) is None:
        raise HashfedError(
            f"{skipped[0] if skipped else 'The query is empty.'} Give a readable {spec['kind']}."
        )
    return _extract(extractor, [decoded], spec) if extractor else tfidf.features([decoded], spec)[0]


def _read(reader: Any, item: RawItem, skipped: list[str]) -> Any:
    try:
        return reader(item) if item else None
    except ModuleNotFoundError as error:
        raise HashfedError(
            f"reading {item} needs {error.name}. In hashfed's source folder, run: pip install '.[media]'."
        ) from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "") or error
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else cause
        skipped.append(printable(f"Cannot read {item}: {str(cause).rstrip('.')}."))
        return None


def _extract(extractor: Extractor, decoded: Sequence[Any], spec: Spec) -> NDArray[np.float32]:
    matrix = np.asarray(extractor.extract(decoded), np.float32)
    if matrix.ndim != 2 or len(matrix) != len(decoded) or not np.isfinite(matrix).all():
        raise HashfedError(
            f"the extractor {spec['name']} did not give one row of finite numbers for each item."
        )
    return matrix


def _vectors(
    items: Sequence[RawItem], spec: Spec, folder: Path | None, skipped: list[str], query: bool, quiet: bool
) -> dict[int, NDArray[np.float32]]:
    key_of = partial(content_key, spec=spec)
    keys = {row: key for row, item in enumerate(items) if (key := _read(key_of, item, skipped))}
    # A query leaves no trace.
    with nullcontext(dict[bytes, Any]()) if query else open_cache(folder) as cache:
        found = {key: vector for key in set(keys.values()) if (vector := cache.get(key)) is not None}
        wanted = {key: items[row] for row, key in keys.items() if key not in found}
        for batch in _batches(wanted, spec, quiet=quiet or (query and len(wanted) <= _BATCH_ITEMS)):
            extractor = load_extractor(spec)
            read = {key: _read(extractor.read, wanted[key], skipped) for key in batch}
            if decoded := {key: got for key, got in read.items() if got is not None}:
                made = dict(zip(decoded, _extract(extractor, list(decoded.values()), spec), strict=True))
                cache.update(made)
                found |= made
    return {row: found[key] for row, key in keys.items() if key in found}


def _batches(items: dict[bytes, RawItem], spec: Spec, *, quiet: bool) -> Iterator[list[bytes]]:
    console = Console(stderr=True, quiet=quiet)
    if items:
        # A download has a progress bar of its own.
        load_extractor(spec)
    if items and not console.is_terminal:
        console.print(f"Extracting {len(items):,} items with {spec['name']}", markup=False, highlight=False)
    batch: list[bytes] = []
    size = 0
    hidden = not (items and console.is_terminal)
    for key, item in track(items.items(), f"Extracting {spec['kind']}", console=console, disable=hidden):
        batch.append(key)
        size += item.stat().st_size if isinstance(item, Path) else len(item)
        if len(batch) == _BATCH_ITEMS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
