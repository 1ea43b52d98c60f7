"""Extracted features, kept by the content that they came from."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hashfed.data.rows import Spec
from hashfed.errors import HashfedError
from hashfed.storage import user_cache

_FILE = "features-1.sqlite"


def content_key(item: Path | str, spec: Spec) -> bytes:
    extractor = json.dumps([spec[key] for key in ("kind", "name", "revision", "treatment")])
    digest = hashlib.sha256(extractor.encode())
    if isinstance(item, str):
        return hashlib.sha256(digest.digest() + item.encode(errors="replace")).digest()
    # Release 0.1.0 cached signed grey TIFFs as black pictures.
    digest.update(b"signed" * (item.suffix.lower() in (".tif", ".tiff")))
    with item.open("rb") as file:
        return hashlib.sha256(digest.digest() + hashlib.file_digest(file, "sha256").digest()).digest()


class FeatureCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, key: bytes) -> NDArray[np.float32] | None:
        row = self._connection.execute("SELECT vector FROM features WHERE key = ?", (key,)).fetchone()
        return np.frombuffer(row[0], "<f4") if row else None

    def update(self, vectors: Mapping[bytes, NDArray[np.float32]]) -> None:
        rows = [(key, vector.astype("<f4").tobytes()) for key, vector in vectors.items()]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)


@contextmanager
def open_cache(folder: Path | None) -> Iterator[FeatureCache]:
    """The cache in `folder`, or else the user's own."""
    folder = folder or user_cache()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HashfedError(
            f"cannot make the cache {folder}: {error.strerror}. Check its permissions."
        ) from error
    try:
        with closing(sqlite3.connect(folder / _FILE, timeout=60)) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)")
            yield FeatureCache(connection)
    except sqlite3.Error as error:
        raise HashfedError(
            f"cannot use the cache {folder / _FILE}: {error}. Check free space, or delete it to extract "
            "again."
        ) from error
