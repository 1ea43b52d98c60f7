"""Where an owner stands: in brief for the coordinator, and in full for the owner."""

from dataclasses import dataclass
from typing import Any

from hashfed.learning.report import NAMES, TrainingReport
from hashfed.runtime.locks import is_running
from hashfed.space.revisions import with_fingerprint
from hashfed.tables import Table, moment
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed.wire.flower import Status
from hashfed_client.cohort.supervision import CohortStatus, cohort_status
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import read_identity
from hashfed_client.settings import kept_limits, read_config
from hashfed_client.standing import read_standing
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import received_space
from hashfed_client.training.progress import read_progress


def training_status(folder: OwnerFolder, collection: Collection) -> Status:
    if (space := received_space(folder)) is None:
        return Status()
    if trained := collection.trained():
        report = TrainingReport.from_dict(trained.report)
        return Status(
            state="ready", progress=1, space=space.fingerprint, rows=report.rows, score=report.score
        )
    if not read_config(folder).has_items:
        return Status(state="ready", progress=1, space=space.fingerprint)
    progress = read_progress(folder)
    if progress and progress.stage == "failed":
        return Status(state="failed", space=space.fingerprint)
    fraction = 0.0 if progress is None else 1.0 if progress.stage == "coding" else min(progress.fraction, 1.0)
    return Status(state="training", progress=fraction, space=space.fingerprint)


@dataclass(frozen=True, kw_only=True)
class OwnerStatus:
    name: str
    federation: str
    coordinator: str
    key: str
    """The fingerprint of the owner's key."""
    certificate_expires: float
    running: bool
    state: str
    progress: float
    error: str | None
    codes: str
    revision: int | None
    encoder_revision: int | None
    items: dict[str, int]
    coded_from_labels: dict[str, int]
    withdrawn: bool
    report: dict[str, Any] | None
    cohort: CohortStatus | None = None
    detail: str | None = None
    """The detail model's name, once its codes are made."""
    labels_given: int = 0
    """How many labels were set or cleared in the collection, and below, how many the files dispute."""
    labels_disputed: int = 0
    kept: str | None = None
    """Which limits hold although the settings leave them out."""
    changed: str | None = None
    """What has changed since training, if that was looked into."""

    def text(self) -> str:
        state = f"training, {self.progress:.0%} done" if self.state == "training" else self.state
        lines = [
            f"{self.name} in {self.federation} ({self.coordinator}): {state}; "
            + ("running." if self.running else "not running. Start it with `hashfed owner run`."),
            f"Key {self.key}, certified until {moment(self.certificate_expires)}.",
        ]
        if self.error:
            lines.append(f"Training failed: {self.error}" if self.state == "failed" else self.error)
        if self.revision:
            encoder = f"; the encoder knows revision {self.encoder_revision}" if self.encoder_revision else ""
            lines.append(f"The code space is at revision {self.revision}{encoder}.")
        lines += filter(None, (self.kept, self.changed))
        if self.detail:
            lines.append(f"Detail codes and content queries use {self.detail}.")
        if self.labels_given:
            disputed = f", and {self.labels_disputed:,} differ from the files'" * bool(self.labels_disputed)
            lines.append(
                f"{self.labels_given:,} labels were given here{disputed}; `hashfed owner label export` "
                "lists them."
            )
        if self.cohort:
            lines.append(self.cohort.text())
        report = TrainingReport.from_dict(self.report) if self.report else None
        lines += report.lines() if report else []
        if self.withdrawn:
            lines.append(
                "The items in owner.yaml are withdrawn; `hashfed owner retrain --restore` brings them back."
            )
        coder = "the classes' names" if report and report.model == NAMES else "the encoder"
        items = Table(
            f"Items (codes: {self.codes})", ["Modality", "Items", "Coded from labels", f"Coded by {coder}"]
        )
        for modality, count in self.items.items():
            items.add(
                modality, count, self.coded_from_labels[modality], count - self.coded_from_labels[modality]
            )
        alpha = Table("Each modality's weight (α) by class", ["Class", *(report.alpha if report else ())])
        if report and len(report.alpha) > 1:
            for name in next(iter(report.alpha.values())):
                alpha.add(name, *(weights.get(name) for weights in report.alpha.values()))
        return "\n\n".join(["\n".join(lines), *(table.text() for table in (items, alpha) if table.rows)])


def owner_status(folder: OwnerFolder) -> OwnerStatus:
    collection = Collection(folder)
    identity, status = read_identity(folder), training_status(folder, collection)
    space, trained, tallies = received_space(folder), collection.trained(), collection.tallies()
    config, given = read_config(folder), collection.given_labels().values()
    standing, running = read_standing(folder), is_running(folder.run_lock)
    is_stopped = status.state == "training" and not (running or is_running(folder.train_lock))
    failure = read_progress(folder) if status.state == "failed" else None
    learned = with_fingerprint(space, trained.space) if space and trained and trained.file else None
    return OwnerStatus(
        name=identity.name,
        federation=identity.membership.federation,
        coordinator=address(identity.membership.host, identity.membership.port),
        key=certificates.fingerprint(identity.certificate),
        certificate_expires=identity.certificate.not_valid_after_utc.timestamp(),
        running=running,
        state=standing.state if standing else "stopped" if is_stopped else status.state,
        progress=status.progress,
        error=standing.reason if standing else failure.error if failure else None,
        codes=config.codes,
        revision=space.revision if space else None,
        encoder_revision=learned.number if learned else None,
        items={tally.modality: tally.items for tally in tallies},
        coded_from_labels={tally.modality: tally.by_label for tally in tallies},
        withdrawn=collection.head().withdrawn,
        report=trained.report if trained else None,
        cohort=cohort_status(folder),
        kept=kept_limits(folder),
        detail=config.detail.model if config.detail and collection.detail_record() else None,
        labels_given=sum(label.label != (label.filed or ()) for label in given),
        labels_disputed=sum(label.disagrees for label in given),
    )
