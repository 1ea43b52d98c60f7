"""Lets a killed fit carry on where it was."""

import time
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hashfed.errors import HashfedError
from hashfed.storage import Arrays, Format, PathLike

_FORMAT = Format("checkpoint", 1)
MIN_INTERVAL = 5.0
"""Seconds. Work shorter than this is cheaper to repeat than to save."""
_WORK_PER_SAVE = 50


def fit_key(settings: object, matrices: Sequence[Any]) -> str:
    """A hash of all that decides a fit's result."""
    digest = sha256(repr((settings, [matrix.shape for matrix in matrices])).encode())
    for matrix in matrices:
        for array in (matrix.data, matrix.indices, matrix.indptr) if sparse.issparse(matrix) else (matrix,):
            step = 1 + 2**20 * len(array) // max(1, array.size)
            for start in range(0, len(array), step):
                digest.update(np.ascontiguousarray(array[start : start + step]).data)
    return digest.hexdigest()


class Checkpoint:
    """The saved state of the fit that `key` identifies. Without a path it keeps nothing."""

    def __init__(self, path: PathLike | None = None, key: str = "") -> None:
        self._path = None if path is None else Path(path)
        self._key = key
        self._next = time.monotonic() + MIN_INTERVAL

    def load(self) -> tuple[dict[str, Any], Arrays] | None:
        """What was last saved, unless that was for other data or settings."""
        if self._path is None or not self._path.exists():
            return None
        try:
            header, arrays = _FORMAT.load(self._path)
        except HashfedError as error:
            raise HashfedError(f"{error} To train from the start, delete it.") from error
        return (header["state"], arrays) if header.get("key") == self._key else None

    def due(self) -> bool:
        """Whether to save: seldom enough that saving takes about 2% of the time at most."""
        return self._path is not None and time.monotonic() >= self._next

    def save(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        if self._path is not None:
            start = time.monotonic()
            _FORMAT.save(self._path, {"key": self._key, "state": header}, arrays)
            end = time.monotonic()
            self._next = end + max(MIN_INTERVAL, _WORK_PER_SAVE * (end - start))

    def discard(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
