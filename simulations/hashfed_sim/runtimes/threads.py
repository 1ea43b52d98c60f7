"""How many threads train. Sums round differently on another count, so all runtimes use the same."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from hashfed.config.owner import OwnerConfig


def thread_count(owners: Iterable[OwnerConfig]) -> int:
    """The default networks are too small to gain from threads, and with one they can train side by side."""
    is_small = all(owner.recipe == "fast" for owner in owners)
    return 1 if is_small and "OMP_NUM_THREADS" not in os.environ else torch.get_num_threads()


def thread_variables(threads: int) -> dict[str, str]:
    """The same limit, as a child's environment."""
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)
