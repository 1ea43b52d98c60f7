"""The networks of an MHN. Each takes a list of scaled views of the same rows."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hashfed.errors import HashfedError
from hashfed.space.labels import Labels

_MOST_WEIGHTS = 2**29
_MAPPED_WEIGHTS = 2**23
"""From this size, 32 MB, the C library gives every tensor pages of its own."""


class _KeptGradient(torch.autograd.Function):
    """total + rows @ weights, with the weights' gradient written to the same memory at every step.

    A CPU otherwise maps fresh pages for a large gradient each time, which takes as long as computing it.
    """

    @staticmethod
    def forward(ctx: Any, total: Tensor, rows: Tensor, weights: Tensor, memory: list[Tensor]) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.memory = memory
        return torch.addmm(total, rows, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights = ctx.saved_tensors
        if not ctx.memory:
            ctx.memory.append(torch.empty_like(weights))
        to_rows = gradient @ weights.T if ctx.needs_input_grad[1] else None
        return gradient, to_rows, torch.mm(rows.t(), gradient, out=ctx.memory[0]), None


class Layer(nn.Module):
    """A linear layer on concatenated views, any of which may be sparse."""

    def __init__(self, columns: Sequence[int], width: int) -> None:
        super().__init__()
        if sum(columns) * width > _MOST_WEIGHTS:
            raise HashfedError(
                f"features: {sum(columns):,} columns by {width:,} units is more than {_MOST_WEIGHTS:,} "
                "weights. Keep fewer columns, or lower training.width."
            )
        bound = sum(columns) ** -0.5
        self.weights = nn.ParameterList(torch.empty(n, width).uniform_(-bound, bound) for n in columns)
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))
        self._memory: list[list[Tensor]] = [[] for _ in columns]

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        total: Tensor = self.bias
        for number, (view, memory) in enumerate(zip(views, self._memory, strict=True)):
            weights = self.weights[number]
            if self.training and weights.is_cpu and weights.numel() >= _MAPPED_WEIGHTS:
                total = _KeptGradient.apply(total, view, weights, memory)  # type: ignore[no-untyped-call]
            else:
                memory.clear()
                total = torch.addmm(total, view, weights)
        return total


class FastNetwork(nn.Module):
    """Two small hidden layers with dropout."""

    def __init__(self, columns: Sequence[int], outputs: int, width: int) -> None:
        super().__init__()
        self.first = Layer(columns, width)
        self.second = Layer([width], width)
        self.last = nn.Linear(width, outputs)
        self.dropout = 0.4

    def adapt(self, labels: Labels, multi_label: bool, scores_classes: bool = True) -> None:
        """Fit the dropout to the count of rows, and the first class scores to the classes' priors."""
        rows = labels.any(axis=1).sum()
        self.dropout = float(0.45 * min(1, 4000 / rows) ** 0.35)
        if scores_classes:
            priors = torch.from_numpy((labels.sum(axis=0) + 0.5) / (rows + 1))
            self.last.bias.data.copy_(priors.logit() if multi_label else priors.log())

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        outputs: Tensor = self.last(self._activate(self.second([self._activate(self.first(views))])))
        return outputs

    def _activate(self, hidden: Tensor) -> Tensor:
        if not self.training:
            return hidden.relu_()
        # One random byte a unit: torch's dropout draws a number for each, which would be 40% of a step.
        draws = hidden.new_empty(len(hidden), -(-hidden.shape[1] // 8), dtype=torch.int64)
        units = draws.random_(-(2**63), None).view(torch.uint8)[:, : hidden.shape[1]]
        dropped = round(256 * self.dropout)
        return hidden.relu_() * units.to(hidden.dtype).ge_(dropped).mul_(256 / (256 - dropped))


class PaperNetwork(nn.Module):
    """DCHN's three layers, with the output g scaled to unit length."""

    def __init__(self, columns: Sequence[int], outputs: int, width: int) -> None:
        super().__init__()
        self.first = Layer(columns, width)
        self.second = Layer([width], width)
        self.last = nn.Linear(width, outputs)

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        return functional.normalize(self.last(self.second([self.first(views).relu_()]).relu_()).float())


class StackedNetworks(nn.Module):
    """From the views of every modality, in one list, to each modality's outputs (n, M, ...)."""

    def __init__(self, networks: Iterable[nn.Module], view_counts: Iterable[int]) -> None:
        super().__init__()
        self.modalities, self._view_counts = nn.ModuleList(networks), list(view_counts)

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        left = iter(views)
        pairs = zip(self.modalities, self._view_counts, strict=True)
        return torch.stack([network(list(islice(left, count))) for network, count in pairs], dim=1)


class OwnNetwork(nn.Module):
    """A researcher's network, which is given one dense batch."""

    def __init__(self, network: nn.Module, outputs: int) -> None:
        super().__init__()
        self.network, self.outputs = network, outputs

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        outputs: Tensor = self.network(torch.cat([view.to_dense() for view in views], dim=1))
        if outputs.shape != (len(views[0]), self.outputs):
            raise HashfedError(
                f"recipe: the network gave shape {tuple(outputs.shape)} for {len(views[0])} rows. "
                f"It must give {self.outputs} values a row, one for each bit."
            )
        return outputs
