"""The losses of two published hashing methods. Outputs are (n, L), labels (n, c) and W (L, c)."""

from collections.abc import Mapping
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional


def pairwise_likelihood_loss(
    outputs: Mapping[str, Tensor], labels: Tensor, w: Tensor, *, quantization: float, balance: float
) -> Tensor:
    """As in DCMH (Jiang and Li 2017), within a batch, and with each sum as a mean. It does not use W.

    With Θ = F Gᵀ / 2 and S marking the rows that have a class in common, the likelihood term is
    log(1 + e^Θ) − S Θ. The others pull F and G to the rows' code B = sign(F + G), and their columns to 0.
    """
    similar, each = labels @ labels.T > 0, torch.stack(list(outputs.values()))
    products = torch.stack([f @ g.T / 2 for f, g in combinations(each, 2)])
    likelihood = (functional.softplus(products) - similar * products).mean()
    codes = each.detach().sum(dim=0).sign()
    return (
        likelihood
        + quantization * (each - codes).square().mean()
        + balance * each.mean(dim=1).square().mean()
    )


def hash_centre_loss(outputs: Tensor, labels: Tensor, w: Tensor, *, quantization: float) -> Tensor:
    """As in CSQ (Yuan et al. 2020), with h = (1 + tanh g) / 2 and the class codewords as centres.

    Each bit's cross-entropy with the row's centre, plus log cosh(|2h − 1| − 1). A row with several classes
    takes their majority, and a fixed pattern settles ties.
    """
    ties = 0.5 - torch.arange(len(w), device=w.device) % 2
    centres = (labels @ w.sign().T + ties > 0).float()
    central = functional.binary_cross_entropy_with_logits(2 * outputs, centres)
    return central + quantization * (outputs.tanh().abs() - 1).cosh().log().mean()
