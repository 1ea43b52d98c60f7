"""The owner's own record of what has left it. An entry is written before its message is sent."""

import time
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from hashfed.runtime.database import Database
from hashfed.runtime.statements import upsert
from hashfed_client.folder import OwnerFolder

_MIGRATIONS = Path(__file__).parent / "migrations" / "ledger"
_ledger = sa.table("ledger", *map(sa.column, ("second", "kind", "recipient", "messages", "bytes")))
_NAMES = _ledger.c.kind, _ledger.c.recipient
_TOTALS = sa.select(
    sa.func.max(_ledger.c.second), *_NAMES, sa.func.sum(_ledger.c.messages), sa.func.sum(_ledger.c.bytes)
).group_by(*_NAMES)


class Sent(NamedTuple):
    """Messages of one kind to one recipient, and when the last of them left."""

    time: int
    kind: str
    recipient: str
    messages: int
    bytes: int

    def row(self) -> dict[str, object]:
        return dict(zip(_ledger.c.keys(), self, strict=True))


@cache
def _adding(dialect: str) -> Any:
    insert = upsert(dialect, _ledger)
    sums = {name: _ledger.c[name] + insert.excluded[name] for name in ("messages", "bytes")}
    return insert.on_conflict_do_update(["second", "kind", "recipient"], set_=sums)


class Ledger:
    def __init__(self, folder: OwnerFolder) -> None:
        self._database = Database(
            folder.ledger_file,
            _MIGRATIONS,
            durable=False,
            if_started_anew="The record of what has left is then lost.",
        )

    def record(self, kind: str, size: int, recipient: str = "coordinator") -> Sent:
        sent = Sent(int(time.time()), kind, recipient, 1, size)
        with self._database.writing() as connection:
            connection.execute(_adding(connection.dialect.name), sent.row())
        return sent

    def retract(self, sent: Sent) -> None:
        """Take back the entry of a message that is known never to have left."""
        opposite = sent._replace(messages=-sent.messages, bytes=-sent.bytes)
        with self._database.writing() as connection:
            connection.execute(_adding(connection.dialect.name), opposite.row())
            connection.execute(_ledger.delete().where(_ledger.c.second == sent.time, _ledger.c.messages <= 0))

    def merge_older(self, days: float) -> None:
        """Of older entries, keep only one for each kind and recipient, so that the totals stay the same."""
        old = _ledger.c.second < time.time() - days * 24 * 3600
        with self._database.writing() as connection:
            totals = [Sent(*row).row() for row in connection.execute(_TOTALS.where(old))]
            connection.execute(_ledger.delete().where(old))
            if totals:
                connection.execute(_ledger.insert(), totals)

    def entries(self, limit: int) -> list[Sent]:
        """The latest entries, oldest first."""
        with self._database.reading() as connection:
            rows = connection.execute(_ledger.select().order_by(_ledger.c.second.desc()).limit(limit))
            return [Sent(*row) for row in rows][::-1]

    def totals(self) -> list[Sent]:
        with self._database.reading() as connection:
            return [Sent(*row) for row in connection.execute(_TOTALS)]
