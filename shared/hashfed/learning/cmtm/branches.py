"""The default recipe's network for one modality."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hashfed.learning.cmtm.factors import Factors
from hashfed.learning.networks import FastNetwork, Layer
from hashfed.space.labels import Labels

_VIEW_DROPOUT = 0.2


class Branches(nn.Module):
    """Eq. 4 on a layer for each view, and the fast MHN on the concatenated views.

    Their class scores are averaged. Each has a loss of its own, so that neither leans on the other.
    """

    def __init__(self, columns: Sequence[int], classes: int, rank: int, width: int) -> None:
        super().__init__()
        units = (width + 1) // 2
        self.layers = nn.ModuleList(Layer([count], units) for count in columns)
        self.factors = Factors([units] * len(columns), classes, rank)
        self.concatenated = FastNetwork(columns, classes, width)

    def adapt(self, labels: Labels, multi_label: bool) -> None:
        """Start both branches as an MHN would start on these rows."""
        self.concatenated.adapt(labels, multi_label)
        self.factors.intercept.data.copy_(self.concatenated.last.bias.detach())

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        """Class scores (n, c); while training, those of each branch (n, 2, c)."""
        if self.training and len(views) > 1:
            # Some rows lose one view, so that the network learns what to do without it.
            lost = (torch.rand(len(views[0]), 1, device=views[0].device) * len(views) / _VIEW_DROPOUT).floor()
            views = [view * (lost != number) for number, view in enumerate(views)]
        hidden = [
            functional.dropout(layer([view]).relu_(), self.concatenated.dropout, self.training)
            for layer, view in zip(self.layers, views, strict=True)
        ]
        branches = torch.stack([self.factors(hidden), self.concatenated(views)], dim=1)
        return branches if self.training else branches.mean(dim=1)
