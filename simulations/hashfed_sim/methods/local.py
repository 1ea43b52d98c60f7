"""A member's part under a Flower strategy: passes of SGD over its own rows, from the cohort's weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MessageType, MetricRecord, RecordDict

from hashfed.config.cohort import SimulatedCohort
from hashfed.errors import HashfedError
from hashfed.learning.devices import resolve_device, seeded
from hashfed.learning.joint import JointNetwork, joint_loader
from hashfed.learning.model import Modalities
from hashfed.learning.networks import FastNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.scaling import Scaling
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels

TOO_FAST = "Lower cohort.learning_rate, or the strategy's own rate."
_MOMENTUM = 0.9
_WEIGHT_DECAY = 1e-4
_LONGEST_GRADIENT = 10.0
# That of a cohort which trains by sums.
_DROPOUT = 0.35


@dataclass(frozen=True, kw_only=True)
class SharedSettings:
    """What all members train under."""

    cohort: SimulatedCohort
    recipe: Recipe
    beta: float
    space: CodeSpace
    scalings: Mapping[str, Sequence[Scaling]]
    device: str

    def network(self, arrays: ArrayRecord | None = None) -> JointNetwork:
        widths = {name: [len(one.scale) for one in own] for name, own in self.scalings.items()}
        network = JointNetwork(self.recipe, widths, torch.tensor(self.space.w), self.cohort.width)
        for part in network.parts.values():
            if isinstance(part.body, FastNetwork):
                part.body.dropout = _DROPOUT
        if arrays is not None:
            network.load_state_dict(arrays.to_torch_state_dict())
        return network.to(resolve_device(self.device))


@dataclass(frozen=True)
class LocalTraining:
    """Replies as Flower's strategies expect: with the weights, `num-examples`, and the mean loss."""

    shared: SharedSettings
    features: Modalities
    labels: Labels

    def __call__(self, message: Message) -> RecordDict:
        shared, device = self.shared, resolve_device(self.shared.device)
        config: dict[str, Any] = {
            k: v for one in message.content.config_records.values() for k, v in one.items()
        }
        rng = np.random.default_rng(
            [shared.cohort.seed, message.metadata.dst_node_id, config.get("server-round", 0)]
        )
        rows, trains = (
            np.flatnonzero(self.labels.any(axis=1)),
            message.metadata.message_type == MessageType.TRAIN,
        )
        features = {name: self.features[name] for name in shared.scalings}
        scalings = [scaling for own in shared.scalings.values() for scaling in own]
        loader = joint_loader(features, scalings, self.labels, rows, device)
        with seeded(int(rng.integers(2**62)), device):
            network = shared.network(next(iter(message.content.array_records.values()))).train(trains)
            descent, losses = _Descent(network, shared.cohort, config), []
            for _ in range(config.get("local-epochs", shared.cohort.local_epochs) if trains else 1):
                for inputs, targets in loader.batches(shared.cohort.batch_size, rng):
                    loss = network.loss(network(inputs), targets, shared.space.multi_label, shared.beta)
                    losses.append(loss.detach())
                    if trains:
                        descent.step(loss)
        if not math.isfinite(mean := torch.stack(losses).mean().item()):
            raise HashfedError(f"The loss became {mean}. {TOO_FAST}")
        if not trains:
            return RecordDict({"metrics": MetricRecord({"num-examples": len(rows), "eval_loss": mean})})
        metrics = MetricRecord({"num-examples": len(rows), "train_loss": mean})
        return RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics})


class _Descent:
    """SGD with momentum. The rate falls to zero over the second half of the rounds.

    FedProx adds μ/2 ‖w − w₀‖² to the loss (Li et al. 2020, eq. 2), and so μ (w − w₀) to the gradient.
    """

    def __init__(self, network: JointNetwork, cohort: SimulatedCohort, config: Mapping[str, Any]) -> None:
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._starts = [weight.detach().clone() for weight in self._weights]
        self._velocities = [torch.zeros_like(weight) for weight in self._weights]
        left = 1 - (config.get("server-round", 1) - 1) / cohort.rounds
        self._rate = config.get("learning-rate", cohort.learning_rate * min(1, 2 * left))
        self._mu = config.get("proximal-mu", 0)

    def step(self, loss: torch.Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        with torch.no_grad():
            length = float(torch.nn.utils.get_total_norm(gradients))
            part = _LONGEST_GRADIENT / max(length, _LONGEST_GRADIENT)
            for weight, start, velocity, gradient in zip(
                self._weights, self._starts, self._velocities, gradients, strict=True
            ):
                velocity.mul_(_MOMENTUM).add_(gradient, alpha=part).add_(weight, alpha=_WEIGHT_DECAY)
                if self._mu:
                    velocity.add_(weight - start, alpha=self._mu)
                weight.sub_(velocity, alpha=self._rate)
