"""Where this owner stands, who else is there, and what has left."""

from fastapi import APIRouter, Request

from hashfed.web.guard import MAX_UPLOAD_BYTES
from hashfed_client.page.api.errors import for_staff
from hashfed_client.page.query_kinds import input_kinds, wanted_files
from hashfed_client.page.searching import Typed
from hashfed_client.page.services import Reader, may_write
from hashfed_client.settings import read_config
from hashfed_client.status import owner_status
from hashfed_client.store.space import received_space

_LEDGER_ENTRIES = 200

routes = APIRouter(tags=["status"])


class Abilities(Typed):
    """What this owner can search by, besides classes and its own items."""

    text: bool
    files: str
    """The files that it reads, in words; empty if there are none."""
    content: bool
    """Whether it can match by content."""
    modalities: dict[str, str]
    """The kind of input that each of its modalities reads."""
    max_upload: int


class CohortState(Typed):
    state: str
    text: str


class StatusReply(Typed):
    name: str
    federation: str
    state: str
    """waiting, training, stopped, failed, ready, revoked, left or shut out."""
    progress: float
    error: str | None
    running: bool
    may_write: bool
    """Whether the request's token may."""
    reads: Abilities
    items: dict[str, int]
    labelled: dict[str, int]
    withdrawn: bool
    last_change: int
    """Rises with each change to the items."""
    revision: int | None
    multi_label: bool
    codes: str
    share: list[str]
    contact: str | None
    detail: str | None
    cohort: CohortState | None
    certificate_expires: float


class MemberSummary(Typed):
    name: str
    modalities: list[str]
    online: bool
    previews: bool
    contact: str | None


class LedgerEntry(Typed):
    time: int
    kind: str
    recipient: str
    messages: int
    bytes: int


class LedgerReply(Typed):
    totals: list[LedgerEntry]
    latest: list[LedgerEntry]


@routes.get("/status")
def status(own: Reader, request: Request) -> StatusReply:
    """This owner's state. It needs no coordinator; `/owners` tells whether that can be reached."""
    found, config, space = owner_status(own.folder), read_config(own.folder), received_space(own.folder)
    trained, details = own.models.trained(), own.collection.detail_record() if found.detail else None
    kinds = input_kinds(trained, details)
    cohort = None
    if found.cohort:
        cohort = CohortState(
            state=found.cohort.state, text=" ".join(for_staff(own.folder, found.cohort.text()))
        )
    same = ("name", "federation", "state", "progress", "running", "items", "withdrawn", "revision", "codes")
    return StatusReply(
        **{name: getattr(found, name) for name in (*same, "detail", "certificate_expires")},
        error=found.error and for_staff(own.folder, found.error)[0],
        may_write=may_write(request),
        reads=Abilities(
            text="text" in (*kinds.values(), *(details.embeds if details else ())),
            files=wanted_files(trained, details),
            content=details is not None,
            modalities=kinds,
            max_upload=MAX_UPLOAD_BYTES,
        ),
        labelled=found.coded_from_labels,
        last_change=own.collection.head().last,
        multi_label=bool(space and space.multi_label),
        share=list(config.share),
        contact=config.contact,
        cohort=cohort,
    )


@routes.get("/owners")
def owners(own: Reader) -> list[MemberSummary]:
    """The federation's owners."""
    return [
        MemberSummary(
            name=one.name,
            modalities=sorted(one.counts),
            online=one.online,
            previews=one.previews,
            contact=one.contact or None,
        )
        for one in own.link.members()
    ]


@routes.get("/ledger")
def ledger(own: Reader) -> LedgerReply:
    """What has left this owner: the totals, and the latest 200 entries."""
    return LedgerReply(
        totals=[LedgerEntry(**sent._asdict()) for sent in own.ledger.totals()],
        latest=[LedgerEntry(**sent._asdict()) for sent in reversed(own.ledger.entries(_LEDGER_ENTRIES))],
    )
