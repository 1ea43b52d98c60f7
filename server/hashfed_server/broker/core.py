"""What the broker does for an identified owner, whatever carries the call."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from hashfed.errors import DamageError, HashfedError, did_you_mean
from hashfed.query import DEFAULT_DEADLINE_SECONDS
from hashfed.runtime.logs import Once
from hashfed.space.revisions import with_fingerprint
from hashfed.trust import certificates
from hashfed.trust.policy import allows
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import FIRST_BROKER, MAX_CONTACT_CHARACTERS, MAX_PREVIEW_BYTES, check_item
from hashfed.wire.queries import received_request
from hashfed_server.broker.metrics import BrokerMetrics, BrokerStatus, OwnerPresence
from hashfed_server.broker.outcomes import note_gaps
from hashfed_server.broker.published import Published
from hashfed_server.broker.searching import Searcher
from hashfed_server.broker.several.following import Follower
from hashfed_server.broker.several.peers import Peers
from hashfed_server.broker.snapshot import Snapshot
from hashfed_server.broker.streams import Stream
from hashfed_server.folder import SNAPSHOT_FOLDER, CoordinatorFolder
from hashfed_server.recovery import recover_if_proven
from hashfed_server.store.databases import DATABASE_AWAY
from hashfed_server.store.roster import NotAdmittedError, Owner, RosterView, admitted

_CHOOSY_SECONDS, _CATCHING_UP_SECONDS = 1.0, 20.0
_TRIM_SECONDS = 60.0
_TICK_SECONDS = 0.2
_REPORT_SECONDS = 1.0
_MERGE_SECONDS = 3600.0


class DeclinedError(HashfedError):
    """This broker will not answer, and another may."""


@contextmanager
def _warning(trouble: Once) -> Iterator[None]:
    try:
        yield
        trouble.clear()
    except DamageError:
        raise
    except HashfedError as error:
        trouble.warn(str(error))


class Broker:
    def __init__(self, folder: CoordinatorFolder, address: str = FIRST_BROKER) -> None:
        state, self.is_shared = folder.broker_state(address), folder.database.is_shared
        self.audit = folder.audit
        self.metrics = BrokerMetrics(state)
        self._folder, self._address = folder, address
        self._roster = RosterView(folder.roster)
        self._peers = Peers(folder, address)
        snapshot = Snapshot(state / SNAPSHOT_FOLDER)
        self._published = Published(folder.codes, self._roster, snapshot, self._peers.quota)
        self._follower = (
            Follower(folder, self._roster, self._published, self._follow_roster) if self.is_shared else None
        )
        self._searcher = Searcher(self._published, self._ask, self.audit)
        self._ahead: set[str] = set()
        self._streams: dict[str, Stream] = {}
        self._elsewhere = self._attached_elsewhere()

    def close(self) -> None:
        """End the search threads, where the process outlives the broker."""
        self._searcher.scheduler.close()

    def identify(self, public_key: bytes) -> Owner:
        self._refresh()
        return admitted(self._roster.by_key.get(public_key))

    async def receive(self, public_key: bytes, *, reading: bool = False, choosy: bool = False) -> Owner:
        """Identify a caller, after catching up with what other brokers have stored.

        Args:
            public_key: The caller's.
            reading: The call only reads. It needs every change, but for a while it can do without a database.
            choosy: The caller would rather try another broker than get a stale or partial answer.
        """
        if (follower := self._follower) is None:
            return self.identify(public_key)
        if not await follower.poll():
            # An unknown key may have joined meanwhile, and a refusal would stop its owner for good.
            with suppress(NotAdmittedError):
                if (
                    reading
                    and not choosy
                    and time.monotonic() - follower.heard < self._folder.settings.outage_seconds
                ):
                    return admitted(self._roster.by_key.get(public_key))
            raise DeclinedError(DATABASE_AWAY)
        if reading and choosy and not self._elsewhere <= self._streams.keys():
            raise DeclinedError("Some owners are connected only to another broker.")
        if reading and not await follower.apply(_CHOOSY_SECONDS if choosy else _CATCHING_UP_SECONDS):
            raise DeclinedError("It is still loading the latest changes. Try again in a moment.")
        return admitted(self._roster.by_key.get(public_key))

    async def search(self, caller: Owner, message: pb.SearchRequest) -> pb.SearchResponse:
        started, query = time.perf_counter(), received_request(self._roster.space, message)
        for owner in query.owners:
            self._check_member(owner)
        response = await self._searcher.search(caller.name, query, self._roster.members)
        self.metrics.searched(len(query), time.perf_counter() - started, partial=bool(response.gaps))
        if self._peers.addresses:
            response.brokers.extend(self._peers.addresses)
        return response

    async def sync(self, caller: Owner, request: pb.SyncRequest) -> pb.SyncResponse:
        was_holding = self._published.terms.get(caller.name, pb.Terms()).hold
        if not await self._knows_revisions(caller.name, request):
            return pb.SyncResponse(lacks_revision=True, brokers=self._peers.addresses)
        upload = await asyncio.to_thread(self._published.upload, caller, request)
        if isinstance(upload, str):
            return pb.SyncResponse(other_stamp=upload, brokers=self._peers.addresses)
        if upload.over_quota:
            self.audit.note("refusal", caller.name, "an upload past its quota")
            # Release 0.1.0 reads only errors.
            if not request.stamp:
                raise HashfedError(upload.over_quota)
        if upload.applied and request.changes:
            self.audit.note("upload", caller.name, "changes to its items", len(request.changes))
            self.metrics.changes.inc(len(request.changes))
        if upload.swapped:
            self.audit.note("upload", caller.name, "a new edition is live")
        if request.terms.hold and not was_holding:
            self.audit.note("upload", caller.name, "holds its codes")
        return pb.SyncResponse(
            last=upload.last,
            live=upload.live,
            details=upload.details,
            over_quota=upload.over_quota,
            brokers=self._peers.addresses,
        )

    async def _knows_revisions(self, owner: str, request: pb.SyncRequest) -> bool:
        """A restored coordinator may lack some. While it does, nothing of that owner's is served."""
        if request.space:
            self._check_authority()
            await asyncio.to_thread(recover_if_proven, self._folder, request.space, request.proof, owner)
            self._refresh()
        space = self._roster.space
        unknown = {request.revision, request.terms.space, *request.spaces} - {"", *space.revisions}
        if not unknown:
            self._ahead.discard(owner)
            return True
        # An owner that says which revision it has is first asked for its copy.
        is_of_this_federation = next(iter(request.spaces or space.revisions)) in space.revisions
        if (request.space or not request.revision) and is_of_this_federation:
            self._ahead.add(owner)
            await asyncio.to_thread(self._published.suspend, owner)
        if not request.revision:
            with_fingerprint(space, unknown.pop())
        return False

    async def leave(self, caller: Owner, request: pb.LeaveRequest) -> pb.LeaveResponse:
        await asyncio.to_thread(self._folder.roster.revoke, caller.name, actor=caller.name)
        self._refresh()
        await asyncio.to_thread(self._published.forget_former_members)
        return pb.LeaveResponse()

    async def attach(self, caller: Owner, answers: AsyncIterator[pb.Answer]) -> AsyncIterator[pb.Question]:
        if earlier := self._streams.get(caller.name):
            earlier.close()
        stream = self._streams[caller.name] = Stream(caller.public_key)
        stream.announce(self._peers.addresses)
        listening = asyncio.create_task(stream.listen(answers))
        try:
            async for question in stream.questions():
                yield question
        finally:
            listening.cancel()
            stream.close()
            if self._streams.get(caller.name) is stream:
                del self._streams[caller.name]

    async def preview(self, caller: Owner, request: pb.PreviewRequest) -> pb.PreviewResponse:
        self._check_member(request.owner)
        check_item(request.id, {})
        terms = self._published.terms.get(request.owner)
        if not (terms and terms.previews):
            return pb.PreviewResponse()
        if not (
            terms.previews_of_any_id
            or caller.name == request.owner
            or self._searcher.given.has(caller.name, request)
        ):
            self.audit.note(
                "refusal", caller.name, f"a preview of {request.owner} that was not among its hits"
            )
            return pb.PreviewResponse(gap=pb.GAP_FORBIDDEN)
        question = pb.Question(asker=caller.name, preview=request)
        answer = await self._ask(request.owner, question, DEFAULT_DEADLINE_SECONDS)
        if answer.refusal:
            note_gaps(self.audit, caller.name, {request.owner: answer.refusal}, "a preview")
        else:
            self.audit.note("preview", caller.name, request.owner)
        if answer.preview.ByteSize() > MAX_PREVIEW_BYTES:
            return pb.PreviewResponse(gap=pb.GAP_MALFORMED)
        return pb.PreviewResponse(gap=answer.refusal) if answer.refusal else answer.preview

    async def members(self, caller: Owner, request: pb.MembersRequest) -> pb.MembersResponse:
        """An owner whose policy shuts the caller out is listed without its counts and contact."""
        listed = pb.MembersResponse()
        for name in self._roster.members:
            terms, presence = self._published.terms.get(name, pb.Terms()), self._presence(name)
            shut_out = not allows(terms.policy, name, caller.name)
            listed.members.add(
                name=name,
                counts=None if shut_out else presence.counts,
                hold=terms.hold,
                online=presence.online,
                previews=terms.previews,
                contact="" if shut_out else terms.contact[:MAX_CONTACT_CHARACTERS],
            )
        return listed

    async def renew(self, caller: Owner, request: pb.RenewRequest) -> pb.RenewResponse:
        self._check_authority()
        days = self._folder.settings.certificate_days
        key = certificates.public_from_pem(caller.public_key)
        known = await asyncio.to_thread(self._folder.authorities.read)
        newest = known.current.certify_owner(caller.name, key, days)
        response = pb.RenewResponse(certificate=certificates.to_pem(newest))
        if known.next and request.next_authority == known.next.fingerprint:
            newest = known.next.certify_owner(caller.name, key, days)
            response.next_certificate = certificates.to_pem(newest)
        await asyncio.to_thread(self._folder.roster.renew, caller, newest)
        return response

    async def run_maintenance(self) -> None:
        """Follow the roster and the change log, and keep the reports and the snapshot, until cancelled."""
        await asyncio.gather(self._keep_reporting(), self._keep_tidy(), self._keep_following())

    async def _keep_following(self) -> None:
        if self._follower:
            await self._follower.run()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._refresh()

    async def _keep_reporting(self) -> None:
        trouble = Once()
        while True:
            with _warning(trouble):
                await self.report()
            await asyncio.sleep(_REPORT_SECONDS)

    async def report(self) -> None:
        """Write the audit log and the status, and take up what the other brokers have reported."""
        peers, published, announced = self._peers, self._published, self._peers.addresses
        facts = BrokerStatus(
            holdings={name: self._presence(name) for name in self._roster.members},
            applied=self._follower.applied if self._follower else 0,
            brokers=announced,
            quota=peers.quota,
        )
        # A certificate runs out with no change to the roster.
        self._follow_roster()
        await asyncio.to_thread(self._write_reports, facts)
        published.quota = peers.quota
        self._elsewhere = self._attached_elsewhere()
        for stream in self._streams.values() if peers.addresses != announced else ():
            stream.announce(peers.addresses)

    def _attached_elsewhere(self) -> set[str]:
        """The owners that answer questions, and have a stream to another broker but not to this one."""
        absent = (
            (name, self._published.terms.get(name)) for name in self._peers.attached - self._streams.keys()
        )
        return {name for name, terms in absent if terms and (terms.hold or terms.previews)}

    def _write_reports(self, facts: BrokerStatus) -> None:
        status = self.metrics.write(facts)
        self.audit.flush()
        self._peers.exchange(status)

    async def _keep_tidy(self) -> None:
        """Apart from the reports, since any of this may take long."""
        published, trouble, next_trim, next_merge = self._published, Once(), 0.0, 0.0
        days = self._address == FIRST_BROKER and self._folder.settings.audit_days
        while True:
            with _warning(trouble):
                if published.snapshot.is_due():
                    await asyncio.to_thread(published.write_snapshot)
                if published.terms.keys() - self._roster.members.keys():
                    await asyncio.to_thread(published.forget_former_members)
                for owner in list(published.unloaded):
                    await asyncio.to_thread(published.follow, owner)
                if time.monotonic() > next_trim:
                    await asyncio.to_thread(published.trim_log)
                    next_trim = time.monotonic() + _TRIM_SECONDS
                if days and time.monotonic() > next_merge:
                    await asyncio.to_thread(self.audit.merge_older, days)
                    next_merge = time.monotonic() + _MERGE_SECONDS
            await asyncio.sleep(_REPORT_SECONDS)

    def _refresh(self) -> None:
        if self._roster.refresh():
            self._follow_roster()

    def _follow_roster(self) -> None:
        self._published.set_space()
        for stream in self._streams.values():
            try:
                admitted(self._roster.by_key.get(stream.public_key))
            except NotAdmittedError as reason:
                stream.close(reason)

    def _presence(self, owner: str) -> OwnerPresence:
        terms, stream = self._published.terms.get(owner, pb.Terms()), self._streams.get(owner)
        counts = (stream.counts if stream else {}) if terms.hold else self._published.catalog.counts(owner)
        ahead = owner in self._ahead and owner not in self._published.catalog
        return OwnerPresence(counts=dict(counts), online=stream is not None, ahead=ahead)

    def _check_authority(self) -> None:
        if self._address != FIRST_BROKER and not self._folder.has_authority:
            raise DeclinedError("Only the coordinator's own machine can do this, and it does not answer.")

    def _check_member(self, owner: str) -> None:
        if owner not in self._roster.members:
            hint = (
                did_you_mean(owner[:80], self._roster.members)
                or f" Choose from {', '.join(self._roster.members)}."
            )
            raise HashfedError(f"No owner in this federation is named {owner[:80]!r}.{hint}")

    async def _ask(self, owner: str, question: pb.Question, seconds: float) -> pb.Answer:
        stream = self._streams.get(owner)
        return await stream.ask(question, seconds) if stream else pb.Answer(refusal=pb.GAP_OFFLINE)
