"""A SQLite file that several processes share, migrated by Alembic when it is opened."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import ExceptionContext

from hashfed.errors import HashfedError, StorageError

_ADVICE = {
    "SQLITE_FULL": "Free some space on that disk",
    "SQLITE_IOERR": "Check that the disk has room and that no file-size limit applies",
    "SQLITE_BUSY": "Another hashfed command is writing to it; try again when that has finished",
    "SQLITE_CORRUPT": "Restore it from a backup",
    "SQLITE_NOTADB": "Restore it from a backup",
    "SQLITE_CANTOPEN": "Check the folder's permissions",
    "SQLITE_READONLY": "Check the file's permissions",
}


# Alembic keeps the running migration in module state.
_ALEMBIC = threading.Lock()


class Database:
    def __init__(self, path: Path, migrations: Path, *, durable: bool = True) -> None:
        """`migrations` holds files named `<revision>_<what>.py`, whose revisions sort by age.

        Without `durable`, a commit survives a crash of the program but perhaps not a power cut.
        """
        self.path = path
        self._durable = durable
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60}, max_overflow=-1
        )
        sa.event.listen(self._engine, "connect", self._configure)
        sa.event.listen(self._engine, "handle_error", self._explain)
        self._migrate(migrations)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """One consistent view, which blocks no writer."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction. It takes the write lock first, so what it reads stays true."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def execute(self, statement: str, values: tuple[object, ...] = ()) -> Sequence[Sequence[Any]]:
        """One statement as a transaction of its own, at the least cost."""
        with self._engine.connect() as connection:
            result = connection.exec_driver_sql(statement, values)
            return result.all() if result.returns_rows else ()

    def close(self) -> None:
        self._engine.dispose()

    def _configure(self, connection: sqlite3.Connection, _: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        connection.execute("PRAGMA secure_delete = ON")

    def _explain(self, context: ExceptionContext) -> None:
        error = context.original_exception
        kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        if kind in _ADVICE:
            raise StorageError(f"Cannot use {self.path}: {error}. {_ADVICE[kind]}.") from error

    def _migrate(self, migrations: Path) -> None:
        known = sorted(file.name.split("_")[0] for file in migrations.glob("[0-9]*.py"))
        with self.reading() as connection:
            current = None
            if sa.inspect(connection).has_table("alembic_version"):
                current = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if current == known[-1]:
            return
        if current is not None and current not in known:
            raise HashfedError(f"{self.path} was written by a newer hashfed. Upgrade hashfed to open it.")

        from alembic import command
        from alembic.config import Config

        config = Config()
        environment = Path(__file__).with_name("alembic_environment")
        for option, folder in (("script_location", environment), ("version_locations", migrations)):
            config.set_main_option(option, str(folder).replace("%", "%%"))
        config.set_main_option("path_separator", "newline")
        with _ALEMBIC, self.writing() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
