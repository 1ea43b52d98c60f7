"""A database that several processes use, migrated when it is opened. Only this file is bound to SQLite."""

import os
import sqlite3
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hashfed.errors import DamageError, HashfedError, StorageError
from hashfed.runtime.statements import execute_many, replacing

_RESTORE = "Restore a backup into a new folder, with `restore FILE --dir NEW`"
_ADVICE = {
    "SQLITE_FULL": "Free some space on that disk",
    "SQLITE_IOERR": "Check that the disk has room and that no file-size limit applies",
    "SQLITE_BUSY": "Another hashfed command is writing to it; try again when that has finished",
    "SQLITE_CANTOPEN": "Check the folder's permissions",
    "SQLITE_READONLY": "Check the file's permissions",
}


# Alembic keeps the running migration in module state.
_ALEMBIC = threading.Lock()


def _configure(durable: bool, connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    connection.execute("PRAGMA secure_delete = ON")


def check_database(path: Path) -> None:
    """Read every page and index. Raises DamageError."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=60)) as database:
            database.execute("SELECT version_num FROM alembic_version")
            (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise DamageError(f"{path} is damaged ({' '.join(verdict.split())}). {_RESTORE}.")


class BaseDatabase(ABC):
    """What the stores need of SQLite or PostgreSQL, beyond SQLAlchemy's constructs."""

    name: str
    """Its file or URL, for messages."""
    is_shared = False
    """Whether several brokers may use it."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        # The listener must not keep this object alive, or the engine would never be disposed of.
        explained = weakref.WeakMethod(self._explained)

        def explain(context: sa.engine.ExceptionContext) -> HashfedError | None:
            method = explained()
            return method(context.original_exception) if method and not context.is_pre_ping else None

        sa.event.listen(engine, "handle_error", explain, retval=True)
        weakref.finalize(self, engine.dispose)

    @abstractmethod
    def reading(self) -> AbstractContextManager[sa.Connection]:
        """One consistent view, which blocks no writer."""

    @abstractmethod
    def writing(self, subject: str = "") -> AbstractContextManager[sa.Connection]:
        """One transaction. It first locks out the other writers of `subject`, so what it reads stays true."""

    @abstractmethod
    def poller(self, query: sa.Select[Any]) -> Callable[[], Sequence[Any]]:
        """A function that runs `query` straight through the driver, cheaply enough for every request."""

    @abstractmethod
    def erase_deleted(self) -> bool:
        """Clear deleted rows out of the files, as far as the database can. False means: try again."""

    @abstractmethod
    def _explained(self, error: BaseException) -> HashfedError | None: ...

    def lock(self, connection: sa.Connection, subject: str) -> None:  # noqa: B027
        """Lock one more subject until the transaction ends. SQLite's writer has them all."""

    def notify(self, connection: sa.Connection) -> None:  # noqa: B027
        """Wake the brokers that share the database, once the transaction commits."""

    def notifications(self) -> Iterator[None]:
        """Yields at once, and after each transaction that called `notify`, until the connection is lost."""
        yield

    def empty_log(self) -> None:  # noqa: B027
        """SQLite overwrites deleted rows in its file, but they linger in its write-ahead log until this."""

    def put_rows(
        self,
        connection: sa.Connection,
        table: sa.TableClause,
        key: list[str],
        columns: Mapping[str, Iterable[object]],
        *,
        likely_new: bool = False,
    ) -> None:
        """Store many rows with distinct keys, in place of any that have those keys."""
        execute_many(connection, replacing(connection, table, key), columns)

    def append_rows(
        self, connection: sa.Connection, table: sa.TableClause, rows: Sequence[Sequence[object]]
    ) -> None:
        """Store many new rows, whose values are as the driver takes them."""
        connection.exec_driver_sql(table.insert().compile(connection).string, list(map(tuple, rows)))

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self, migrations: Path, lost: DamageError | None) -> None:
        known = sorted(file.name.split("_")[0] for file in migrations.glob("[0-9]*.py"))
        with self.reading() as connection:
            current = None
            if sa.inspect(connection).has_table("alembic_version"):
                current = connection.scalar(sa.table("alembic_version", sa.column("version_num")).select())
        if current == known[-1]:
            return
        if current is None and lost:
            raise lost
        if current is not None and current not in known:
            raise HashfedError(f"{self.name} was written by a newer hashfed. Upgrade hashfed to open it.")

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


class Database(BaseDatabase):
    """A SQLite file."""

    def __init__(
        self,
        path: Path,
        migrations: Path,
        *,
        durable: bool = True,
        must_exist: bool = False,
        signs: Sequence[Path] = (),
        if_started_anew: str = "",
    ) -> None:
        """Open it, or make it if there never was one.

        Args:
            path: The file. An empty one beside it records that it has been made.
            migrations: Holds files named `<revision>_<what>.py`, whose revisions sort by age.
            durable: Without it, a commit survives a crash of the program but perhaps not a power cut.
            must_exist: Whether it is never made here.
            signs: Further files which show that it has been made.
            if_started_anew: What starting with an empty one would mean, where that is a way back.
        """
        self.path, self.name, marker = path, str(path), path.with_name(f"{path.name}.made")
        # Read in this order: the marker is written only once the tables are there.
        signs = [sign for sign in (marker, *signs) if sign.exists()]
        files = ", ".join(
            file.name for file in (*sorted(path.parent.glob(f"{path.name}-*")), path, *signs) if file.exists()
        )
        anew = (
            f". Or delete {files}, to start with an empty one. {if_started_anew}" if if_started_anew else "."
        )
        lost = DamageError(f"{path} is missing or empty. {_RESTORE}{anew}") if must_exist or signs else None
        if lost and not (path.exists() and path.stat().st_size):
            raise lost
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        url = sa.URL.create("sqlite", database=str(path))
        super().__init__(sa.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1))
        sa.event.listen(self._engine, "connect", partial(_configure, durable))
        self._poll_lock = threading.Lock()
        self._polling: sa.PoolProxiedConnection | None = None
        self._migrate(migrations, lost)
        if marker not in signs:
            marker.touch(0o600)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self, subject: str = "") -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def poller(self, query: sa.Select[Any]) -> Callable[[], Sequence[Any]]:
        text = query.compile(self._engine).string

        def poll() -> Sequence[Any]:
            try:
                with self._poll_lock:
                    # Taking one from the pool would cost five times as much as the query.
                    if self._polling is None:
                        self._polling = self._engine.raw_connection()
                        # So that it closes with this object, and does not go back to a pool that lingers.
                        self._polling.detach()
                    (cursor := self._polling.cursor()).execute(text)
                    return cursor.fetchall()
            except sqlite3.Error as error:
                raise self._explained(error) or error from None

        return poll

    def close(self) -> None:
        with self._poll_lock:
            if self._polling:
                self._polling.close()
            self._polling = None
        super().close()

    def erase_deleted(self) -> bool:
        """Rewrite the file and empty its log, where deleted rows linger. False if a reader was in the way."""
        with self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

    def empty_log(self) -> None:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _explained(self, error: BaseException) -> StorageError | None:
        kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        if kind in ("SQLITE_CORRUPT", "SQLITE_NOTADB") or "no such table" in str(error):
            return DamageError(f"{self.path} is damaged ({error}). {_RESTORE}.")
        return StorageError(f"Cannot use {self.path}: {error}. {_ADVICE[kind]}.") if kind in _ADVICE else None
