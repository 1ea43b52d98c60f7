"""Refusing a file before it exhausts memory."""

import psutil

from hashfed.errors import HashfedError


def check_fits(name: str, size: int) -> None:
    """Refuse `name` if reading it takes `size` bytes and this machine has fewer to spare."""
    available = psutil.virtual_memory().available
    if size > available:
        raise HashfedError(
            f"{name} declares {size / 1e9:,.1f} GB of data, but {available / 1e9:,.1f} GB of memory is free. "
            "If it is not damaged, split it or save it as .npy, which is read from disk as needed."
        )
