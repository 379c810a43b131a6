"""Ask a user's query for its columns, its size and its rows. It is only ever a subquery of our own statements."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any

import pyarrow as pa
from sqlalchemy import ColumnElement, Connection, Select, Subquery, column, false, func, literal, select, text
from sqlalchemy.sql import quoted_name

from shardwise.components.sources.database.connection import Address
from shardwise.components.sources.database.ranges import Range
from shardwise.components.tables import kept_as_text
from shardwise.errors import ShardwiseError
from shardwise.records import Record

SUBQUERY = "shardwise_rows"
_MOST_BATCH_ROWS = 10_000


class Column(Record):
    name: str
    type: str | None = None
    """As the database spells it, where that is needed."""


@dataclass(frozen=True)
class Query:
    """For any database. Rows come as Python's values, and are handed on as Arrow's.

    A column of plain strings is still to be typed, as a CSV's is. Large strings are text by the database's own word.
    """

    address: Address
    sql: str

    def columns(self) -> list[Column]:
        with self.address.connect() as connection:
            described = connection.execute(select(text("*")).select_from(self.rows()).where(false())).cursor.description
            columns = [Column(name=name, type=self._type_named(connection, code)) for name, code, *_ in described]
        for name, count in Counter(each.name for each in columns).most_common(1):
            if count > 1:
                raise ShardwiseError(f"The query has two columns named {name!r}.", "Rename one with AS.", kind="query")
        return columns

    def count(self) -> int:
        with self.address.connect() as connection:
            return connection.execute(select(func.count()).select_from(self.rows())).scalar_one()

    def marks(self, key: Column, step: int) -> Sequence[Any]:
        """Return the key of the first row and of every `step`-th after it, in the keys' order."""
        value = named(key.name)
        place = func.row_number().over(order_by=value).label("place")
        numbered = select(value.label("mark"), place).select_from(self.rows()).where(self._can_mark(key)).subquery()
        marks = select(numbered.c.mark).where((numbered.c.place - 1) % step == 0).order_by(numbered.c.place)
        with self.address.connect() as connection:
            return connection.scalars(marks).all()

    def batches(
        self, columns: Sequence[Column], order: Sequence[Column], rows: Range, batch_rows: int, limit: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        statement = select(*(named(each.name) for each in columns)).order_by(*(named(each.name) for each in order))
        statement = self.within(statement, rows, literal(rows.low), literal(rows.high)).limit(limit)
        with self.address.connect() as connection:
            result = connection.execution_options(yield_per=min(batch_rows, _MOST_BATCH_ROWS)).execute(statement)
            for batch in result.partitions():
                arrays = [_as_array(values) for values in zip(*batch, strict=True)]
                yield pa.record_batch(arrays, names=[each.name for each in columns])

    def rows(self) -> Subquery:
        # SQLAlchemy would take `:name` for a parameter. The line break ends a last comment.
        return text(self.sql.replace(":", r"\:") + "\n").columns().subquery(SUBQUERY)

    def within(
        self, statement: Select[Any], rows: Range, low: ColumnElement[Any], high: ColumnElement[Any]
    ) -> Select[Any]:
        """Have the statement select from the range, whose ends are given as expressions."""
        statement = statement.select_from(self.rows())
        if rows.key is None:
            return statement
        key = named(rows.key)
        statement = statement.where(key.is_(None) if rows.is_null else key.is_not(None))
        if rows.low is not None:
            statement = statement.where(key >= low)
        if rows.high is not None:
            statement = statement.where(key < high)
        return statement

    def _can_mark(self, key: Column) -> ColumnElement[bool]:
        return named(key.name).is_not(None)

    def _type_named(self, connection: Connection, code: Any) -> str | None:
        return None


def named(name: str) -> ColumnElement[Any]:
    return column(quoted_name(name, quote=True))


def _as_array(values: Sequence[Any]) -> pa.Array:
    """Decimals, and the mixed values that SQLite allows, become text without losing a digit."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({float}, {bool}, set()):
        return pa.array(values)
    if kinds == {int} and max(map(abs, filter(None, values)), default=0) < 2**63:
        return pa.array(values, pa.int64())
    return pa.array(map(_spell, values), pa.string(), size=len(values))


def _spell(value: object) -> str | None:
    if isinstance(value, str):
        return kept_as_text(value)
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return None if value is None else str(value)
