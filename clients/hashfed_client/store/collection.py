"""The owner's items: the truth that the broker's copy, or a held index, is rebuilt from.

Every change takes the next number, and a removed item stays as an empty code, so the rows past any number
are exactly what a copy at that number lacks. Replacing everything starts a new edition.
"""

import secrets
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel

from hashfed.runtime.database import Database
from hashfed.wire.changes import Change

_INSERT_ROWS = 20_000


class Entry(NamedTuple):
    """An item. Its first five parts are its `Change`; the others leave only as the owner's `share` allows."""

    modality: str
    id: str
    code: bytes
    classes: int
    fields: str | None = None
    by_label: bool = False
    title: str | None = None
    link: str | None = None
    file: str | None = None
    text: str | None = None
    row: int | None = None
    """Its place among the rows that it was coded from."""


class Trained(BaseModel, frozen=True):
    """The encoder behind the items' codes."""

    file: str
    space: str
    inputs: str
    """A digest of the settings and files that it was made from."""
    widths: dict[str, tuple[int, ...]]
    extractors: dict[str, list[Any]]
    report: dict[str, Any]


class Head(NamedTuple):
    edition: str
    start: int
    """The last number before this edition."""
    last: int
    held: bool
    withdrawn: bool


class Page(NamedTuple):
    """The changes that bring a copy of `edition` up to the number `last`."""

    edition: str
    changes: list[Change]
    last: int
    complete: bool


class Tally(NamedTuple):
    modality: str
    items: int
    by_label: int


_head = sa.table("head", *map(sa.column, (*Head._fields, "trained")))
_HEAD = f"SELECT {', '.join(Head._fields)} FROM head"
_batches = sa.table("batches", sa.column("id"), sa.column("content"))
_items = sa.table("items", *map(sa.column, ("number", *Entry._fields, "batch", "edited")))
_entry = [_items.c[name] for name in Entry._fields]
_present = _items.c.code != b""


def _read_head(connection: sa.Connection) -> Head:
    return Head(*connection.exec_driver_sql(_HEAD).one())


def _new_edition(connection: sa.Connection, **values: object) -> None:
    connection.execute(_head.update().values(edition=secrets.token_hex(8), start=_head.c.last, **values))


def _insert(
    connection: sa.Connection, entries: Iterable[Entry], *, edited: bool, batch: int | None = None
) -> None:
    """An edit replaces what is there, and an item from the owner's files gives way to an edit."""
    last, remaining = _read_head(connection).last, iter(entries)
    statement = (
        f"INSERT OR {'REPLACE' if edited else 'IGNORE'} INTO items VALUES ({', '.join('?' * len(_items.c))})"
    )
    while chunk := list(islice(remaining, _INSERT_ROWS)):
        rows = [(number, *entry, batch, edited) for number, entry in enumerate(chunk, last + 1)]
        connection.exec_driver_sql(statement, rows)
        last += len(chunk)
    connection.execute(_head.update().values(last=last))


def _drop_unused_batches(connection: sa.Connection) -> None:
    connection.execute(_batches.delete().where(~sa.exists().where(_items.c.batch == _batches.c.id)))


class Collection:
    def __init__(self, database: Database) -> None:
        self._database = database

    def close(self) -> None:
        self._database.close()

    def head(self) -> Head:
        return Head(*self._database.execute(_HEAD)[0])

    def trained(self) -> Trained | None:
        ((text,),) = self._database.execute("SELECT trained FROM head")
        return Trained.model_validate_json(text) if text else None

    def page(self, after: int, limit: int) -> Page:
        query = sa.select(*list(_items.c)[: 1 + len(Change._fields)]).where(_items.c.number > after)
        with self._database.reading() as connection:
            head = _read_head(connection)
            rows = connection.execute(query.order_by(_items.c.number).limit(limit)).all()
        # An item that was removed before this edition began was never in it, and its id need not leave.
        changes = [Change(*row[1:]) for row in rows if row[3] or row[0] > head.start]
        last = rows[-1][0] if len(rows) == limit else head.last
        return Page(head.edition, changes, last, last == head.last)

    def tallies(self) -> list[Tally]:
        query = sa.select(_items.c.modality, sa.func.count(), sa.func.sum(_items.c.by_label)).where(_present)
        with self._database.reading() as connection:
            return [Tally(*row) for row in connection.execute(query.group_by(_items.c.modality))]

    def find(self, item_id: str, modality: str | None = None) -> list[Entry]:
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(*_entry).where(_items.c.id == item_id, _present))
            return [Entry(*row) for row in rows if modality in (None, row.modality)]

    def entries(self, offset: int = 0, limit: int | None = None) -> list[Entry]:
        query = sa.select(*_entry).where(_present).order_by(_items.c.number).offset(offset).limit(limit)
        with self._database.reading() as connection:
            return [Entry(*row) for row in connection.execute(query)]

    def edited_keys(self) -> set[tuple[str, str]]:
        """The modality and id of each item that was added or removed by hand."""
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(_items.c.modality, _items.c.id).where(_items.c.edited))
            return {(modality, item_id) for modality, item_id in rows}

    def batch_ids(self) -> list[int]:
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(_batches.c.id)))

    def batch(self, batch_id: int) -> tuple[bytes, list[Entry]]:
        """The features of items that were added together, and those of the items that remain."""
        with self._database.reading() as connection:
            content = connection.scalar(sa.select(_batches.c.content).where(_batches.c.id == batch_id))
            rows = connection.execute(sa.select(*_entry).where(_items.c.batch == batch_id))
            return content or b"", [Entry(*row) for row in rows]

    def add(self, batches: Iterable[tuple[bytes | None, Iterable[Entry]]]) -> None:
        """Add or replace items, all or none. Each batch brings the features to code its items again."""
        with self._database.writing() as connection:
            for content, entries in batches:
                batch = (
                    connection.execute(_batches.insert().values(content=content)).lastrowid
                    if content
                    else None
                )
                _insert(connection, entries, edited=True, batch=batch)
            _drop_unused_batches(connection)

    def remove(self, ids: Sequence[str], modality: str | None = None) -> set[str]:
        """Remove items, and return the ids that were there."""
        with self._database.writing() as connection:
            keys = [
                (found, item_id)
                for item_id in dict.fromkeys(ids)
                for (found,) in connection.exec_driver_sql(
                    "SELECT modality FROM items WHERE id = ? AND length(code)", (item_id,)
                )
                if modality in (None, found)
            ]
            _insert(connection, (Entry(*key, b"", 0) for key in keys), edited=True)
            _drop_unused_batches(connection)
        return {item_id for _, item_id in keys}

    def withdraw(self) -> None:
        with self._database.writing() as connection:
            connection.execute(_items.delete())
            connection.execute(_batches.delete())
            _new_edition(connection, withdrawn=True)

    def swap(
        self, trained: Trained, entries: Iterable[Entry], recoded: Sequence[Entry], *, restore: bool
    ) -> None:
        """Replace the encoder, the items from the owner's files and the added items' codes, at one stroke.

        Removals stand, and so does a withdrawal, unless `restore` undoes them.
        """
        with self._database.writing() as connection:
            withdrawn = _read_head(connection).withdrawn and not restore
            connection.execute(_items.delete().where(~_items.c.edited | (~_present & restore)))
            if recoded:
                connection.exec_driver_sql(
                    "UPDATE items SET code = ?, classes = ? WHERE id = ? AND modality = ?",
                    [(entry.code, entry.classes, entry.id, entry.modality) for entry in recoded],
                )
            _insert(connection, () if withdrawn else entries, edited=False)
            _new_edition(connection, trained=trained.model_dump_json(), withdrawn=withdrawn)

    def start_edition(self, *, held: bool) -> None:
        """Have every copy rebuilt from nothing."""
        with self._database.writing() as connection:
            _new_edition(connection, held=held)
