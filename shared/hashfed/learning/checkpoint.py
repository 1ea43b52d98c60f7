"""Lets a killed fit carry on where it was."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hashfed.errors import HashfedError
from hashfed.storage import Arrays, Format, PathLike

_FORMAT = Format("checkpoint", 1)
MIN_INTERVAL = 5.0
"""Seconds. Work shorter than this is cheaper to repeat than to save."""
_WORK_PER_SAVE = 50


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
