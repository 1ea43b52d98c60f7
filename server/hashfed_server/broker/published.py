"""Owners' terms and published codes, in memory for searching and on disk for restarts."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

from hashfed.detail.quantizer import Quantizer
from hashfed.errors import HashfedError, StorageError
from hashfed.items import Item
from hashfed.search.catalog import Catalog
from hashfed.space.codespace import CodeSpace
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.items import received_items, received_quantizers
from hashfed.wire.protocol import MAX_CHANGES, MAX_MODALITIES, check_name
from hashfed_server.settings import Quota
from hashfed_server.store.codes import CodeStore, UploadResult
from hashfed_server.store.roster import Owner


class Published:
    """`upload` and `forget` wait for the disk, so they belong in a worker thread."""

    def __init__(self, store: CodeStore, space: CodeSpace, quota: Quota | None = None) -> None:
        self._store, self._space, self._quota = store, space, quota
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._unloaded: set[str] = set()
        store.erase()
        self.terms: Mapping[str, pb.Terms] = MappingProxyType(store.terms())
        """It is replaced at each change, which is how searches notice one."""
        self._changing_terms = threading.Lock()
        self.catalog = Catalog(space)
        for owner in store.live_owners():
            self.catalog.load(owner, received_quantizers(store.quantizers(owner)), store.live_items(owner))
        self.catalog.view()

    def set_space(self, space: CodeSpace) -> None:
        if space is not self._space:
            self._space = space
            self.catalog.set_space(space)

    def _set_terms(self, owner: str, terms: pb.Terms | None) -> None:
        with self._changing_terms:
            if self.terms.get(owner) != terms:
                others = {name: known for name, known in self.terms.items() if name != owner}
                # A copy, since a part of a message keeps the whole of it in memory.
                own = {} if terms is None else {owner: pb.Terms.FromString(terms.SerializeToString())}
                self.terms = MappingProxyType(others | own)

    def upload(self, caller: Owner, request: pb.SyncRequest) -> UploadResult | str:
        """The change is durable, and shows in the next search. A string is another copy's stamp."""
        owner = caller.name
        with self._locks[owner]:
            offered = {} if request.after else request.quantizers
            quantizers = received_quantizers({**self._store.quantizers(owner, request.edition), **offered})
            changes = [] if request.terms.hold else self._checked(owner, request, quantizers)
            upload = self._store.upload(owner, request, changes, caller.public_key, self._quota)
            if isinstance(upload, str):
                return upload
            self._set_terms(owner, request.terms)
            changes = list(upload.changes or ())
            with self._in_step(owner):
                if request.terms.hold:
                    self.catalog.drop(owner)
                elif (
                    upload.swapped or (upload.applied and upload.live and offered) or owner in self._unloaded
                ):
                    self._reload(owner)
                elif owner in self.catalog:
                    self.catalog.apply(owner, changes)
        self._store.erase()
        if upload.swapped or not all(item.code for item in changes):
            self._store.empty_log()
        return upload._replace(details=bool(quantizers))

    def suspend(self, owner: str) -> None:
        """Its changes cannot be taken, so its codes may be out of date. It sends them again when they can."""
        with self._locks[owner]:
            self.catalog.drop(owner)
            self._unloaded.discard(owner)
            self._store.drop_codes(owner)
        self._store.erase()

    def load_unloaded(self) -> None:
        for owner in list(self._unloaded):
            with self._locks[owner], self._in_step(owner):
                self._reload(owner)

    @contextmanager
    def _in_step(self, owner: str) -> Iterator[None]:
        """If memory cannot follow the disk, the owner is left out of searches until it has been loaded."""
        try:
            yield
            self._unloaded.discard(owner)
        except Exception as error:
            self._unloaded.add(owner)
            self.catalog.drop(owner)
            raise StorageError(
                f"The index of {owner} could not be built ({error!r}). It is tried again."
            ) from error

    def _reload(self, owner: str) -> None:
        if owner in self._store.live_owners():
            quantizers = received_quantizers(self._store.quantizers(owner))
            self.catalog.replace(owner, quantizers, self._store.live_items(owner))

    def forget(self, owner: str) -> None:
        with self._locks[owner]:
            self._set_terms(owner, None)
            self.catalog.drop(owner)
            self._store.forget(owner)
        self._store.erase()

    def _checked(self, owner: str, request: pb.SyncRequest, quantizers: dict[str, Quantizer]) -> list[Item]:
        check_name(request.edition, "an edition")
        if len(request.changes) > MAX_CHANGES:
            raise HashfedError(
                f"An upload has {len(request.changes):,} changes. Send at most {MAX_CHANGES:,}."
            )
        if not (request.only_removals or request.after + len(request.changes) <= request.last < 2**63):
            raise HashfedError("An upload's `last` must pass `after` by at least its number of changes.")
        items = received_items(self._space, request.spaces, request.changes, quantizers)
        latest = {item.key: item for item in items}
        if len({modality for modality, _ in latest} | set(self.catalog.counts(owner))) > MAX_MODALITIES:
            raise HashfedError(f"An owner may have at most {MAX_MODALITIES} modalities.")
        return list(latest.values())
