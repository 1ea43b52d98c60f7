"""Drives each cohort: gathers the members' offers, then adds up their messages, round after round."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NoReturn

from hashfed.cohort import masking
from hashfed.cohort.messages import COHORT, ENDED, REFUSALS, Answer, Call, Delay, Ended, disagreement, listing
from hashfed.runtime.logs import log
from hashfed.wire.flower import Body, Envelope
from hashfed_server.cohort.store import Cohort, Cohorts, new_attempt
from hashfed_server.flower.messenger import Messenger

_LOOK_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 10.0
_LATE_SECONDS = 5.0
"""How long a round may take before those who hold it up are named."""

Reply = tuple[Answer, bytes]


class CohortRunner:
    """Keeps one thread on each attempt that has not ended."""

    def __init__(self, messenger: Messenger, cohorts: Cohorts) -> None:
        self._messenger, self._cohorts = messenger, cohorts
        self._running: dict[str, _Attempt] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def reconcile(self) -> None:
        active = {cohort.attempt: cohort for cohort in self._cohorts.all().values() if cohort.is_active}
        for key, attempt in list(self._running.items()):
            if key not in active or not attempt.is_alive():
                self._running.pop(key).over.set()
        for key in active.keys() - self._running.keys():
            self._running[key] = _Attempt(self._messenger, self._cohorts, active[key])
            self._running[key].start()

    def close(self) -> None:
        for attempt in self._running.values():
            attempt.over.set()


class _OverError(Exception):
    """The attempt has ended or been replaced, or the coordinator is stopping."""


class _Attempt(threading.Thread):
    def __init__(self, messenger: Messenger, cohorts: Cohorts, cohort: Cohort) -> None:
        super().__init__(daemon=True)
        self._messenger, self._cohorts, self._cohort = messenger, cohorts, cohort
        self._delays: dict[str, Delay] = {}
        self.over = threading.Event()
        # Room for a question and a notice to each member.
        self._pool = ThreadPoolExecutor(2 * len(cohort.members))

    def run(self) -> None:
        try:
            if not self._cohort.offers:
                self._gather_offers()
            total = self._cohorts.total(self._cohort.name)
            while self._cohort.is_active:
                total = self._round(total)
            log.info("%s", self._cohort.describe())
        except _OverError:
            stored = self._cohorts.get(self._cohort.name)
            if stored.attempt != self._cohort.attempt or not stored.is_active:
                self._tell(self._cohort.members, ENDED, Ended(attempt=self._cohort.attempt))
        finally:
            self.over.set()
            self._pool.shutdown(wait=False)

    def _gather_offers(self) -> None:
        offers, terms = {}, {}
        for member, (answer, _) in self._ask_all(b"").items():
            try:
                if answer.offer is None:
                    raise ValueError("no offer")
                offers[member], terms[member] = answer.offer, answer.offer.read().terms
            except ValueError:
                self._fail(f"{member} sent a malformed offer. Check that it runs this version of hashfed.")
        if difference := disagreement(terms):
            self._fail(f"{difference} No sums were sent. Make them alike, or leave those members out.")
        self._update(offers=offers, state="training", waiting_for={})

    def _round(self, total: bytes) -> bytes:
        cohort, replies = self._cohort, self._ask_all(total)
        if all(answer.state == "done" for answer, _ in replies.values()):
            self._update(state="finished")
            return b""
        kinds = {member: (answer.state, len(payload)) for member, (answer, payload) in replies.items()}
        usual = max(kinds.values(), key=list(kinds.values()).count)
        if odd := [member for member, kind in kinds.items() if kind != usual or kind[0] != "summed"]:
            self._fail(f"{listing(odd)} went out of step. Check that all run the same version of hashfed.")
        total = masking.add((payload for _, payload in replies.values()), usual[1])
        changes: dict[str, object] = {"step": cohort.step + 1, "state": "training", "waiting_for": {}}
        if cohort.step == 0:
            changes["seals"] = replies[cohort.members[0]][0].seals
            changes["earlier"] = {name: offer.read().allow_changes for name, offer in cohort.offers.items()}
        # Stored before any member sees it, so that no member is ever asked for an earlier round.
        self._update(total, **changes)
        return total

    def _ask_all(self, total: bytes) -> dict[str, Reply]:
        """Every member's reply, however long that takes. Meanwhile the store says who is missing."""
        started = time.monotonic()
        asked: dict[str, Future[Reply]] = {
            member: self._pool.submit(self._ask, member, total) for member in self._cohort.members
        }
        while True:
            pending = wait(asked.values(), _LOOK_SECONDS).not_done
            replies = {member: reply.result() for member, reply in asked.items() if reply not in pending}
            if refusals := [
                f"{member} {REFUSALS[answer.refusal]}"
                for member, (answer, _) in replies.items()
                if answer.state == "refused"
            ]:
                self._fail(f"{'; '.join(refusals)}. `hashfed owner status` there says what to do.")
            if not pending:
                return replies
            self._look([member for member in asked if member not in replies], time.monotonic() - started)

    def _look(self, missing: list[str], waited: float) -> None:
        cohort, space = self._cohort, self._messenger.roster.space.fingerprint
        if not cohort.offers and space != cohort.space:
            # The classes changed while members were gathering, so their offers must be made again.
            self._cohorts.update(cohort, attempt=new_attempt(), space=space)
            raise _OverError
        if not cohort.offers or waited > _LATE_SECONDS:
            online = self._messenger.online
            late = {m: self._delays.get(m, "working") if m in online else "offline" for m in missing}
            if late != cohort.waiting_for:
                working = set(late.values()) == {"working"}
                self._update(waiting_for=late, state="training" if working else "waiting")
                notice = self._call(notice=True, waiting_for=tuple(late))
                self._tell([member for member in cohort.members if member not in late], COHORT, notice)

    def _ask(self, member: str, total: bytes) -> Reply:
        call = self._call(offers=self._cohort.offers, seal=self._cohort.seals.get(member, ""))
        self._delays[member], started = "working", time.monotonic()
        while not (self.over.is_set() or self._messenger.stop.is_set()):
            reply = self._messenger.ask(member, COHORT, Envelope.of(call, total))
            try:
                answer = None if reply is None else reply.read(Answer)
            except ValueError:
                answer = Answer(state="refused")
            if reply and answer and answer.state != "delayed":
                return answer, reply.payload
            self._delays[member] = answer.delay if answer else "offline"
            if self._delays[member] == "working":
                # It has the total by now, and has spent a while on it before answering.
                total = b""
            else:
                self.over.wait(min(_LOOK_SECONDS + (time.monotonic() - started) / 10, _LONGEST_PAUSE_SECONDS))
        raise _OverError

    def _tell(self, members: Sequence[str], kind: str, body: Body) -> None:
        for member in members:
            self._pool.submit(self._messenger.ask, member, kind, Envelope.of(body))

    def _call(self, **details: Any) -> Call:
        cohort = self._cohort
        return Call(
            cohort=cohort.name,
            attempt=cohort.attempt,
            members=cohort.members,
            space=cohort.space,
            step=cohort.step,
            **details,
        )

    def _update(self, total: bytes | None = None, **changes: object) -> None:
        if (changed := self._cohorts.update(self._cohort, total, **changes)) is None:
            raise _OverError
        self._cohort = changed

    def _fail(self, failure: str) -> NoReturn:
        self._update(state="failed", failure=failure)
        log.warning("%s", self._cohort.describe())
        raise _OverError
