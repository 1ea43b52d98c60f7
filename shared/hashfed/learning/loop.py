"""The training loop, for any network and loss."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from hashfed.errors import HashfedError
from hashfed.learning.devices import seed_torch, trains_in_bf16
from hashfed.learning.feed import Feed, batch_slices
from hashfed.learning.model import Job, nest, unnest
from hashfed.storage import Arrays

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a network's outputs and the float labels (n, c) to one number."""
Judge = Callable[[nn.Module], float]
"""A network's error on validation rows: finite, and not negative."""
_LEAST_GAIN = 0.001


@dataclass(frozen=True, kw_only=True)
class Plan:
    epochs: int
    batch_size: int
    rate: Callable[[float], float]
    """The learning rate after so many epochs."""
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0
    average: float = 0.0
    """Above zero, the result is a running mean of the weights over about this last share of the steps."""
    patience: int = 5
    """With a judge: stop after this many epochs without gain, or half as many as led to the best."""
    least: int = 1
    """With a judge: the first epoch that it sees."""


@dataclass
class Outcome:
    epochs: int = 0
    """The epochs behind the weights that were kept."""
    error: float = math.inf
    losses: list[float] = field(default_factory=list)


def weights_of(network: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def set_weights(network: nn.Module, weights: Arrays) -> None:
    network.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})


@torch.no_grad()
def outputs_of(network: nn.Module, feed: Feed) -> Tensor:
    """The network's outputs for every row of a feed that is not empty, in order."""
    network.eval()
    outputs = torch.cat([network(inputs) for inputs, _ in feed.batches(1024)])
    if not outputs.isfinite().all():
        raise HashfedError(
            "Training stopped: the network's outputs are no longer finite. Lower training.learning_rate."
        )
    return outputs


class _Run:
    """A network under AdamW. The optimiser classes are passed over: they take a second to import dynamo."""

    def __init__(self, network: nn.Module, plan: Plan) -> None:
        self.network, self.plan = network, plan
        self.result = copy.deepcopy(network) if plan.average else network
        self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.counts = [torch.zeros((), device=p.device) for p in self.parameters]
        self._pairs = list(zip(self.result.state_dict().values(), network.state_dict().values(), strict=True))

    def step(self, loss: Tensor, rate: float, number: int) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            adamw(
                self.parameters,
                # The fused kernel reads raw memory, so each gradient must be laid out like its parameter.
                [gradient.contiguous() for gradient in gradients],
                self.means,
                self.squares,
                [],
                self.counts,
                fused=True,
                amsgrad=False,
                beta1=self.plan.betas[0],
                beta2=self.plan.betas[1],
                lr=rate,
                weight_decay=self.plan.weight_decay,
                eps=1e-8,
                maximize=False,
            )
            if self.plan.average:
                share = 1 / (1 + self.plan.average * number)
                for mean, latest in self._pairs:
                    if mean.is_floating_point():
                        mean.lerp_(latest, share)

    def tensors(self) -> dict[str, Tensor]:
        """Everything that a step changes."""
        modules = [self.network, self.result] if self.plan.average else [self.network]
        state = [value for module in modules for value in module.state_dict().values()]
        return {str(k): value for k, value in enumerate([*state, *self.means, *self.squares, *self.counts])}


class Trainer:
    """Runs the trainings that make up one fit. After a kill, the same calls pick up from the checkpoint."""

    def __init__(self, job: Job) -> None:
        self._job = job
        header, self._saved = job.checkpoint.load() or ({"outcomes": []}, {})
        self._outcomes = [Outcome(**outcome) for outcome in header["outcomes"]]
        self._interrupted = len(self._outcomes) - 1
        self._number = -1
        self._done = 0.0

    def run(
        self, network: nn.Module, loss: Loss, feed: Feed, plan: Plan, share: float, judge: Judge | None = None
    ) -> Outcome:
        """Train `network`, which takes a list of views. With a judge, it is left at its best epoch.

        `share` is this training's part of the progress bar.
        """
        self._number += 1
        if self._number >= len(self._outcomes):
            self._outcomes.append(Outcome())
        network.to(self._job.device)
        if self._number >= self._interrupted:
            self._train(_Run(network, plan), loss, feed, share, judge)
        set_weights(network, unnest(f"kept{self._number}", self._saved))
        network.eval()
        self._done += share
        self._seed()
        return self._outcomes[self._number]

    def _seed(self, *place: int) -> np.random.Generator:
        """Chance depends only on the place in the fit, so a checkpoint needs no generator's state."""
        generator = np.random.default_rng([self._job.seed, self._number, len(place), *place])
        seed_torch(int(generator.integers(2**62)), self._job.device)
        return generator

    def _train(self, run: _Run, loss: Loss, feed: Feed, share: float, judge: Judge | None) -> None:
        outcome, plan, kept = self._outcomes[self._number], run.plan, f"kept{self._number}"
        if self._number == self._interrupted:
            for name, tensor in run.tensors().items():
                tensor.copy_(torch.from_numpy(self._saved.pop(f"run/{name}")))
        while (epoch := len(outcome.losses)) < plan.epochs:
            if judge and epoch - outcome.epochs >= max(plan.patience, outcome.epochs // 2):
                break
            outcome.losses.append(self._epoch(run, loss, feed, epoch, share))
            if judge is None or epoch + 1 < min(plan.least, plan.epochs):
                outcome.epochs = epoch + 1
            elif (error := judge(run.result)) < outcome.error * (1 - _LEAST_GAIN):
                outcome.epochs, outcome.error = epoch + 1, error
                self._saved |= nest(kept, weights_of(run.result))
            if self._job.checkpoint.due():
                state = nest("run", {name: tensor.cpu().numpy() for name, tensor in run.tensors().items()})
                self._job.checkpoint.save(
                    {"outcomes": list(map(asdict, self._outcomes))}, self._saved | state
                )
        if judge is None:
            self._saved |= nest(kept, weights_of(run.result))

    def _epoch(self, run: _Run, loss: Loss, feed: Feed, epoch: int, share: float) -> float:
        plan, device = run.plan, self._job.device
        steps = len(batch_slices(len(feed), plan.batch_size))
        bf16 = trains_in_bf16(device)
        total = torch.zeros((), device=device)
        run.network.train()
        for step, (inputs, labels) in enumerate(feed.batches(plan.batch_size, self._seed(epoch))):
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                outputs = run.network(inputs)
            value = loss(outputs.float(), labels)
            elapsed = epoch + (step + 1) / steps
            run.step(value, plan.rate(elapsed), epoch * steps + step)
            total += value.detach()
            if step % 16 == 0:
                self._job.progress(self._done + share * elapsed / plan.epochs)
        # Reading the total is the only time that the host waits for the device.
        mean = total.item() / steps
        if not math.isfinite(mean):
            raise _not_finite(mean, epoch, plan)
        return mean


def _not_finite(loss: float, epoch: int, plan: Plan) -> HashfedError:
    return HashfedError(
        f"Training stopped: the loss became {loss} in epoch {epoch + 1}. The features are finite, so either "
        f"the learning rate ({plan.rate(epoch + 1):g}) is too high or the recipe's loss overflows. "
        "Lower training.learning_rate, or check the recipe."
    )
