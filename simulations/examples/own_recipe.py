"""A network and a loss of one's own, in the same code space as everybody else's.

From Python:

    hashfed.Encoder(space, recipe=residual).fit(features, labels)

From an owner's file, with this module beside it:

    recipe: own_recipe:residual
"""

from torch import Tensor, nn
from torch.nn import functional

import hashfed


class Residual(nn.Module):
    """Rows (n, columns) to outputs (n, bits), through one residual block."""

    def __init__(self, columns: int, bits: int, width: int = 128) -> None:
        super().__init__()
        self.first = nn.Linear(columns, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.3), nn.Linear(width, width))
        self.last = nn.Linear(width, bits)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = self.first(rows)
        outputs: Tensor = self.last(hidden + self.block(hidden))
        return outputs


def cosine_loss(outputs: Tensor, labels: Tensor, w: Tensor) -> Tensor:
    """Turn each output towards its labels' point in the code space, and keep it near unit length."""
    angle = 1 - functional.cosine_similarity(outputs, labels @ w.T)
    return (angle + 0.01 * (outputs.norm(dim=1) - 1).square()).mean()


residual = hashfed.Recipe(network=Residual, loss=cosine_loss)
