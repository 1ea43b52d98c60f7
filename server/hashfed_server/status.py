"""The state of a federation, as `coordinator status` and the coordinator's page show it."""

from dataclasses import dataclass, field
from typing import Any

from hashfed.runtime.locks import is_running
from hashfed.space.revisions import history
from hashfed.tables import Table, moment
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.flower import Status
from hashfed_server.broker.metrics import OwnerPresence
from hashfed_server.broker.several.listing import SERVING, ListedBroker, list_brokers
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.recovery import RECOVER

AHEAD = "ahead"
LOST_CLASSES = (
    f"have a revision of the code space that this coordinator lacks, and are not searched. {RECOVER}"
)


@dataclass(frozen=True, kw_only=True)
class MemberStatus:
    name: str
    state: str
    """invited, joined, waiting, training, stopped, ready, failed, revoked or ahead."""
    online: bool = False
    progress: float | None = None
    codes: str | None = None
    items: dict[str, int]
    rows: int | None = None
    score: float | None = None
    revision: int | None = None
    """The latest revision of the code space that it has received."""
    encoder_revision: int | None = None
    last_contact: float | None = None
    expires: float
    """When its certificate, or its invite, runs out."""


@dataclass(frozen=True, kw_only=True)
class FederationStatus:
    name: str
    serving: bool
    classes: int
    bits: int
    revision: int
    fingerprint: str
    queries_per_second: float
    p50_ms: float | None
    p99_ms: float | None
    owners: list[MemberStatus]
    cohorts: list[dict[str, Any]] = field(default_factory=list)
    brokers: list[ListedBroker] = field(default_factory=list)

    def table(self) -> Table:
        table = Table(
            f"{self.name} is {'serving' if self.serving else 'not serving'}: {self.classes} classes, "
            f"{self.bits} bits, revision {self.revision} ({self.fingerprint[:12]}).",
            ["Owner", "State", "Online", "Codes", "Items", "Score", "Revision", "Encoder's", "Last contact"],
            note="\n".join(cohort["text"] for cohort in self.cohorts)
            if self.owners
            else "Nobody has joined yet. Start with `hashfed coordinator invite NAME`.",
        )
        for owner in self.owners:
            table.add(
                owner.name,
                f"training {owner.progress:.0%}" if owner.state == "training" else owner.state,
                "yes" if owner.online else "no",
                owner.codes,
                ", ".join(f"{count:,} {modality}" for modality, count in owner.items.items()),
                owner.score,
                owner.revision,
                owner.encoder_revision,
                moment(owner.last_contact),
            )
        if ahead := [owner.name for owner in self.owners if owner.state == AHEAD]:
            table.note = f"{', '.join(ahead)} {LOST_CLASSES}\n{table.note}".strip()
        return table


def federation_status(folder: CoordinatorFolder) -> FederationStatus:
    space, all_terms = folder.roster.space(), folder.codes.terms()
    revisions = {revision.fingerprint: revision.number for revision in history(space)}
    brokers, broker_status = list_brokers(folder)
    serving = is_running(folder.lock_file) if folder.has_authority else brokers[0].state == SERVING
    owners = {}
    for name, owner in folder.roster.owners().items():
        if owner.revoked:
            owners[name] = MemberStatus(name=name, state="revoked", items={}, expires=owner.expires)
            continue
        status = Status.model_validate_json(owner.status or "{}")
        presence, terms = broker_status.holdings.get(name, OwnerPresence()), all_terms.get(name, pb.Terms())
        state = "stopped" if status.state == "training" and serving and not presence.online else status.state
        owners[name] = MemberStatus(
            name=name,
            state=AHEAD if presence.ahead else state if owner.status else "joined",
            online=presence.online,
            progress=status.progress,
            codes=("hold" if terms.hold else "publish") if name in all_terms else None,
            items=presence.counts,
            rows=status.rows,
            score=status.score,
            revision=revisions.get(status.space),
            encoder_revision=revisions.get(terms.space),
            last_contact=owner.contact,
            expires=owner.expires,
        )
    for name, expires in folder.roster.open_invites().items():
        if name not in owners or owners[name].state == "revoked":
            owners[name] = MemberStatus(name=name, state="invited", items={}, expires=expires)
    return FederationStatus(
        name=folder.settings.name,
        serving=serving,
        classes=len(space.classes),
        bits=space.bits,
        revision=space.revision,
        fingerprint=space.fingerprint,
        queries_per_second=broker_status.queries_per_second,
        p50_ms=broker_status.p50_ms,
        p99_ms=broker_status.p99_ms,
        owners=[owners[name] for name in sorted(owners)],
        cohorts=[cohort.summary() for cohort in folder.cohorts.all().values()],
        brokers=brokers,
    )
