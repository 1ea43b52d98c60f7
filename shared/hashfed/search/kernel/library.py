"""The kernel's functions and structures, as its C files declare them."""

import ctypes
from collections.abc import Callable
from ctypes import Structure, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.errors import HashfedError
from hashfed.search.kernel.compiling import FOLDER, library_path

FAN = 32
MOST_AXES = 128
HIT = np.dtype(
    [("score", "i8"), ("tie", "u8"), ("segment", "u4"), ("row", "u4"), ("source", "u4"), ("by_class", "i4")]
)
HitRecords = NDArray[np.void]

try:
    _library = ctypes.CDLL(str(library_path()))
except OSError as error:
    raise HashfedError(
        f"The search kernel in {FOLDER} is not compiled for this version and machine. "
        "Install hashfed again with pip."
    ) from error


def _fields(names: str) -> list[tuple[str, type]]:
    """A name with a star is a pointer, and any other a 64-bit integer."""
    return [(name.lstrip("*"), c_void_p if "*" in name else c_int64) for name in names.split()]


def _function(name: str, arguments: str) -> Callable[..., int]:
    function = _library[name]
    function.argtypes, function.restype = [kind for _, kind in _fields(arguments)], c_int64
    return function


class CAxes(Structure):
    _fields_ = _fields("bits words count shift *codes *signs *inverse")


class CSegment(Structure):
    _fields_ = _fields(
        "*axes items distinct *leaves *boxes *starts *ties *by_tie *sources *id_starts *ids "
        "*pair_starts *pairs *alive *wanted first revision"
    )


class CPlan(Structure):
    _fields_ = _fields("*segments count *owners owner_count conditions sparse instructions")


class CContentProbe(Structure):
    _fields_ = _fields(
        "*blocks bytes *products *costs top step *centres "
        "level gain shift knee steepness class_factor most_class_term"
    )


build_tree = _function("build_tree", "*axes *codes count *order *boxes")
find_rows = _function("find_rows", "*segment count *order *ties *sources *id_starts *ids *rows")
take_ragged = _function("take_ragged", "*starts *values size *rows count *out")
read_ids = _function("read_ids", "*segments *hits count *out room")
read_codes = _function("read_codes", "*segments *hits count *out")
search = _function("search", "*plan *weights queries hamming k least *after *rooms *hits *counts")
search_details = _function("search_details", "*plan number *probe *weights k least *after *hits")

best_instructions = _function("best_instructions", "")()
"""0 is plain C, 1 is AVX2 or NEON, and 2 is AVX-512. The processor runs every one up to this."""


def address_of(array: NDArray[Any] | None) -> int | None:
    """The caller keeps the array for as long as the kernel may use it."""
    if array is None:
        return None
    assert array.flags.c_contiguous
    return array.ctypes.data
