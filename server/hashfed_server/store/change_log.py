"""The change log, from which a broker brings its memory or its snapshot up to date.

Each entry has a random token, and names that of its owner's entry before. A reader knows the token that it
has reached for each owner. Where the entries do not lead on from that, because they were trimmed or the
database was restored or replaced, it loads the owner afresh. So trimming is always safe.
"""

import secrets
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa

from hashfed.items import NO_FIELDS, Item
from hashfed.runtime.database import BaseDatabase
from hashfed.wire import broker_pb2 as pb

SUBJECT = "the change log"
"""What its writers lock. No owner can have this name."""

_log = sa.table(
    "change_log",
    *map(sa.column, ("number", "owner", "token", "earlier", "time", "changes")),
    sa.column("awaited", sa.Boolean),
)
LAST_NUMBER = sa.select(sa.func.coalesce(sa.func.max(_log.c.number), 0))
_ENTRIES = sa.select(_log.c.number, _log.c.owner, _log.c.token, _log.c.earlier, _log.c.awaited)
_OWN = _log.c.owner == sa.bindparam("name")
_LAST_OWN = _ENTRIES.where(_OWN).order_by(_log.c.number.desc()).limit(1)
_APPEND = _log.insert().values(number=LAST_NUMBER.scalar_subquery() + 1)


class LogEntry(NamedTuple):
    number: int = 0
    owner: str = ""
    token: str = ""
    earlier: str = ""
    awaited: bool = True
    """Searches wait for it. They need not for a new edition whose owner has not had its answer yet."""


def last_entry(connection: sa.Connection, owner: str) -> LogEntry:
    return LogEntry(*connection.execute(_LAST_OWN, {"name": owner}).first() or ())


def entries_from(connection: sa.Connection, number: int) -> list[LogEntry]:
    query = _ENTRIES.where(_log.c.number >= number).order_by(_log.c.number)
    return [LogEntry(*row) for row in connection.execute(query)]


def append(
    database: BaseDatabase,
    connection: sa.Connection,
    last: LogEntry,
    owner: str,
    changes: Sequence[Item] | None,
    *,
    awaited: bool = True,
) -> str:
    """Returns the entry's token. Without `changes`, readers load the owner afresh and its past is deleted."""
    token = secrets.token_hex(8)
    entry = {"owner": owner, "token": token, "earlier": last.token, "time": time.time(), "awaited": awaited}
    packed = None if changes is None else _packed(changes)
    # Held until the commit, so entries become visible in the order of their numbers.
    database.lock(connection, SUBJECT)
    connection.execute(_APPEND, entry | {"changes": packed})
    if changes is None:
        connection.execute(_log.delete().where(_OWN, _log.c.number <= last.number), {"name": owner})
    database.notify(connection)
    return token


def changes_after(connection: sa.Connection, owner: str, token: str) -> list[Item] | None:
    """The latest change to each item since the entry with `token`; None if the log does not have them all."""
    first = sa.select(_log.c.number).where(_OWN, _log.c.earlier == token).scalar_subquery()
    query = sa.select(_log.c.token, _log.c.earlier, _log.c.changes).where(_OWN, _log.c.number >= first)
    rows = connection.execute(query.order_by(_log.c.number), {"name": owner}).all()
    contents = [row.changes for row in rows]
    # Entries are trimmed by their writers' clocks, so one may be missing from the middle.
    if not rows or None in contents or any(one.token != after.earlier for one, after in pairwise(rows)):
        return None
    return list({item.key: item for content in contents for item in _unpacked(content)}.values())


def trim(connection: sa.Connection, before: float) -> bool:
    """Of older entries, only each owner's last stays, without its changes. Whether that deleted any."""
    old, lasts = _log.c.time < before, sa.select(sa.func.max(_log.c.number)).group_by(_log.c.owner)
    deleted = connection.execute(_log.delete().where(old, _log.c.number.not_in(lasts)))
    emptied = connection.execute(_log.update().where(old, _log.c.changes.is_not(None)).values(changes=None))
    return bool(deleted.rowcount or emptied.rowcount)


def _packed(changes: Sequence[Item]) -> bytes:
    """`space` holds the class count here, since no list of fingerprints goes with them."""
    message = pb.Items()
    for modality, id, code, classes, fields, detail, *_ in changes:
        message.items.add(
            modality=modality, id=id, code=code, space=classes, fields=fields or None, detail=detail
        )
    return message.SerializeToString()


def _unpacked(content: bytes) -> list[Item]:
    return [
        Item(one.modality, one.id, one.code, one.space, dict(one.fields) or NO_FIELDS, one.detail)
        for one in pb.Items.FromString(content).items
    ]
