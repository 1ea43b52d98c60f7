"""The owner's answers to the broker's questions, under its own policy."""

import threading

from hashfed.filters import has_conditions
from hashfed.search.catalog import Catalog
from hashfed.trust.policy import Allowances, allows, max_k_for, policy_message
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.items import item_messages, received_quantizers
from hashfed.wire.queries import received_held_search
from hashfed_client.folder import OwnerFolder
from hashfed_client.previews import preview_of
from hashfed_client.settings import put_in_force
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import read_space, received_space

_PAGE = 100_000
# A page of hits brings a request for each preview, so one costs far less than a query.
_PREVIEW_COST = 0.05


class Holder:
    def __init__(self, folder: OwnerFolder, collection: Collection, name: str) -> None:
        self._collection = collection
        self._folder = folder
        self.name = name
        self._allowances: dict[str, Allowances] = {}
        self._lock = threading.Lock()
        self._catalog: Catalog | None = None
        self._edition, self._last = "", 0

    def catalog(self) -> Catalog | None:
        """The held index, with every change that any process has made so far."""
        with self._lock:
            while True:
                head = self._collection.head()
                if (space := received_space(self._folder)) is None:
                    return None
                if self._catalog and head.edition == self._edition and self._last >= head.last:
                    self._catalog.set_space(space)
                    return self._catalog
                after = self._last if head.edition == self._edition else 0
                page = self._collection.page(after, _PAGE)
                if page.edition == head.edition:
                    # Read after the page, so that it has the revision of every code in the page.
                    space = read_space(self._folder)
                    if not (self._catalog and after):
                        self._catalog = Catalog(space, {self.name: received_quantizers(page.quantizers)})
                    self._catalog.set_space(space)
                    self._catalog.apply(self.name, page.changes)
                    self._edition, self._last = page.edition, page.last

    def _refusal(self, policy: pb.Policy, asker: str, queries: float) -> "pb.Gap.ValueType":
        """Why `asker` may not put so many queries, or GAP_NONE after charging it for them."""
        if not allows(policy, self.name, asker):
            return pb.GAP_FORBIDDEN
        allowances = self._allowances.setdefault(asker, Allowances(asker))
        is_over = allowances.charge(allowances.limits({self.name: policy}), queries)
        return pb.GAP_RATE_LIMITED if is_over else pb.GAP_NONE

    def answer(self, question: pb.Question) -> pb.Answer:
        config = put_in_force(self._folder)
        policy, searching = policy_message(config.policy), question.HasField("search")
        if not searching:
            if refusal := self._refusal(policy, question.asker, _PREVIEW_COST):
                return pb.Answer(refusal=refusal)
            asked = question.preview
            found = self._collection.find(asked.id, asked.modality)
            shown = preview_of(found[0], config.share, not asked.without_image) if found else None
            return pb.Answer(preview=shown)

        catalog = self.catalog()
        if catalog is None or not (self._last or not config.has_items):
            return pb.Answer(refusal=pb.GAP_NOT_READY)
        max_k = max_k_for(policy, self.name, question.asker)
        query = received_held_search(catalog.space, question.search)
        if query.content and not config.detail:
            return pb.Answer(refusal=pb.GAP_NO_DETAIL)
        if refusal := self._refusal(policy, question.asker, len(query)):
            return pb.Answer(refusal=refusal)
        answer = pb.Answer(spaces=catalog.space.revisions, max_k=max_k, compared=has_conditions(query.where))
        view = catalog.view()
        for matches in view.search(query.at_most(max_k)):
            items = [match.item for match in matches]
            answer.found.add(items=item_messages(catalog.space, items))
            for modality in {item.modality for item in items if item.detail} - set(answer.quantizers):
                answer.quantizers[modality] = catalog.quantizers[self.name][modality].to_bytes()
        if query.content:
            answer.counts.update(catalog.counts(self.name))
            answer.lacks_details = bool(view.lacking_details(query))
        return answer
