"""When the broker's snapshot of its index is written, read and deleted. The database remains the truth."""

import math
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from hashfed.errors import HashfedError
from hashfed.runtime.logs import Once, log
from hashfed.search import snapshots
from hashfed.search.catalog import Catalog
from hashfed.space.codespace import CodeSpace

LEAST_ITEMS = 100_000
"""Fewer load from the database in about a second."""
MOST_STALE_SECONDS = 300.0
"""How long the snapshot may lack a change, and so keep a removed item."""
_LEAST_PAUSE_SECONDS = 2.0


class Snapshot:
    """Its header holds the token in the change log that each owner had reached."""

    def __init__(self, folder: Path) -> None:
        self.is_wanted = False
        self._folder, self._file = folder, folder / "index.bin"
        self._lock = threading.Lock()
        self._due = math.inf
        self._pause = _LEAST_PAUSE_SECONDS
        self._trouble = Once()

    def load(self, space: CodeSpace) -> tuple[Catalog, dict[str, str]]:
        """An empty catalog, where there is no snapshot to use."""
        # A kill during a write leaves a draft.
        for draft in set(self._folder.glob("*")) - {self._file}:
            draft.unlink(missing_ok=True)
        if self._file.exists():
            try:
                return snapshots.load(self._file, space)
            except HashfedError as error:
                log.warning("%s It is made again from the database.", error)
                self.delete()
        return Catalog(space), {}

    def weigh(self, catalog: Catalog) -> None:
        """Decide whether there are enough items for a snapshot."""
        self.is_wanted = sum(sum(counts.values()) for counts in catalog.view().counts.values()) >= LEAST_ITEMS
        if self.is_wanted:
            self._folder.mkdir(mode=0o700, exist_ok=True)

    def note_change(self, *, at_once: bool = False) -> None:
        wait = 0 if at_once else MOST_STALE_SECONDS if self._file.exists() else self._pause
        self._due = min(self._due, time.monotonic() + wait)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def delete(self) -> None:
        """Call it after the catalog has lost the items. It waits for a write that may still have them."""
        with self._lock:
            self._file.unlink(missing_ok=True)

    def write(self, catalog: Catalog, tokens: Mapping[str, str]) -> None:
        """A change that comes during the write may be in it, and is harmlessly applied again at a start."""
        with self._lock:
            started, self._due = time.monotonic(), math.inf
            if not self.is_wanted:
                self._file.unlink(missing_ok=True)
                return
            try:
                snapshots.save(catalog, self._file, dict(tokens))
                self._trouble.clear()
            except HashfedError as error:
                self._file.unlink(missing_ok=True)
                self._due = started + MOST_STALE_SECONDS
                self._trouble.warn(f"The broker has no snapshot, so its next start will be slow. {error}")
            # However often it is deleted, writing it takes about a tenth of the time at most.
            self._pause = min(
                max(10 * (time.monotonic() - started), _LEAST_PAUSE_SECONDS), MOST_STALE_SECONDS
            )
