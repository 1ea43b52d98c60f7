"""Published codes and owners' terms on disk."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat, starmap
from typing import Any, NamedTuple

import sqlalchemy as sa

from hashfed.errors import StorageError
from hashfed.items import PUBLISHED, Item, columns_of
from hashfed.runtime.database import BaseDatabase
from hashfed.runtime.logs import Once
from hashfed.runtime.statements import execute_many, item_columns, replacing
from hashfed.wire import broker_pb2 as pb
from hashfed_server.settings import Quota
from hashfed_server.store import change_log
from hashfed_server.store.change_log import LogEntry

_LOAD_ROWS = 5_000

_terms = sa.table("terms", sa.column("owner"), sa.column("message"))
_editions = sa.table(
    "editions",
    *map(sa.column, ("id", "owner", "name", "last", "most_items", "most_bytes")),
    sa.column("live", sa.Boolean),
)
_items = sa.table("items", *item_columns("edition", *PUBLISHED))
_quantizers = sa.table("quantizers", *map(sa.column, ("edition", "modality", "content")))
_stamps = sa.table("stamps", *map(sa.column, ("owner", "public_key", "stamp")))
_erasures = sa.table("erasures", sa.column("id"))
_ITEM_KEY = ["edition", "modality", "id"]
_DELETE = _items.delete().where(*(_items.c[name] == sa.bindparam(name) for name in _ITEM_KEY))
_SIZE = sum(
    sa.func.coalesce(sa.func.length(column), 0)
    for column in (sa.cast(_items.c.id, sa.LargeBinary), _items.c.code, _items.c.fields, _items.c.detail)
)


class UploadResult(NamedTuple):
    last: int
    live: bool
    applied: bool = False
    swapped: bool = False
    """The edition went live with this upload."""
    details: bool = False
    """The edition has quantizers."""
    over_quota: str = ""
    changes: Sequence[Item] | None = ()
    """What changed among the items that are searched; None where they were all replaced or deleted."""
    tokens: tuple[str, str] = ("", "")
    """The owner's place in the change log, before and after."""


class OwnerState(NamedTuple):
    token: str
    terms: pb.Terms | None
    changes: list[Item] | None
    """Those since the token that the reader gave. Where they are unknown, it needs what follows."""
    quantizers: dict[str, bytes]
    batches: Iterator[list[Item]] | None
    """The items of the live edition, if there is one."""


def _drop_editions(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], erase: bool = False
) -> bool:
    doomed = sa.select(_editions.c.id).where(*conditions)
    connection.execute(_items.delete().where(_items.c.edition.in_(doomed)))
    connection.execute(_quantizers.delete().where(_quantizers.c.edition.in_(doomed)))
    dropped = bool(connection.execute(_editions.delete().where(*conditions)).rowcount)
    if dropped and erase:
        connection.execute(_erasures.insert())
    return dropped


def _quantizers_of(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, bytes]:
    chosen = _quantizers.c.edition.in_(sa.select(_editions.c.id).where(*conditions))
    return {row.modality: row.content for row in connection.execute(_quantizers.select().where(chosen))}


def _keep(connection: sa.Connection, table: sa.TableClause, owner: str, **values: object) -> bool:
    """An unchanged row writes nothing, so a call that only asks for the last number waits for no disk."""
    row = connection.execute(table.select().where(table.c.owner == owner)).first()
    if differs := row is None or row._asdict() != {"owner": owner, **values}:
        connection.execute(replacing(connection, table, ["owner"]).values(owner=owner, **values))
    return differs


def _batches(connection: sa.Connection, edition: int) -> Iterator[list[Item]]:
    query = sa.select(*list(_items.c)[1:]).where(_items.c.edition == edition)
    with connection.execute(query.execution_options(yield_per=_LOAD_ROWS)) as found:
        for rows in found.partitions():
            yield list(starmap(Item, rows))


def _live_edition(connection: sa.Connection, owner: str) -> int | None:
    found = sa.select(_editions.c.id).where(_editions.c.owner == owner, _editions.c.live)
    edition: int | None = connection.scalar(found)
    return edition


def _store_items(
    database: BaseDatabase,
    connection: sa.Connection,
    edition: sa.Row[Any],
    items: Sequence[Item],
    quota: Quota | None,
) -> str:
    """Store them all, or say why there is no room.

    Each edition keeps upper bounds on its size, so it is counted exactly only when those pass the quota.
    """
    if not items:
        return ""
    sizes: tuple[Any, ...] = None, None
    with connection.begin_nested() as attempt:
        columns = {"edition": repeat(edition.id), **columns_of(items)}
        database.put_rows(connection, _items, _ITEM_KEY, columns, likely_new=not edition.live)
        if quota:
            more = sum(
                len(i.id.encode() + i.code + i.detail) + (len(json.dumps(i.fields)) if i.fields else 0)
                for i in items
            )
            if edition.most_items is None or quota.excess(
                *(sizes := (edition.most_items + len(items), edition.most_bytes + more))
            ):
                exact = sa.select(sa.func.count(), sa.func.sum(_SIZE)).where(_items.c.edition == edition.id)
                sizes = tuple(connection.execute(exact).one())
                if excess := quota.excess(*sizes):
                    attempt.rollback()
                    return excess
    connection.execute(
        _editions.update()
        .where(_editions.c.id == edition.id)
        .values(most_items=sizes[0], most_bytes=sizes[1])
    )
    return ""


class CodeStore:
    def __init__(self, database: BaseDatabase) -> None:
        self._database = database
        self._trouble = Once()
        self.empty_log, self.is_shared = database.empty_log, database.is_shared
        self.logs_changes = database.is_shared
        """Whether the log's entries carry their changes, for other brokers or for a snapshot."""

    def terms(self) -> dict[str, pb.Terms]:
        with self._database.reading() as connection:
            return {
                row.owner: pb.Terms.FromString(row.message) for row in connection.execute(_terms.select())
            }

    def live_owners(self) -> list[str]:
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(_editions.c.owner).where(_editions.c.live)))

    def quantizers(self, owner: str, edition: str | None = None) -> dict[str, bytes]:
        """Those of the named edition, or else of the live one."""
        which = _editions.c.live if edition is None else _editions.c.name == edition
        with self._database.reading() as connection:
            return _quantizers_of(connection, _editions.c.owner == owner, which)

    def live_items(self, owner: str) -> Iterator[list[Item]]:
        with self._database.reading() as connection:
            if (edition := _live_edition(connection, owner)) is not None:
                yield from _batches(connection, edition)

    def log_entries(self, first: int = 0) -> list[LogEntry]:
        with self._database.reading() as connection:
            return change_log.entries_from(connection, first)

    def last_logged(self) -> int:
        with self._database.reading() as connection:
            return int(connection.execute(change_log.LAST_NUMBER).scalar_one())

    @contextmanager
    def state_of(self, owner: str, token: str | None) -> Iterator[OwnerState]:
        """What a reader needs that has followed the owner up to `token`, from one view of the database."""
        with self._database.reading() as connection:
            last = change_log.last_entry(connection, owner)
            message = connection.scalar(sa.select(_terms.c.message).where(_terms.c.owner == owner))
            terms = None if message is None else pb.Terms.FromString(message)
            changes: list[Item] | None = [] if token == last.token else None
            if token and changes is None:
                changes = change_log.changes_after(connection, owner, token)
            if changes is not None or (edition := _live_edition(connection, owner)) is None:
                yield OwnerState(last.token, terms, changes, {}, None)
            else:
                quantizers = _quantizers_of(connection, _editions.c.id == edition)
                yield OwnerState(last.token, terms, None, quantizers, _batches(connection, edition))

    def upload(
        self,
        owner: str,
        request: pb.SyncRequest,
        changes: Sequence[Item],
        public_key: bytes = b"",
        quota: Quota | None = None,
    ) -> UploadResult | str:
        """Store the terms, and the changes if they follow on from the last that were stored.

        Where the request does not follow on from the stamp that was last heard, only that stamp is returned.
        """
        with self._database.writing(owner) as connection:
            if request.stamp:
                # A new key starts afresh.
                own = _stamps.c.owner == owner, _stamps.c.public_key == public_key
                stamp = connection.scalar(sa.select(_stamps.c.stamp).where(*own))
                if stamp not in (None, request.stamp, request.earlier_stamp):
                    return str(stamp)
                _keep(connection, _stamps, owner, public_key=public_key, stamp=request.stamp)
            message = request.terms.SerializeToString(deterministic=True)
            has_new_terms = _keep(connection, _terms, owner, message=message)
            if request.terms.hold:
                dropped = _drop_editions(connection, _editions.c.owner == owner, erase=True)
                result = UploadResult(0, live=False, changes=None if dropped else ())
            else:
                result = self._store_changes(connection, owner, request, changes, quota)
            last = change_log.last_entry(connection, owner)
            token = last.token
            if has_new_terms or result.changes is None or result.changes or not last.awaited:
                logged = result.changes if self.logs_changes else None
                awaited = not (result.swapped and self.is_shared)
                token = change_log.append(self._database, connection, last, owner, logged, awaited=awaited)
            return result._replace(tokens=(last.token, token))

    def _store_changes(
        self,
        connection: sa.Connection,
        owner: str,
        request: pb.SyncRequest,
        changes: Sequence[Item],
        quota: Quota | None,
    ) -> UploadResult:
        own = _editions.c.owner == owner
        found = _editions.select().where(own, _editions.c.name == request.edition)

        def gave_up_details() -> bool:
            """Then the owner is owed their erasure, as it is when it gives up all of its items."""
            return not request.terms.detail_model and bool(_quantizers_of(connection, own))

        if not (edition := connection.execute(found).first()):
            _drop_editions(connection, own, ~_editions.c.live, erase=gave_up_details())
            sizes = {"most_items": 0, "most_bytes": 0}
            connection.execute(
                _editions.insert().values(owner=owner, name=request.edition, last=0, live=False, **sizes)
            )
            edition = connection.execute(found).one()
        removed, kept = [item for item in changes if not item.code], [item for item in changes if item.code]
        if request.after != edition.last and not request.only_removals:
            return UploadResult(edition.last, edition.live)
        for doomed in connection.scalars(sa.select(_editions.c.id).where(own)).all() if removed else ():
            execute_many(connection, _DELETE, {"edition": repeat(doomed), **columns_of(removed)})
        refusal = (
            "" if request.only_removals else _store_items(self._database, connection, edition, kept, quota)
        )
        if request.only_removals or refusal:
            return UploadResult(edition.last, edition.live, over_quota=refusal, changes=removed)
        offered = {} if request.after else request.quantizers
        for modality, content in offered.items():
            values = {"edition": edition.id, "modality": modality, "content": content}
            connection.execute(replacing(connection, _quantizers, ["edition", "modality"]), values)
        swapped = request.complete and not edition.live
        if swapped:
            is_empty = not connection.scalar(sa.select(sa.exists().where(_items.c.edition == edition.id)))
            _drop_editions(connection, own, _editions.c.id != edition.id, erase=is_empty or gave_up_details())
        live = edition.live or swapped
        if (edition.last, edition.live) != (request.last, live):
            connection.execute(
                _editions.update().where(_editions.c.id == edition.id).values(last=request.last, live=live)
            )
        searched = None if swapped or (live and offered) else changes if live else removed
        return UploadResult(request.last, live, applied=True, swapped=swapped, changes=searched)

    def await_edition(self, owner: str) -> tuple[str, str]:
        """From now on, every broker's searches wait for the owner's new edition. Returns the two tokens."""
        with self._database.writing(owner) as connection:
            last = change_log.last_entry(connection, owner)
            return last.token, change_log.append(self._database, connection, last, owner, ())

    def drop_codes(self, owner: str, *, with_terms: bool = False) -> None:
        with self._database.writing(owner) as connection:
            changed = _drop_editions(connection, _editions.c.owner == owner, erase=True)
            for table in (_terms, _stamps) if with_terms else ():
                changed |= bool(connection.execute(table.delete().where(table.c.owner == owner)).rowcount)
            if changed:
                last = change_log.last_entry(connection, owner)
                change_log.append(self._database, connection, last, owner, None)

    def forget(self, owner: str) -> None:
        self.drop_codes(owner, with_terms=True)

    def trim_log(self, seconds: float) -> None:
        """Delete the changes that are older than this."""
        with self._database.writing(change_log.SUBJECT) as connection:
            trimmed = change_log.trim(connection, time.time() - seconds)
        if trimmed:
            self.empty_log()

    def erase(self) -> None:
        """Clear the codes that owners have taken back out of the database's files."""
        try:
            with self._database.reading() as connection:
                owed = connection.scalars(sa.select(_erasures.c.id)).all()
            if owed and self._database.erase_deleted():
                with self._database.writing() as connection:
                    connection.execute(_erasures.delete().where(_erasures.c.id.in_(owed)))
        except StorageError as error:
            self._trouble.warn(f"Deleted codes are not erased yet; the next upload tries again. {error}")
