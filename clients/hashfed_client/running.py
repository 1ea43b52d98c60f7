"""`owner run`: the Flower node, the connection to the broker, the training job and the search process."""

import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue

from hashfed.errors import HashfedError
from hashfed.learning.report import TrainingReport
from hashfed.runtime.children import Child
from hashfed.runtime.locks import only_instance
from hashfed.runtime.logs import Once, log
from hashfed.trust.invites import Invite
from hashfed_client.cohort.supervision import CohortSupervisor
from hashfed_client.detail.refreshing import details_are_stale
from hashfed_client.flower.node import run_node
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import KEY_FILE, ShutOutError, read_identity
from hashfed_client.link.attachment import Attachment
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.gateway import UnreachableError, join
from hashfed_client.relay.supervision import SearchSupervisor
from hashfed_client.settings import kept_limits, put_in_force
from hashfed_client.standing import note_refusal
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.soundness import check_state
from hashfed_client.store.space import received_space
from hashfed_client.training.job import changes_since_training, needs_training
from hashfed_client.training.progress import progress_bar, read_progress, write_progress

_TICK_SECONDS = 0.2
_TICKS_A_LOOK = 5
_RETRY_SECONDS = 1.0
_PARTING_SECONDS = 1.5
_FAILURE_NOTICE_SECONDS = 4.0
_LOOK_AGAIN_SECONDS = 300.0
_MOST_KILLS = 3


class _StoppedError(Exception):
    pass


def join_once(folder: OwnerFolder, invite_file: Path) -> None:
    """Join unless that is done, waiting for the coordinator if need be."""
    trouble = Once()
    while not (folder.state / KEY_FILE).exists():
        try:
            join(folder, Invite.from_token(invite_file.read_text(errors="replace")))
        except UnreachableError as error:
            trouble.warn(f"{error} Still trying.")
            time.sleep(_RETRY_SECONDS)


def run(folder: OwnerFolder, stop: threading.Event | None = None) -> None:
    """Run until interrupted or told to `stop`. Raises where the owner cannot go on."""
    put_in_force(folder)
    identity = read_identity(folder).unexpired()
    with only_instance(folder.run_lock, f"The owner in {folder.path} is running already. Stop it first."):
        check_state(folder.path)
        Collection(folder).note_start()
        log.info("%s is connecting to %s.", identity.name, identity.membership.federation)
        owner = _Owner(folder, stop or threading.Event())
        try:
            owner.run()
        except _StoppedError:
            pass
        except ShutOutError as error:
            note_refusal(folder, str(error))
            raise
        finally:
            owner.close()


class _Owner:
    def __init__(self, folder: OwnerFolder, stop: threading.Event) -> None:
        self._folder = folder
        self._stop = stop
        self._failures: SimpleQueue[Exception] = SimpleQueue()
        self._link = BrokerLink(folder)
        self._collection = Collection(folder)
        self._attachment = Attachment(folder, self._link, stop)
        self._cohort = CohortSupervisor(folder)
        self._seen: object = None
        self._edition = ""
        self._next_look = 0.0
        write_progress(folder, None)
        self._node = self._start(lambda: run_node(folder, stop))
        self._start(self._attachment.listen)
        self._searcher = SearchSupervisor(folder)
        self._start(self._attachment.keep_current)

    def run(self) -> None:
        while received_space(self._folder) is None:
            self._pause()
        if changed := changes_since_training(self._folder):
            log.warning("%s", changed)
        self._do_what_is_due()
        while not self._attachment.is_current():
            self._pause()
        items = ", ".join(f"{tally.items:,} {tally.modality}" for tally in self._collection.tallies())
        log.info("Ready, with %s items to be found. Try `hashfed search` in another terminal.", items or "no")
        for tick in count():
            if tick % _TICKS_A_LOOK == 0:
                self._do_what_is_due()
            self._cohort.reconcile()
            self._pause()

    def close(self) -> None:
        self._stop.set()
        self._cohort.close()
        self._searcher.close()
        self._link.close()
        self._node.join(_PARTING_SECONDS)

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._failures.put(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _pause(self) -> None:
        """Wait a moment, and raise in the main thread whatever has ended another."""
        if self._stop.is_set():
            raise _StoppedError
        self._searcher.reconcile()
        try:
            failure = self._failures.get(timeout=_TICK_SECONDS)
        except Empty:
            return
        raise failure

    def _do_what_is_due(self) -> None:
        """Train once, and keep the detail codes up with the settings and the classes."""
        try:
            state = put_in_force(self._folder), received_space(self._folder)
        except HashfedError:
            # The file is being edited, and the attachment has said what is wrong with it.
            return
        # `detail` may have gone and come back since the last look. Dropping its codes began an edition.
        edition = self._collection.head().edition
        if (state, edition) == (self._seen, self._edition) and time.monotonic() < self._next_look:
            return
        if state != self._seen and (kept := kept_limits(self._folder)):
            log.warning("%s", kept)
        if days := state[0].ledger_days:
            Ledger(self._folder).merge_older(days)
        if needs_training(self._folder, self._collection):
            self._train()
        elif details_are_stale(self._folder, self._collection) and self._run_job():
            progress = read_progress(self._folder)
            cause = (progress and progress.error) or "The job was stopped."
            log.warning("The detail codes could not be made, so the codes stay as they are. %s", cause)
        write_progress(self._folder, None)
        self._seen, self._edition = state, edition
        self._next_look = time.monotonic() + _LOOK_AGAIN_SECONDS

    def _train(self) -> None:
        for _ in range(_MOST_KILLS):
            status = self._run_job()
            if trained := self._collection.trained():
                for line in TrainingReport.from_dict(trained.report).lines():
                    log.info("%s", line)
                return
            if status >= 0:
                progress = read_progress(self._folder)
                # Stay long enough for the coordinator to learn that training failed.
                time.sleep(_FAILURE_NOTICE_SECONDS)
                raise HashfedError((progress and progress.error) or "Training failed; the cause is above.")
            log.warning("Training was killed by signal %d; resuming from its checkpoint.", -status)
        raise HashfedError(
            f"Training was killed {_MOST_KILLS} times, most likely for lack of memory. "
            "Free some, or give the features as .npy files, which are read from disk as needed."
        )

    def _run_job(self) -> int:
        job = Child("hashfed_client.training.job", [str(self._folder.path)])
        try:
            with progress_bar() as show:
                while (status := job.poll()) is None:
                    if progress := read_progress(self._folder):
                        show(progress)
                    self._pause()
            return status
        finally:
            job.stop()
