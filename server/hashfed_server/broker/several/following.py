"""How a broker that shares its database keeps up with the others' changes."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import sqlalchemy as sa

from hashfed.errors import DamageError, HashfedError, StorageError
from hashfed.runtime.logs import Once, log
from hashfed_server.broker.published import Published
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.store.change_log import LogEntry
from hashfed_server.store.databases import schema_of
from hashfed_server.store.roster import RosterView

_POLL_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0

_log = sa.table("change_log", sa.column("number"), sa.column("token"), schema=schema_of("codes"))
_roster = sa.table("roster_token", sa.column("token"), schema=schema_of("coordinator"))
_TOKENS = sa.select(
    _roster.c.token, sa.select(_log.c.token).order_by(_log.c.number.desc()).limit(1).scalar_subquery()
)


class Follower:
    """A call waits for a poll that began after it arrived. Calls that arrive together share one."""

    def __init__(
        self,
        folder: CoordinatorFolder,
        roster: RosterView,
        published: Published,
        on_roster: Callable[[], None],
    ) -> None:
        self.heard = time.monotonic()
        """When the last poll that succeeded began."""
        self._folder, self._roster, self._published, self._on_roster = folder, roster, published, on_roster
        self._tokens = folder.database.poller(_TOKENS)
        # A thread of its own, so that no upload or large batch is ever ahead of a poll.
        self._thread = ThreadPoolExecutor(1)
        self._roster_token = ""
        self._last = LogEntry()
        self._running: asyncio.Task[bool] | None = None
        self._waiting: asyncio.Task[bool] | None = None
        self._is_slow = False
        self._applying: dict[asyncio.Task[bool], LogEntry] = {}
        self._failed: list[LogEntry] = []
        """Those that could not be read, which the next poll takes up again."""
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._damage: DamageError | None = None
        self._trouble, self._is_away = Once(), False

    @property
    def applied(self) -> int:
        """The number up to which memory has the whole change log."""
        lacking = (*self._applying.values(), *self._failed)
        return min([self._last.number, *(entry.number - 1 for entry in lacking)])

    async def poll(self) -> bool:
        """Whether the database answered. If so, the roster is current and the changes are being applied."""
        poll = self._next_poll()
        if not self._is_slow:
            await asyncio.wait([poll], timeout=_PATIENCE_SECONDS)
            self._is_slow = not poll.done()
        return poll.done() and poll.result()

    async def apply(self, seconds: float) -> bool:
        """Whether, within this time, memory has every change found so far that an owner has been told of."""
        if tasks := [task for task, entry in self._applying.items() if entry.awaited]:
            await asyncio.wait(tasks, timeout=seconds)
        return not self._failed and all(task.done() and task.result() for task in tasks)

    async def run(self) -> None:
        """Follow while no call comes, until cancelled."""
        threading.Thread(target=self._listen, args=[asyncio.get_running_loop()], daemon=True).start()
        while self._damage is None:
            self._next_poll()
            await asyncio.sleep(_POLL_SECONDS)
        raise self._damage

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            with suppress(StorageError, RuntimeError):
                for _ in self._folder.database.notifications():
                    loop.call_soon_threadsafe(self._next_poll)
            time.sleep(_POLL_SECONDS)

    def _next_poll(self) -> "asyncio.Task[bool]":
        if self._waiting is None:
            self._waiting = asyncio.create_task(self._poll())
        return self._waiting

    async def _poll(self) -> bool:
        if self._running and not self._running.done():
            await asyncio.wait([self._running])
        self._running, self._waiting, started = self._waiting, None, time.monotonic()
        try:
            token, entries = await asyncio.get_running_loop().run_in_executor(
                self._thread, self._read, self._last
            )
            if token != self._roster_token:
                self._on_roster()
                self._roster_token = token
        except StorageError as error:
            self._is_slow, self._is_away = time.monotonic() - started > _PATIENCE_SECONDS, True
            self._note(error)
            return False
        if self._is_away:
            log.info("The database answers again.")
            self._trouble.clear()
        self.heard, self._is_slow, self._is_away = started, False, False
        latest, self._failed = {entry.owner: entry for entry in (*self._failed, *entries)}, []
        for owner, entry in latest.items():
            if (reached := self._published.tokens.get(owner, "")) != entry.token:
                # A new edition's entry replaces the earlier ones, which searches do wait for.
                due = entry._replace(awaited=entry.awaited or reached != entry.earlier)
                self._applying[task := asyncio.create_task(self._follow(entry))] = due
                task.add_done_callback(self._applying.pop)
        if entries:
            self._last = entries[-1]
        return True

    def _read(self, last: LogEntry) -> tuple[str, list[LogEntry]]:
        """The roster's token, and the entries that follow `last`."""
        ((roster_token, log_token),) = self._tokens()
        if roster_token != self._roster_token:
            self._roster.refresh()
        if (log_token or "") == last.token:
            return roster_token, []
        if last.token and (entries := self._folder.codes.log_entries(last.number))[:1] == [last]:
            return roster_token, entries[1:]
        # The log does not lead on from here, so every owner is compared. Empty entries stand for lost ones.
        lost = [LogEntry(owner=owner) for owner in list(self._published.tokens)]
        return roster_token, lost + self._folder.codes.log_entries()

    async def _follow(self, entry: LogEntry) -> bool:
        owner = entry.owner
        try:
            async with self._turns[owner]:
                await asyncio.to_thread(self._published.follow, owner)
        except HashfedError as error:
            self._note(error)
            if owner not in self._published.unloaded:
                self._failed.append(entry)
                return False
        return True

    def _note(self, error: HashfedError) -> None:
        if isinstance(error, DamageError):
            self._damage = error
        else:
            self._trouble.warn(str(error))
