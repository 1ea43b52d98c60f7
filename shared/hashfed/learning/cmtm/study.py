"""What both recipes share: the rows of each modality, and what validation rows say of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.calibration import Calibration
from hashfed.learning.cmtm.factors import combine
from hashfed.learning.feed import Feed
from hashfed.learning.fitting import LEAST_VALIDATION
from hashfed.learning.loop import outputs_of
from hashfed.learning.matrices import all_views, present
from hashfed.learning.model import Features, Job, Labels, Rows
from hashfed.learning.tuning import best_scaling
from hashfed.learning.validation import Assessment, assess, brier, split

_RANK = 20


def modalities_present(features: Features) -> Labels:
    """(M, n): whether each row has any view of each modality."""
    return np.array([np.any([present(view) for view in views], axis=0) for views in features.values()])


@dataclass(frozen=True)
class Finding:
    """How one modality's network fares."""

    calibration: Calibration
    assessment: Assessment = field(default_factory=lambda: Assessment(None, None, {}))
    view_gains: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    alone: list[Finding]
    together: Calibration


@dataclass(frozen=True)
class Trained:
    networks: Sequence[nn.Module]
    """For each modality, from its scaled views to class scores (n, c)."""
    alpha: Tensor
    findings: Findings
    losses: list[float]
    epochs: int
    penalties: dict[str, float] = field(default_factory=dict)


class Modality:
    """One modality's views, on the labelled rows that have it."""

    def __init__(self, job: Job, name: str, train: Rows, validation: Rows) -> None:
        self.job, self.views = job, job.features[name]
        self.rows = np.union1d(train, validation)
        for number, view in enumerate(self.views, 1):
            if not present(view)[self.rows].any():
                raise HashfedError(
                    f"features: view {number} of {name!r} is missing from every labelled row. "
                    "Label some rows that have it, or leave it out."
                )
        # With too few rows to hold any out, all of them train, and they calibrate as well.
        enough = len(train) > len(validation) >= LEAST_VALIDATION
        self.train, self.validation = (train, validation) if enough else (self.rows, validation[:0])
        self.held = np.asarray(job.labels[self.rows].any(axis=0))
        self.scalings = [best_scaling(view, job.labels, self.rows, job.multi_label) for view in self.views]
        self._check = self.feed(self.validation if len(self.validation) else self.train)
        self._truth = job.labels[self._check.rows]

    def feed(self, rows: Rows) -> Feed:
        return Feed(self.views, self.scalings, self.job.labels, rows, self.job.device)

    def error(self, network: nn.Module) -> float:
        """The Brier score, once calibrated."""
        scores = outputs_of(network, self._check)
        return brier(self._calibration(scores)(scores).cpu().numpy(), self._truth)

    @torch.no_grad()
    def examine(self, network: nn.Module) -> Finding:
        """A view's gain is how far the validation score falls when that view goes missing."""
        calibration = self._calibration(outputs_of(network, self._check))
        if not len(self.validation):
            return Finding(calibration)

        def assessed(without: int | None) -> Assessment:
            scores = [
                network([x * (number != without) for number, x in enumerate(views)])
                for views, _ in self._check.batches(1024)
            ]
            return assess(calibration(torch.cat(scores)).cpu().numpy(), self._truth, self.job.classes)

        whole = assessed(None)
        if whole.score is None:
            return Finding(calibration)
        gains = [whole.score - (assessed(number).score or 0) for number in range(len(self.views))]
        return Finding(calibration, whole, gains)

    def _calibration(self, scores: Tensor) -> Calibration:
        return Calibration.fit(scores, self._truth, self.held, self.job.multi_label)


class Together(nn.Module):
    """From the views of every modality, in one list, to each modality's scores (n, M, c)."""

    def __init__(self, networks: Sequence[nn.Module], features: Features) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self._counts = [len(views) for views in features.values()]

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        remaining = iter(views)
        pairs = zip(self.networks, self._counts, strict=True)
        return torch.stack([network([next(remaining) for _ in range(n)]) for network, n in pairs], dim=1)


class Study:
    """One split of the rows serves every modality, so that no validation row has trained any of them."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.rank = _RANK if job.training.rank is None else job.training.rank
        self.present = modalities_present(job.features)
        self.train, self.validation = split(job.labels, job.seed)
        self.rows = np.union1d(self.train, self.validation)
        if len(self.validation) < LEAST_VALIDATION:
            self.train, self.validation = self.rows, self.validation[:0]
        self.modalities = [
            Modality(job, name, self.train[has[self.train]], self.validation[has[self.validation]])
            for name, has in zip(job.features, self.present, strict=True)
        ]

    def feed(self, rows: Rows) -> Feed:
        """Every view. The labels are followed by a column for each modality: whether the row has it."""
        scalings = [scaling for modality in self.modalities for scaling in modality.scalings]
        labels = np.hstack([self.job.labels, self.present.T])
        return Feed(all_views(self.job.features), scalings, labels, rows, self.job.device)

    def checked_scores(self, networks: Sequence[nn.Module]) -> tuple[Tensor, Tensor, Labels]:
        """Scores (M, n, c), presence (M, n) and labels of the validation rows, or else the training rows."""
        rows = self.validation if len(self.validation) else self.train
        scores = outputs_of(Together(networks, self.job.features), self.feed(rows)).transpose(0, 1)
        return scores, torch.from_numpy(self.present[:, rows]).to(scores), self.job.labels[rows]

    def trusted(self, alpha: Tensor) -> Tensor:
        """α (M, c), with next to no weight for a modality in a class that it has never seen."""
        held = torch.from_numpy(np.array([modality.held for modality in self.modalities])).to(alpha)
        weights = alpha * (held + 1e-9)
        return weights / weights.sum(dim=0)

    def examine(self, networks: Sequence[nn.Module], alpha: Tensor) -> Findings:
        alone = [m.examine(network) for m, network in zip(self.modalities, networks, strict=True)]
        scores, has, labels = self.checked_scores(networks)
        held = np.asarray(self.job.labels.any(axis=0))
        together = Calibration.fit(combine(scores, alpha, has), labels, held, self.job.multi_label)
        return Findings(alone, together)
