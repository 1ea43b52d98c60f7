"""How the broker is doing, written to files for `status`, the gateway and the coordinator's page."""

import time
from collections import deque
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from pydantic import BaseModel

from hashfed.storage import write_atomically

METRICS_FILE = "broker.prom"
_STATUS_FILE = "broker.json"
_WINDOW_SECONDS = 60
_FRESH_SECONDS = 10
_IDLE_SECONDS = 3


class OwnerPresence(BaseModel, frozen=True):
    counts: dict[str, int] = {}
    online: bool = False
    ahead: bool = False
    """It has a revision of the code space that the coordinator lacks."""


class BrokerStatus(BaseModel, frozen=True):
    """Rate and latency cover the last minute."""

    time: float = 0
    holdings: dict[str, OwnerPresence] = {}
    queries_per_second: float = 0
    p50_ms: float | None = None
    p99_ms: float | None = None

    @classmethod
    def read(cls, state: Path) -> "BrokerStatus":
        try:
            return cls.model_validate_json((state / _STATUS_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            return cls()

    @staticmethod
    def expire(state: Path) -> None:
        """Keep the last counts, but stop vouching for a broker that is gone."""
        write_atomically(
            state / _STATUS_FILE,
            BrokerStatus(holdings=BrokerStatus.read(state).holdings).model_dump_json().encode(),
        )

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.time < _FRESH_SECONDS


class BrokerMetrics:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._recent: deque[tuple[float, int, float]] = deque()
        self._written = BrokerStatus()
        self._registry = registry = CollectorRegistry()
        self._queries = Counter("hashfed_queries", "Queries answered.", registry=registry)
        self._partial = Counter(
            "hashfed_partial_searches", "Searches that left an owner out.", registry=registry
        )
        self._seconds = Histogram(
            "hashfed_search_seconds",
            "Time that a search spent in the broker.",
            buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
            registry=registry,
        )
        self._items = Gauge("hashfed_items", "Searchable items.", ["owner"], registry=registry)
        self._online = Gauge(
            "hashfed_owner_online", "Whether an owner is connected.", ["owner"], registry=registry
        )
        self.changes = Counter("hashfed_changes", "Changes to items received.", registry=registry)
        self.refusals = Counter("hashfed_refusals", "Calls that the broker refused.", registry=registry)

    def searched(self, queries: int, seconds: float, *, partial: bool) -> None:
        self._recent.append((time.time(), queries, seconds))
        self._queries.inc(queries)
        self._seconds.observe(seconds)
        if partial:
            self._partial.inc()

    def write(self, presences: dict[str, OwnerPresence]) -> None:
        now = time.time()
        if (
            not self._recent
            and presences == self._written.holdings
            and 0 < now - self._written.time < _IDLE_SECONDS
        ):
            return
        while self._recent and self._recent[0][0] < now - _WINDOW_SECONDS:
            self._recent.popleft()
        recent = self._recent.copy()
        # A sample keeps this quick under load.
        sample = [1000 * seconds for _, _, seconds in list(recent)[:: len(recent) // 2000 + 1]]
        p50, p99 = np.percentile(sample, [50, 99]) if sample else (None, None)
        rate = sum(queries for _, queries, _ in recent) / _WINDOW_SECONDS
        broker_status = BrokerStatus(
            time=now, holdings=presences, queries_per_second=rate, p50_ms=p50, p99_ms=p99
        )
        write_atomically(self._state / _STATUS_FILE, broker_status.model_dump_json().encode(), durable=False)
        self._written = broker_status

        self._items.clear()
        self._online.clear()
        for owner, presence in presences.items():
            self._items.labels(owner).set(sum(presence.counts.values()))
            self._online.labels(owner).set(presence.online)
        write_atomically(self._state / METRICS_FILE, generate_latest(self._registry), durable=False)
