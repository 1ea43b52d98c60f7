"""The owner's answers to the broker's questions, under its own policy."""

import threading

import numpy as np

from hashfed.errors import HashfedError
from hashfed.search.catalog import Catalog
from hashfed.search.requests import Request
from hashfed.trust.policy import Doorkeeper
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.changes import apply_changes, space_numbers
from hashfed.wire.protocol import check_search
from hashfed_client.folder import OwnerFolder
from hashfed_client.previews import preview_of

_PAGE = 100_000
# A page of hits brings a request for each preview, so one costs far less than a query.
_PREVIEW_COST = 0.05


class Holder:
    def __init__(self, folder: OwnerFolder, name: str) -> None:
        self._folder = folder
        self._name = name
        self._doorkeeper = Doorkeeper(name)
        self._lock = threading.Lock()
        self._catalog: Catalog | None = None
        self._edition, self._last = "", 0

    def catalog(self) -> Catalog | None:
        """The held index, with every change that any process has made so far."""
        with self._lock:
            while True:
                head = self._folder.collection.head()
                if (space := self._folder.received_space()) is None:
                    return None
                if self._catalog is None or head.edition != self._edition:
                    self._catalog, self._edition, self._last = Catalog(self._name, space), head.edition, 0
                if self._last >= head.last:
                    if self._catalog.space is not space:
                        self._catalog.set_space(space)
                    return self._catalog
                page = self._folder.collection.page(self._last, _PAGE)
                if page.edition == self._edition:
                    # Read after the page, so that it has the revision of every code in the page.
                    self._catalog.set_space(self._folder.space())
                    apply_changes(self._catalog, page.changes)
                    self._last = page.last

    def answer(self, question: pb.Question) -> pb.Answer:
        config = self._folder.config()
        policy, searching = config.policy.message(), question.HasField("search")
        if not searching:
            if refusal := self._doorkeeper.refusal(policy, question.asker, _PREVIEW_COST):
                return pb.Answer(refusal=refusal)
            found = self._folder.collection.find(question.preview.id, question.preview.modality)
            return pb.Answer(preview=preview_of(found[0], config.share) if found else None)

        catalog = self.catalog()
        if catalog is None or not (self._last or config.train is None):
            return pb.Answer(refusal=pb.GAP_NOT_READY)
        max_k = self._doorkeeper.max_k(policy, question.asker)
        request = _request(question.search, catalog, max_k)
        if refusal := self._doorkeeper.refusal(policy, question.asker, len(request)):
            return pb.Answer(refusal=refusal)
        answer = pb.Answer(spaces=catalog.space.revisions, max_k=max_k)
        numbers = space_numbers(catalog.space)
        for matches in catalog.search(request):
            items = answer.found.add().items
            for match in matches:
                items.add(
                    modality=match.modality,
                    id=match.id,
                    code=match.code,
                    space=numbers[match.classes],
                    fields=match.fields,
                )
        return answer


def _request(search: pb.HeldSearch, catalog: Catalog, max_k: int | None) -> Request:
    bits, counts = catalog.space.bits, set(catalog.space.revisions.values())
    sizes = {len(search.weights.get(count, b"")) for count in counts}
    queries, rest = divmod(sizes.pop(), 2 * bits)
    if sizes or rest or len(search.after) not in (0, queries):
        raise HashfedError("The broker sent a search that does not fit this owner's code space.")
    check_search(queries, search.k)
    return Request(
        weights={
            count: np.frombuffer(search.weights[count], "<i2").reshape(queries, bits) for count in counts
        },
        hamming=search.hamming,
        k=min(search.k, max_k or search.k),
        radius=search.radius if search.HasField("radius") else None,
        modalities=frozenset(search.modalities),
        where={name: frozenset(wanted.values) for name, wanted in search.where.items()},
        after=[(position.score, position.tie) for position in search.after] or None,
    )
