"""Upper bounds on the scores of whole blocks of codes.

Take orthonormal axes that span the class codes. A vector v of L numbers becomes a point P(v): its
coordinates on those axes and, last, the length of what they leave out. P never moves two vectors apart,
since two remainders are at least as far apart as their lengths are. Scale a query w to the length of a
code, √L, by a factor f. Then for any code b

    f w . b = L - |f w - b|² / 2 ≤ L - |P(f w) - P(b)|² / 2.

A block's box is the range of its codes' points along each axis, so none of its points is nearer to
P(f w) than the box is, and the distance to the box bounds every score in the block. Nothing here assumes
that the codes were trained, or that the query is made from class codes: that only makes the bound tight.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from hashfed.search.planes import Rows
from hashfed.space.scoring import Codes, unpack

Points = NDArray[np.float32]

# With more axes, boxes cost more to make and to test than the codes in them cost to scan.
_MOST_AXES = 128
# Covers rounding in float32. The worst is in the last coordinate, a root, which is off by up to 1e-3 √L.
_MARGIN = 4e-3
_SAMPLE = 256
_CHUNK_CELLS = 1 << 18


def axes_of(class_codes: NDArray[np.int8]) -> Points | None:
    """The orthonormal axes (L, c) that lie nearest to the class codes; None where there are too many."""
    bits, classes = class_codes.shape
    if classes > min(bits, _MOST_AXES):
        return None
    left, _, right = np.linalg.svd(class_codes.astype(float), full_matrices=False)
    return np.asarray(left @ right, np.float32)


def points_of(codes: Codes, axes: Points) -> Points:
    """P(b) for each code, one a column: (c + 1, n)."""
    bits, classes = axes.shape
    points = np.empty((classes + 1, len(codes)), np.float32)
    step = _CHUNK_CELLS // bits
    for start in range(0, len(codes), step):
        along = axes.T @ unpack(codes[start : start + step, : bits // 8]).T
        points[:-1, start : start + step] = along
        points[-1, start : start + step] = np.sqrt(np.abs(bits - np.einsum("cn,cn->n", along, along)))
    return points


def clustered(points: Points, size: int) -> Rows:
    """An order in which each run of `size` points is close together: the leaves of a k-d tree.

    A node is cut at the middle of its range, not at its median, which parts one class from the rest.
    """
    order = np.arange(points.shape[1])
    nodes = [order]
    while nodes:
        node = nodes.pop()
        blocks = -(-len(node) // size)
        if blocks < 2:
            continue
        sample = points.take(node[:: len(node) // _SAMPLE + 1], axis=1)
        axis = sample.var(axis=1).argmax()
        values = sample[axis]
        share = np.count_nonzero(values < (values.min() + values.max()) / 2) / len(values)
        cut = size * min(max(round(share * blocks), 1 + blocks // 64), blocks - 1 - blocks // 64)
        node[:] = node[points[axis].take(node).argpartition(cut)]
        nodes += node[:cut], node[cut:]
    return order


@dataclass(frozen=True)
class Boxes:
    axes: Points
    low: Points
    high: Points
    """Corners (c + 1, blocks)."""

    @classmethod
    def around(cls, points: Points, order: Rows, size: int, axes: Points) -> "Boxes":
        starts = np.arange(0, len(order), size)
        low, high = np.empty((2, len(points), len(starts)), np.float32)
        for axis, values in enumerate(points):
            ordered = values.take(order)
            low[axis], high[axis] = np.minimum.reduceat(ordered, starts), np.maximum.reduceat(ordered, starts)
        return cls(axes, low, high)

    def bounds(self, weights: NDArray[np.int16]) -> Points:
        """For each block, a score that none of its codes passes."""
        bits = len(weights)
        w = weights.astype(np.float32)
        length = sqrt(w @ w)
        factor = sqrt(bits) / (length or 1)
        point = np.empty((len(self.low), 1), np.float32)
        point[:-1, 0] = along = w @ self.axes * factor
        point[-1] = sqrt(abs(bits - along @ along))
        gaps = np.maximum(self.low, point)
        np.minimum(gaps, self.high, out=gaps)
        gaps -= point
        bounds: Points = (2 * bits * (1 + _MARGIN) - np.einsum("cg,cg->g", gaps, gaps)) * (0.5 / factor)
        return bounds
