"""The networks of an MHN. Each takes a list of scaled views of the same rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hashfed.errors import HashfedError

_MOST_WEIGHTS = 2**29


class _InputLayer(nn.Module):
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

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        total: Tensor = self.bias
        for view, weights in zip(views, self.weights.parameters(), strict=True):
            total = torch.addmm(total, view, weights)
        return total


class FastNetwork(nn.Module):
    """Two small hidden layers with dropout."""

    def __init__(self, columns: Sequence[int], outputs: int, width: int = 256, dropout: float = 0.3) -> None:
        super().__init__()
        self.first = _InputLayer(columns, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, outputs)
        self.dropout = dropout

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        hidden = functional.dropout(self.first(views).relu_(), self.dropout, self.training)
        hidden = functional.dropout(self.second(hidden).relu_(), self.dropout, self.training)
        outputs: Tensor = self.last(hidden)
        return outputs


class PaperNetwork(nn.Module):
    """DCHN's three layers, with the output g scaled to unit length."""

    def __init__(self, columns: Sequence[int], outputs: int, width: int = 4096) -> None:
        super().__init__()
        self.first = _InputLayer(columns, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, outputs)

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        return functional.normalize(self.last(self.second(self.first(views).relu_()).relu_()).float())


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
