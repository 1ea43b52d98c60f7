"""Rows of different lengths in two arrays, which take far less memory than Python's objects do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.items import Id
from hashfed.search.kernel.library import address_of, take_ragged
from hashfed.storage import Indices

# UTF-8 has neither byte. One starts a whole number, and the other stands for a zero byte within a string.
_NUMBER, _ZERO = b"\xff", b"\xfe"


class Ragged(NamedTuple):
    starts: NDArray[np.int64]
    """Where each row begins in `values`, and then where the last one ends."""
    values: NDArray[Any]

    @classmethod
    def of(cls, lengths: NDArray[np.integer], values: NDArray[Any]) -> "Ragged":
        starts = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=starts[1:])
        return cls(starts, values)

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([np.diff(part.starts) for part in parts])
        return cls.of(lengths, np.concatenate([part.values for part in parts]))

    def take(self, rows: Indices) -> "Ragged":
        rows = np.ascontiguousarray(rows, np.int64)
        lengths, values = self.starts[1:][rows] - self.starts[rows], self.values
        out = np.empty(lengths.sum(), values.dtype)
        take_ragged(*map(address_of, self), values.itemsize, address_of(rows), len(rows), address_of(out))
        return Ragged.of(lengths, out)


def packed_ids(ids: Sequence[Id]) -> Ragged:
    """Each id as UTF-8 and a zero byte."""
    text = b"".join(
        (id.encode().replace(b"\0", _ZERO) if isinstance(id, str) else _NUMBER + b"%d" % id) + b"\0"
        for id in ids
    )
    values = np.frombuffer(text, np.uint8)
    return Ragged(np.append(0, np.flatnonzero(values == 0) + 1), values)


def unpacked_ids(text: bytes | bytearray) -> list[Any]:
    if _NUMBER not in text and _ZERO not in text:
        return text.decode().split("\0")[:-1]
    return [
        int(id[1:]) if id[:1] == _NUMBER else id.replace(_ZERO, b"\0").decode()
        for id in text.split(b"\0")[:-1]
    ]
