"""One of the coordinator's two sets of tables, in a schema of a PostgreSQL database."""

import logging
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from hashfed.errors import DamageError, HashfedError, OutageError, StorageError
from hashfed.runtime.database import BaseDatabase
from hashfed.runtime.statements import bound_rows, upsert
from hashfed_server.store.urls import PASSWORD_FILE

_CHANNEL = "hashfed"
# Left alone, libpq would wait for hours on a machine that has gone. The URL may set any of these itself.
_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "application_name": "hashfed",
}
_LEAST_COPIED_ROWS = 50
_POOL_SIZE = 3
_OUTAGES = psycopg.OperationalError, psycopg.InterfaceError


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """SQLAlchemy logs a traceback when it cannot tidy a dead connection. The outage is raised as well."""
    return not (record.exc_info and isinstance(record.exc_info[1], _OUTAGES))


logging.getLogger("sqlalchemy.pool.impl.QueuePool").addFilter(_is_worth_logging)


class PostgresDatabase(BaseDatabase):
    is_shared = True

    def __init__(self, url: str, password_file: Path, schema: str) -> None:
        """`url` has no password. Where the file is absent, libpq looks in PGPASSWORD and ~/.pgpass."""
        self.name, self.schema, self._password_file = url, schema, password_file
        super().__init__(
            sa.create_engine(
                "postgresql+psycopg://",
                creator=self._connect,
                pool_size=_POOL_SIZE,
                max_overflow=-1,
                pool_pre_ping=True,
                hide_parameters=True,
                use_native_hstore=False,
            )
        )

    def open(self, migrations: Path, *, create: bool = False) -> None:
        if create:
            with self.writing() as connection:
                if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) != "UTF8":
                    raise HashfedError(
                        f"{self.name} has the encoding {encoding}. Make a database with `createdb --encoding "
                        "UTF8 --template template0`."
                    )
                connection.execute(sa.schema.CreateSchema(self.schema, if_not_exists=True))
        self._migrate(migrations, None if create else self._lost())

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._engine.connect() as connection:
            yield connection.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def writing(self, subject: str = "") -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            self.lock(connection, subject)
            yield connection

    def lock(self, connection: sa.Connection, subject: str) -> None:
        # The limit frees the lock of a broker that has frozen.
        connection.exec_driver_sql(
            "SELECT pg_advisory_xact_lock(%s), set_config('idle_in_transaction_session_timeout', '1min', "
            "true)",
            (zlib.crc32(self.schema.encode()) << 31 ^ zlib.crc32(subject.encode()),),
        )

    def notify(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"NOTIFY {_CHANNEL}")

    def notifications(self) -> Iterator[None]:
        with self._explaining(), self._connect(autocommit=True) as connection:
            connection.execute(f"LISTEN {_CHANNEL}")
            yield
            for _ in connection.notifies():
                yield

    def poller(self, query: sa.Select[Any]) -> Callable[[], Sequence[Any]]:
        text = query.compile(self._engine, compile_kwargs={"literal_binds": True}).string.encode()
        lock, kept = threading.Lock(), list[psycopg.Connection[Any]]()

        def poll() -> Sequence[Any]:
            with lock, self._explaining():
                try:
                    if kept:
                        return kept[0].execute(text).fetchall()
                except psycopg.OperationalError:
                    # The server may only have restarted.
                    kept.pop().close()
                kept.append(self._connect(autocommit=True))
                return kept[0].execute(text).fetchall()

        return poll

    def put_rows(
        self,
        connection: sa.Connection,
        table: sa.TableClause,
        key: list[str],
        columns: Mapping[str, Iterable[object]],
        *,
        likely_new: bool = False,
    ) -> None:
        rows = bound_rows(connection, ((column.type, columns[column.name]) for column in table.c))
        if len(rows) < _LEAST_COPIED_ROWS:
            super().put_rows(connection, table, key, columns)
            return
        if likely_new:
            with suppress(psycopg.errors.UniqueViolation), connection.begin_nested():
                self.append_rows(connection, table, rows)
                return
        # COPY cannot replace a row, so the rows pass through a table of this connection's own.
        names = table.c.keys()
        passing = sa.table(f"passing_{table.name}", *map(sa.column, names))
        connection.exec_driver_sql(
            f"CREATE TEMP TABLE IF NOT EXISTS {passing.name} (LIKE {table.name}) ON COMMIT DELETE ROWS"
        )
        self.append_rows(connection, passing, rows)
        insert = upsert("postgresql", table).from_select(names, passing.select())
        others = {name: insert.excluded[name] for name in names if name not in key}
        connection.execute(insert.on_conflict_do_update(index_elements=key, set_=others))

    def append_rows(
        self, connection: sa.Connection, table: sa.TableClause, rows: Sequence[Sequence[object]]
    ) -> None:
        names = ", ".join(f'"{name}"' for name in table.c.keys())  # noqa: SIM118
        driver: Any = connection.connection.driver_connection
        with self._explaining(), driver.cursor().copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def erase_deleted(self) -> bool:
        """VACUUM FULL would stop every broker's uploads, and the server's WAL would still have the rows."""
        with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"VACUUM {', '.join(sa.inspect(connection).get_table_names())}")
        return True

    def describe(self) -> str:
        with self.writing("probe") as connection:
            version, size, is_standby = connection.exec_driver_sql(
                "SELECT current_setting('server_version'), pg_database_size(current_database()), "
                "current_setting('transaction_read_only')::boolean"
            ).one()
        if is_standby:
            raise StorageError(f"{self.name} is read-only. Name the primary server in coordinator.yaml.")
        return f"PostgreSQL {version.split()[0]} answers at {self.name}, which takes {size / 1e6:,.0f} MB."

    def _connect(self, *, autocommit: bool = False) -> psycopg.Connection[Any]:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(self.name) | {"client_encoding": "UTF8"}
        if self._password_file.exists():
            options["password"] = self._password_file.read_text("utf-8-sig", "replace").strip("\r\n")
        connection = psycopg.connect(**options, autocommit=True)
        connection.execute(
            f"SET search_path = {self.schema}; SET lock_timeout = '1min'; "
            "SET default_transaction_isolation = 'read committed'".encode()
        )
        connection.autocommit = autocommit
        return connection

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._explained(error) or error from None

    def _lost(self) -> DamageError:
        return DamageError(
            f"{self.name} holds no federation, or only part of one. Check `database` in coordinator.yaml. To "
            "come from SQLite, delete that line and run `hashfed coordinator move-database URL`; else "
            "restore a backup."
        )

    def _explained(self, error: BaseException) -> HashfedError | None:
        if not isinstance(error, psycopg.Error) or isinstance(error, psycopg.errors.UniqueViolation):
            return None
        # Later lines may quote a row.
        cause = " ".join(str(error).partition("\n")[0].split()).rstrip(".")
        if isinstance(error, psycopg.errors.UndefinedTable):
            return self._lost()
        if isinstance(error, psycopg.DataError):
            return HashfedError(f"The database cannot store this ({cause}).")
        if isinstance(error, _OUTAGES):
            return OutageError(
                f"Cannot use the database {self.name} ({cause}). Check that PostgreSQL runs and has room, "
                f"and the password in PGPASSWORD or {PASSWORD_FILE}."
            )
        return StorageError(
            f"Cannot use the database {self.name} ({cause}). Check the URL, and that its user owns the "
            "database."
        )
