"""The default recipe's training: cross-entropy and AdamW, for lengths that validation rows choose."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize
from torch import Tensor

from hashfed.learning.cmtm.branches import Branches
from hashfed.learning.cmtm.data import CmtmData, CmtmFit
from hashfed.learning.cmtm.descent import improve_alpha
from hashfed.learning.cmtm.factors import LEAST_ALPHA, combine
from hashfed.learning.loop import History, Trainer, outputs_of
from hashfed.learning.losses import class_loss
from hashfed.learning.modality import ModalityData
from hashfed.learning.tuning import schedule_for, width_for
from hashfed.space.labels import Labels
from hashfed.storage import Indices

_SMOOTHING = 0.25
"""Added to least-squares weights, which a few rows easily drive to 0 or 1."""
_TOGETHER = 0.1
"""The part of the progress bar in which the modalities train together."""


def own_loss(branches: Tensor, labels: Tensor, multi_label: bool) -> Tensor:
    """The cross-entropy of each branch's scores (n, 2, c), averaged."""
    return class_loss(branches.flatten(0, 1), labels.repeat_interleave(branches.shape[1], dim=0), multi_label)


def joint_loss(branches: Tensor, targets: Tensor, alpha: Tensor, multi_label: bool) -> Tensor:
    """Eq. 7's loss on the combined scores, plus each modality's own, from scores (n, M, 2, c)."""
    labels, present = targets[:, : -len(alpha)], targets[:, -len(alpha) :]
    has = present > 0
    own = own_loss(branches[has], labels[:, None].expand(-1, len(alpha), -1)[has], multi_label)
    combined = combine(branches.mean(dim=2).transpose(0, 1), alpha, present.T)
    return class_loss(combined, labels, multi_label) + own * len(alpha)


def fit_alpha(scores: Tensor, present: Tensor, labels: Labels, multi_label: bool) -> Tensor:
    """The likeliest α (M, c) for some rows' scores (M, n, c).

    These should be validation rows: on training rows, the modality that overfits most would look best.
    A modality that knows nothing of a class scores it flatly, which likelihood hardly minds at any weight,
    so α is drawn towards the paper's: the least-squares weights, here of the modalities' probabilities.
    """
    modalities, rows, classes = scores.shape
    truth = torch.from_numpy(labels).to(scores)
    probabilities = scores.sigmoid() if multi_label else scores.softmax(dim=2)
    published = scores.new_full((modalities, classes), 1 / modalities)
    for _ in range(modalities):
        published = improve_alpha(probabilities, published, present, truth)
    centre = (published + _SMOOTHING).log()

    def alpha_of(point: Tensor) -> Tensor:
        return (centre + point[1:].view_as(centre)).softmax(dim=0).clamp(min=LEAST_ALPHA)

    def cost(values: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        """The first value scales the combined scores, as calibration will."""
        point = torch.from_numpy(values).to(scores).requires_grad_()
        loss = class_loss(point[0] * combine(scores, alpha_of(point), present), truth, multi_label)
        loss = loss + point[1:].square().sum() / rows
        return loss.item(), torch.autograd.grad(loss, point)[0].double().cpu().numpy()

    start = np.append(1.0, np.zeros(centre.numel()))
    found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxfun": 60})
    return alpha_of(torch.from_numpy(found.x).to(scores))


def fit_layered(data: CmtmData) -> CmtmFit:
    """Each modality learns for as long as its own validation rows favour. Then all finish together."""
    job, trainer = data.job, Trainer(data.job)
    width = width_for("fast", job.labels, job.training)
    # As for an MHN, a new network then learns from every row, unless validation took only a few.
    again = len(data.rows) < 8 * len(data.validation)
    finish = _TOGETHER if len(data.modalities) > 1 else 0
    fraction = (1 - finish) / (1 + again) / len(data.modalities)

    def train(modality: ModalityData, rows: Indices, epochs: int | None) -> tuple[Branches, History]:
        network = Branches(modality.columns, len(job.space.classes), data.rank, width)
        network.adapt(job.labels[modality.rows], job.space.multi_label)
        validate = modality.validator(partial(outputs_of, loader=modality.check))
        schedule = schedule_for("fast", len(modality.train), replace(job.training, epochs=epochs), validate)
        loss = partial(own_loss, multi_label=job.space.multi_label)
        return network, trainer.run(network, loss, modality.loader(rows), schedule, fraction)

    fits = [train(m, m.train, job.training.epochs) for m in data.modalities]
    networks, histories = [network for network, _ in fits], [history for _, history in fits]
    # Validation rows can speak for a model only until it has trained on them.
    alpha = data.restricted(fit_alpha(*data.checked_scores(networks), job.space.multi_label))
    validated = data.validate(networks, alpha)
    if again:
        networks = [train(m, m.rows, o.epochs)[0] for m, o in zip(data.modalities, histories, strict=True)]
    if finish:
        # Briefly and gently, since the modality that was quickest to learn is also quickest to overfit.
        epochs = math.ceil(min(history.epochs for history in histories) / 4)
        schedule = schedule_for("fast", len(data.rows), replace(job.training, epochs=epochs))
        gentler = replace(schedule, rate=lambda elapsed: schedule.rate(elapsed) / 3)
        loss = partial(joint_loss, alpha=alpha, multi_label=job.space.multi_label)
        trainer.run(data.stacked(networks), loss, data.loader(data.rows), gentler, finish)
    longest = max(histories, key=lambda history: history.epochs)
    return replace(validated, networks=networks, history=longest)
