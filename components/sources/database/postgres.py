"""Read PostgreSQL's rows straight into Arrow, through ADBC, at a sixth of the cost of Python's values."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from sqlalchemy import ColumnElement, Connection, literal_column, select
from sqlalchemy.dialects.postgresql.base import PGDialect

from shardwise.components.sources.database.connection import connection_fault, failure_among_rows, query_fault
from shardwise.components.sources.database.query import SUBQUERY, Column, Query, named
from shardwise.components.sources.database.ranges import Range
from shardwise.components.sources.retry import Transient

_DIALECT = PGDialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
_BATCH_VALUE_BYTES = 8
# A statement has at most 1,664 expressions, so later columns are sorted by the one that selects them.
_SORTED_AS_THEY_ARE = 50

_TEXTS = ("text", "character varying")
_DECIMALS = ("numeric", "money")
_MOMENTS = ("date", "timestamp without time zone", "timestamp with time zone")
# How each type is selected. Any other is read, and sorted, as its text.
_SELECTED = {
    **dict.fromkeys(["boolean", "smallint", "integer", "bigint", "double precision", *_TEXTS], "{0}"),
    **dict.fromkeys(_MOMENTS, "CASE WHEN isfinite({0}) THEN {0} END"),
    **dict.fromkeys(["time without time zone", "interval"], "extract(epoch FROM {0})::float8"),
    "real": "{0}::text::float8",  # 0.1, not 0.10000000149
    "numeric": "{0}::text",
    "money": "{0}::numeric::text",
}


class PostgresQuery(Query):
    def batches(
        self, columns: Sequence[Column], order: Sequence[Column], rows: Range, batch_rows: int, limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        try:
            from adbc_driver_postgresql import dbapi
            from psycopg.conninfo import make_conninfo
        except ImportError:
            raise self.address.lacks_driver() from None
        url = self.address.url
        login = url.translate_connect_args(username="user", database="dbname")
        try:
            connection = dbapi.connect(make_conninfo(**login, **url.query))  # type: ignore[arg-type]
        except dbapi.Error as error:
            raise connection_fault(str(error).rpartition("Failed to connect: ")[2]) from None
        try:
            with connection, connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION READ ONLY")
                for name, end in (("low", rows.low), ("high", rows.high)):
                    cursor.execute("SELECT set_config($1, $2, true)", (f"shardwise.{name}", str(end)))
                    cursor.fetchall()
                batch_bytes = batch_rows * len(columns) * _BATCH_VALUE_BYTES
                cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(batch_bytes)})
                cursor.execute(self._statement(columns, order, rows, limit))
                for batch in cursor.fetch_record_batch():
                    yield _with_text_marked(batch, columns)
        except (dbapi.Error, OSError, pa.ArrowException) as error:
            raise _fault(error) from None

    def _statement(self, columns: Sequence[Column], order: Sequence[Column], rows: Range, limit: int | None) -> str:
        """ADBC holds all rows of a statement with parameters. So the range's ends are bound to settings instead."""
        values = [_selected(each).label(f"value{place}") for place, each in enumerate(columns)]
        statement = select(*values).order_by(*(_sorted_by(each, rows.key, place) for place, each in enumerate(order)))
        key_type = next((each.type for each in columns if each.name == rows.key), "text")
        statement = self.within(statement, rows, _setting("low", key_type), _setting("high", key_type)).limit(limit)
        return str(statement.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))

    def _can_mark(self, key: Column) -> ColumnElement[bool]:
        """A time that Python cannot hold, such as `infinity`, falls in the first range or the last."""
        if key.type not in _MOMENTS:
            return super()._can_mark(key)
        return named(key.name).between(literal_column("'0001-01-03'"), literal_column("'9999-12-29'"))

    def _type_named(self, connection: Connection, code: Any) -> str | None:
        return str(connection.exec_driver_sql("SELECT format_type(%s::oid, -1)", (code,)).scalar_one())


def _setting(name: str, type_name: str | None) -> ColumnElement[Any]:
    return literal_column(f"(SELECT current_setting('shardwise.{name}')::{type_name})")


def _selected(column: Column) -> ColumnElement[Any]:
    return literal_column(_SELECTED.get(column.type or "", "{0}::text").format(_qualified(column)))


def _sorted_by(column: Column, key: str | None, place: int) -> ColumnElement[Any]:
    has_order = column.name == key or (column.type in _SELECTED and place < _SORTED_AS_THEY_ARE)
    return literal_column(_qualified(column)) if has_order else _selected(column)


def _qualified(column: Column) -> str:
    return f"{SUBQUERY}.{_DIALECT.identifier_preparer.quote_identifier(column.name)}"


def _with_text_marked(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    arrays = [
        array.cast(pa.large_string()) if array.type == pa.string() and column.type not in _DECIMALS else array
        for array, column in zip(batch.columns, columns, strict=True)
    ]
    return pa.record_batch(arrays, names=[column.name for column in columns])


def _fault(error: Exception) -> Exception:
    """Among the rows, a failure comes as text alone. The server calls one that ends the query an ERROR."""
    cause = re.search(r"ERROR: +(.*)", str(error))
    state = getattr(error, "sqlstate", None)
    if not cause or "conflict with recovery" in cause[1]:
        return Transient("the connection was lost")
    return query_fault(cause[1], state) if state else failure_among_rows(cause[1])
