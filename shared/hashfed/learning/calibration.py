"""Turns class scores of any scale into probabilities that mean the same at every owner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from hashfed.learning.model import Labels
from hashfed.storage import Arrays

_NEWTON_STEPS = 30


@dataclass(frozen=True)
class Calibration:
    """softmax(slope × scores), or for multiple labels sigmoid(slope × scores + offset)."""

    slope: NDArray[np.float64]
    held: Labels
    """The classes that training saw. The others get no probability."""
    offset: NDArray[np.float64] | None = None

    @classmethod
    def fit(cls, scores: torch.Tensor, labels: Labels, held: Labels, multi_label: bool) -> "Calibration":
        """By maximum likelihood on validation rows (temperature scaling; Platt's for multiple labels)."""
        if not len(labels):
            return cls(np.array(1.0), held, np.array(0.0) if multi_label else None)
        values, truth = scores.detach().double().cpu().numpy()[:, held], labels[:, held]
        # Platt's softened targets keep the slope finite when every validation row is right.
        doubt = 0.5 / (len(truth) + 1)
        if multi_label:
            slope, offset = _platt(values, truth + doubt * (1 - 2 * truth) / truth.shape[1])
            return cls(np.array(slope), held, np.array(offset))
        targets = (1 - doubt) * truth / truth.sum(axis=1, keepdims=True) + doubt / truth.shape[1]
        return cls(np.array(_inverse_temperature(values, targets)), held)

    def __call__(self, scores: torch.Tensor) -> torch.Tensor:
        logits = scores.float() * float(self.slope)
        if not self.held.all():
            logits = logits.masked_fill(torch.from_numpy(~self.held).to(scores.device), -torch.inf)
        return logits.softmax(dim=1) if self.offset is None else (logits + float(self.offset)).sigmoid()

    def arrays(self) -> Arrays:
        """`Calibration(**arrays)` rebuilds it."""
        return {name: value for name, value in vars(self).items() if value is not None}


def _inverse_temperature(scores: NDArray[Any], targets: NDArray[Any]) -> float:
    """Newton's method from zero, held inside the bracket that the gradient's signs have shown."""
    wanted = np.sum(scores * targets)
    slope, low, high = 0.0, 0.0, np.inf
    for _ in range(_NEWTON_STEPS):
        weighted = special.softmax(slope * scores, axis=1) * scores
        means = weighted.sum(axis=1)
        gradient, curvature = means.sum() - wanted, np.sum(weighted * scores) - means @ means
        low, high = (slope, high) if gradient < 0 else (low, slope)
        step = -gradient / curvature if curvature > 0 else 0.0
        if high == 0 or abs(step) <= 1e-3 * slope:
            break
        slope = slope + step if low < slope + step < high else (low + high) / 2
    # Scores that tell nothing still keep their order.
    return float(max(slope, 0.01 / max(float(scores.std()), 1e-6)))


def _platt(scores: NDArray[Any], targets: NDArray[Any]) -> tuple[float, float]:
    """Logistic regression on one variable, by Newton's method from zero."""
    centre, spread = scores.mean(), max(float(scores.std()), 1e-6)
    design = np.stack([(scores.ravel() - centre) / spread, np.ones(scores.size)])
    weights = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = special.expit(weights @ design)
        hessian = (design * (fitted * (1 - fitted))) @ design.T + 1e-6 * np.eye(2)
        step = np.linalg.solve(hessian, design @ (targets.ravel() - fitted))
        weights += step
        if np.abs(step).max() < 1e-3:
            break
    slope = max(weights[0], 0.01) / spread
    return float(slope), float(weights[1] - slope * centre)
