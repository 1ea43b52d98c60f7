"""Class codes that lie far apart. Here a code is a row of ±1."""

from itertools import count, islice, product
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from hashfed.space.scoring import pack, unpack

Signs = NDArray[np.float32]

_SPARE_CANDIDATES = 4096
_BATCH = 256


def _maximal_sequence(length: int) -> Signs:
    """One period of a shift register that visits all its `length` = 2^m - 1 states."""
    for taps in count(length // 2 + 1):
        states = [1]
        while (state := states[-1] >> 1 ^ (taps if states[-1] & 1 else 0)) != 1:
            states.append(state)
        if len(states) == length:
            break
    return np.array([1 - 2 * (state & 1) for state in states], np.float32)


def _traces(bits: int, power: int) -> Signs:
    """Every function Tr(a·x^power) on the field of `bits` = 2^m elements; the constant one comes first."""
    period = bits - 1
    steps = np.arange(period)
    shifts = _maximal_sequence(period)[(power * steps + steps[:, None]) % period]
    rows = np.pad(shifts, ((1, 0), (1, 0)), constant_values=1)
    return rows[np.sort(np.unique(pack(rows), axis=0, return_index=True)[1])]


def _algebraic(bits: int, wanted: int) -> Signs:
    """A Hadamard matrix of order 2^m, then its products with bent (Kasami), Gold and dual BCH sequences."""
    root = isqrt(bits)
    powers = (5, 3, root + 1) if root * root == bits else (5, 3)
    masks = (np.prod(factors, axis=0) for factors in product(*(_traces(bits, power) for power in powers)))
    linear = _traces(bits, 1)
    return np.vstack([linear * mask for mask in islice(masks, wanted // bits + 1)])


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))


def _conference(prime: int) -> Signs:
    """The quadratic character of i - j modulo a prime, with a border."""
    steps = np.arange(prime)
    character = np.where(np.isin(steps, steps**2 % prime), 1, -1).astype(np.float32)
    matrix = np.pad(character[steps[:, None] - steps], ((1, 0), (1, 0)), constant_values=1)
    matrix[1:, 0] = character[-1]
    np.fill_diagonal(matrix, 0)
    return matrix


def hadamard(order: int) -> Signs | None:
    """Orthogonal rows by a shift register, Paley's two constructions or doubling; None where all fail."""
    if order % 4:
        return None
    if order.bit_count() == 1:
        return _traces(order, 1)
    if _is_prime(order - 1):
        return _conference(order - 1) + np.eye(order, dtype=np.float32)
    if order % 8 == 4 and _is_prime(order // 2 - 1):
        core, eye = _conference(order // 2 - 1), np.eye(order // 2, dtype=np.float32)
        return np.block([[core + eye, core - eye], [core - eye, -core - eye]])
    half = hadamard(order // 2)
    return None if half is None else np.block([[half, half], [half, -half]])


def _candidates(bits: int, classes: int, rng: np.random.Generator) -> Signs:
    """Codes to choose from, the most promising first. Longer codes are cut to length."""
    wanted = classes + _SPARE_CANDIDATES
    orthogonal = next(rows for order in count(bits, 4) if (rows := hadamard(order)) is not None)
    algebraic = _algebraic(1 << (bits - 1).bit_length(), wanted)
    # Drawing the first bytes without replacement makes sure that there are enough distinct codes.
    drawn = rng.integers(256, size=(min(wanted, 1 << bits), bits // 8), dtype=np.uint8)
    head = min(bits // 8, 4)
    numbers = rng.choice(256**head, len(drawn), replace=False)
    drawn[:, :head] = numbers[:, None] >> 8 * np.arange(head) & 255
    return np.vstack([rng.permutation(orthogonal)[:, :bits], algebraic[:, :bits], unpack(drawn)])


def _overlap(codes: Signs, others: Signs) -> Signs:
    """Absolute correlations, since opposite codes cancel in a graded code. Equal codes are worst of all."""
    correlation = codes @ others.T
    equal = correlation == codes.shape[1]
    np.abs(correlation, out=correlation)
    correlation[equal] = np.inf
    return correlation


def further_codes(taken: Signs, wanted: int, rng: np.random.Generator) -> Signs:
    """`wanted` more codes beside those taken (c, L): each is the candidate that overlaps the others least."""
    pool = _candidates(taken.shape[1], len(taken) + wanted, rng)
    worst = np.zeros(len(pool), np.float32)
    chosen: list[int] = []
    fresh = taken
    while len(chosen) < wanted:
        for start in range(0, len(fresh), _BATCH):
            worst = np.maximum(worst, _overlap(fresh[start : start + _BATCH], pool).max(axis=0))
        # Take every one of the best candidates that is no closer to those taken with it.
        level = worst.min()
        best = np.flatnonzero(worst == level)[:_BATCH]
        clashes = _overlap(pool[best], pool[best]) > level
        kept: list[int] = []
        for candidate in range(len(best)):
            if not clashes[candidate, kept].any():
                kept.append(candidate)
        chosen.extend(best[kept])
        fresh = pool[best[kept]]
    return pool[chosen[:wanted]]


def without_repeats(w: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """W (L, c), with new signs for each class whose code repeats an earlier one."""
    codes = pack(w.T)
    first = np.unique(codes, axis=0, return_index=True)[1]
    repeats = np.setdiff1d(np.arange(len(codes)), first)
    mended = w.copy()
    if len(repeats):
        mended[:, repeats] = np.abs(w).mean() * further_codes(unpack(codes[first]), len(repeats), rng).T
    return mended
