"""Opening the coordinator's two sets of tables, in SQLite or PostgreSQL, and copying them across."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import sqlalchemy as sa

from hashfed.errors import HashfedError, OutageError, StorageError
from hashfed.runtime.database import BaseDatabase, Database
from hashfed_server.store.urls import PASSWORD_FILE

if TYPE_CHECKING:
    from hashfed_server.store.postgres import PostgresDatabase

Part = Literal["coordinator", "codes"]

NEEDS_EXTRA = (
    "PostgreSQL needs the extra `postgres`. In hashfed's clone, run `pip install --constraint "
    "constraints.txt '.[postgres]'`."
)
DATABASE_AWAY = "The coordinator cannot use its database. Try again later, or tell its operator."
MIGRATIONS = Path(__file__).parent / "migrations"
# The code space comes last, so a database that has one has everything.
_PARTS: tuple[Part, ...] = ("codes", "coordinator")
_COPIED_ROWS = 20_000


def told_to_owners(error: StorageError) -> str:
    """Without the file or the URL, which are for the operator's log."""
    full = "The coordinator cannot write to its disk. Tell its operator."
    return DATABASE_AWAY if isinstance(error, OutageError) else full


def schema_of(part: Part) -> str:
    return f"hashfed_{part}"


def open_sqlite(state: Path, part: Part, *, create: bool = False) -> Database:
    """The codes have a file of their own, so that an upload never holds up an admission or a revocation."""
    file, migrations = state / f"{part}.db", MIGRATIONS / part
    if part == "codes":
        return Database(file, migrations, if_started_anew="Owners then send their codes again.")
    return Database(file, migrations, must_exist=not create)


def open_postgres(url: str, folder: Path, part: Part, *, create: bool = False) -> "PostgresDatabase":
    """`folder` is where the password's file would be."""
    try:
        from hashfed_server.store.postgres import PostgresDatabase
    except ImportError as error:
        raise HashfedError(NEEDS_EXTRA) from error
    database = PostgresDatabase(url, folder / PASSWORD_FILE, schema_of(part))
    database.open(MIGRATIONS / part, create=create)
    return database


def copy_to_postgres(state: Path, url: str, folder: Path) -> None:
    """Copy the SQLite files in `state` to a database that holds no federation yet."""
    with ExitStack() as stack:
        targets = [stack.enter_context(closing(open_postgres(url, folder, p, create=True))) for p in _PARTS]
        sources = [stack.enter_context(closing(open_sqlite(state, part))) for part in _PARTS]
        with targets[1].writing() as last:
            if last.scalar(sa.text("SELECT count(*) FROM spaces")):
                raise HashfedError(
                    f"{url} already holds a federation, and is left as it is. Name an empty database, or "
                    f"drop this one's schemas {' and '.join(map(schema_of, _PARTS))}."
                )
            last.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            # With their write locks, so that no other command changes them meanwhile.
            readers = [stack.enter_context(source.writing()) for source in sources]
            with targets[0].writing() as first:
                _copy_tables(readers[0], first, targets[0])
                _continue_ids(first, "editions", "erasures")
            _copy_tables(readers[1], last, targets[1])
            _continue_ids(last, "audit")


def copy_to_sqlite(url: str, folder: Path, state: Path) -> None:
    for part in _PARTS:
        with (
            closing(open_postgres(url, folder, part)) as source,
            closing(open_sqlite(state, part, create=True)) as target,
            source.reading() as reader,
            target.writing() as writer,
        ):
            _copy_tables(reader, writer, target)


def delete_sqlite(state: Path) -> None:
    for part in _PARTS:
        for file in state.glob(f"{part}.db*"):
            file.unlink()


def _copy_tables(reader: sa.Connection, writer: sa.Connection, target: BaseDatabase) -> None:
    sources, targets = sa.MetaData(), sa.MetaData()
    sources.reflect(reader)
    targets.reflect(writer)
    for name in sorted(targets.tables.keys() - {"alembic_version"}):
        source, table, copied = sources.tables[name], targets.tables[name], 0
        writer.execute(table.delete())
        query = sa.select(*(source.c[column.name] for column in table.c))
        for rows in reader.execute(query.execution_options(yield_per=_COPIED_ROWS)).partitions():
            target.append_rows(writer, table, _with_other_ids(rows) if name == "items" else rows)
            copied += len(rows)
        if writer.scalar(sa.select(sa.func.count()).select_from(table)) != copied:
            raise StorageError(f"{target.name} did not take all of {name}. Nothing was changed; try again.")


def _continue_ids(connection: sa.Connection, *tables: str) -> None:
    for name in tables:
        connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")


def _with_other_ids(rows: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """An item's id is text in SQLite, and bytes in PostgreSQL."""
    convert: Any = str.encode if isinstance(rows[0][2], str) else bytes.decode
    return [(edition, modality, convert(id), *rest) for edition, modality, id, *rest in rows]
