"""The audit log: who did what, and to whom. It never holds a query's contents."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from hashfed.errors import StorageError
from hashfed.runtime.database import BaseDatabase
from hashfed.runtime.logs import Once

COORDINATOR = "coordinator"
STRANGER = "?"
_TOTAL = "total up to this time"

_audit = sa.table("audit", *map(sa.column, ("id", "time", "kind", "actor", "detail", "count")))


class AuditEntry(NamedTuple):
    time: float
    kind: str
    actor: str
    detail: str
    times: int


def record(connection: sa.Connection, kind: str, actor: str, detail: str, count: int = 1) -> None:
    """Add an entry as part of the transaction that makes it true."""
    entry = {"time": time.time(), "kind": kind, "actor": actor, "detail": detail, "count": count}
    connection.execute(_audit.insert(), entry)


def _names(owner: str) -> sa.ColumnElement[bool]:
    words = sa.literal(" ").concat(sa.func.replace(_audit.c.detail, ",", "")).concat(" ")
    return sa.func.replace(words, f" {owner} ", "") != words


class Audit:
    """Frequent events are counted in memory, and like ones become one entry at each `flush`."""

    def __init__(self, database: BaseDatabase) -> None:
        self._database = database
        self._pending: Counter[tuple[str, str, str]] = Counter()
        self._lock = threading.Lock()
        self._trouble = Once()

    def note(self, kind: str, actor: str, detail: str, count: int = 1) -> None:
        with self._lock:
            self._pending[kind, actor, detail] += count

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, Counter()
        if not pending:
            return
        try:
            with self._database.writing() as connection:
                for event, count in pending.items():
                    record(connection, *event, count)
        except StorageError as error:
            self._trouble.warn(f"The audit log is waiting in memory. {error}")
            with self._lock:
                self._pending += pending

    def merge_older(self, days: float) -> None:
        """Of older entries, keep only one for each kind and actor, with their total count."""
        old, names = _audit.c.time < time.time() - days * 24 * 3600, (_audit.c.kind, _audit.c.actor)
        last, total = sa.func.max(_audit.c.id), sa.func.sum(_audit.c.count)
        with self._database.writing() as connection:
            for entry, count in connection.execute(sa.select(last, total).where(old).group_by(*names)).all():
                connection.execute(
                    _audit.update().where(_audit.c.id == entry).values(detail=_TOTAL, count=count)
                )
            connection.execute(
                _audit.delete().where(old, _audit.c.id.not_in(sa.select(last).where(old).group_by(*names)))
            )

    def entries(
        self,
        limit: int,
        *,
        kinds: Sequence[str] = (),
        owner: str | None = None,
        by: str | None = None,
        of: str | None = None,
    ) -> list[AuditEntry]:
        """The latest entries, oldest first. `by` is their actor, `of` is named in them, `owner` is either."""
        query = sa.select(*list(_audit.c)[1:]).order_by(_audit.c.id.desc()).limit(limit)
        if kinds:
            query = query.where(_audit.c.kind.in_(kinds))
        if owner:
            query = query.where((_audit.c.actor == owner) | _names(owner))
        if by:
            query = query.where(_audit.c.actor == by)
        if of:
            query = query.where(_names(of))
        with self._database.reading() as connection:
            return [AuditEntry(*row) for row in connection.execute(query)][::-1]
