"""What members work out together before training: counts, a validation split and the input's scaling."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hashfed.learning.cohort.sums import Exchange, Floats, Seat
from hashfed.learning.matrices import chunks, present
from hashfed.learning.model import Labels, Matrix, Rows
from hashfed.learning.scaling import NARROW, Moments, Scaling, as_dense, is_mostly_zero, with_roots

MOST_SPARSE_COLUMNS = 2048
"""Of a view that is mostly zero, only the commonest columns are learned, which bounds each message."""
_VALIDATION_ONE_IN = 5


def held_out(views: Sequence[Matrix], seed: int) -> Labels:
    """About a fifth of the rows, chosen by a hash of their values: whoever holds a row chooses alike."""
    hashes = [seed] * views[0].shape[0]
    for view in views:
        for part in chunks(len(hashes), [view]):
            chunk = sparse.csr_array(view[part].astype("<f4"))
            chunk.sum_duplicates()
            chunk.eliminate_zeros()
            entries = np.column_stack([chunk.indices.astype("<i4"), np.nan_to_num(chunk.data).view("<i4")])
            for row, (start, stop) in enumerate(pairwise(chunk.indptr), part.start):
                hashes[row] = zlib.crc32(entries[start:stop].tobytes(), hashes[row])
    return np.asarray(np.array(hashes) % _VALIDATION_ONE_IN == 0)


@dataclass(frozen=True)
class Census:
    """Counts over all members' labelled rows of one view."""

    rows: int
    nonzero: NDArray[np.int64]
    negative: NDArray[np.int64]

    @classmethod
    def take(cls, seat: Seat, view: Matrix, rows: Rows) -> Exchange["Census"]:
        def share() -> NDArray[Any]:
            own, counts = rows[present(view)[rows]], np.zeros((2, view.shape[1]), np.int64)
            for part in chunks(len(own), [view]):
                chunk = view[own[part]]
                counts += np.array([(chunk != 0).sum(axis=0), (chunk < 0).sum(axis=0)])
            return np.append(len(own), counts)

        total = yield from seat.counts(share)
        return cls(max(1, int(total[0])), *total[1:].reshape(2, -1))

    @property
    def is_sparse(self) -> bool:
        return is_mostly_zero(self.nonzero / self.rows)

    @property
    def learned(self) -> Rows:
        """The columns that get weights."""
        commonest = np.argsort(-self.nonzero, kind="stable")[: np.count_nonzero(self.nonzero)]
        return np.sort(commonest[: MOST_SPARSE_COLUMNS if self.is_sparse else None])


def scalings(seat: Seat, view: Matrix, rows: Rows, census: Census) -> Exchange[tuple[Scaling, Scaling]]:
    """Two ways to scale the view: each column to unit variance and half-whitened, or all columns alike."""
    width = view.shape[1]
    used = np.isin(np.arange(width), census.learned)
    moments = Moments(
        census.nonzero / census.rows, census.negative == 0, np.zeros(width), np.zeros(width), None
    )
    if census.is_sparse:
        scaling = Scaling.of(moments)
        return (replace(scaling, scale=scaling.scale * used),) * 2
    pieces = partial(_pieces, view, rows, moments.root)
    # Two passes, so that a column such as a timestamp keeps its variance.
    mean = yield from seat.wide(lambda: sum((x.sum(axis=0) for x in pieces()), np.zeros(width)))
    mean /= census.rows
    variance = yield from seat.wide(
        lambda: sum((((x - mean) ** 2).sum(axis=0) for x in pieces()), np.zeros(width))
    )
    variance /= census.rows
    # The mean of a constant column is off by a rounding error, which depends on how the rows are divided.
    variance[variance < (1e-12 * mean) ** 2] = 0
    covariance = None
    if width <= NARROW:
        spread = np.sqrt(variance)
        inverse = np.divide(1, spread, out=np.zeros(width), where=spread > 0)

        def products() -> Floats:
            standard = ((x - mean) * inverse for x in pieces())
            return sum((z.T @ z for z in standard), np.zeros((width, width))).ravel() / census.rows

        covariance = (yield from seat.means(products, 1)).reshape(width, width) * np.outer(spread, spread)
    moments = replace(moments, mean=mean, variance=variance, covariance=covariance)
    return Scaling.of(moments, whiten=True), Scaling.alike(moments)


def _pieces(view: Matrix, rows: Rows, root: Labels) -> Iterator[Floats]:
    own = rows[present(view)[rows]]
    return (
        with_roots(as_dense(view[own[part]]).astype(np.float64), root) for part in chunks(len(own), [view])
    )
