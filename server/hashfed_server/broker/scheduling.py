"""Long searches take turns, so that no asker's batches hold up another's search or an upload."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

_DONE = object()


class FairScheduler:
    """Each asker has one step running at a time, and the askers queue for threads that only searches use."""

    def __init__(self, threads: int | None = None) -> None:
        # One core is left for the event loop.
        self._threads = ThreadPoolExecutor(threads or max(1, (os.cpu_count() or 1) - 1), "search")
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def run(self, asker: str, steps: Iterator[None]) -> None:
        """A search whose caller has gone is cancelled, and takes no further step."""
        loop = asyncio.get_running_loop()
        while True:
            async with self._locks[asker]:
                if await loop.run_in_executor(self._threads, next, steps, _DONE) is _DONE:
                    return
