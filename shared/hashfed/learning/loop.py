"""The training loop, for any network and loss."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from hashfed.errors import HashfedError
from hashfed.learning.devices import seed_torch, trains_in_bf16
from hashfed.learning.loader import Loader, batch_slices
from hashfed.learning.model import Job, nest, unnest
from hashfed.storage import Arrays

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a network's outputs and the float labels (n, c) to one number."""
Validator = Callable[[nn.Module], float]
"""A network's error on validation rows."""
_MOST_PATIENCE = 16


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int
    batch_size: int
    rate: Callable[[float], float]
    """The learning rate after so many epochs."""
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0
    average: float = 0.0
    """Above zero, the result is a running mean of the weights over about this last fraction of the steps."""
    validate: Validator | None = None
    """With it, the network is left at its best epoch."""
    patience: int = 5
    """Stop after this many epochs without gain, or half as many as led to the best, up to 16."""
    least: int = 1
    """The first epoch that is validated."""


@dataclass
class History:
    epochs: int = 0
    """The epochs behind the weights that were kept."""
    error: float = math.inf
    losses: list[float] = field(default_factory=list)


def _least_gain(error: float, epoch: int) -> float:
    """An error can creep down for hundreds of epochs, or go on halving near zero, to no purpose."""
    return (0.001 if epoch < 40 else 0.01) * max(error, 0.2)


def weights_of(network: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def set_weights(network: nn.Module, weights: Arrays) -> None:
    network.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})


@torch.no_grad()
def outputs_of(network: nn.Module, loader: Loader) -> Tensor:
    """The network's outputs for every row of a loader that is not empty, in order."""
    network.eval()
    outputs = torch.cat([network(inputs) for inputs, _ in loader.batches(1024)])
    if not outputs.isfinite().all():
        raise HashfedError(
            "Training stopped: the network's outputs are no longer finite. Lower training.learning_rate."
        )
    return outputs


class _Optimiser:
    """A network under torch's functional AdamW.

    `torch.optim.AdamW` imports dynamo, which takes over a second in each process: longer than most fits.
    """

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self.network, self.schedule = network, schedule
        self.result = copy.deepcopy(network) if schedule.average else network
        self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.counts = [torch.zeros((), device=p.device) for p in self.parameters]
        self._rest: dict[str, Any] = dict(zip(("beta1", "beta2"), schedule.betas, strict=True), eps=1e-8)
        self._rest.update(weight_decay=schedule.weight_decay, fused=True, amsgrad=False, maximize=False)
        self._pairs = list(zip(self.result.state_dict().values(), network.state_dict().values(), strict=True))

    def step(self, loss: Tensor, rate: float, number: int) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        # The fused kernel reads raw memory, so each gradient must be laid out like its parameter.
        dense = [gradient.contiguous() for gradient in gradients]
        with torch.no_grad():
            adamw(self.parameters, dense, self.means, self.squares, [], self.counts, lr=rate, **self._rest)
            if self.schedule.average:
                part = 1 / (1 + self.schedule.average * number)
                for mean, latest in self._pairs:
                    if mean.is_floating_point():
                        mean.lerp_(latest, part)

    def tensors(self) -> dict[str, Tensor]:
        """Everything that a step changes."""
        modules = [self.network, self.result] if self.schedule.average else [self.network]
        state = [value for module in modules for value in module.state_dict().values()]
        return {str(k): value for k, value in enumerate([*state, *self.means, *self.squares, *self.counts])}


class Trainer:
    """Runs the trainings that make up one fit. After a kill, the same calls pick up from the checkpoint."""

    def __init__(self, job: Job) -> None:
        self._job = job
        header, self._saved = job.checkpoint.load() or ({"outcomes": []}, {})
        self._histories = [History(**history) for history in header["outcomes"]]
        self._interrupted = len(self._histories) - 1
        self._number, self._done = -1, 0.0

    def run(self, network: nn.Module, loss: Loss, loader: Loader, schedule: Schedule, part: float) -> History:
        """Train `network`, which takes a list of views. `part` is its fraction of the progress bar."""
        self._number += 1
        if self._number >= len(self._histories):
            self._histories.append(History())
        network.to(self._job.device)
        if self._number >= self._interrupted:
            self._train(_Optimiser(network, schedule), loss, loader, part)
        set_weights(network, unnest(f"kept{self._number}", self._saved))
        network.eval()
        self._done += part
        self._seed()
        return self._histories[self._number]

    def _seed(self, *place: int) -> np.random.Generator:
        """Chance depends only on the place in the fit, so a checkpoint needs no generator's state."""
        generator = np.random.default_rng([self._job.seed, self._number, len(place), *place])
        seed_torch(int(generator.integers(2**62)), self._job.device)
        return generator

    def _train(self, run: _Optimiser, loss: Loss, loader: Loader, part: float) -> None:
        history, schedule, kept = self._histories[self._number], run.schedule, f"kept{self._number}"
        if self._number == self._interrupted:
            for name, tensor in run.tensors().items():
                tensor.copy_(torch.from_numpy(self._saved.pop(f"run/{name}")))
        while (epoch := len(history.losses)) < schedule.epochs:
            patience = max(schedule.patience, min(history.epochs // 2, _MOST_PATIENCE))
            if schedule.validate and epoch - history.epochs >= patience:
                break
            history.losses.append(self._epoch(run, loss, loader, epoch, part))
            if schedule.validate is None or epoch + 1 < min(schedule.least, schedule.epochs):
                history.epochs = epoch + 1
            elif (error := schedule.validate(run.result)) + _least_gain(error, epoch) < history.error:
                history.epochs, history.error = epoch + 1, error
                self._saved |= nest(kept, weights_of(run.result))
            if self._job.checkpoint.due():
                state = nest("run", {name: tensor.cpu().numpy() for name, tensor in run.tensors().items()})
                header = {"outcomes": list(map(asdict, self._histories))}
                self._job.checkpoint.save(header, self._saved | state)
        if schedule.validate is None:
            self._saved |= nest(kept, weights_of(run.result))

    def _epoch(self, run: _Optimiser, loss: Loss, loader: Loader, epoch: int, part: float) -> float:
        schedule, device = run.schedule, self._job.device
        steps = len(batch_slices(len(loader), schedule.batch_size))
        total, bf16 = torch.zeros((), device=device), trains_in_bf16(device)
        run.network.train()
        for step, (inputs, labels) in enumerate(loader.batches(schedule.batch_size, self._seed(epoch))):
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                outputs = run.network(inputs)
            value = loss(outputs.float(), labels)
            elapsed = epoch + (step + 1) / steps
            run.step(value, schedule.rate(elapsed), epoch * steps + step)
            total += value.detach()
            if step % 16 == 0:
                self._job.progress(self._done + part * elapsed / schedule.epochs)
        # Reading the total is the only time that the host waits for the device.
        mean = total.item() / steps
        if not math.isfinite(mean):
            raise HashfedError(
                f"Training stopped: the loss became {mean} in epoch {epoch + 1}. The features are finite, so "
                f"either the learning rate ({schedule.rate(epoch + 1):g}) is too high or the recipe's loss "
                "overflows. Lower training.learning_rate, or check the recipe."
            )
        return mean
