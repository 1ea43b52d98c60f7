"""What both recipes need: the rows of each modality, and what validation rows say of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.calibration import Calibration
from hashfed.learning.cmtm.factors import combine
from hashfed.learning.joint import joint_loader
from hashfed.learning.loader import Loader
from hashfed.learning.loop import History, outputs_of
from hashfed.learning.matrices import modalities_present, present
from hashfed.learning.modality import LEAST_VALIDATION, ModalityData, Trial
from hashfed.learning.model import Job
from hashfed.learning.networks import StackedNetworks
from hashfed.learning.validation import assess, split
from hashfed.space.labels import Labels
from hashfed.storage import Indices

_RANK = 20


@dataclass(frozen=True)
class CmtmFit:
    networks: Sequence[nn.Module]
    """For each modality, from its scaled views to class scores (n, c)."""
    alpha: Tensor
    trials: list[Trial]
    view_gains: list[list[float]]
    """How far each modality's validation score falls when each of its views goes missing."""
    together: Calibration
    history: History = field(default_factory=History)
    penalties: dict[str, float] = field(default_factory=dict)


@torch.no_grad()
def _view_gains(data: ModalityData, network: nn.Module, trial: Trial) -> list[float]:
    classes = data.job.space.classes
    whole, gains = assess(trial.probabilities, data.labels[trial.rows], classes).score, []
    if whole is None:
        return []
    for lost in range(len(data.views)):
        batches = ([x * (k != lost) for k, x in enumerate(views)] for views, _ in data.check.batches(1024))
        probabilities = trial.calibration(torch.cat([network(views) for views in batches])).cpu().numpy()
        gains.append(whole - (assess(probabilities, data.truth, classes).score or 0))
    return gains


class CmtmData:
    """One split of the rows serves every modality, so that no validation row has trained any of them."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.rank = _RANK if job.training.rank is None else job.training.rank
        self.present = modalities_present(job.features)
        self.train, self.validation = split(job.labels, job.seed)
        self.rows = np.union1d(self.train, self.validation)
        if len(self.validation) < LEAST_VALIDATION:
            self.train, self.validation = self.rows, self.validation[:0]
        for name, views in job.features.items():
            for number, view in enumerate(views, 1):
                if not present(view)[self.rows].any():
                    raise HashfedError(
                        f"features: view {number} of {name!r} is missing from every labelled row. "
                        "Label some rows that have it, or leave it out."
                    )
        self.modalities = [ModalityData(job, name, self.validation) for name in job.features]

    def loader(self, rows: Indices) -> Loader:
        scalings = [scaling for modality in self.modalities for scaling in modality.scalings]
        return joint_loader(self.job.features, scalings, self.job.labels, rows, self.job.device)

    def stacked(self, networks: Sequence[nn.Module]) -> StackedNetworks:
        return StackedNetworks(networks, map(len, self.job.features.values()))

    def checked_scores(self, networks: Sequence[nn.Module]) -> tuple[Tensor, Tensor, Labels]:
        """Scores (M, n, c), presence (M, n) and labels of the validation rows, or else the training rows."""
        rows = self.validation if len(self.validation) else self.train
        scores = outputs_of(self.stacked(networks), self.loader(rows)).transpose(0, 1)
        return scores, torch.from_numpy(self.present[:, rows]).to(scores), self.job.labels[rows]

    def restricted(self, alpha: Tensor) -> Tensor:
        """α (M, c), with next to no weight for a modality in a class that it has never seen."""
        held = torch.from_numpy(np.array([modality.held for modality in self.modalities])).to(alpha)
        weights = alpha * (held + 1e-9)
        return weights / weights.sum(dim=0)

    def validate(self, networks: Sequence[nn.Module], alpha: Tensor) -> CmtmFit:
        """How each modality fares alone, and the calibration of their combined scores."""
        trials = [m.trial(outputs_of(net, m.check)) for m, net in zip(self.modalities, networks, strict=True)]
        gains = list(map(_view_gains, self.modalities, networks, trials))
        scores, has, labels = self.checked_scores(networks)
        held = np.asarray(self.job.labels.any(axis=0))
        together = Calibration.fit(combine(scores, alpha, has), labels, held, self.job.space.multi_label)
        return CmtmFit(networks, alpha, trials, gains, together)
