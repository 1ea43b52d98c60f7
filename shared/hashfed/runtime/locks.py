"""Locks between processes. The system releases them when their holder dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hashfed.errors import HashfedError


@contextmanager
def locked(path: Path, *, refusal: str | None = None) -> Iterator[None]:
    """Hold the lock. Where another has it, wait; or, given a `refusal`, raise that."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
        except BlockingIOError:
            raise HashfedError(refusal) from None
        yield


@contextmanager
def only_instance(path: Path, refusal: str) -> Iterator[None]:
    """Be the one process of a kind, in a way that `is_running` can observe without getting in the way."""
    with locked(path, refusal=refusal), locked(path.with_suffix(".alive")):
        yield


def is_running(path: Path) -> bool:
    with path.with_suffix(".alive").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False
