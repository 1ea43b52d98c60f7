"""The multiview hashing network (DCHN eq. 10 to 15): one for each modality, trained alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.calibration import Calibration
from hashfed.learning.loader import as_inputs
from hashfed.learning.loop import set_weights, weights_of
from hashfed.learning.losses import class_loss, likelihood_loss, mhn_loss
from hashfed.learning.matrices import modalities_present
from hashfed.learning.model import Modalities, View, nest, unnest
from hashfed.learning.networks import FastNetwork, OwnNetwork, PaperNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.scaling import Scaling, restore_scalings, scaling_arrays
from hashfed.space.labels import Labels
from hashfed.storage import Arrays


class HashingNetwork(nn.Module):
    """A recipe's network, with how it scores classes and its loss.

    The output is g (n, L), except under plain `fast`, which gives class scores and leaves g = W·p implied.
    """

    w: Tensor

    def __init__(self, recipe: Recipe, columns: Sequence[int], w: Tensor, width: int) -> None:
        super().__init__()
        bits, classes = w.shape
        self.recipe, self.width = recipe, width
        self.gives_g = recipe != Recipe()
        self.register_buffer("w", w, persistent=False)
        self.body: nn.Module
        if recipe.network is not None:
            self.body = OwnNetwork(recipe.network(sum(columns), bits), bits)
        elif recipe.base == "fast":
            self.body = FastNetwork(columns, bits if self.gives_g else classes, width)
        else:
            self.body = PaperNetwork(columns, bits, width)
        self.classifier = nn.Linear(bits, classes) if recipe.base == "softmax" else None

    def adapt(self, labels: Labels, multi_label: bool) -> None:
        if isinstance(self.body, FastNetwork):
            self.body.adapt(labels, multi_label, scores_classes=not self.gives_g)

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        outputs: Tensor = self.body(views)
        return outputs

    def scores(self, outputs: Tensor) -> Tensor:
        """Class scores (n, c), not yet calibrated."""
        if self.classifier is not None:
            scores: Tensor = self.classifier(outputs)
            return scores
        return outputs @ self.w if self.gives_g else outputs

    def loss(self, outputs: Tensor, labels: Tensor, multi_label: bool, beta: float) -> Tensor:
        if self.recipe.loss is not None:
            return checked_loss(self.recipe.loss(outputs, labels, self.w), outputs)
        if self.recipe.base == "paper":
            return mhn_loss(outputs, labels, self.w, beta)
        loss = class_loss(self.scores(outputs), labels, multi_label)
        if not beta:
            return loss
        if not self.gives_g:
            outputs = (outputs.sigmoid() if multi_label else outputs.softmax(dim=1)) @ self.w.T
        return beta * likelihood_loss(outputs, labels, self.w) + (1 - beta) * loss


def checked_loss(loss: object, outputs: Tensor) -> Tensor:
    if not isinstance(loss, Tensor) or loss.ndim or (outputs.requires_grad and not loss.requires_grad):
        raise HashfedError("recipe: the loss must be a tensor of one number, computed from the outputs.")
    return loss


@dataclass(frozen=True)
class Mhn:
    """One modality's trained networks, on its concatenated views. Their outputs are averaged."""

    scalings: Sequence[Scaling]
    networks: Sequence[HashingNetwork]
    calibration: Calibration

    def outputs(self, views: Sequence[View]) -> Tensor:
        inputs = as_inputs(views, self.scalings, self.networks[0].w.device)
        return torch.stack([network(inputs) for network in self.networks]).mean(dim=0)

    def probabilities(self, views: Sequence[View]) -> Tensor:
        return self.calibration(self.networks[0].scores(self.outputs(views)))

    def arrays(self) -> Arrays:
        arrays = nest("calibration", vars(self.calibration))
        for number, network in enumerate(self.networks):
            arrays |= nest(f"network{number}", weights_of(network))
        return arrays | scaling_arrays(self.scalings)


@dataclass(frozen=True)
class MhnModel:
    """An MHN for each modality. A row that has several modalities gets the mean of theirs."""

    mhns: Mapping[str, Mhn]

    @property
    def held(self) -> Labels:
        return np.asarray(np.any([mhn.calibration.held for mhn in self.mhns.values()], axis=0))

    @property
    def gives_g(self) -> bool:
        return all(mhn.networks[0].gives_g for mhn in self.mhns.values())

    def probabilities(self, features: Modalities) -> Tensor:
        return mean_over_modalities(features, lambda name, views: self.mhns[name].probabilities(views))

    def outputs(self, features: Modalities) -> Tensor:
        return mean_over_modalities(features, lambda name, views: self.mhns[name].outputs(views))

    def state(self) -> tuple[dict[str, Any], Arrays]:
        parts = []
        arrays: Arrays = {}
        for number, (name, mhn) in enumerate(self.mhns.items()):
            widths = [network.width for network in mhn.networks]
            parts.append({"modality": name, "views": len(mhn.scalings), "widths": widths})
            arrays |= nest(str(number), mhn.arrays())
        return {"mhns": parts}, arrays

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Arrays, recipe: Recipe, w: Tensor) -> "MhnModel":
        """The model that `state` described, on W's device."""
        mhns = {}
        for number, part in enumerate(header["mhns"]):
            own = unnest(str(number), arrays)
            scalings = restore_scalings(own, part["views"])
            columns = [len(scaling.scale) for scaling in scalings]
            networks = [HashingNetwork(recipe, columns, w, width) for width in part["widths"]]
            for member, network in enumerate(networks):
                set_weights(network.to(w.device).eval(), unnest(f"network{member}", own))
            mhns[part["modality"]] = Mhn(scalings, networks, Calibration(**unnest("calibration", own)))
        return cls(mhns)


def mean_over_modalities(features: Modalities, values_of: Callable[[str, Sequence[View]], Tensor]) -> Tensor:
    """The mean of each modality's values, over the modalities that each row has."""
    values = [values_of(name, views) for name, views in features.items()]
    if len(values) == 1:
        return values[0]
    has = modalities_present(features)
    weights = torch.from_numpy(has / has.sum(axis=0)).to(values[0])
    return (weights[:, :, None] * torch.stack(values)).sum(dim=0)
