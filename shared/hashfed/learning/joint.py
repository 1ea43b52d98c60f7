"""The MHNs of several modalities, trained as one network, so that a loss can compare their outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.loader import Loader
from hashfed.learning.loop import History, Loss, Trainer, outputs_of
from hashfed.learning.matrices import all_views, modalities_present
from hashfed.learning.mhn import HashingNetwork, Mhn, MhnModel, checked_loss
from hashfed.learning.modality import ModalityData, Trial
from hashfed.learning.model import Job, Modalities
from hashfed.learning.networks import StackedNetworks
from hashfed.learning.recipes import Recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.scaling import Scaling
from hashfed.learning.settings import Training
from hashfed.learning.tuning import schedule_for, width_for
from hashfed.learning.validation import split
from hashfed.space.labels import Labels
from hashfed.storage import Indices

_VALIDATION_BATCH = 1024


class JointNetwork(StackedNetworks):
    """An MHN's network for each modality, with outputs (n, M, L)."""

    def __init__(self, recipe: Recipe, widths: Mapping[str, Sequence[int]], w: Tensor, width: int) -> None:
        parts = {name: HashingNetwork(recipe, columns, w, width) for name, columns in widths.items()}
        super().__init__(parts.values(), map(len, widths.values()))
        self.recipe, self.parts = recipe, parts

    def adapt(self, labels: Labels, multi_label: bool) -> None:
        for part in self.parts.values():
            part.adapt(labels, multi_label)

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


@torch.no_grad()
def _mean_loss(loss: Loss, rows: Loader, seed: int, network: nn.Module) -> float:
    batches = rows.batches(_VALIDATION_BATCH, np.random.default_rng(seed))
    return float(np.mean([loss(network.eval()(x), y).item() for x, y in batches]))


def fit_jointly(job: Job, recipe: Recipe, w: Tensor) -> tuple[MhnModel, TrainingReport, dict[str, Trial]]:
    """As one modality trains, except that the loss on the validation rows chooses the length."""
    if not has_paired_rows(job.features, job.labels):
        raise HashfedError(
            "recipe: a joint loss needs labelled rows that have two or more modalities. Give the features "
            "as a dict with each of them, for the same rows."
        )
    trainer, multi_label, held_out = Trainer(job), job.space.multi_label, split(job.labels, job.seed)[1]
    data = {name: ModalityData(job, name, held_out, raw=recipe.base != "fast") for name in job.features}
    scalings = [scaling for one in data.values() for scaling in one.scalings]
    loader = partial(joint_loader, job.features, scalings, job.labels, device=job.device)
    rows = np.flatnonzero(job.labels.any(axis=1))
    validates = all(len(one.validation) for one in data.values())
    columns = {name: one.columns for name, one in data.items()}

    def train(rows: Indices, given: Training, check: Loader | None) -> tuple[JointNetwork, History]:
        network = JointNetwork(recipe, columns, w, width_for(recipe.base, job.labels, given))
        network.adapt(job.labels, multi_label)
        loss = partial(network.loss, multi_label=multi_label, beta=0)
        validate = partial(_mean_loss, loss, check, job.seed) if check else None
        schedule = schedule_for(recipe.base, len(rows), given, validate)
        return network, trainer.run(network, loss, loader(rows), schedule, 0.5 if validates else 1)

    if validates:
        network, history = train(np.setdiff1d(rows, held_out), job.training, loader(held_out))
    else:
        network, history = train(rows, job.training, None)
    trials = {
        name: data[name].trial(own.scores(outputs_of(own, data[name].check)))
        for name, own in network.parts.items()
    }
    if validates:
        network, history = train(rows, replace(job.training, epochs=history.epochs), None)
    mhns = {name: Mhn(data[name].scalings, [network.parts[name]], trials[name].calibration) for name in data}
    report = TrainingReport(model="mhn", epochs=history.epochs, losses=history.losses)
    return MhnModel(mhns), report, trials if validates else {}
