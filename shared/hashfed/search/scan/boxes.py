"""Upper bounds on the scores of whole blocks of codes.

Let Q (L, c) hold the class codes. A code b has strengths y = Qᵀb, and a remainder of length ρ outside the
span of Q. A block's box is the range of each strength over its codes, with their largest ρ.

Weighted queries. Write the weights as w = Qa + r, with r outside the span. By Cauchy-Schwarz,

    w . b = a . y + r . b ≤ a . y + |r| ρ ≤ a . middle + |a| . half-width + |r| max ρ,

which is one matrix product for all blocks.

Hamming queries. Flipping a bit moves every strength by 2 and the score by 2. So from a query q,

    q . b ≤ L - |(Qᵀq)_k - y_k| for every class k,

and no y_k in a block is nearer to (Qᵀq)_k than the box is. This is the triangle inequality.

Neither bound assumes that the codes were trained, or that the class codes are orthogonal. Those only make
the boxes small.
"""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from hashfed.search.scan.planes import HammingQuery, Query, Rows
from hashfed.space.scoring import Codes, unpack

Points = NDArray[np.int16]

# With more classes, boxes cost more to make and to test than the codes in them cost to scan.
MOST_CLASSES = 128
# Added to each ρ² and half-width, as a share of L: far more than float32 can round away.
_MARGIN = 2e-4
_CHUNK_CELLS = 1 << 17


def _span(class_codes: NDArray[np.int8]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Orthonormal axes of the span of Q, and the matrix (L, c) that takes weights w to a."""
    left, sizes, right = np.linalg.svd(class_codes.astype(float), full_matrices=False)
    kept = sizes > 1e-2 * sizes[0]
    return left[:, kept], left[:, kept] / sizes[kept] @ right[kept]


def _points(codes: Codes, class_codes: NDArray[np.int8]) -> tuple[Points, NDArray[np.int64]]:
    """For each widened code, a row of y and then ρ√L rounded up; and a key that sorts like codes together.

    The key is the leading class, its strength in steps of L/16, the second class and its strength.
    """
    bits, classes = class_codes.shape
    q, axes = class_codes.astype(np.float32), _span(class_codes)[0].astype(np.float32)
    points, keys = np.empty((len(codes), classes + 1), np.int16), np.empty(len(codes), np.int64)
    step = _CHUNK_CELLS // bits
    for start in range(0, len(codes), step):
        part = slice(start, start + step)
        signs = unpack(codes[part, : bits // 8])
        y, along = signs @ q, signs @ axes
        points[part, :-1] = y
        outside = bits * (1 + _MARGIN) - np.einsum("nc,nc->n", along, along)
        points[part, -1] = np.ceil(np.sqrt(bits * outside))
        rows, first = np.arange(len(y)), y.argmax(axis=1)
        strength = (y[rows, first] + bits).astype(int) * 16 // bits
        y[rows, first] = -bits
        second = y.argmax(axis=1)
        keys[part] = first << 48 | strength << 32 | second << 16 | (y[rows, second] + bits).astype(int)
    return points, keys


def boxed(codes: Codes, size: int, class_codes: NDArray[np.int8]) -> tuple[Rows, "Boxes"]:
    """An order that puts like codes together, and the boxes of its runs of `size`, a power of 2."""
    points, keys = _points(codes, class_codes)
    order = keys.argsort()
    runs = points.take(np.pad(order, (0, -len(order) % size), mode="edge"), axis=0)
    # Folding each run in half again and again is several times faster than a reduction along its middle axis.
    low = high = runs.reshape(-1, size, points.shape[1])
    while size := size // 2:
        low, high = np.minimum(low[:, :size], low[:, size:]), np.maximum(high[:, :size], high[:, size:])
    return order, Boxes(low[:, 0].T.copy(), high[:, 0].T.copy(), class_codes)


class Boxes:
    def __init__(self, low: Points, high: Points, class_codes: NDArray[np.int8]) -> None:
        """`low` and `high` are the boxes' corners, one a column."""
        bits = len(class_codes)
        low, high, remainder = low[:-1], high[:-1], high[-1] / sqrt(bits)
        self._q = class_codes.astype(float)
        self._to_classes = _span(class_codes)[1]
        half_width = (high - low) / 2 + _MARGIN * bits
        self._terms = np.vstack([(high + low) / 2, half_width, remainder], dtype=np.float32)
        self._both_signs = np.vstack([class_codes.T, -class_codes.T], dtype=np.float32) / 2
        # Strengths are even, and their halves fit in a byte for short codes, which halves the work.
        self._sides = (np.vstack([bits - low, bits + high]) // 2).astype(np.min_scalar_type(-2 * bits))

    def bounds(self, query: Query) -> NDArray[np.float32]:
        """For each block, a score that none of its codes passes."""
        if isinstance(query, HammingQuery):
            halves = self._both_signs.dot(query.weights).astype(self._sides.dtype)
            return np.asarray(np.minimum.reduce(self._sides + halves[:, None]) * np.float32(2))
        w = query.weights.astype(float)
        a = w.dot(self._to_classes)
        r = w - self._q.dot(a)
        return np.asarray(np.concatenate([a, np.abs(a), [sqrt(r.dot(r))]], dtype=np.float32).dot(self._terms))
