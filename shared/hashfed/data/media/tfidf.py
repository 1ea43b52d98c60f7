"""Hashed TF-IDF: features for text that need no model."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
from scipy import sparse

from hashfed.data.formats.arrays import Matrix

REVISION = "1"
BUCKETS = 2**14
# Chinese and Japanese put no spaces between words, so each of their characters is a term.
_TERM = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|(?:(?![\u3040-\u30ff\u3400-\u9fff])[\w\u0300-\u036f\u0900-\u0dff])+"
)


def term_counts(texts: Sequence[str]) -> Matrix:
    """How often each text has a term of each bucket."""
    rows = [
        Counter(
            zlib.crc32(term.encode()) % BUCKETS for term in _TERM.findall(normalize("NFKC", text).casefold())
        )
        for text in texts
    ]
    counts = np.array([count for row in rows for count in row.values()], np.float32)
    buckets = np.array([bucket for row in rows for bucket in row], np.int32)
    return sparse.csr_array((counts, buckets, np.cumsum([0, *map(len, rows)])), (len(rows), BUCKETS))


def document_counts(counts: Matrix) -> list[int]:
    return list(np.bincount(counts.indices, minlength=BUCKETS).tolist())


def weigh(counts: Matrix, documents: int, containing: Sequence[int]) -> Matrix:
    """(1 + ln tf) (1 + ln((1 + n) / (1 + df))), with each row scaled to length 1."""
    weights = counts.copy()
    idf = 1 + np.log((1 + documents) / (1 + np.array(containing, np.float32)))
    weights.data = (1 + np.log(counts.data)) * idf[counts.indices]
    weights.data /= np.repeat(np.sqrt((weights * weights).sum(axis=1)), np.diff(counts.indptr))
    return weights.sorted_indices()
