"""Retraining for the page, in a process of its own, so that searches go on beside it."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hashfed.runtime.children import Child
from hashfed.runtime.locks import is_running
from hashfed.web.refusals import RequestError
from hashfed_client.folder import OwnerFolder
from hashfed_client.store.collection import Collection
from hashfed_client.training.progress import read_progress, write_progress

_TICK_SECONDS = 0.2


class Outcome(NamedTuple):
    status: int = 0
    """The job's exit status, which is negative if it was killed."""
    error: str = ""
    notices: Sequence[str] = ()


class Retraining:
    def __init__(self, folder: OwnerFolder, collection: Collection, deliver: Callable[[], list[str]]) -> None:
        self._folder, self._collection, self._deliver = folder, collection, deliver
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread()
        self._outcome, self._edition = Outcome(), ""

    def outcome(self) -> Outcome:
        """That of the last job, until a training in another process has put it out of date."""
        return self._outcome if self._edition == self._collection.head().edition else Outcome()

    def is_under_way(self) -> bool:
        """Whether this or any other process is training."""
        return self._thread.is_alive() or is_running(self._folder.train_lock)

    def start(self) -> None:
        with self._lock:
            if self.is_under_way():
                raise RequestError(
                    409, "busy", "This owner is training already.", "Wait until it has finished."
                )
            self._outcome = Outcome()
            write_progress(self._folder, None)
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        job = Child("hashfed_client.training.job", [str(self._folder.path), "--again"])
        try:
            while job.poll() is None and not self._closing.wait(_TICK_SECONDS):
                pass
        finally:
            job.stop()
        progress = read_progress(self._folder)
        write_progress(self._folder, None)
        notices = self._deliver() if job.poll() == 0 else []
        self._edition = self._collection.head().edition
        self._outcome = Outcome(job.poll() or 0, progress.error if progress else "", notices)
