"""Scores in integers, so that every party, on any machine, ranks alike."""

from math import frexp, isfinite, ldexp
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.errors import HashfedError

Codes = NDArray[np.uint8]

# No rounded weight is larger than 2**14, so a sum of 1,024 of them is exact even in float32.
_WEIGHT_BITS = 14
_CHUNK_CELLS = 1 << 19
_SIGNS_OF_BYTE = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.int16) - 1
_FLOAT_SIGNS_OF_BYTE = _SIGNS_OF_BYTE.astype(np.float32)


class IntegerQueries(NamedTuple):
    """Rounded weights (n, L). The score that people see is (weights . b) * scale, for a code b of ±1."""

    weights: NDArray[np.int16]
    scale: NDArray[np.float64]
    hamming: bool


def pack(values: NDArray[np.floating | np.integer]) -> Codes:
    """The signs of values (n, L) as codes (n, L/8). Zero counts as +1. DCHN eq. 6."""
    return np.packbits(values >= 0, axis=1)


def unpack(codes: Codes) -> NDArray[np.float32]:
    """Codes (n, L/8) as rows (n, L) of ±1."""
    return _FLOAT_SIGNS_OF_BYTE.take(codes, axis=0).reshape(len(codes), 8 * codes.shape[1])


def number_rows(values: ArrayLike, origin: str) -> NDArray[np.number]:
    """`values` as a matrix of numbers; a vector is one row."""
    try:
        rows = np.array(values, copy=None, subok=True, ndmin=2)
    except ValueError as error:
        raise HashfedError(f"The rows of {origin} differ in length. Give a matrix.") from error
    if rows.ndim != 2 or rows.dtype.kind not in "biuf":
        raise HashfedError(
            f"{origin} are {rows.dtype} of shape {rows.shape}. Give a matrix of numbers, a row each."
        )
    return rows


def checked_codes(codes: ArrayLike, bits: int, origin: str = "codes") -> Codes:
    rows = number_rows(codes, origin)
    if rows.dtype != np.uint8 or rows.shape[1] * 8 != bits:
        raise HashfedError(
            f"{origin} are {rows.dtype} rows of {rows.shape[1]}, but codes of {bits} bits are uint8 rows of "
            f"{bits // 8}. Make them with `encode` in this code space, or with numpy.packbits."
        )
    return rows.astype(np.uint8, copy=False)


def integer_queries(queries: ArrayLike, bits: int) -> IntegerQueries:
    """Round float weights (n, L), or turn packed codes (n, L/8) into weights of ±1."""
    rows = number_rows(queries, "queries")
    if rows.dtype == np.uint8:
        signs = _SIGNS_OF_BYTE.take(checked_codes(rows, bits, "queries"), axis=0).reshape(-1, bits)
        return IntegerQueries(signs, np.full(len(rows), 1 / bits), hamming=True)
    if rows.shape[1] != bits:
        raise HashfedError(
            f"queries have {rows.shape[1]} columns, but the codes have {bits} bits. Give {bits} weights or "
            f"{bits // 8} uint8 bytes a query, as an encoder's `query` does."
        )
    weights = rows.astype(np.float64)
    largest = np.maximum.reduce(np.abs(weights), axis=1)
    if len(rows) == 1 and isfinite(most := largest.item()):
        # Numpy's calls would take a tenth of a whole search for these two numbers.
        shift = _WEIGHT_BITS - frexp(most)[1]
        scale = np.array([ldexp(1 / bits, -shift)])
        return IntegerQueries(np.rint(np.ldexp(weights, shift)).astype(np.int16), scale, hamming=False)
    if not np.isfinite(largest).all():
        row = np.isfinite(largest).argmin()
        raise HashfedError(f"queries: row {row} holds NaN or infinity. Give finite weights.")
    # Scaling by a power of two is exact, and a last-digit change in one weight leaves the others alone.
    exponent = np.frexp(largest)[1] - _WEIGHT_BITS
    rounded = np.rint(np.ldexp(weights, -exponent[:, None])).astype(np.int16)
    return IntegerQueries(rounded, np.ldexp(1 / bits, exponent), hamming=False)


def integer_scores(weights: NDArray[np.int16], codes: Codes) -> NDArray[np.int32]:
    """Exactly weights . b, as (queries, codes), for weights from `integer_queries`."""
    scores = np.empty((len(weights), len(codes)), np.int32)
    rows = weights.astype(np.float32)
    step = _CHUNK_CELLS // weights.shape[1]
    for start in range(0, len(codes), step):
        scores[:, start : start + step] = rows @ unpack(codes[start : start + step]).T
    return scores
