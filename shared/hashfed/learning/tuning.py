"""The choices that the `fast` recipe makes for itself, from the size of the data and a quick probe."""

import math

import numpy as np
import torch

from hashfed.learning.calibration import Calibration
from hashfed.learning.loop import Schedule, Validator
from hashfed.learning.matrices import present
from hashfed.learning.model import View
from hashfed.learning.scaling import Moments, Scaling
from hashfed.learning.settings import Training
from hashfed.learning.validation import brier
from hashfed.space.labels import Labels
from hashfed.storage import Indices

_WARM_UP_STEPS = 10
_UNVALIDATED_EPOCHS = 30
_PROBE_ROWS = 800
_PROBE_VALUES = 2**23
_PROBE_RIDGE = 0.3


def best_scaling(view: View, labels: Labels, rows: Indices, multi_label: bool) -> Scaling:
    """Whichever scaling lets a kernel probe best predict the labels of a sample of the labelled `rows`."""
    rooted = Moments.of(view, rows)
    candidates = [Scaling.of(rooted, whiten=True)]
    rows = rows[present(view)[rows]]
    size = min(_PROBE_ROWS, _PROBE_VALUES // view.shape[1], len(rows))
    if candidates[0].mean is None or size < 2:
        return candidates[0]
    candidates.append(Scaling.alike(rooted))
    if rooted.root.any():
        candidates.append(Scaling.of(Moments.of(view, rows, roots=False), whiten=True))
    rows = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
    sample, truth = view[rows], labels[rows][:, labels[rows].any(axis=0)]
    return min(candidates, key=lambda each: _probe(torch.from_numpy(each.apply(sample)), truth, multi_label))


def _probe(rows: torch.Tensor, labels: Labels, multi_label: bool) -> float:
    """The leave-one-out Brier score of Gaussian kernel ridge regression, which has a closed form."""
    distances = torch.cdist(rows, rows).square()
    kernel = (-distances / distances.mean().clamp(min=1e-12)).exp() + _PROBE_RIDGE * torch.eye(len(rows))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    targets = torch.from_numpy(labels - labels.mean(axis=0)).float()
    scores = targets - inverse @ targets / inverse.diag()[:, None]
    calibration = Calibration.fit(scores, labels, np.ones(labels.shape[1], bool), multi_label)
    return brier(calibration(scores).numpy(), labels)


def width_for(base: str, labels: Labels, given: Training) -> int:
    if base != "fast":
        return given.width or 4096
    needed = max(len(labels) ** 0.5 / 2, 2 * labels.shape[1])
    return given.width or min(512, max(192, 32 * int(needed // 32)))


def retrainings(epochs: int, rows: int, columns: int) -> int:
    """Networks that overfit early differ most from each other, so averaging gains most, and costs least."""
    return 3 if epochs <= 20 and rows * columns <= 2**22 else 1


def schedule_for(base: str, rows: int, given: Training, validate: Validator | None = None) -> Schedule:
    """Under `fast`, `validate` chooses the length unless that is given."""
    return _fast_schedule(rows, given, validate) if base == "fast" else _paper_schedule(given)


def _paper_schedule(given: Training) -> Schedule:
    rate = given.learning_rate or 1e-4
    return Schedule(
        epochs=given.epochs or 100,
        batch_size=given.batch_size or 64,
        rate=lambda elapsed: rate if elapsed <= 50 else rate / 10,
        betas=(0.5, 0.999),
    )


def _fast_schedule(rows: int, given: Training, validate: Validator | None) -> Schedule:
    """Batches grow and epochs shrink as the rows grow."""
    batch_size = given.batch_size or min(max(16, rows // 8), max(128, rows // 256), 1024)
    steps, rate = math.ceil(rows / batch_size), given.learning_rate or 0.003
    return Schedule(
        epochs=given.epochs or (min(150, max(4, 3_000_000 // rows)) if validate else _UNVALIDATED_EPOCHS),
        batch_size=batch_size,
        rate=lambda elapsed: rate * min(1, elapsed * steps / _WARM_UP_STEPS),
        # Weights fade over about 60 epochs, however many steps that is.
        weight_decay=min(0.3, 1 / (60 * steps * rate)),
        average=0.25,
        validate=None if given.epochs else validate,
        patience=6,
        least=math.ceil(40 / steps),
    )
