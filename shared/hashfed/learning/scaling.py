"""Brings any view to a range in which a network trains well."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hashfed.learning.matrices import chunks, present
from hashfed.learning.model import View, nest, unnest
from hashfed.storage import Arrays, Indices

NARROW = 512
"""The most columns for which the covariance is gathered."""
_SAMPLE_ROWS = 50_000
_SPARSE_DENSITY = 0.15
_SPARSE_COLUMNS = 100
_SIZE = 8.0


@dataclass(frozen=True)
class Moments:
    """Means over a view's rows, one a column, so parties can pool them from sums."""

    nonzero: NDArray[np.float64]
    """The fraction of values that are not zero."""
    root: NDArray[np.bool_]
    """The columns whose square roots were taken before the moments below."""
    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    covariance: NDArray[np.float64] | None
    """Only for narrow views."""

    @classmethod
    def of(cls, matrix: View, rows: Indices, roots: bool = True) -> "Moments":
        """From an even sample of `rows`. With `roots`, of the roots of columns that are never negative."""
        rows = rows[present(matrix)[rows]]
        rows = rows[:: 1 + len(rows) // _SAMPLE_ROWS]
        count, width = max(1, len(rows)), matrix.shape[1]
        nonzero, negative = column_counts(matrix, rows)
        root = (negative == 0) & roots
        total, squares, origin = np.zeros((3, width))
        products = np.zeros((width, width)) if width <= NARROW else None
        if not is_mostly_zero(nonzero / count):
            for number, chunk in enumerate(rooted_chunks(matrix, rows, root)):
                if not number:
                    # Sums about a point in the data keep the variance of a column such as a timestamp.
                    origin = chunk[0].copy()
                chunk -= origin
                total += chunk.sum(axis=0)
                squares += np.einsum("ij,ij->j", chunk, chunk)
                if products is not None:
                    products += chunk.T @ chunk
        offset = total / count
        covariance = None if products is None else products / count - np.outer(offset, offset)
        variance = np.maximum(squares / count - offset**2, 0)
        return cls(nonzero / count, root, origin + offset, variance, covariance)


@dataclass(frozen=True)
class Scaling:
    """A dense view is standardised. One that is mostly zero is weighted like a bag of words instead."""

    root: NDArray[np.bool_]
    scale: NDArray[np.float64]
    mean: NDArray[np.float64] | None = None
    """None for a view that is mostly zero: it stays sparse, and its rows get one length."""
    whitening: NDArray[np.float32] | None = None
    size: NDArray[np.float64] = field(default_factory=lambda: np.array(_SIZE))
    """Where dense values are clipped, and the length of sparse rows. Infinity leaves both alone."""

    @classmethod
    def identity(cls, matrix: View) -> "Scaling":
        width = matrix.shape[1]
        mean = None if sparse.issparse(matrix) else np.zeros(width)
        return cls(np.zeros(width, bool), np.ones(width), mean, size=np.array(np.inf))

    @classmethod
    def of(cls, moments: Moments, whiten: bool = False) -> "Scaling":
        used = moments.nonzero > 0
        fraction = np.where(used, moments.nonzero, 1)
        if is_mostly_zero(moments.nonzero):
            return cls(moments.root, used * (1 - np.log(fraction)))
        # A column that is seldom set has a tiny variance; dividing by that alone would blow up its noise.
        when_set = (moments.variance + moments.mean**2) / fraction
        spread = np.sqrt(moments.variance + 0.05 * (1 - fraction) * when_set)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-30)
        # Half-whitening, by the correlations to the power -1/4, evens out directions without raising noise.
        if not whiten or moments.covariance is None or not scale.any():
            return cls(moments.root, scale, moments.mean)
        values, vectors = np.linalg.eigh(moments.covariance * np.outer(scale, scale))
        gains = (values.clip(0) + 0.01) ** -0.25
        gains /= np.sqrt(np.mean(values * gains**2))
        return cls(moments.root, scale, moments.mean, ((vectors * gains) @ vectors.T).astype(np.float32))

    @classmethod
    def alike(cls, moments: Moments) -> "Scaling":
        """One scale for all columns, for views such as histograms in which a column's spread is its worth."""
        if is_mostly_zero(moments.nonzero):
            return cls.of(moments)
        varies = moments.variance > 1e-60
        scale = varies / np.sqrt(max(moments.variance.mean(), 1e-60))
        widest = np.max(np.sqrt(moments.variance) * scale)
        return cls(moments.root, scale, moments.mean, size=np.array(_SIZE * widest))

    def apply(self, chunk: View) -> View:
        """Scaled float32 rows, sparse where the view is mostly zero. Missing rows become zeros."""
        if self.mean is None:
            return self._weigh(chunk)
        values = as_dense(chunk)
        values = with_roots(values.astype(np.promote_types(values.dtype, np.float32)), self.root)
        with np.errstate(over="ignore"):
            values -= self.mean.astype(values.dtype)
            values *= self.scale.astype(values.dtype)
        values = values.clip(-float(self.size), float(self.size), out=values).astype(np.float32, copy=False)
        values[~present(values)] = 0
        return values if self.whitening is None else values @ self.whitening

    def _weigh(self, chunk: View) -> View:
        rows = sparse.csr_array(chunk.astype(np.float64))
        rows.sum_duplicates()
        values = with_roots(np.nan_to_num(rows.data), self.root[rows.indices]) * self.scale[rows.indices]
        if np.isfinite(self.size):
            owner = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
            values *= self.size / np.maximum(np.sqrt(np.bincount(owner, values**2)), 1e-100)[owner]
        rows.data = values.astype(np.float32)
        rows.eliminate_zeros()
        return rows


def scaled(views: Sequence[View], scalings: Sequence[Scaling]) -> list[View]:
    return [scaling.apply(view) for view, scaling in zip(views, scalings, strict=True)]


def scaling_arrays(scalings: Sequence[Scaling]) -> Arrays:
    each = (nest(f"scaling{number}", vars(scaling)) for number, scaling in enumerate(scalings))
    return {name: array for arrays in each for name, array in arrays.items()}


def restore_scalings(arrays: Arrays, views: int) -> list[Scaling]:
    return [Scaling(**unnest(f"scaling{number}", arrays)) for number in range(views)]


def column_counts(view: View, rows: Indices) -> NDArray[np.int64]:
    """(2, d): in how many of the rows each column is not zero, and in how many it is negative."""
    pieces = (view[rows[part]] for part in chunks(len(rows), [view]))
    counts = (np.array([(x != 0).sum(axis=0), (x < 0).sum(axis=0)]) for x in pieces)
    return sum(counts, np.zeros((2, view.shape[1]), np.int64))


def rooted_chunks(view: View, rows: Indices, root: NDArray[np.bool_]) -> Iterator[NDArray[np.float64]]:
    return (with_roots(as_dense(view[rows[p]]).astype(np.float64), root) for p in chunks(len(rows), [view]))


def is_mostly_zero(nonzero: NDArray[np.float64]) -> bool:
    return bool(len(nonzero) >= _SPARSE_COLUMNS and nonzero.mean() < _SPARSE_DENSITY)


def as_dense(chunk: View) -> NDArray[Any]:
    return np.asarray(chunk.toarray() if sparse.issparse(chunk) else chunk)


def with_roots(values: NDArray[Any], root: NDArray[np.bool_]) -> NDArray[Any]:
    """The sign is kept, since a later row may be negative where no training row was."""
    if not root.any():
        return values
    roots: NDArray[Any] = np.copysign(np.sqrt(np.abs(values)), values)
    return roots if root.all() else np.where(root, roots, values)
