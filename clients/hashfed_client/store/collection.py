"""The owner's items: the truth that the broker's copy, or a held index, is rebuilt from.

Every change takes the next number, and a removed item stays as an empty code, so the rows past any number
are exactly what a copy at that number lacks. Replacing everything starts a new edition.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count, groupby, islice, repeat, starmap
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from hashfed.items import PUBLISHED, Item, columns_of
from hashfed.runtime.database import Database
from hashfed.runtime.statements import execute_many, item_columns, replacing, upsert
from hashfed_client.folder import OwnerFolder
from hashfed_client.store.records import DetailRecord, GivenLabel, ItemKey, StoredDetails, Trained

_MIGRATIONS = Path(__file__).parent / "migrations" / "collection"
_ANEW = "That brings back removed items, and loses added items and the labels that were given here."
_INSERT_ROWS = 20_000
QUANTIZER = "quantizer/"
"""What starts the name of a part that is a modality's quantizer."""


class Head(NamedTuple):
    edition: str
    start: int
    """The last number before this edition."""
    last: int
    held: bool
    withdrawn: bool
    takes_over: bool
    """This folder is to replace whatever other copy the broker last heard from."""


class Page(NamedTuple):
    """The changes that bring a copy of `edition` up to the number `last`."""

    edition: str
    changes: list[Item]
    last: int
    complete: bool
    quantizers: dict[str, bytes]
    """The edition's, by modality."""
    stamp: str
    """Names the state that the page was read from."""


class Tally(NamedTuple):
    modality: str
    items: int
    by_label: int


_head = sa.table("head", *map(sa.column, (*Head._fields, "trained", "details")))
_HEAD = sa.select(*(_head.c[name] for name in Head._fields))
_history = sa.table("history", sa.column("number"), sa.column("stamp"))
_parts = sa.table("parts", sa.column("name"), sa.column("content"))
_labels = sa.table("labels", *item_columns("id", "modality", *GivenLabel._fields))
_batches = sa.table("batches", sa.column("id"), sa.column("content"))
_items = sa.table("items", *item_columns("number", *Item._fields, "batch", "edited"))
_KEY = ["id", "modality"]
_present = _items.c.code != b""
_ITEMS = sa.select(*(_items.c[name] for name in Item._fields)).where(_present)
_ITEMS_OF = _ITEMS.where(_items.c.id.in_(sa.bindparam("ids", expanding=True)))
_LABELS_OF = _labels.select().where(_labels.c.id.in_(sa.bindparam("ids", expanding=True)))
_BATCHES_OF = sa.select(_items.c.batch).where(_items.c.id.in_(sa.bindparam("ids", expanding=True)))
_NEW_BATCH = _batches.insert().returning(_batches.c.id)
_NEW_STAMP, _SET_HEAD = _history.insert(), _head.update()
_DROP_IF_UNUSED = _batches.delete().where(
    _batches.c.id == sa.bindparam("candidate"), ~sa.exists().where(_items.c.batch == _batches.c.id)
)
_CODED = ("code", "classes", "detail", "by_label", "label", "probabilities", "model", "vector")
_RECODE = (
    _items.update()
    .where(*(_items.c[name] == sa.bindparam(f"new_{name}") for name in _KEY))
    .values({name: sa.bindparam(f"new_{name}", type_=_items.c[name].type) for name in ("number", *_CODED)})
)
_PAGE = (
    sa.select(*list(_items.c)[: 1 + len(PUBLISHED)])
    .where(_items.c.number > sa.bindparam("after"))
    .order_by(_items.c.number)
    .limit(sa.bindparam("limit"))
)
_LAST_STAMP = sa.select(_history.c.stamp).order_by(_history.c.number.desc()).limit(1)
_QUANTIZERS = _parts.select().where(_parts.c.name.startswith(QUANTIZER))
# Each search and add asks for it several times, and it can hold a weight for each of 16,384 words.
_parsed_training = lru_cache(maxsize=8)(Trained.model_validate_json)


def _read_head(connection: sa.Connection) -> Head:
    return Head(*connection.execute(_HEAD).one())


def _new_edition(connection: sa.Connection, **values: object) -> None:
    connection.execute(_head.update().values(edition=secrets.token_hex(8), start=_head.c.last, **values))


def _insert(
    connection: sa.Connection, items: Iterable[Item], *, edited: bool, batch: int | None = None
) -> None:
    """An edit replaces what is there, and an item from the owner's files gives way to an edit."""
    last, remaining = _read_head(connection).last, iter(items)
    statement = (
        replacing(connection, _items, _KEY)
        if edited
        else upsert(connection.dialect.name, _items).on_conflict_do_nothing(_KEY)
    )
    while chunk := list(islice(remaining, _INSERT_ROWS)):
        more = {"number": count(last + 1), "batch": repeat(batch), "edited": repeat(edited)}
        execute_many(connection, statement, {**columns_of(chunk), **more})
        last += len(chunk)
    connection.execute(_SET_HEAD, {"last": last})


def _recode(connection: sa.Connection, items: Sequence[Item]) -> None:
    if items:
        last = _read_head(connection).last
        columns = {**columns_of(items), "number": count(last + 1)}
        execute_many(connection, _RECODE, {f"new_{name}": column for name, column in columns.items()})
        connection.execute(_SET_HEAD, {"last": last + len(items)})


def _give_labels(connection: sa.Connection, labels: Mapping[ItemKey, GivenLabel]) -> None:
    if rows := [{"modality": key[0], "id": key[1], **given._asdict()} for key, given in labels.items()]:
        connection.execute(replacing(connection, _labels, _KEY), rows)


def _store_details(connection: sa.Connection, details: StoredDetails | None) -> None:
    """Without details, items keep their vectors, and their detail codes go nowhere."""
    connection.execute(_parts.delete())
    if details:
        connection.execute(_parts.insert(), [{"name": k, "content": v} for k, v in details.parts.items()])
    connection.execute(_head.update().values(details=details and details.record.model_dump_json()))


def _edit(connection: sa.Connection, items: Iterable[Item], batch: int | None = None) -> None:
    """Add, replace or remove items, and drop the features that only those replaced had need of."""
    remaining, touched = iter(items), {batch}
    while some := list(islice(remaining, _INSERT_ROWS)):
        touched.update(connection.scalars(_BATCHES_OF, {"ids": [item.id for item in some]}))
        _insert(connection, some, edited=True, batch=batch)
    if candidates := [{"candidate": number} for number in touched if number is not None]:
        connection.execute(_DROP_IF_UNUSED, candidates)


class Collection:
    def __init__(self, folder: OwnerFolder) -> None:
        self._database = Database(
            folder.collection_file,
            _MIGRATIONS,
            signs=sorted(folder.state.glob("encoder-*.safetensors")),
            if_started_anew=_ANEW,
        )
        self._poll_head = self._database.poller(_HEAD)
        self._poll_trained = self._database.poller(sa.select(_head.c.trained))
        self._poll_details = self._database.poller(sa.select(_head.c.details))

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _changing(self) -> Iterator[sa.Connection]:
        with self._database.writing() as connection:
            yield connection
            connection.execute(_NEW_STAMP, {"stamp": secrets.token_hex(8)})

    def has_stamp(self, stamp: str) -> bool:
        """Whether this collection has ever been in that state."""
        with self._database.reading() as connection:
            return bool(connection.scalar(sa.select(sa.exists().where(_history.c.stamp == stamp))))

    def set_takes_over(self, takes_over: bool) -> None:
        """Taking over starts an edition, since the broker's numbers may mean another copy's changes."""
        with self._changing() as connection:
            connection.execute(_head.update().values(takes_over=takes_over))
            if takes_over:
                _new_edition(connection)

    def note_start(self) -> None:
        """A start counts as a change, so that of two copies that run, one stops."""
        with self._changing():
            pass

    def head(self) -> Head:
        return Head(*self._poll_head()[0])

    def trained(self) -> Trained | None:
        return _parsed_training(text) if (text := self._poll_trained()[0][0]) else None

    def detail_record(self) -> DetailRecord | None:
        return DetailRecord.model_validate_json(text) if (text := self._poll_details()[0][0]) else None

    def details(self) -> StoredDetails | None:
        with self._database.reading() as connection:
            if not (text := connection.scalar(sa.select(_head.c.details))):
                return None
            parts = {row.name: row.content for row in connection.execute(_parts.select())}
        return StoredDetails(DetailRecord.model_validate_json(text), parts)

    def given_labels(self, ids: Sequence[str] | None = None) -> dict[ItemKey, GivenLabel]:
        """At least those of these ids; all of them if None."""
        few = ids is not None and len(ids) <= _INSERT_ROWS
        with self._database.reading() as connection:
            rows = connection.execute(_LABELS_OF if few else _labels.select(), {"ids": ids})
            return {(row.modality, row.id): GivenLabel(row.label, row.filed) for row in rows}

    def page(self, after: int, limit: int) -> Page:
        with self._database.reading() as connection:
            head = _read_head(connection)
            rows = connection.execute(_PAGE, {"after": after, "limit": limit}).all()
            stamp, found = connection.scalar(_LAST_STAMP), connection.execute(_QUANTIZERS)
            quantizers = {part.name.removeprefix(QUANTIZER): part.content for part in found}
        # An item that was removed before this edition began was never in it, and its id need not leave.
        changes = [Item(*row[1:]) for row in rows if row.code or row.number > head.start]
        if not quantizers:
            changes = [item._replace(detail=b"") if item.detail else item for item in changes]
        last = rows[-1].number if len(rows) == limit else head.last
        return Page(head.edition, changes, last, last == head.last, quantizers, str(stamp))

    def changes(self, after: int, limit: int) -> list[tuple[int, Item]]:
        """Whole items with their numbers, from that past `after`. A removed item has an empty code."""
        query = sa.select(*list(_items.c)[: 1 + len(Item._fields)]).where(_items.c.number > after)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(_items.c.number).limit(limit))
            return [(row.number, Item(*row[1:])) for row in rows]

    def tallies(self) -> list[Tally]:
        query = sa.select(
            _items.c.modality, sa.func.count(), sa.func.count().filter(_items.c.by_label)
        ).where(_present)
        with self._database.reading() as connection:
            return [Tally(*row) for row in connection.execute(query.group_by(_items.c.modality))]

    def find(self, item_id: str, modality: str | None = None) -> list[Item]:
        return [item for item in self.find_all([item_id]) if modality in (None, item.modality)]

    def find_all(self, ids: Iterable[str]) -> list[Item]:
        found, remaining = [], iter(dict.fromkeys(ids))
        while some := list(islice(remaining, _INSERT_ROWS)):
            found += self._select(_ITEMS_OF, ids=some)
        return found

    def added(self, after: int = 0) -> list[Item]:
        """Those that were added by hand, and changed past the number `after`."""
        return self._select(_ITEMS.where(_items.c.edited, _items.c.number > after))

    def items(self, offset: int = 0, limit: int | None = None) -> list[Item]:
        return self._select(_ITEMS.order_by(_items.c.number).offset(offset).limit(limit))

    def _select(self, query: sa.Select[Any], **values: object) -> list[Item]:
        with self._database.reading() as connection:
            return list(starmap(Item, connection.execute(query, values)))

    def edited_keys(self) -> set[ItemKey]:
        """The modality and id of each item that was added or removed by hand."""
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(_items.c.modality, _items.c.id).where(_items.c.edited))
            return {(modality, item_id) for modality, item_id in rows}

    def batch_ids(self) -> list[int]:
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(_batches.c.id)))

    def batches(self, after: int = 0) -> Iterator[tuple[bytes, list[Item]]]:
        """The features of items that were added together, with those that changed past the number `after`."""
        wanted = _present & _items.c.batch.is_not(None) & (_items.c.number > after)
        contents = sa.select(_batches.c.content).where(
            _batches.c.id.in_(sa.select(_items.c.batch).where(wanted))
        )
        with self._database.reading() as connection:
            rows = connection.execute(
                _ITEMS.add_columns(_items.c.batch).where(wanted).order_by(_items.c.batch)
            )
            for content, (_, group) in zip(
                connection.scalars(contents.order_by(_batches.c.id)),
                groupby(rows, lambda row: row[-1]),
                strict=True,
            ):
                yield content, [Item(*row[:-1]) for row in group]

    def add(
        self,
        batches: Iterable[tuple[bytes | None, Iterable[Item]]],
        labels: Mapping[ItemKey, GivenLabel] = {},
    ) -> None:
        """Add or replace items, all or none. Each batch brings the features to code its items again."""
        with self._changing() as connection:
            for content, items in batches:
                batch = connection.scalar(_NEW_BATCH, {"content": content}) if content else None
                _edit(connection, items, batch)
            _give_labels(connection, labels)

    def relabel(self, items: Sequence[Item], labels: Mapping[ItemKey, GivenLabel]) -> None:
        with self._changing() as connection:
            _recode(connection, items)
            _give_labels(connection, labels)

    def set_details(self, details: StoredDetails | None, recoded: Sequence[Item] = ()) -> None:
        """Quantizers never change within an edition, so this starts one."""
        with self._changing() as connection:
            _recode(connection, recoded)
            _store_details(connection, details)
            _new_edition(connection)

    def remove(self, ids: Sequence[str], modality: str | None = None) -> set[str]:
        """Remove items, and return the ids that were there."""
        with self._changing() as connection:
            removed, remaining = list[Item](), iter(dict.fromkeys(ids))
            while some := list(islice(remaining, _INSERT_ROWS)):
                keys = sa.select(_items.c.modality, _items.c.id).where(_items.c.id.in_(some), _present)
                removed += (
                    Item(*key) for key in connection.execute(keys) if modality in (None, key.modality)
                )
            _edit(connection, removed)
        return {item.id for item in removed}

    def withdraw(self) -> None:
        with self._changing() as connection:
            connection.execute(_items.delete())
            connection.execute(_batches.delete())
            _new_edition(connection, withdrawn=True)

    def swap(
        self,
        trained: Trained,
        items: Iterable[Item],
        recoded: Sequence[Item],
        *,
        restore: bool,
        details: StoredDetails | None = None,
        labels: Mapping[ItemKey, GivenLabel] = {},
    ) -> None:
        """Replace the encoder, the items from the owner's files and the added items' codes, at one stroke.

        Removals stand, and so does a withdrawal, unless `restore` undoes them.
        """
        with self._changing() as connection:
            withdrawn = _read_head(connection).withdrawn and not restore
            connection.execute(_items.delete().where(~_items.c.edited | (~_present & restore)))
            _recode(connection, recoded)
            _give_labels(connection, labels)
            _store_details(connection, details)
            _insert(connection, () if withdrawn else items, edited=False)
            _new_edition(connection, trained=trained.model_dump_json(), withdrawn=withdrawn)

    def start_edition(self, *, held: bool) -> None:
        """Have every copy rebuilt from nothing."""
        with self._changing() as connection:
            _new_edition(connection, held=held)
