"""What `Encoder` gives a model to train with, and what it needs from the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from hashfed.learning.checkpoint import Checkpoint
from hashfed.learning.settings import Training
from hashfed.storage import Arrays

Matrix = Any
"""A 2-D numpy array, which may be memory-mapped, or a scipy `csr_array`."""
Features = Mapping[str, Sequence[Matrix]]
"""Each modality's views of the same rows."""
Labels = NDArray[np.bool_]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Job:
    """One fit. An all-False row of `labels` (n, c) is unlabelled, and takes no part."""

    features: Features
    labels: Labels
    classes: tuple[str, ...]
    multi_label: bool
    training: Training
    device: torch.device
    seed: int
    progress: Callable[[float], None]
    checkpoint: Checkpoint


class Model(Protocol):
    def probabilities(self, features: Features) -> torch.Tensor:
        """Class probabilities (n, c) on the model's device, for a few thousand rows of some modalities."""

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """A JSON-safe header and the arrays that rebuild the model."""


def nest(prefix: str, arrays: Arrays) -> Arrays:
    """`arrays` under names that begin with `prefix`, so that several parts can share one file."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
