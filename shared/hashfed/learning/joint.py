"""The MHNs of several modalities, trained as one network, so that a loss can compare their outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.loader import Loader
from hashfed.learning.loop import History, Trainer, outputs_of
from hashfed.learning.matrices import all_views, modalities_present
from hashfed.learning.mhn import HashingNetwork, Mhn, MhnModel, checked_loss
from hashfed.learning.modality import UNVALIDATED_EPOCHS, ModalityData
from hashfed.learning.model import Job, Modalities
from hashfed.learning.networks import FastNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.scaling import Scaling
from hashfed.learning.tuning import adapt, fast_schedule, fast_width, paper_schedule
from hashfed.learning.validation import assess, split, summary
from hashfed.space.labels import Labels
from hashfed.storage import Indices

_VALIDATION_BATCH = 1024


class JointNetwork(nn.Module):
    """From all modalities' views, in order, to outputs (n, modalities, L)."""

    def __init__(self, recipe: Recipe, widths: Mapping[str, Sequence[int]], w: Tensor, width: int) -> None:
        super().__init__()
        self.recipe, self._views = recipe, [len(columns) for columns in widths.values()]
        self.parts = {name: HashingNetwork(recipe, columns, w, width) for name, columns in widths.items()}
        self.modalities = nn.ModuleList(self.parts.values())

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        left = iter(views)
        pairs = zip(self.modalities, self._views, strict=True)
        return torch.stack([network(list(islice(left, count))) for network, count in pairs], dim=1)

    def adapt(self, labels: Labels, multi_label: bool) -> None:
        for part in self.parts.values():
            if isinstance(part.body, FastNetwork):
                adapt(part.body, labels, multi_label, scores_classes=not part.gives_g)

    def loss(self, outputs: Tensor, targets: Tensor, multi_label: bool, beta: float) -> Tensor:
        """`targets` are those of `joint_loader`. A row counts in each term whose modalities it has."""
        labels, has = targets[:, : -len(self.parts)], targets[:, -len(self.parts) :] > 0
        terms, joint = [], self.recipe.joint_loss
        if joint is None or self.recipe.loss is not None:
            for network, own, rows in zip(self.parts.values(), outputs.unbind(1), has.T, strict=True):
                if rows.any():
                    terms.append(network.loss(own[rows], labels[rows], multi_label, beta))
        if joint is not None and (rows := has.all(dim=1)).any():
            named = dict(zip(self.parts, outputs[rows].unbind(1), strict=True))
            w = next(iter(self.parts.values())).w
            terms.append(checked_loss(joint(named, labels[rows], w), outputs))
        return torch.stack(terms).sum() if terms else 0 * outputs.sum()


def joint_loader(
    features: Modalities, scalings: Sequence[Scaling], labels: Labels, rows: Indices, device: torch.device
) -> Loader:
    """Its targets are the labels, then a column for each modality that says whether the row has it."""
    targets = np.hstack([labels, modalities_present(features).T])
    return Loader(all_views(features), scalings, targets, rows, device)


def has_paired_rows(features: Modalities, labels: Labels) -> bool:
    return len(features) > 1 and bool((modalities_present(features).all(axis=0) & labels.any(axis=1)).any())


def fit_jointly(job: Job, recipe: Recipe, w: Tensor) -> tuple[MhnModel, TrainingReport]:
    """As one modality trains, except that the loss on the validation rows chooses the length."""
    if not has_paired_rows(job.features, job.labels):
        raise HashfedError(
            "recipe: a joint loss needs labelled rows that have two or more modalities. Give the features "
            "as a dict with each of them, for the same rows."
        )
    given, trainer, is_fast = job.training, Trainer(job), recipe.base == "fast"
    held_out = split(job.labels, job.seed)[1]
    data = {name: ModalityData(job, name, held_out, raw=not is_fast) for name in job.features}
    scalings = [scaling for one in data.values() for scaling in one.scalings]
    loader = partial(joint_loader, job.features, scalings, job.labels, device=job.device)
    rows = np.flatnonzero(job.labels.any(axis=1))
    validates = all(len(one.validation) for one in data.values())
    widths = {name: [view.shape[1] for view in views] for name, views in job.features.items()}

    def train(rows: Indices, epochs: int | None, check: Loader | None) -> tuple[JointNetwork, History]:
        width = fast_width(job.labels, given) if is_fast else given.width or 4096
        network = JointNetwork(recipe, widths, w, width)
        network.adapt(job.labels, job.space.multi_label)
        loss = partial(network.loss, multi_label=job.space.multi_label, beta=0)
        schedule = fast_schedule(len(rows), replace(given, epochs=epochs))
        if not is_fast:
            schedule = paper_schedule(given)
        elif check and not epochs:

            @torch.no_grad()
            def error(result: nn.Module) -> float:
                batches = check.batches(_VALIDATION_BATCH, np.random.default_rng(job.seed))
                return float(np.mean([loss(result.eval()(x), y).item() for x, y in batches]))

            schedule = replace(schedule, validate=error)
        return network, trainer.run(network, loss, loader(rows), schedule, 0.5 if validates else 1)

    if validates:
        network, history = train(np.setdiff1d(rows, held_out), given.epochs, loader(held_out))
    else:
        network, history = train(rows, given.epochs or UNVALIDATED_EPOCHS, None)
    calibrations, assessments = {}, {}
    for name, part in network.parts.items():
        calibrations[name], found = data[name].calibrate(part.scores(outputs_of(part, data[name].check)))
        if validates:
            assessments[name] = assess(found, data[name].truth, job.space.classes)
    if validates:
        network, history = train(rows, history.epochs, None)
    mhns = {name: Mhn(data[name].scalings, [network.parts[name]], calibrations[name]) for name in data}
    report = TrainingReport(model="mhn", epochs=history.epochs, losses=history.losses, **summary(assessments))
    return MhnModel(mhns), report
