"""Keeps a member's training going, beside `owner run` or inside the ClientApp, and says where it stands."""

import atexit
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hashfed.cohort.messages import listing
from hashfed.learning.report import TrainingReport
from hashfed.runtime.children import Child
from hashfed.runtime.logs import log
from hashfed_client.cohort.files import Attempt, AttemptResult, CohortFiles
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection

# Short, since the node answers nothing else meanwhile.
_PATIENCE_SECONDS = 1.0
_PAUSE_SECONDS = 0.005
_MOST_DEATHS = 3

_inline: dict[Path, tuple[str, Iterator[int]]] = {}
# A paused job must be closed while its module still exists.
atexit.register(_inline.clear)


def await_job(folder: OwnerFolder, attempt: Attempt, step: int) -> None:
    """Give the child process a moment to store the step's message."""
    files, deadline = CohortFiles(folder.state).of(attempt), time.monotonic() + _PATIENCE_SECONDS
    while not files.message(step).exists() and files.key.exists() and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)


def run_job_here(folder: OwnerFolder, attempt: Attempt, _: int) -> None:
    """Where no `owner run` supervises, as under a stock SuperNode or in a simulation."""
    from hashfed_client.cohort.job import work

    known, steps = _inline.pop(folder.path, ("", iter(())))
    if known != attempt.id:
        steps = work(folder, attempt)
    if next(steps, None) is not None:
        _inline[folder.path] = attempt.id, steps


@dataclass(frozen=True, kw_only=True)
class CohortStatus:
    name: str
    state: str
    """unlisted, waiting, training, finished or failed."""
    members: tuple[str, ...] = ()
    step: int = 0
    waiting_for: tuple[str, ...] = ()
    error: str = ""

    def text(self) -> str:
        if self.state == "unlisted":
            return f"Cohort {self.name}: the coordinator has not called this owner to it yet."
        start = f"Cohort {self.name} ({', '.join(self.members)})"
        if self.state == "failed":
            return f"{start} failed. {self.error}"
        if self.state == "waiting":
            return f"{start} is waiting for {listing(self.waiting_for) or 'the others'}."
        return f"{start} finished." if self.state == "finished" else f"{start} is in round {self.step + 1}."


def cohort_status(folder: OwnerFolder) -> CohortStatus | None:
    if (config := read_config(folder).cohort) is None:
        return None
    store = CohortFiles(folder.state)
    if (attempt := store.current()) is None or attempt.cohort != config.name:
        return CohortStatus(name=config.name, state="unlisted")
    files, members = store.of(attempt), attempt.members
    if outcome := files.outcome():
        state = "failed" if outcome.refusal else "finished"
        return CohortStatus(name=config.name, state=state, members=members, error=outcome.error)
    state = "training" if attempt.offers and not attempt.waiting_for else "waiting"
    return CohortStatus(
        name=config.name, state=state, members=members, step=files.steps(), waiting_for=attempt.waiting_for
    )


class CohortSupervisor:
    """Runs the job of the current attempt in a child process, and logs how the attempt ends."""

    def __init__(self, folder: OwnerFolder) -> None:
        self._folder, self._store = folder, CohortFiles(folder.state)
        self._job: Child | None = None
        self._attempt, self._deaths = "", 0
        old = self._store.current()
        self._ended = old.id if old and self._store.of(old).outcome() else ""

    def reconcile(self) -> None:
        if (attempt := self._store.current()) is None or attempt.id == self._ended:
            return
        files = self._store.of(attempt)
        if attempt.id != self._attempt:
            self.close()
            self._attempt, self._deaths = attempt.id, 0
            log.info("Called to cohort %s, of %s.", attempt.cohort, listing(attempt.members))
        died = self._job is not None and self._job.poll() is not None
        if outcome := files.outcome():
            self.close()
            files.end(outcome)
            self._ended = attempt.id
            self._report(attempt, outcome)
        elif died:
            self.close()
            self._deaths += 1
            if self._deaths == _MOST_DEATHS:
                error = f"Training died {_MOST_DEATHS} times. Check the log, free memory and disk space."
                files.end(AttemptResult(refusal="error", error=error))
        elif attempt.offers and self._job is None:
            self._job = Child("hashfed_client.cohort.job", [str(self._folder.path)])

    def close(self) -> None:
        if self._job:
            self._job.stop()
        self._job = None

    def _report(self, attempt: Attempt, outcome: AttemptResult) -> None:
        if outcome.refusal:
            log.warning("Cohort %s failed. %s The encoder stays as it is.", attempt.cohort, outcome.error)
        elif trained := Collection(self._folder).trained():
            for line in TrainingReport.from_dict(trained.report).lines():
                log.info("%s", line)
