"""Other ways to spend an item's bits. Each gives the probabilities (n, c) that an item would be ranked by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[Any]


def likeliest_class(probabilities: Probabilities) -> Probabilities:
    """The simple rival (Sablayrolles et al. 2016): only the likeliest class is stored."""
    return np.asarray(np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)])


def _rounded(probabilities: Probabilities, bits: int) -> Probabilities:
    """On a scale of square roots, which is finer where most probabilities lie."""
    steps = 2**bits - 1
    return np.asarray((np.rint(np.sqrt(probabilities) * steps) / steps) ** 2)


def _top_classes(probabilities: Probabilities, count: int, bits: int) -> Probabilities:
    """The likeliest few, rounded. All others get one value, the same for every item."""
    rank = np.argsort(np.argsort(-probabilities, axis=1), axis=1)
    return np.where(rank < count, _rounded(probabilities, bits), probabilities[rank >= count].mean())


def rounded_probabilities(probabilities: Probabilities, bits: int) -> Probabilities:
    """The stronger rival: every probability, or the top few with their class numbers, in `bits` bits.

    Of all such layouts it takes the one that keeps these items' probabilities best.
    """
    classes = probabilities.shape[1]
    number_bits = (classes - 1).bit_length()
    layouts = [
        _top_classes(probabilities, count, min(bits // count - number_bits, 16))
        for count in range(1, min(classes, bits // (number_bits + 1) + 1))
    ]
    if bits >= classes:
        layouts.append(_rounded(probabilities, bits // classes))
    return min(layouts, key=lambda kept: float(np.sum((kept - probabilities) ** 2)))
