"""How the broker is doing, written to files for `status`, the gateway and the coordinator's page."""

import time
from collections import deque
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from pydantic import BaseModel

from hashfed.storage import write_atomically
from hashfed_server.settings import Quota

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
    applied: int = 0
    """The number up to which it has the change log, where brokers share one."""
    brokers: list[str] = []
    """The addresses of the added brokers."""
    quota: Quota | None = None

    @classmethod
    def parse(cls, content: str | bytes | None) -> "BrokerStatus":
        try:
            return cls.model_validate_json(content or "{}")
        except ValueError:
            return cls()

    @classmethod
    def read(cls, state: Path) -> "BrokerStatus":
        try:
            return cls.parse((state / _STATUS_FILE).read_bytes())
        except FileNotFoundError:
            return cls()

    @staticmethod
    def expire(state: Path) -> None:
        """Keep the last counts, but stop vouching for a broker that is gone."""
        last = BrokerStatus.read(state)
        kept = BrokerStatus(holdings=last.holdings, brokers=last.brokers)
        write_atomically(state / _STATUS_FILE, kept.model_dump_json().encode())

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.time < _FRESH_SECONDS


class BrokerMetrics:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._recent: deque[tuple[float, int, float]] = deque()
        self._facts, self._written = BrokerStatus(), 0.0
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

    def write(self, facts: BrokerStatus) -> BrokerStatus | None:
        """Write `facts` with the time and the load. None where an idle broker has just written the same."""
        now = time.time()
        if not self._recent and facts == self._facts and 0 < now - self._written < _IDLE_SECONDS:
            return None
        while self._recent and self._recent[0][0] < now - _WINDOW_SECONDS:
            self._recent.popleft()
        recent = self._recent.copy()
        # A sample keeps this quick under load.
        sample = [1000 * seconds for _, _, seconds in list(recent)[:: len(recent) // 2000 + 1]]
        p50, p99 = np.percentile(sample, [50, 99]).tolist() if sample else (None, None)
        rate = sum(queries for _, queries, _ in recent) / _WINDOW_SECONDS
        load = {"time": now, "queries_per_second": rate, "p50_ms": p50, "p99_ms": p99}
        broker_status = facts.model_copy(update=load)
        write_atomically(self._state / _STATUS_FILE, broker_status.model_dump_json().encode(), durable=False)
        self._facts, self._written = facts, now

        self._items.clear()
        self._online.clear()
        for owner, presence in facts.holdings.items():
            self._items.labels(owner).set(sum(presence.counts.values()))
            self._online.labels(owner).set(presence.online)
        write_atomically(self._state / METRICS_FILE, generate_latest(self._registry), durable=False)
        return broker_status
