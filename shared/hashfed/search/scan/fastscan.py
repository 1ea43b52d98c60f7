"""The likely best codes for weighted queries that boxes do not help, by faiss's 4-bit table kernel."""

import faiss
import numpy as np
from numpy.typing import NDArray

from hashfed.search.scan.planes import Rows
from hashfed.space.scoring import Codes


class FastScan:
    """Codes as a product quantiser: L/4 groups of 4 bits, each of which chooses one of 16 rows of ±1."""

    def __init__(self, codes: Codes) -> None:
        bits = codes.shape[1] * 8
        plain = faiss.IndexPQ(bits, bits // 4, 4, faiss.METRIC_INNER_PRODUCT)
        rows = (np.arange(16)[:, None] >> np.arange(4) & 1) * 2 - 1
        faiss.copy_array_to_vector(np.tile(rows.ravel(), bits // 4).astype(np.float32), plain.pq.centroids)
        plain.is_trained = True
        plain.add_sa_codes(np.ascontiguousarray(codes))
        self._index = faiss.IndexPQFastScan(plain)

    def shortlist(self, weights: NDArray[np.int16], count: int) -> tuple[Rows, float]:
        """Rows that probably hold the best `count` codes, and a score that no other code passes.

        faiss rounds each group's 16 scores to whole steps, with 255 steps to the widest group's range.
        Its sums are therefore off by less than one step for each group.
        """
        # faiss counts a byte's bits from the lowest, and numpy.packbits from the highest.
        groups = weights.reshape(-1, 8)[:, ::-1].reshape(-1, 4).astype(np.float32)
        error = len(groups) * 2 * float(np.abs(groups).sum(axis=1).max()) / 255
        # The error grows faster with L than the spread of scores does, so long codes need more to spare.
        wanted = 32 + count * (3 + len(groups) // 16)
        if error and wanted < self._index.ntotal // 4:
            (scores,), (rows,) = self._index.search(groups.reshape(1, -1), wanted)
            if rows[-1] >= 0:
                return rows, float(scores[-1]) + error
        return np.empty(0, np.intp), np.inf
