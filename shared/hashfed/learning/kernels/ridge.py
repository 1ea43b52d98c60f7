"""Kernel ridge regression with a Gaussian kernel, and its leave-one-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from hashfed.learning.matrices import chunks
from hashfed.learning.model import View
from hashfed.learning.scaling import Scaling, as_dense, scaled
from hashfed.storage import Indices

EXACT_ROWS = 4096
"""Up to here every row is a landmark."""
LANDMARKS = 2048
MOST_ROWS = 20_000
"""Further rows add little to what the landmarks can express."""


def sample(rows: Indices, most: int) -> Indices:
    """At most `most` of the rows, in their order, and the same ones every time."""
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]


def squared_distances(rows: View, others: View) -> NDArray[np.float32]:
    """Between each of some rows (n, d) and each of others (m, d), dense or sparse."""
    distances = as_dense(rows @ others.T)
    distances *= -2
    distances += (rows * rows).sum(axis=1)[:, None]
    distances += (others * others).sum(axis=1)
    return np.asarray(np.maximum(distances, 0, out=distances))


def gaussian(distances: NDArray[np.float32], gamma: float) -> NDArray[np.float32]:
    # The limit keeps the values, and their products, clear of denormal numbers, which are slow.
    exponents = np.maximum(distances * np.float32(-gamma), -20)
    return np.asarray(np.exp(exponents, out=exponents))


def side_by_side(views: Sequence[View], scalings: Sequence[Scaling]) -> View:
    """The views, scaled, as one matrix; sparse if any of them is."""
    parts = scaled(views, scalings)
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
    return np.hstack(parts)


@dataclass(frozen=True)
class KernelRidge:
    """f(x) = Σ_j (exp(−γ‖x − landmark_j‖²) − floor) coefficients_j. The landmarks are training rows."""

    landmarks: View
    coefficients: NDArray[np.float32]
    gamma: float
    floor: float = 0.0

    def __call__(self, rows: View) -> NDArray[np.float32]:
        parts = chunks(max(1, rows.shape[0]), [self.landmarks.T])
        return np.vstack([self._kernel(rows[part]) @ self.coefficients for part in parts])

    def _kernel(self, rows: View) -> NDArray[np.float32]:
        return gaussian(squared_distances(rows, self.landmarks), self.gamma) - np.float32(self.floor)

    @classmethod
    def fit(
        cls, rows: View, targets: NDArray[Any], gamma: float, ridge: float, floor: float = 0.0
    ) -> tuple["KernelRidge", NDArray[np.float32]]:
        """The model of `targets` (n, t), and what it would predict for each row had it not seen that row.

        Past `EXACT_ROWS` it is Nyström's approximation, in which a sample of the rows are the landmarks.
        """
        targets, exact = targets.astype(np.float32), len(targets) <= EXACT_ROWS
        landmarks = rows if exact else rows[sample(np.arange(len(targets)), LANDMARKS)]
        kernel = cls(landmarks, targets, gamma, floor)._kernel
        if exact:
            coefficients, left_out = solve(kernel(rows), targets, ridge)
            return cls(landmarks, coefficients, gamma, floor), left_out
        # In these coordinates the kernel is a plain product, so this is linear ridge regression.
        basis = _inverse_root(kernel(landmarks).astype(float), 1e-3).T.astype(np.float32)
        features = np.empty((len(targets), LANDMARKS), np.float32)
        parts = list(chunks(len(targets), [features]))
        for part in parts:
            features[part] = kernel(rows[part]) @ basis
        root = _inverse_root((features.T @ features).astype(float), ridge).astype(np.float32)
        weights = root.T @ (root @ (features.T @ targets))
        leverages = np.concatenate([np.square(features[part] @ root.T).sum(axis=1) for part in parts])
        left_out = targets - (targets - features @ weights) / (1 - leverages[:, None]).clip(1e-3)
        return cls(landmarks, basis @ weights, gamma, floor), left_out

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = dict(vars(self))
        if sparse.issparse(self.landmarks):
            rows = arrays.pop("landmarks")
            arrays |= {part: getattr(rows, part) for part in ("data", "indices", "indptr", "shape")}
        return {name: np.asarray(value) for name, value in arrays.items()}

    @classmethod
    def restore(cls, arrays: dict[str, NDArray[Any]]) -> "KernelRidge":
        rows = arrays.get("landmarks")
        if rows is None:
            rows = sparse.csr_array(
                (arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"])
            )
        return cls(rows, arrays["coefficients"], float(arrays["gamma"]), float(arrays["floor"]))


def solve(
    kernel: NDArray[np.float32], targets: NDArray[np.float32], ridge: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The coefficients A·T, where A = (K + λI)⁻¹, and the leave-one-out predictions T_i − (A·T)_i / A_ii."""
    root = _inverse_root(kernel, ridge)
    coefficients = root.T @ (root @ targets)
    return coefficients, targets - coefficients / np.einsum("ij,ij->j", root, root)[:, None]


def _inverse_root(matrix: NDArray[Any], ridge: float) -> NDArray[Any]:
    """R such that RᵀR = (matrix + λI)⁻¹."""
    shifted = matrix.copy().T
    shifted[np.diag_indices(len(shifted))] += ridge
    factor = linalg.cholesky(shifted, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(linalg.get_lapack_funcs("trtri", [factor])(factor, lower=True, overwrite_c=True)[0])
