"""One source's detail codes in the kernel's layout, and a content query as the kernel takes it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.quantizer import POINTS, Quantizer
from hashfed.detail.query import ContentQuery, centre_cosines
from hashfed.search.kernel.library import FAN, CContentProbe, address_of
from hashfed.space.scoring import Codes


@dataclass(frozen=True, eq=False)
class DetailBlocks:
    quantizer: Quantizer
    blocks: Codes
    """(blocks, bytes, FAN), in the order of the segment's rows. The last is filled up with zeros."""

    @classmethod
    def of(cls, quantizer: Quantizer, codes: Codes) -> "DetailBlocks":
        whole, rest = divmod(len(codes), FAN)
        blocks = np.zeros((whole + bool(rest), quantizer.width, FAN), np.uint8)
        blocks[:whole] = codes[: whole * FAN].reshape(whole, FAN, quantizer.width).transpose(0, 2, 1)
        blocks[whole:, :, :rest] = codes[whole * FAN :].T
        return cls(quantizer, blocks)

    def codes_at(self, rows: NDArray[np.integer]) -> Codes:
        return self.blocks[rows // FAN, :, rows % FAN]


class ContentTables:
    """A query's product with each point of each group of dimensions, for the codes of one bit rate."""

    def __init__(self, query: ContentQuery, bits: int) -> None:
        self._query, self._centres = query, np.empty(0, np.int64)
        self._products = (query.vector.reshape(-1, 4 // bits) @ POINTS[bits].T).astype(np.int32)
        best = self._products.max(axis=1, keepdims=True)
        widths = (losses := best - self._products).max(axis=1)
        # A cost fits in 8 bits, and the sum of a code's costs in 16.
        self._top, self._step = int(best.sum()), 1 + int(max(widths.max() >> 8, widths.sum() >> 16))
        costs = np.zeros((-(-len(losses) // 4) * 4, 2, 16), np.uint8)
        costs[: len(losses)] = (losses // self._step)[:, None]
        self._costs = np.ascontiguousarray(costs.reshape(-1, 2, 2, 32).swapaxes(1, 2))

    def probe(self, details: DetailBlocks) -> CContentProbe:
        """It is good until the next call."""
        self._centres = centre_cosines(self._query.vector, details.quantizer)
        return CContentProbe(
            address_of(details.blocks),
            len(self._products) // 2,
            address_of(self._products),
            address_of(self._costs),
            self._top,
            self._step,
            address_of(self._centres),
            *self._query.formula(details.quantizer),
        )
