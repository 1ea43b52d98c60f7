"""Owners' terms and published codes in memory, kept in step with the database by its change log."""

import ctypes
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType

from hashfed.detail.quantizer import Quantizer
from hashfed.errors import DamageError, HashfedError, StorageError
from hashfed.items import Item
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.items import received_items, received_quantizers
from hashfed.wire.protocol import MAX_CHANGES, MAX_MODALITIES, check_name
from hashfed_server.broker.snapshot import MOST_STALE_SECONDS, Snapshot
from hashfed_server.settings import Quota
from hashfed_server.store.codes import CodeStore, UploadResult
from hashfed_server.store.roster import Owner, RosterView

# Long enough to lead on from any snapshot of a broker that has just stopped.
_LOG_SECONDS = 2 * MOST_STALE_SECONDS


def _return_free_memory() -> None:
    """glibc would keep what building an index has freed, which is twice the size of the index."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Published:
    """All but `set_space` wait for the database, so they belong in a worker thread."""

    def __init__(self, store: CodeStore, roster: RosterView, snapshot: Snapshot, quota: Quota | None) -> None:
        self._store, self._roster, self.snapshot, self.quota = store, roster, snapshot, quota
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._changing = threading.Lock()
        self.unloaded: set[str] = set()
        store.erase()
        self.catalog, self.tokens = snapshot.load(roster.space)
        """For each owner, the token of the last entry in the change log that memory has."""
        latest = {entry.owner: entry.token for entry in store.log_entries()}
        self.terms: Mapping[str, pb.Terms] = MappingProxyType(store.terms())
        """It is replaced at each change, which is how searches notice one."""
        for owner in sorted({*latest, *self.catalog.quantizers}):
            if self.tokens.get(owner) != latest.get(owner, ""):
                self._follow(owner, starting=True)
                snapshot.note_change(at_once=True)
        self._weigh()
        _return_free_memory()

    def set_space(self) -> None:
        with self._changing:
            if self.catalog.space.fingerprint not in (space := self._roster.space).revisions:
                raise DamageError("The database has gone back to earlier classes. Start this broker again.")
            self.catalog.set_space(space)

    def upload(self, caller: Owner, request: pb.SyncRequest) -> UploadResult | str:
        """The change is durable, and shows in the next search. A string is another copy's stamp."""
        owner = caller.name
        with self._locks[owner]:
            offered = {} if request.after else request.quantizers
            quantizers = received_quantizers({**self._store.quantizers(owner, request.edition), **offered})
            changes = [] if request.terms.hold else self._checked(owner, request, quantizers)
            upload = self._store.upload(owner, request, changes, caller.public_key, self.quota)
            if isinstance(upload, str):
                return upload
            self._advance(owner, upload.tokens, request.terms, upload.changes)
            if upload.swapped and self._store.is_shared:
                self._advance(owner, self._store.await_edition(owner), request.terms, ())
        if upload.swapped or not request.after:
            self._store.erase()
        if upload.swapped or not all(item.code for item in changes):
            self._store.empty_log()
        return upload._replace(details=bool(quantizers))

    def follow(self, owner: str) -> None:
        """Take up the changes that any process has stored."""
        with self._locks[owner]:
            self._follow(owner)

    def suspend(self, owner: str) -> None:
        """Its changes cannot be taken, so its codes may be out of date. It sends them again when they can."""
        self._store.drop_codes(owner)
        self.follow(owner)
        self._store.erase()

    def forget_former_members(self) -> None:
        self._roster.refresh()
        for owner in self.terms.keys() - self._roster.members.keys():
            self._store.forget(owner)
            self.follow(owner)
        self._store.erase()

    def write_snapshot(self) -> None:
        self._weigh()
        self.snapshot.write(self.catalog, self.tokens)
        _return_free_memory()

    def trim_log(self) -> None:
        self._store.trim_log(_LOG_SECONDS)

    def _weigh(self) -> None:
        self.snapshot.weigh(self.catalog)
        self._store.logs_changes = self._store.is_shared or self.snapshot.is_wanted

    def _advance(
        self, owner: str, tokens: tuple[str, str], terms: pb.Terms, changes: Sequence[Item] | None
    ) -> None:
        """Apply a change that this broker has just stored, without reading it back where that is enough."""
        if changes is None or self.tokens.get(owner) != tokens[0]:
            self._follow(owner)
        elif tokens[0] != tokens[1]:
            self._set_terms(owner, terms)
            with self._applying_up_to(owner, tokens[1]):
                if owner in self.catalog:
                    self.catalog.apply(owner, changes)

    def _follow(self, owner: str, *, starting: bool = False) -> None:
        with self._store.state_of(owner, self.tokens.get(owner)) as state:
            if state.token == self.tokens.get(owner):
                return
            # Only now, so that it has the revision of every code in that state.
            self._roster.refresh()
            self.set_space()
            self._set_terms(owner, state.terms)
            with self._applying_up_to(owner, state.token):
                if state.changes is not None:
                    if owner in self.catalog:
                        self.catalog.apply(owner, state.changes)
                elif state.batches is None:
                    self._drop(owner)
                elif owner in self.catalog:
                    self.catalog.replace(owner, received_quantizers(state.quantizers), state.batches)
                    self.snapshot.delete()
                else:
                    add = self.catalog.load if starting else self.catalog.replace
                    add(owner, received_quantizers(state.quantizers), state.batches)

    @contextmanager
    def _applying_up_to(self, owner: str, token: str) -> Iterator[None]:
        """If memory cannot follow the database, the owner is left out of searches until it is loaded."""
        try:
            yield
            self.tokens[owner] = token
            self.unloaded.discard(owner)
        except Exception as error:
            self.tokens.pop(owner, None)
            self.unloaded.add(owner)
            self._drop(owner)
            if isinstance(error, StorageError):
                raise
            raise StorageError(
                f"The index of {owner} could not be built ({error!r}). It is tried again."
            ) from error
        finally:
            self.snapshot.note_change()

    def _drop(self, owner: str) -> None:
        if owner in self.catalog:
            self.catalog.drop(owner)
            self.snapshot.delete()

    def _set_terms(self, owner: str, terms: pb.Terms | None) -> None:
        with self._changing:
            if self.terms.get(owner) != terms:
                others = {name: known for name, known in self.terms.items() if name != owner}
                # A copy, since a part of a message keeps the whole of it in memory.
                own = {} if terms is None else {owner: pb.Terms.FromString(terms.SerializeToString())}
                self.terms = MappingProxyType(others | own)

    def _checked(self, owner: str, request: pb.SyncRequest, quantizers: dict[str, Quantizer]) -> list[Item]:
        check_name(request.edition, "an edition")
        if len(request.changes) > MAX_CHANGES:
            raise HashfedError(
                f"An upload has {len(request.changes):,} changes. Send at most {MAX_CHANGES:,}."
            )
        if not (request.only_removals or request.after + len(request.changes) <= request.last < 2**63):
            raise HashfedError("An upload's `last` must pass `after` by at least its number of changes.")
        items = received_items(self._roster.space, request.spaces, request.changes, quantizers)
        latest = {item.key: item for item in items}
        if len({modality for modality, _ in latest} | set(self.catalog.counts(owner))) > MAX_MODALITIES:
            raise HashfedError(f"An owner may have at most {MAX_MODALITIES} modalities.")
        return list(latest.values())
