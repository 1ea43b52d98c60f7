"""Retraining for the page, in a process of its own, so that searches go on beside it."""

import threading
from collections.abc import Callable

from hashfed.runtime.children import Child
from hashfed.runtime.locks import is_running
from hashfed.web.refusals import RequestError
from hashfed_client.folder import OwnerFolder
from hashfed_client.training.progress import read_progress, write_progress

_TICK_SECONDS = 0.2


class Retraining:
    def __init__(self, folder: OwnerFolder, deliver: Callable[[], list[str]]) -> None:
        self._folder, self._deliver = folder, deliver
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread()
        self.status: int | None = None
        """The last job's exit status, which is negative if it was killed."""
        self.error = ""
        self.notices: list[str] = []

    def is_under_way(self) -> bool:
        """Whether this or any other process is training."""
        return self._thread.is_alive() or is_running(self._folder.train_lock)

    def start(self) -> None:
        with self._lock:
            if self.is_under_way():
                raise RequestError(
                    409, "busy", "This owner is training already.", "Wait until it has finished."
                )
            self.status, self.error, self.notices = None, "", []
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
        self.status, self.error = job.poll(), progress.error if progress else ""
        if self.status == 0:
            self.notices = self._deliver()
