"""One modality's rows in a fit: those that train, and those that validate and calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.calibration import Calibration
from hashfed.learning.loader import Loader
from hashfed.learning.loop import Validator
from hashfed.learning.matrices import any_present
from hashfed.learning.model import Job
from hashfed.learning.scaling import Scaling
from hashfed.learning.tuning import best_scaling
from hashfed.learning.validation import brier, split
from hashfed.storage import Indices

LEAST_VALIDATION = 10


@dataclass(frozen=True)
class Trial:
    """A modality's calibration, and what its validation `rows`, if it has any, got before they trained."""

    scalings: Sequence[Scaling]
    calibration: Calibration
    rows: Indices
    probabilities: NDArray[Any]


class ModalityData:
    """The labelled rows that have a modality. Those in `held_out` validate, or else a fifth of each class.

    With too few to hold any out, all of them train, and they calibrate as well. So they do when `raw`, which
    is the paper's recipe: it takes the features as they are.
    """

    def __init__(self, job: Job, name: str, held_out: Indices | None = None, raw: bool = False) -> None:
        self.job, self.views, self._multi_label = job, job.features[name], job.space.multi_label
        self.columns = [view.shape[1] for view in self.views]
        self.labels = labels = job.labels & any_present(self.views)[:, None]
        self.rows, self.held = np.flatnonzero(labels.any(axis=1)), np.asarray(labels.any(axis=0))
        if not len(self.rows):
            raise HashfedError(f"features: no labelled row has {name!r}. Label some, or leave it out.")
        self.validation = np.intersect1d(
            self.rows, split(labels, job.seed)[1] if held_out is None else held_out
        )
        if raw or not LEAST_VALIDATION <= len(self.validation) < len(self.rows) / 2:
            self.validation = self.validation[:0]
        self.train = np.setdiff1d(self.rows, self.validation)
        self.scalings = [
            Scaling.identity(view) if raw else best_scaling(view, labels, self.rows, self._multi_label)
            for view in self.views
        ]
        sample = self.rows[:: 1 + len(self.rows) // 5000]
        self.check = self.loader(self.validation if len(self.validation) else sample)
        self.truth = labels[self.check.rows]

    def loader(self, rows: Indices) -> Loader:
        return Loader(self.views, self.scalings, self.labels, rows, self.job.device)

    def trial(self, scores: Tensor) -> Trial:
        """From the class scores of the rows of `check`."""
        calibration = Calibration.fit(scores, self.truth, self.held, self._multi_label)
        probabilities = calibration(scores.detach()).cpu().numpy()
        return Trial(self.scalings, calibration, self.validation, probabilities[: len(self.validation)])

    def validator(self, scores: Callable[[nn.Module], Tensor]) -> Validator | None:
        """The Brier score of a network's `scores` for the validation rows, once calibrated."""
        if not len(self.validation):
            return None
        return lambda network: brier(self.trial(scores(network)).probabilities, self.truth)
