"""The owner's items: the truth that the broker's copy, or a held index, is rebuilt from.

Every change takes the next number, and a removed item stays as an empty code, so the rows past any number
are exactly what a copy at that number lacks. Replacing everything starts a new edition.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, starmap
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hashfed.items import PUBLISHED, Item
from hashfed.runtime.database import Database
from hashfed_client.folder import OwnerFolder
from hashfed_client.store import tables
from hashfed_client.store.records import (
    QUANTIZER,
    DetailRecord,
    GivenLabel,
    Head,
    ItemKey,
    Page,
    StoredDetails,
    Tally,
    Trained,
)
from hashfed_client.store.tables import BATCHES, HEAD, HISTORY, ITEMS, LABELS, PARTS, in_parts

_MIGRATIONS = Path(__file__).parent / "migrations" / "collection"
_ANEW = "That brings back removed items, and loses added items and the labels that were given here."

_PRESENT = ITEMS.c.code != b""
_ALL = sa.select(*(ITEMS.c[name] for name in Item._fields)).where(_PRESENT)
_ITEMS_OF = _ALL.where(ITEMS.c.id.in_(sa.bindparam("ids", expanding=True)))
_LABELS_OF = LABELS.select().where(LABELS.c.id.in_(sa.bindparam("ids", expanding=True)))
_NEW_BATCH, _NEW_STAMP = BATCHES.insert().returning(BATCHES.c.id), HISTORY.insert()
_PAGE = (
    sa.select(*list(ITEMS.c)[: 1 + len(PUBLISHED)])
    .where(ITEMS.c.number > sa.bindparam("after"))
    .order_by(ITEMS.c.number)
    .limit(sa.bindparam("limit"))
)
_LAST_STAMP = sa.select(HISTORY.c.stamp).order_by(HISTORY.c.number.desc()).limit(1)
_QUANTIZERS = PARTS.select().where(PARTS.c.name.startswith(QUANTIZER))
# Each search and add asks for it several times, and it can hold a weight for each of 16,384 words.
_parsed_training = lru_cache(maxsize=8)(Trained.model_validate_json)


class Collection:
    def __init__(self, folder: OwnerFolder) -> None:
        self._database = Database(
            folder.collection_file,
            _MIGRATIONS,
            signs=sorted(folder.state.glob("encoder-*.safetensors")),
            if_started_anew=_ANEW,
        )
        self._poll_head = self._database.poller(tables.READ_HEAD)
        self._poll_trained = self._database.poller(sa.select(HEAD.c.trained))
        self._poll_details = self._database.poller(sa.select(HEAD.c.details))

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
            return bool(connection.scalar(sa.select(sa.exists().where(HISTORY.c.stamp == stamp))))

    def set_takes_over(self, takes_over: bool) -> None:
        """Taking over starts an edition, since the broker's numbers may mean another copy's changes."""
        with self._changing() as connection:
            connection.execute(HEAD.update().values(takes_over=takes_over))
            if takes_over:
                tables.new_edition(connection)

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
            if not (text := connection.scalar(sa.select(HEAD.c.details))):
                return None
            parts = {row.name: row.content for row in connection.execute(PARTS.select())}
        return StoredDetails(DetailRecord.model_validate_json(text), parts)

    def given_labels(self, ids: Sequence[str] | None = None) -> dict[ItemKey, GivenLabel]:
        """At least those of these ids; all of them if None."""
        few = ids is not None and len(ids) <= tables.ROWS_AT_ONCE
        with self._database.reading() as connection:
            rows = connection.execute(_LABELS_OF if few else LABELS.select(), {"ids": ids})
            return {(row.modality, row.id): GivenLabel(row.label, row.filed) for row in rows}

    def page(self, after: int, limit: int) -> Page:
        with self._database.reading() as connection:
            head = tables.read_head(connection)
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
        query = sa.select(*list(ITEMS.c)[: 1 + len(Item._fields)]).where(ITEMS.c.number > after)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(ITEMS.c.number).limit(limit))
            return [(row.number, Item(*row[1:])) for row in rows]

    def tallies(self) -> list[Tally]:
        query = sa.select(ITEMS.c.modality, sa.func.count(), sa.func.count().filter(ITEMS.c.by_label))
        with self._database.reading() as connection:
            return list(starmap(Tally, connection.execute(query.where(_PRESENT).group_by(ITEMS.c.modality))))

    def find(self, item_id: str, modality: str | None = None) -> list[Item]:
        return [item for item in self.find_all([item_id]) if modality in (None, item.modality)]

    def find_all(self, ids: Iterable[str]) -> list[Item]:
        return [item for some in in_parts(dict.fromkeys(ids)) for item in self._select(_ITEMS_OF, ids=some)]

    def added(self, after: int = 0) -> list[Item]:
        """Those that were added by hand, and changed past the number `after`."""
        return self._select(_ALL.where(ITEMS.c.edited, ITEMS.c.number > after))

    def items(self, offset: int = 0, limit: int | None = None) -> list[Item]:
        return self._select(_ALL.order_by(ITEMS.c.number).offset(offset).limit(limit))

    def _select(self, query: sa.Select[Any], **values: object) -> list[Item]:
        with self._database.reading() as connection:
            return list(starmap(Item, connection.execute(query, values)))

    def edited_keys(self) -> set[ItemKey]:
        """The modality and id of each item that was added or removed by hand."""
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(ITEMS.c.modality, ITEMS.c.id).where(ITEMS.c.edited))
            return {(modality, item_id) for modality, item_id in rows}

    def batch_ids(self) -> list[int]:
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(BATCHES.c.id)))

    def batches(self, after: int = 0) -> Iterator[tuple[bytes, list[Item]]]:
        """The features of items that were added together, with those that changed past the number `after`."""
        wanted = _PRESENT & ITEMS.c.batch.is_not(None) & (ITEMS.c.number > after)
        items = _ALL.add_columns(ITEMS.c.batch).where(wanted).order_by(ITEMS.c.batch)
        contents = sa.select(BATCHES.c.content).where(
            BATCHES.c.id.in_(sa.select(ITEMS.c.batch).where(wanted))
        )
        with self._database.reading() as connection:
            groups = groupby(connection.execute(items), lambda row: row.batch)
            for content, (_, group) in zip(
                connection.scalars(contents.order_by(BATCHES.c.id)), groups, strict=True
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
                tables.edit(connection, items, batch)
            tables.give_labels(connection, labels)

    def relabel(self, items: Sequence[Item], labels: Mapping[ItemKey, GivenLabel]) -> None:
        with self._changing() as connection:
            tables.recode(connection, items)
            tables.give_labels(connection, labels)

    def set_details(self, details: StoredDetails | None, recoded: Sequence[Item] = ()) -> None:
        """Quantizers never change within an edition, so this starts one."""
        with self._changing() as connection:
            tables.recode(connection, recoded)
            tables.store_details(connection, details)
            tables.new_edition(connection)

    def remove(self, ids: Sequence[str], modality: str | None = None) -> set[str]:
        """Remove items, and return the ids that were there."""
        with self._changing() as connection:
            keys, removed = sa.select(ITEMS.c.modality, ITEMS.c.id).where(_PRESENT), list[Item]()
            for some in in_parts(dict.fromkeys(ids)):
                found = connection.execute(keys.where(ITEMS.c.id.in_(some)))
                removed += (Item(*key) for key in found if modality in (None, key.modality))
            tables.edit(connection, removed)
        return {item.id for item in removed}

    def withdraw(self) -> None:
        with self._changing() as connection:
            connection.execute(ITEMS.delete())
            connection.execute(BATCHES.delete())
            tables.new_edition(connection, withdrawn=True)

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
            withdrawn = tables.read_head(connection).withdrawn and not restore
            connection.execute(ITEMS.delete().where(~ITEMS.c.edited | (~_PRESENT & restore)))
            tables.recode(connection, recoded)
            tables.give_labels(connection, labels)
            tables.store_details(connection, details)
            tables.insert(connection, () if withdrawn else items, edited=False)
            tables.new_edition(connection, trained=trained.model_dump_json(), withdrawn=withdrawn)

    def start_edition(self, *, held: bool) -> None:
        """Have every copy rebuilt from nothing."""
        with self._changing() as connection:
            tables.new_edition(connection, held=held)
