"""What the stores need of SQL, in forms that SQLite and PostgreSQL both have."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from hashfed.items import NO_FIELDS


class _FieldsText(sa.TypeDecorator[Mapping[str, str]]):
    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Mapping[str, str] | None, dialect: sa.Dialect) -> str | None:
        return json.dumps(value, sort_keys=True) if value else None

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Mapping[str, str]:
        fields = json.loads(value) if value else NO_FIELDS
        if value and "\\ud" in value:
            # Release 0.1.0 stored text that was not valid Unicode, which no message can carry.
            return {
                k.encode(errors="replace").decode(): v.encode(errors="replace").decode()
                for k, v in fields.items()
            }
        return fields


class _LabelText(sa.TypeDecorator[tuple[int, ...]]):
    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: tuple[int, ...] | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else " ".join(map(str, value))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> tuple[int, ...] | None:
        return None if value is None else tuple(map(int, value.split()))


class _BytesOrNull(sa.TypeDecorator[bytes]):
    """Rows from before the column was added hold NULL."""

    impl, cache_ok = sa.types.NullType, True

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> bytes:
        return value or b""


class _Utf8(sa.TypeDecorator[str]):
    impl, cache_ok = sa.types.NullType, True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else value.encode()

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else value.decode()


_TYPES: dict[str, Any] = {
    # PostgreSQL's text cannot hold every character.
    "id": sa.Text().with_variant(_Utf8(), "postgresql"),
    "fields": _FieldsText,
    **dict.fromkeys(("label", "filed"), _LabelText),
    **dict.fromkeys(("detail", "probabilities", "vector"), _BytesOrNull),
}


def item_columns(*names: str) -> list[sa.ColumnClause[Any]]:
    return [sa.column(name, _TYPES.get(name)) for name in names]


def upsert(dialect: str, table: sa.TableClause) -> Any:
    """An insert that has `on_conflict_do_update`, which SQLAlchemy keeps in each dialect's module."""
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


def replacing(connection: sa.Connection, table: sa.TableClause, key: list[str]) -> Any:
    """An insert that replaces any row with the same key."""
    return _replacing(connection.dialect.name, table, tuple(key))


# Building a statement and compiling it each cost more than running it for one row.
@lru_cache
def _replacing(dialect: str, table: sa.TableClause, key: tuple[str, ...]) -> Any:
    insert = upsert(dialect, table)
    others = {column.name: column for column in insert.excluded if column.name not in key}
    return insert.on_conflict_do_update(index_elements=key, set_=others)


@lru_cache
def _compiled(statement: Any, dialect: sa.Dialect) -> SQLCompiler:
    compiled: SQLCompiler = statement.compile(dialect=dialect)
    return compiled


def bound_rows(
    connection: sa.Connection, columns: Iterable[tuple[sa.types.TypeEngine[Any], Iterable[object]]]
) -> list[tuple[object, ...]]:
    """Rows as the driver takes them, from each column's type and values."""
    dialect, converted = connection.dialect, []
    for kind, values in columns:
        convert = kind.dialect_impl(dialect).bind_processor(dialect)
        converted.append(map(convert, values) if convert else values)
    return list(zip(*converted, strict=False))


def execute_many(connection: sa.Connection, statement: Any, columns: Mapping[str, Iterable[object]]) -> None:
    """Run `statement` for each row of `columns`. This is several times faster than a dictionary a row."""
    compiled = _compiled(statement, connection.dialect)
    names = compiled.positiontup or list(compiled.params)
    rows: list[Any] = bound_rows(connection, ((compiled.binds[name].type, columns[name]) for name in names))
    if not compiled.positional:
        rows = [dict(zip(names, row, strict=True)) for row in rows]
    connection.exec_driver_sql(compiled.string, rows)
