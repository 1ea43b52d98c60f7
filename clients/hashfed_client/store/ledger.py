"""The owner's own record of what has left it. An entry is written before its message is sent."""

import time
from typing import NamedTuple

import sqlalchemy as sa

from hashfed.runtime.database import Database

_ledger = sa.table("ledger", *map(sa.column, ("second", "kind", "recipient", "messages", "bytes")))


class Sent(NamedTuple):
    """Messages of one kind to one recipient, and when the last of them left."""

    time: int
    kind: str
    recipient: str
    messages: int
    bytes: int


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, kind: str, size: int, recipient: str = "coordinator") -> None:
        self._database.execute(
            "INSERT INTO ledger VALUES (?, ?, ?, 1, ?) "
            "ON CONFLICT DO UPDATE SET messages = messages + 1, bytes = bytes + excluded.bytes",
            (int(time.time()), kind, recipient, size),
        )

    def entries(self, limit: int) -> list[Sent]:
        """The latest entries, oldest first."""
        with self._database.reading() as connection:
            rows = connection.execute(_ledger.select().order_by(_ledger.c.second.desc()).limit(limit))
            return [Sent(*row) for row in rows][::-1]

    def totals(self) -> list[Sent]:
        second, kind, recipient, messages, size = _ledger.c
        query = sa.select(sa.func.max(second), kind, recipient, sa.func.sum(messages), sa.func.sum(size))
        with self._database.reading() as connection:
            return [Sent(*row) for row in connection.execute(query.group_by(kind, recipient))]
