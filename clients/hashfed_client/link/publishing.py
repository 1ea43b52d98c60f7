"""Bringing the broker up to date with the owner's terms and codes."""

from contextlib import closing

from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.runtime.locks import locked
from hashfed.runtime.logs import Once, log
from hashfed.trust.policy import policy_message
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.items import item_messages
from hashfed.wire.protocol import MAX_CHANGES
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError
from hashfed_client.link.broker import BrokerLink
from hashfed_client.settings import put_in_force, read_config
from hashfed_client.standing import note_refusal, write_standing
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Head
from hashfed_client.store.space import read_space, received_space

# Even with the longest ids, fields and detail codes, this many changes fit in one message.
_PAGE = MAX_CHANGES // 4
LOST_REVISION = (
    "The coordinator lacks this owner's revision of the code space, most likely after a restore, so this "
    "owner cannot be searched. Send owner-state/space.safetensors to its operator, for `hashfed "
    "coordinator classes recover FILE`."
)
_old_broker = Once()


def publish(folder: OwnerFolder, collection: Collection, link: BrokerLink) -> None:
    """Send what the broker lacks. Any process may call it at any time, and call it again after a failure."""
    with locked(folder.state / "publish.lock"):
        while not _Upload(folder, collection, link).run():
            pass
        write_standing(folder, None)


def deliver(folder: OwnerFolder, collection: Collection, link: BrokerLink) -> None:
    """Publish a change that has just been stored, or say that it has yet to show."""
    try:
        publish(folder, collection, link)
    except HashfedError as error:
        is_lasting = isinstance(error, ShutOutError)
        later = "" if is_lasting else ", and `hashfed owner run` will deliver it when it can"
        raise HashfedError(f"{error} The change is stored here{later}.") from error


def connect_and_deliver(folder: OwnerFolder, collection: Collection) -> None:
    with closing(BrokerLink(folder)) as link:
        deliver(folder, collection, link)


class _Upload:
    """One edition, under one set of terms."""

    def __init__(self, folder: OwnerFolder, collection: Collection, link: BrokerLink) -> None:
        self._folder, self._collection, self._link = folder, collection, link
        self._terms = self._current_terms()

    def run(self) -> bool:
        """False where a new edition began, or the terms changed, meanwhile."""
        collection, terms = self._collection, self._terms
        if not terms.detail_model and collection.detail_record():
            collection.set_details(None)
        head = collection.head()
        if head.held != terms.hold:
            collection.start_edition(held=terms.hold)
            return False
        first = collection.page(head.last, 1)
        stored = self._sync(pb.SyncRequest(edition="" if terms.hold else head.edition), first.stamp)
        if terms.hold:
            return True
        # A broker from before detail codes is sent none, so after its upgrade it needs the edition again.
        takes_details = stored.HasField("details")
        if first.quantizers and not takes_details:
            _old_broker.warn(
                "The coordinator is too old for detail codes. Until it upgrades, items match by class."
            )
        lacks_details = takes_details and stored.last and first.quantizers and not stored.details
        if lacks_details or stored.last > collection.head().last:
            collection.start_edition(held=False)
            return False
        if not (head.last or head.withdrawn or terms.space or not read_config(self._folder).has_items):
            return True
        return self._send_pages(head, stored, takes_details)

    def _send_pages(self, head: Head, stored: pb.SyncResponse, takes_details: bool) -> bool:
        made_room = False
        while not (stored.live and stored.last >= head.last):
            page = self._collection.page(stored.last, _PAGE)
            if page.edition != head.edition or self._current_terms() != self._terms:
                return False
            changes = page.changes if takes_details else [item._replace(detail=b"") for item in page.changes]
            request = self._request(changes, edition=page.edition)
            request.after, request.last, request.complete = stored.last, page.last, page.complete
            if takes_details and not stored.last:
                request.quantizers.update(page.quantizers)
            stored = self._sync(request, page.stamp)
            if stored.over_quota and made_room:
                raise HashfedError(f"The broker refused: {stored.over_quota}")
            if stored.over_quota:
                self._send_removals(page.edition, stored.last)
                made_room = True
        return True

    def _send_removals(self, edition: str, after: int) -> None:
        """Removals never wait behind items that there is no room for."""
        while True:
            page = self._collection.page(after, _PAGE)
            if removed := [item for item in page.changes if not item.code]:
                request = self._request(removed, edition=edition)
                request.only_removals = True
                self._sync(request, page.stamp)
            if page.complete:
                return
            after = page.last

    def _request(self, changes: list[Item], edition: str) -> pb.SyncRequest:
        if not changes:
            return pb.SyncRequest(edition=edition)
        space = read_space(self._folder)
        return pb.SyncRequest(edition=edition, spaces=space.revisions, changes=item_messages(space, changes))

    def _sync(self, request: pb.SyncRequest, stamp: str) -> pb.SyncResponse:
        """The broker acts only if it knows this owner's revision, and last heard from this folder's past."""
        link, space = self._link, received_space(self._folder)
        request.terms.CopyFrom(self._terms)
        request.stamp, request.revision = stamp, space.fingerprint if space else ""
        while True:
            request.earlier_stamp = link.stamp
            response = link.sync(request)
            if response.lacks_revision:
                if request.space or space is None:
                    note_refusal(self._folder, LOST_REVISION)
                    raise HashfedError(LOST_REVISION)
                log.info("The coordinator lacks this owner's revision of the code space, so it gets a copy.")
                proof = self._folder.space_proof_file
                request.space = space.to_bytes()
                request.proof = proof.read_text("ascii", "replace") if proof.exists() else ""
            elif response.other_stamp:
                self._check_descent(response.other_stamp)
                link.stamp = response.other_stamp
            else:
                link.stamp = stamp
                if self._collection.head().takes_over:
                    self._collection.set_takes_over(False)
                return response

    def _check_descent(self, stamp: str) -> None:
        if not (self._collection.has_stamp(stamp) or self._collection.head().takes_over):
            reason = (
                f"The broker last heard from another copy of {self._folder.path}, or from a later state of "
                "it. Keep one copy and stop the other. If this is the one to keep, run `hashfed owner "
                "take-over` here, and repeat the changes that only the other has."
            )
            note_refusal(self._folder, reason)
            raise ShutOutError(reason)

    def _current_terms(self) -> pb.Terms:
        config = put_in_force(self._folder)
        trained, details = self._collection.trained(), self._collection.detail_record()
        hold = config.codes == "hold"
        return pb.Terms(
            hold=hold,
            policy=None if hold else policy_message(config.policy),
            space=trained.space if trained else "",
            previews=bool(config.share),
            previews_of_any_id=config.policy.previews == "any",
            contact=config.contact or "",
            detail_model=details.model if details and config.detail else "",
        )
