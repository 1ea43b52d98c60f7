"""Bringing the broker up to date with the owner's terms and codes."""

from hashfed.errors import HashfedError
from hashfed.runtime.locks import locked
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.changes import fields_of, space_numbers
from hashfed.wire.protocol import MAX_CHANGES
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.broker import BrokerLink

# Even with the longest ids and fields, this many changes fit in one message.
_PAGE = MAX_CHANGES // 2


def terms_of(folder: OwnerFolder) -> pb.Terms:
    config, trained = folder.config(), folder.collection.trained()
    hold = config.codes == "hold"
    return pb.Terms(
        hold=hold,
        policy=None if hold else config.policy.message(),
        space=trained.space if trained else "",
        previews=bool(config.share),
    )


def publish(folder: OwnerFolder, link: BrokerLink) -> None:
    """Send what the broker lacks. Any process may call it at any time, and call it again after a failure."""
    with locked(folder.state / "publish.lock"):
        while not _send_edition(folder, link):
            pass


def _send_edition(folder: OwnerFolder, link: BrokerLink) -> bool:
    """False where a new edition began, or the terms changed, meanwhile."""
    collection, terms = folder.collection, terms_of(folder)
    head = collection.head()
    if head.held != terms.hold:
        collection.start_edition(held=terms.hold)
        return False
    if terms.hold:
        link.sync(pb.SyncRequest(terms=terms))
        return True

    stored = link.sync(pb.SyncRequest(terms=terms, edition=head.edition))
    if stored.last > head.last:
        # This folder was put back to an earlier state, so its numbers no longer mean what the broker's do.
        collection.start_edition(held=False)
        return False
    if not (head.last or head.withdrawn or terms.space or folder.config().train is None):
        return True
    while not (stored.live and stored.last >= head.last):
        page = collection.page(stored.last, _PAGE)
        if page.edition != head.edition or terms_of(folder) != terms:
            return False
        request = pb.SyncRequest(
            terms=terms, edition=page.edition, after=stored.last, last=page.last, complete=page.complete
        )
        if page.changes:
            space = folder.space()
            numbers = space_numbers(space)
            request.spaces.extend(space.revisions)
            for modality, item_id, code, classes, fields in page.changes:
                request.changes.add(
                    modality=modality,
                    id=item_id,
                    code=code,
                    space=numbers.get(classes),
                    fields=fields_of(fields),
                )
        stored = link.sync(request)
    return True


def deliver(folder: OwnerFolder, link: BrokerLink) -> None:
    """Publish a change that has just been stored, or say that it has yet to show."""
    try:
        publish(folder, link)
    except HashfedError as error:
        raise HashfedError(
            f"{error} The change is stored here, and `hashfed owner run` will deliver it when it can."
        ) from error
