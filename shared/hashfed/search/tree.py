"""Distinct codes in the kernel's layout: like codes side by side, in boxes that bound their scores."""

from ctypes import addressof
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.search.kernel.library import FAN, MOST_AXES, CAxes, address_of, build_tree
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes
from hashfed.storage import Indices

Words = NDArray[np.uint32]


def words_of(codes: Codes) -> Words:
    """Codes padded with zeros to whole words."""
    padded = np.zeros((len(codes), -(-codes.shape[1] // 4) * 4), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.uint32)


class Axes:
    """The class codes that boxes are measured against. Any would give the same hits."""

    def __init__(self, signs: NDArray[np.integer]) -> None:
        """`signs` are (axes, L), of ±1."""
        self.signs = np.ascontiguousarray(signs, np.int16)
        count, self.bits = signs.shape
        inverse = np.ascontiguousarray(np.linalg.pinv(signs.astype(float), rtol=1e-2), np.float32)
        self._arrays: list[NDArray[Any]] = [words_of(np.packbits(signs > 0, axis=1)), self.signs, inverse]
        shift = max(0, self.bits.bit_length() - 8)
        self._struct = CAxes(self.bits, -(-self.bits // 32), count, shift, *map(address_of, self._arrays))
        self.address = addressof(self._struct)


@lru_cache(maxsize=16)
def axes_of(space: CodeSpace, classes: int) -> Axes:
    return Axes(space.class_codes[:, : min(classes, MOST_AXES)].T)


@dataclass(frozen=True, eq=False)
class Tree:
    axes: Axes
    leaves: Codes
    """(leaves, bytes, FAN). The last is filled up with codes that have no items."""
    boxes: NDArray[np.uint8]
    starts: NDArray[np.uint32]
    """The first row of each code's items, and then the number of items."""

    @classmethod
    def of(cls, axes: Axes, codes: Words) -> tuple["Tree", Indices]:
        """The tree of some items' codes, and the items in its order. Those of one code keep their order."""
        width = 4 * codes.shape[1]
        keys = codes.view(f"u{width}" if width <= 8 else f"V{width}")[:, 0]
        distinct, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
        distinct = distinct.view(np.uint32).reshape(len(distinct), -1)
        levels = [-(-len(distinct) // FAN**2)]
        while levels[-1] > 1:
            levels.append(-(-levels[-1] // FAN))
        boxes = np.zeros((sum(levels), 2, len(axes.signs), FAN), np.uint8)
        order = np.empty(len(distinct), np.uint32)
        if not build_tree(
            axes.address, address_of(distinct), len(order), address_of(order), address_of(boxes)
        ):
            raise MemoryError
        size = len(order) + -len(order) % FAN
        leaves, starts = np.zeros((size, codes.shape[1]), np.uint32), np.full(size + 1, len(keys), np.uint32)
        leaves[: len(order)], starts[0], starts[1 : len(order) + 1] = (
            distinct[order],
            0,
            counts[order].cumsum(),
        )
        places = np.empty(len(order), np.uint64)
        places[order] = np.arange(len(order))
        # Sorting numbers is several times faster than a stable argsort.
        ranked = np.sort(places[numbers] << np.uint64(32) | np.arange(len(keys), dtype=np.uint64))
        by_lane = np.ascontiguousarray(leaves.view(np.uint8).reshape(-1, FAN, width).transpose(0, 2, 1))
        return cls(axes, by_lane, boxes, starts), ranked.astype(np.uint32).astype(np.intp)

    def codes(self) -> Words:
        """Each item's code."""
        distinct = np.ascontiguousarray(self.leaves.transpose(0, 2, 1)).view(np.uint32)
        return distinct.reshape(len(self.starts) - 1, -1).repeat(np.diff(self.starts), axis=0)

    def codes_at(self, rows: NDArray[np.integer]) -> Codes:
        leaf, lane = np.divmod(self.starts.searchsorted(rows.astype(np.uint32), "right") - 1, FAN)
        return self.leaves[leaf, : self.axes.bits // 8, lane]
