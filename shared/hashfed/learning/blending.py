"""The default recipe's last step: a kernel classifier beside each network, since they err differently."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hashfed.learning.kernels.classifier import KernelClassifier, fit_kernel, most_rows
from hashfed.learning.kernels.ridge import sample
from hashfed.learning.matrices import modalities_present, present
from hashfed.learning.mhn import MhnModel, mean_over_modalities
from hashfed.learning.modality import Trial
from hashfed.learning.model import Job, Modalities, Model, nest, unnest
from hashfed.learning.report import TrainingReport
from hashfed.learning.validation import as_probabilities
from hashfed.space.labels import Labels
from hashfed.storage import Arrays

_MOST_CLASSES = 500
_LEAST_WEIGHT = 0.15
"""A kernel classifier that would count for less is not worth its time and space."""
_PRIOR_STRENGTH = 3


@dataclass(frozen=True)
class Blend:
    """A kernel classifier for the `classes` that its rows had, and its weight beside the network."""

    classifier: KernelClassifier
    classes: Labels
    weight: float


@dataclass(frozen=True)
class BlendedModel:
    """Only the networks have learned to lack a view, or as CMTM to fuse modalities: such rows are theirs."""

    networks: Model
    blends: Mapping[str, Blend]
    multi_label: bool

    @property
    def held(self) -> Labels:
        return self.networks.held

    def probabilities(self, features: Modalities) -> torch.Tensor:
        if isinstance(self.networks, MhnModel) and len(features) > 1:
            return mean_over_modalities(features, lambda name, views: self.probabilities({name: views}))
        result = self.networks.probabilities(features)
        alone = modalities_present(features).sum(axis=0) == 1
        for name in features.keys() & self.blends.keys():
            blend, views = self.blends[name], features[name]
            rows = np.flatnonzero(alone & np.all([present(view) for view in views], axis=0))
            if len(rows):
                logits = blend.classifier.logits([view[rows] for view in views])
                kernel = torch.from_numpy(_widened(logits, blend.classes, self.multi_label)).to(result)
                result[rows] = result[rows].lerp(kernel, blend.weight)
        return result

    def state(self) -> tuple[dict[str, Any], Arrays]:
        header, arrays = self.networks.state()
        for number, blend in enumerate(self.blends.values()):
            arrays |= nest(f"blend{number}", blend.classifier.arrays() | {"classes": blend.classes})
        blends = [[name, len(b.classifier.scalings), b.weight] for name, b in self.blends.items()]
        return header | {"blends": blends}, arrays


def restore_blends(networks: Model, header: Mapping[str, Any], arrays: Arrays, multi_label: bool) -> Model:
    """The model that `BlendedModel.state` described, or the networks if they were stored alone."""
    blends = {}
    for number, (name, views, weight) in enumerate(header.get("blends", ())):
        own = unnest(f"blend{number}", arrays)
        blends[name] = Blend(KernelClassifier.restore(own, views), own["classes"], weight)
    return BlendedModel(networks, blends, multi_label) if blends else networks


def _widened(logits: NDArray[Any], classes: Labels, multi_label: bool) -> NDArray[np.float32]:
    probabilities = np.zeros((len(logits), len(classes)), np.float32)
    probabilities[:, classes] = as_probabilities(logits, multi_label)
    return probabilities


def blended(
    job: Job, networks: Model, report: TrainingReport, trials: Mapping[str, Trial]
) -> tuple[Model, TrainingReport, dict[str, Trial]]:
    """The networks with a kernel classifier for each modality where validation rows favour one."""
    blends, revised, used, multi_label = {}, {}, 0, job.space.multi_label
    has_label = job.labels.any(axis=1)
    for name, trial in trials.items():
        views, probabilities = job.features[name], trial.probabilities.copy()
        whole = np.all([present(view) for view in views], axis=0)
        # The validation rows come first, since they have to be among the rows that are left out in turn.
        most, checked = most_rows(views, trial.scalings), np.flatnonzero(whole[trial.rows])
        checked = sample(checked, most // 4)
        others = np.setdiff1d(np.flatnonzero(whole & has_label), trial.rows[checked])
        rows = np.append(trial.rows[checked], sample(others, most - len(checked)))
        labels = job.labels[rows]
        classes = np.asarray(labels.any(axis=0))
        # A network that has seen several times as many rows is better left alone.
        if 2 <= classes.sum() <= _MOST_CLASSES and len(others) <= 2 * most:
            unlabelled = np.flatnonzero(whole & ~has_label)
            fit = fit_kernel(views, trial.scalings, rows, labels[:, classes], unlabelled, multi_label)
            # The least-squares weight, drawn towards what is usual. Unlabelled rows teach only the kernel.
            usual = 0.5 if not fit.unlabelled else 0.6 if len(checked) else 0.85
            change = _widened(fit.left_out[: len(checked)], classes, multi_label) - probabilities[checked]
            gain = np.sum(change * (labels[: len(checked)] - probabilities[checked]))
            weight = float((gain + usual * _PRIOR_STRENGTH) / (np.sum(change**2) + _PRIOR_STRENGTH))
            # The comparison flatters the kernel: the trial network had only four fifths of the rows.
            weight = min(weight, 0.9 if fit.unlabelled else 0.6)
            if weight >= _LEAST_WEIGHT:
                blends[name], used = Blend(fit.classifier, classes, weight), max(used, fit.unlabelled)
                probabilities[checked] += weight * change
        revised[name] = replace(trial, probabilities=probabilities)
    weights = {name: blend.weight for name, blend in blends.items()}
    report = replace(report, kernel_weights=weights, unlabelled_used=used)
    return BlendedModel(networks, blends, multi_label) if blends else networks, report, revised
