"""Messages to owners and their replies, over Flower's grid. Any number of threads may ask at once."""

import threading
import time

from flwr.app import Message
from flwr.serverapp import Grid

from hashfed.space.codespace import CodeSpace
from hashfed.wire.flower import Envelope
from hashfed_server.flower.limiter import ExchangeLimiter
from hashfed_server.store.roster import Roster, RosterView

_FIRST_PATIENCE_SECONDS = 15.0
_MOST_PATIENCE_SECONDS = 600.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_AT_ONCE, _SLOT_SECONDS = 12, 8.0


class Messenger:
    def __init__(self, grid: Grid, roster: Roster, stop: threading.Event) -> None:
        self.stop = stop
        self.roster = RosterView(roster)
        self.online: dict[str, int] = {}
        """The node id of each admitted owner that Flower has heard from lately."""
        self._grid = grid
        self._changed = threading.Condition()
        self._patience: dict[str, float] = {}
        self._limiter = ExchangeLimiter(_AT_ONCE, _SLOT_SECONDS)

    def refresh(self) -> bool:
        """Whether the roster has changed since the last call, or a cohort has started or ended."""
        has_changed = self.roster.refresh()
        nodes = {node.public_key: node.node_id for node in self._grid.get_nodes()}
        members = self.roster.members.values()
        online = {owner.name: nodes[owner.public_key] for owner in members if owner.public_key in nodes}
        if has_changed or online != self.online:
            with self._changed:
                self.online = online
                self._changed.notify_all()
        return has_changed

    def close(self) -> None:
        """Count everybody as offline, which ends every rest."""
        with self._changed:
            self.online = {}
            self._changed.notify_all()

    def rest(self, owner: str, space: CodeSpace, seconds: float) -> None:
        """Wait that long, unless the owner goes offline or a revision follows `space`."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.roster.space is not space or owner not in self.online, seconds
            )

    def ask(self, owner: str, kind: str, envelope: Envelope) -> Envelope | None:
        """The owner's reply, or None where there is none to use. Asking again is always safe.

        Flower never delivers a message twice, so one that an owner took just before it died is lost.
        The wait doubles after each silence, so that a slow owner is heard in the end.
        """
        with self._limiter.slot():
            return self._exchange(owner, kind, envelope)

    def _exchange(self, owner: str, kind: str, envelope: Envelope) -> Envelope | None:
        if (node := self.online.get(owner)) is None:
            return None
        patience = self._patience.pop(owner, _FIRST_PATIENCE_SECONDS)
        started = time.monotonic()
        message = Message(envelope.content(), node, kind, ttl=_MOST_PATIENCE_SECONDS)
        # One id a call: a reply can name any sender, so it is credited to the node that was asked.
        ids = [message_id for message_id in self._grid.push_messages([message]) if message_id]
        while ids and self.online.get(owner) == node:
            waited = time.monotonic() - started
            if waited > patience:
                self._patience[owner] = min(2 * patience, _MOST_PATIENCE_SECONDS)
                break
            if self.stop.wait(min(_FIRST_PAUSE_SECONDS + waited / 2, _LONGEST_PAUSE_SECONDS)):
                break
            try:
                for reply in self._grid.pull_messages(ids):
                    return None if reply.has_error() else Envelope.inside(reply)
            except Exception:
                # Flower raises whatever its parser meets in a malformed reply.
                break
        return None
