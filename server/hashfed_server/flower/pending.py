"""How many messages wait for each node, so that the gateway can hold a poll until there is one."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import Future


class PendingMessages:
    """Thread-safe. A count is only a hint, since Flower lets messages expire."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._waits: dict[int, Future[bool]] = {}
        self._lock = threading.Lock()

    def add(self, node: int) -> None:
        with self._lock:
            self._counts[node] += 1
            self._wake(node, True)

    def take(self, node: int) -> None:
        with self._lock:
            self._counts[node] = max(self._counts[node] - 1, 0)

    def end_wait(self, node: int) -> None:
        with self._lock:
            self._wake(node, False)

    async def wait(self, node: int, seconds: float) -> bool:
        """Wait that long at most for a message. False if `end_wait` or the node's next wait ends this."""
        with self._lock:
            self._wake(node, False)
            if self._counts[node]:
                return True
            woken = self._waits[node] = Future()
            # A running future cannot be cancelled, so it still takes its result after the time is up.
            woken.set_running_or_notify_cancel()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(woken), seconds)
        except TimeoutError:
            return True

    def _wake(self, node: int, result: bool) -> None:
        if woken := self._waits.pop(node, None):
            woken.set_result(result)
