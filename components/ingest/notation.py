"""A file's way of writing numbers and times, and how to rewrite them in the standard one."""

import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql
from shardwise.components.ingest.times import reorder_dates
from shardwise.components.tables import Vector, matches
from shardwise.errors import ShardwiseError
from shardwise.records import Record


class Notation(Record):
    """How a file writes numbers, times and missing values."""

    null_values: tuple[str, ...] = ()
    decimal: str | None = None
    thousands: str | None = None
    timestamp_format: str | None = None
    day_first: bool | None = None
    trim: bool = False
    """Whether text that comes typed, as in Parquet, loses its outer spaces as text in a CSV does."""
    text_nulls: tuple[str, ...] = ()
    """What stands for missing even in a text column, in just this spelling."""

    @property
    def decimal_mark(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")


def standard_times(values: pa.Array, notation: Notation) -> pa.Array:
    if notation.timestamp_format:
        parsed = f"try_strptime(value, {sql.literal(notation.timestamp_format)})"
        try:
            return sql.apply(f"coalesce(make_timestamp(epoch_us({parsed}))::VARCHAR, value)", values)
        except duckdb.Error as error:
            raise ShardwiseError(f"ingest.timestamp_format is not valid: {error}", kind="format") from None
    return values if notation.day_first is None else reorder_dates(values, notation.day_first)


def standard_numbers(values: pa.Array, notation: Notation) -> tuple[pa.Array, Vector]:
    """Rewrite the numbers that follow the notation, and mark those that go against it."""
    if len(values) and "\N{MINUS SIGN}".encode() in values.buffers()[2].to_pybytes():
        values = pc.replace_substring(values, "\N{MINUS SIGN}", "-")
    decimal = notation.decimal_mark
    if decimal == "." and not notation.thousands:
        return values, np.zeros(len(values), bool)
    group = "[ \u00a0\u202f]" if notation.thousands == " " else re.escape(notation.thousands or "")
    digits = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    follows = matches(values, rf"^[+-]?{digits}(?:{re.escape(decimal)}\d+)?(?:[eE][+-]?\d+)?$")
    ungrouped = pc.replace_substring_regex(values, group, "") if group else values
    foreign = ~follows & matches(values, r"^[+-]?\d*\.\d+$") & (decimal == ",")
    return pc.if_else(follows, pc.replace_substring(ungrouped, decimal, "."), values), foreign
