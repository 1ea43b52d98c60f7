"""Retraining, its progress, and what it changed."""

from collections import Counter
from typing import Literal

from fastapi import APIRouter

from hashfed.errors import HashfedError
from hashfed.learning.report import NAMES, TrainingReport
from hashfed_client.labelling.overview import Overview
from hashfed_client.page.api.errors import ASK_OPERATOR, explained, for_staff
from hashfed_client.page.searching import Typed
from hashfed_client.page.services import Reader, Services, Writer
from hashfed_client.settings import read_config
from hashfed_client.status import owner_status
from hashfed_client.store.records import Trained
from hashfed_client.store.space import received_space
from hashfed_client.training.progress import STAGES, read_progress

_MOST_MOVES = 10

routes = APIRouter(tags=["training"])


class TrainingState(Typed):
    state: Literal["idle", "training", "failed", "stopped"]
    stage: str | None = None
    progress: float | None = None
    """How much of the stage is done, from 0 to 1, if that is known."""
    error: str | None = None


class ClassQuality(Typed):
    name: str
    labelled: int
    scores: dict[str, float]
    """The average precision on validation rows, by modality."""
    scores_before: dict[str, float]
    lacks: Literal["training rows", "validation rows"] | None


class Move(Typed):
    before: list[str]
    now: list[str]
    items: int


class Changes(Typed):
    """What the latest training changed, if it ran while this server did."""

    score_before: float | None
    rows_before: int
    items: int
    """How many items have another suggestion now."""
    moves: list[Move]
    """The commonest of those changes."""


class ModelSummary(Typed):
    kind: str
    """`mhn` or `cmtm`, or `names` where the detail model gives the classes."""
    score: float | None
    chance: float | None
    rows: int
    unlabelled: int
    epochs: int
    seconds: float
    device: str
    classes: list[ClassQuality]
    changes: Changes | None


class TrainingReply(Typed):
    job: TrainingState
    model: ModelSummary | None
    notices: list[str]


def _job(own: Services) -> TrainingState:
    status = owner_status(own.folder)
    if own.retraining.is_under_way() or status.state == "training":
        progress = read_progress(own.folder)
        stage, done = (STAGES[progress.stage], progress.fraction) if progress else (None, None)
        return TrainingState(state="training", stage=stage, progress=done or None)
    if (last := own.retraining.outcome()).status > 0 or status.state == "failed":
        error = last.error or status.error or f"The job failed. {ASK_OPERATOR}"
        return TrainingState(state="failed", error=str(explained(own.folder, HashfedError(error))))
    return TrainingState(state="stopped" if last.status or status.state == "stopped" else "idle")


def _scores(trained: Trained | None, name: str) -> dict[str, float]:
    by_class = trained.report.get("by_class", {}) if trained else {}
    return {modality: scores[name] for modality, scores in by_class.items() if name in scores}


def _quality(overview: Overview, trained: Trained, position: int) -> ClassQuality:
    name, known = overview.space.classes[position], overview.space.revisions[trained.space]
    scores = _scores(trained, name)
    has_rows = position < known and (trained.classes[position] if trained.classes else True)
    if trained.report["model"] == NAMES:
        has_rows = overview.labelled[position] > 0
    return ClassQuality(
        name=name,
        labelled=overview.labelled[position],
        scores=scores,
        scores_before=_scores(overview.trained_before, name),
        lacks=None if scores else "validation rows" if has_rows else "training rows",
    )


def _changes(overview: Overview, before: Trained) -> Changes:
    moves = Counter((was, overview.items[key].suggestion) for key, was in overview.suggested_before.items())
    report = TrainingReport.from_dict(before.report)
    return Changes(
        score_before=report.score,
        rows_before=report.rows,
        items=moves.total(),
        moves=[
            Move(before=overview.names(was), now=overview.names(now), items=count)
            for (was, now), count in moves.most_common(_MOST_MOVES)
        ],
    )


@routes.get("/training")
def training(own: Reader) -> TrainingReply:
    """Whether a training is under way, how good the present one is, and what it changed."""
    job, notices = _job(own), list(own.retraining.outcome().notices)
    if not (received_space(own.folder) and (trained := (overview := own.overview()).trained)):
        return TrainingReply(job=job, model=None, notices=notices)
    report, space = TrainingReport.from_dict(trained.report), overview.space
    notices += [" ".join(for_staff(own.folder, warning)) for warning in report.warnings]
    if trained.file and space.revisions[trained.space] < len(space.classes):
        notices.append("The federation has added classes since this training. Retrain to learn them.")
    facts = ("score", "chance", "rows", "unlabelled", "epochs", "seconds", "device")
    model = ModelSummary(
        kind=report.model,
        **{name: getattr(report, name) for name in facts},
        classes=[_quality(overview, trained, k) for k in range(len(space.classes))],
        changes=_changes(overview, overview.trained_before) if overview.trained_before else None,
    )
    return TrainingReply(job=job, model=model, notices=notices)


@routes.post("/training", status_code=202)
def retrain(own: Writer) -> TrainingState:
    """Start to train on the present labels. Searches use the old codes until the new ones are whole."""
    if not read_config(own.folder).has_items:
        raise HashfedError(f"This owner has no data to train on. {ASK_OPERATOR}")
    # What is suggested now has to be known, to say afterwards what has changed.
    own.overview()
    own.retraining.start()
    return TrainingState(state="training")
