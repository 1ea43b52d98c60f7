"""The ServerApp. One thread for each owner sends W and follows progress, so none waits for another."""

import threading
from contextlib import closing
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hashfed.cohort.messages import ENDED, Ended
from hashfed.errors import HashfedError
from hashfed.runtime.logs import Once
from hashfed.wire.flower import SPACE, STATUS, Envelope, SpaceBody, Status
from hashfed.wire.protocol import check_version
from hashfed_server.cohort.rounds import CohortRunner
from hashfed_server.flower.messenger import Messenger
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.recovery import proof_of

_TICK_SECONDS = 0.5
_BUSY_SECONDS = 2.0
_RESTING_SECONDS = 30.0
# However many owners there are, the SuperLink carries no more than about one status in this time.
_STATUS_SECONDS = 1.0

app = ServerApp()


@app.main()
def _main(grid: Grid, context: Context) -> None:
    coordinate(grid, CoordinatorFolder(Path(str(context.run_config["folder"]))), threading.Event())


def coordinate(grid: Grid, folder: CoordinatorFolder, stop: threading.Event) -> None:
    messenger = Messenger(grid, folder.roster, stop)
    followers: dict[str, threading.Thread] = {}
    with closing(messenger), closing(CohortRunner(messenger, folder.cohorts)) as cohorts:
        messenger.refresh()
        cohorts.reconcile()
        while not stop.is_set():
            has_changed = messenger.refresh()
            for owner in messenger.online:
                if owner not in followers or not followers[owner].is_alive():
                    followers[owner] = threading.Thread(
                        target=_follow, args=(messenger, folder, owner), daemon=True
                    )
                    followers[owner].start()
            if has_changed or cohorts.is_busy:
                cohorts.reconcile()
            stop.wait(_TICK_SECONDS)


def _follow(messenger: Messenger, folder: CoordinatorFolder, owner: str) -> None:
    """Keep one owner on the latest revision, and its status in the store, while it is online."""
    status, trouble = Status(), Once()
    while owner in messenger.online and not messenger.stop.is_set():
        space = messenger.roster.space
        if status.space == space.fingerprint:
            reply = messenger.ask(owner, STATUS, Envelope())
        else:
            reply = messenger.ask(
                owner, SPACE, Envelope.of(SpaceBody(proof=proof_of(folder, space)), space.to_bytes())
            )
        pause = _BUSY_SECONDS
        if reply is not None:
            try:
                check_version(owner=reply.protocol)
                status = reply.read(Status)
                folder.roster.note_status(owner, status.model_dump_json())
                if status.attempt and not folder.cohorts.is_active(status.attempt):
                    # It was away when the others were told.
                    messenger.ask(owner, ENDED, Envelope.of(Ended(attempt=status.attempt)))
                pause = _BUSY_SECONDS if status.state in ("waiting", "training") else _RESTING_SECONDS
            except (HashfedError, ValueError) as error:
                trouble.warn(
                    f"{owner}: {error if isinstance(error, HashfedError) else 'a malformed status.'}"
                )
                pause = _RESTING_SECONDS
            pause = max(pause, _STATUS_SECONDS * len(messenger.online))
        messenger.rest(owner, space, pause)
