"""A score and a row number in one integer, so that one sort puts the best score and lowest row first."""

import numpy as np
from numpy.typing import NDArray

from hashfed.search.scan.planes import Rows, Scores

Ranks = NDArray[np.int64]

ROW_MASK = 2**32 - 1


def ranks_of(scores: Scores, rows: Rows) -> Ranks:
    return rows - (scores.astype(np.int64) << 32)


def rank_of(score: int, row: int) -> int:
    return row - (score << 32)


def score_of(rank: int | np.integer) -> int:
    return -(int(rank) >> 32)


def scores_of(ranks: Ranks) -> NDArray[np.int64]:
    return -(ranks >> 32)


def rows_of(ranks: Ranks) -> Rows:
    return ranks & ROW_MASK


def spans(starts: NDArray[np.integer], lengths: Rows) -> Rows:
    """The ranges from each start, of each length, end to end."""
    offsets = (starts + lengths - np.add.accumulate(lengths)).repeat(lengths)
    return np.asarray(offsets + np.arange(len(offsets)))
