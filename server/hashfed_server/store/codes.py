"""Published codes and owners' terms on disk."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from hashfed.runtime.database import Database
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.changes import Change

_LOAD_ROWS = 100_000

_terms = sa.table("terms", sa.column("owner"), sa.column("message"))
_editions = sa.table(
    "editions", *map(sa.column, ("id", "owner", "name", "last")), sa.column("live", sa.Boolean)
)
_items = sa.table("items", *map(sa.column, ("edition", *Change._fields)))


class Outcome(NamedTuple):
    last: int
    live: bool
    applied: bool = False
    swapped: bool = False
    """The edition went live with this upload."""


def _drop_editions(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    doomed = sa.select(_editions.c.id).where(*conditions)
    connection.execute(_items.delete().where(_items.c.edition.in_(doomed)))
    connection.execute(_editions.delete().where(*conditions))


class CodeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def terms(self) -> dict[str, pb.Terms]:
        with self._database.reading() as connection:
            return {
                row.owner: pb.Terms.FromString(row.message) for row in connection.execute(_terms.select())
            }

    def live_owners(self) -> list[str]:
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(_editions.c.owner).where(_editions.c.live)))

    def live_items(self, owner: str) -> Iterator[Sequence[Sequence[Any]]]:
        """Batches of rows in the shape of `Change`."""
        edition = sa.select(_editions.c.id).where(_editions.c.owner == owner, _editions.c.live)
        query = sa.select(*list(_items.c)[1:]).where(_items.c.edition == edition.scalar_subquery())
        with self._database.reading() as connection:
            yield from connection.execute(query).partitions(_LOAD_ROWS)

    def upload(self, owner: str, request: pb.SyncRequest, changes: Sequence[Change]) -> Outcome:
        """Store the terms, and the changes if they follow on from the last that were stored."""
        own = _editions.c.owner == owner
        with self._database.writing() as connection:
            # Unchanged terms write nothing, so a call that only asks for the last number waits for no disk.
            connection.exec_driver_sql(
                "INSERT INTO terms VALUES (?, ?) "
                "ON CONFLICT DO UPDATE SET message = excluded.message WHERE message != excluded.message",
                (owner, request.terms.SerializeToString()),
            )
            if request.terms.hold:
                _drop_editions(connection, own)
                return Outcome(0, live=False)
            found = (
                "SELECT id, last, live FROM editions WHERE owner = ? AND name = ?",
                (owner, request.edition),
            )
            if not (edition := connection.exec_driver_sql(*found).first()):
                _drop_editions(connection, own, ~_editions.c.live)
                connection.execute(
                    _editions.insert().values(owner=owner, name=request.edition, last=0, live=False)
                )
                edition = connection.exec_driver_sql(*found).one()
            if request.after != edition.last:
                return Outcome(edition.last, bool(edition.live))

            # Plain tuples through the driver are several times faster than a dictionary a row.
            if kept := [(edition.id, *change) for change in changes if change.code]:
                connection.exec_driver_sql("INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?)", kept)
            if gone := [(edition.id, change.modality, change.id) for change in changes if not change.code]:
                connection.exec_driver_sql(
                    "DELETE FROM items WHERE edition = ? AND modality = ? AND id = ?", gone
                )
            swapped = request.complete and not edition.live
            if swapped:
                _drop_editions(connection, own, _editions.c.id != edition.id)
            live = bool(edition.live) or swapped
            connection.execute(
                _editions.update().where(_editions.c.id == edition.id).values(last=request.last, live=live)
            )
            return Outcome(request.last, live, applied=True, swapped=swapped)

    def forget(self, owner: str) -> None:
        with self._database.writing() as connection:
            _drop_editions(connection, _editions.c.owner == owner)
            connection.execute(_terms.delete().where(_terms.c.owner == owner))
