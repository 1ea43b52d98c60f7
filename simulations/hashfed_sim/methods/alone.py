"""Training on one party's rows: each owner's own, or all owners' together."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from hashfed.data.rows import LoadedBlock
from hashfed.learning.encoder import Encoder
from hashfed.learning.joint import has_paired_rows
from hashfed.learning.matrices import all_views, any_present
from hashfed.learning.recipes import Recipe, resolve_recipe
from hashfed.learning.report import TrainingReport
from hashfed.space.codespace import CodeSpace
from hashfed_client.labelling.lessons import file_lessons
from hashfed_client.training.coding import picked
from hashfed_client.training.inputs import Material
from hashfed_client.training.models import encoder_for
from hashfed_sim.methods.outputs import Learned, ScoredRows, stacked_features
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.work import call_each
from hashfed_sim.simulation.members import Member, labels_of


def joined(blocks: Sequence[LoadedBlock | None], classes: int) -> LoadedBlock:
    """The ids, features and labels of blocks that have the same views."""
    parts = [block for block in blocks if block is not None]
    return LoadedBlock(
        ids=[row for part in parts for row in part.ids],
        features=stacked_features([part.features for part in parts]),
        labels=np.vstack([labels_of(part, classes) for part in parts]),
    )


def fitted(encoder: Encoder, recipe: Recipe, material: Material) -> Encoder | None:
    """As a live owner trains, but on whichever modalities have labelled rows. None if there are too few."""
    features, labels = file_lessons(material, encoder.space)
    taught = [name for name, views in features.items() if labels[any_present(views)].any()]
    if not taught or (recipe.joint_loss and not has_paired_rows(features, labels)):
        return None
    if len(taught) < len(features):
        rows = np.flatnonzero(any_present(all_views({name: features[name] for name in taught})))
        features, labels = picked(features, taught, rows), labels[rows]
    return encoder.fit(features, labels)


def _untrained_report() -> TrainingReport:
    note = "It has no labelled rows to learn from, so every class is equally likely for its rows."
    return TrainingReport(model="none", epochs=0, score=None, chance=None, warnings=[note])


def shared_reports(report: TrainingReport, name: str, members: Sequence[Member]) -> dict[str, TrainingReport]:
    """Each member's view of the report of a model that they have in common."""
    labels = {member.name: labels_of(member.train, 0) for member in members if member.train is not None}
    held = np.vstack(list(labels.values()))
    facts = {"name": name, "rows": int(held.any(axis=1).sum()), "classes": int(held.any(axis=0).sum())}
    return {
        member: replace(
            report,
            rows=int(own.any(axis=1).sum()),
            unlabelled=int((~own.any(axis=1)).sum()),
            cohort=facts | {"own_classes": int(own.any(axis=0).sum()), "own_score": None},
        )
        for member, own in labels.items()
    }


@dataclass(frozen=True)
class _OwnTraining:
    member: Member
    space: CodeSpace

    def __call__(self, _: Message) -> RecordDict:
        member, config, encoder = self.member, self.member.config, None
        if member.train and member.has_encoder:
            untrained = encoder_for(config, Path(config.base), self.space)
            material = Material(member.train, (config.items and member.items) or member.train)
            encoder = fitted(untrained, resolve_recipe(config.recipe), material)
        outputs = ScoredRows([member], self.space).outputs(encoder)[member.name]
        report = encoder.report if encoder else _untrained_report()
        return RecordDict(
            {
                "outputs": ArrayRecord({key: Array(values) for key, values in outputs.items()}),
                "report": ConfigRecord({"json": json.dumps(report.as_dict())}),
            }
        )


def train_alone(members: Sequence[Member], space: CodeSpace, engine: Engine) -> Learned:
    learned = Learned({}, {})
    for name, reply in call_each({member.name: _OwnTraining(member, space) for member in members}, engine):
        learned.outputs[name] = {key: array.numpy() for key, array in reply.array_records["outputs"].items()}
        report = json.loads(str(reply.config_records["report"]["json"]))
        learned.reports[name] = TrainingReport.from_dict(report)
    return learned
