"""The collection's tables, and the steps that each change to them is made of, within its transaction."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice, repeat
from typing import TypeVar

import sqlalchemy as sa

from hashfed.items import Item, columns_of
from hashfed.runtime.statements import execute_many, item_columns, replacing, upsert
from hashfed_client.store.records import GivenLabel, Head, ItemKey, StoredDetails

T = TypeVar("T")

ROWS_AT_ONCE = 20_000

HEAD = sa.table("head", *map(sa.column, (*Head._fields, "trained", "details")))
HISTORY = sa.table("history", sa.column("number"), sa.column("stamp"))
PARTS = sa.table("parts", sa.column("name"), sa.column("content"))
LABELS = sa.table("labels", *item_columns("id", "modality", *GivenLabel._fields))
BATCHES = sa.table("batches", sa.column("id"), sa.column("content"))
ITEMS = sa.table("items", *item_columns("number", *Item._fields, "batch", "edited"))

READ_HEAD = sa.select(*(HEAD.c[name] for name in Head._fields))
_KEY, _SET_HEAD = ["id", "modality"], HEAD.update()
_BATCHES_OF = sa.select(ITEMS.c.batch).where(ITEMS.c.id.in_(sa.bindparam("ids", expanding=True)))
_DROP_IF_UNUSED = BATCHES.delete().where(
    BATCHES.c.id == sa.bindparam("candidate"), ~sa.exists().where(ITEMS.c.batch == BATCHES.c.id)
)
_CODED = ("code", "classes", "detail", "by_label", "label", "probabilities", "model", "vector")
_RECODE = (
    ITEMS.update()
    .where(*(ITEMS.c[name] == sa.bindparam(f"new_{name}") for name in _KEY))
    .values({name: sa.bindparam(f"new_{name}", type_=ITEMS.c[name].type) for name in ("number", *_CODED)})
)


def in_parts(values: Iterable[T]) -> Iterator[list[T]]:
    """Few enough for one statement."""
    remaining = iter(values)
    while part := list(islice(remaining, ROWS_AT_ONCE)):
        yield part


def read_head(connection: sa.Connection) -> Head:
    return Head(*connection.execute(READ_HEAD).one())


def new_edition(connection: sa.Connection, **values: object) -> None:
    connection.execute(HEAD.update().values(edition=secrets.token_hex(8), start=HEAD.c.last, **values))


def insert(
    connection: sa.Connection, items: Iterable[Item], *, edited: bool, batch: int | None = None
) -> None:
    """An edit replaces what is there, and an item from the owner's files gives way to an edit."""
    last = read_head(connection).last
    statement = (
        replacing(connection, ITEMS, _KEY)
        if edited
        else upsert(connection.dialect.name, ITEMS).on_conflict_do_nothing(_KEY)
    )
    for chunk in in_parts(items):
        more = {"number": count(last + 1), "batch": repeat(batch), "edited": repeat(edited)}
        execute_many(connection, statement, {**columns_of(chunk), **more})
        last += len(chunk)
    connection.execute(_SET_HEAD, {"last": last})


def recode(connection: sa.Connection, items: Sequence[Item]) -> None:
    if items:
        last = read_head(connection).last
        columns = {**columns_of(items), "number": count(last + 1)}
        execute_many(connection, _RECODE, {f"new_{name}": column for name, column in columns.items()})
        connection.execute(_SET_HEAD, {"last": last + len(items)})


def give_labels(connection: sa.Connection, labels: Mapping[ItemKey, GivenLabel]) -> None:
    if rows := [{"modality": key[0], "id": key[1], **given._asdict()} for key, given in labels.items()]:
        connection.execute(replacing(connection, LABELS, _KEY), rows)


def store_details(connection: sa.Connection, details: StoredDetails | None) -> None:
    """Without details, items keep their vectors, and their detail codes go nowhere."""
    connection.execute(PARTS.delete())
    if details:
        connection.execute(PARTS.insert(), [{"name": k, "content": v} for k, v in details.parts.items()])
    connection.execute(HEAD.update().values(details=details and details.record.model_dump_json()))


def edit(connection: sa.Connection, items: Iterable[Item], batch: int | None = None) -> None:
    """Add, replace or remove items, and drop the features that only those replaced had need of."""
    touched = {batch}
    for some in in_parts(items):
        touched.update(connection.scalars(_BATCHES_OF, {"ids": [item.id for item in some]}))
        insert(connection, some, edited=True, batch=batch)
    if candidates := [{"candidate": number} for number in touched if number is not None]:
        connection.execute(_DROP_IF_UNUSED, candidates)
