"""What each value of a text column looks like, and the narrowest type that such values allow."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql
from shardwise.components.ingest.notation import Notation, standard_numbers, standard_times
from shardwise.components.ingest.times import REGIONAL_DATE, TIME, WORDED_DATE, parse_times, reorder_dates
from shardwise.components.tables import EITHER_POINT, MARKER, NUMBER, Vector, matches, vector
from shardwise.records import ColumnType


class Look(IntEnum):
    """What a value looks like. The numbers are stored in checkpoints."""

    BLANK = 0
    MARKER = 1  # NA, null and the like: missing, except in a text column
    TEXT = 2
    INTEGER = 3
    LARGE = 4  # an integer that a float would round
    DIGITS = 5  # 007, or an integer beyond 64 bits
    FLOAT = 6
    BOOLEAN = 7
    TIMESTAMP = 8
    DECIMAL_COMMA = 9  # 1,5
    POINT_GROUPS = 10  # 1.234,5
    COMMA_GROUPS = 11  # 1,234.5
    EITHER_COMMA = 12  # 1,234
    DAY_FIRST = 13  # 31/01/2024
    MONTH_FIRST = 14  # 01/31/2024
    EITHER_DATE = 15  # 01/02/2024
    EITHER_POINT = 16  # 1.234: a float, unless other files group their digits with points


# The first match decides. Nearly all text fails the first, broad pattern, and is then left alone.
_DIGITS_AND_MARKS = r"[+-]?[\d.,][\d.,:/ +-]*(?:[eE][+-]?\d+|(?i:[\d.,:+ tz-]*(?:utc|am|pm)?))"
_CANDIDATE = rf"^(?:{_DIGITS_AND_MARKS}|{WORDED_DATE}|{NUMBER}|{MARKER}|(?i:true|false))$"
_PATTERNS = {
    Look.DIGITS: r"[+-]?0\d+",
    Look.INTEGER: r"[+-]?\d+",
    Look.EITHER_POINT: EITHER_POINT.pattern,
    Look.FLOAT: NUMBER,
    Look.MARKER: MARKER,
    Look.BOOLEAN: r"(?i:true|false)",
    Look.TIMESTAMP: rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{TIME}|{WORDED_DATE}",
    Look.EITHER_DATE: REGIONAL_DATE + TIME,
    Look.EITHER_COMMA: r"[+-]?[1-9]\d{0,2},\d{3}",
    Look.DECIMAL_COMMA: r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?",
    Look.POINT_GROUPS: r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?",
    Look.COMMA_GROUPS: r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?",
}
NUMBERS = (Look.INTEGER, Look.LARGE, Look.DIGITS, Look.FLOAT, Look.EITHER_POINT)
BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)
EXACT_IN_FLOAT = 2**53
_FEW_BYTES = 256


def lossless_type(looks: Counter[Look]) -> ColumnType | None:
    """Return the narrowest type for values that look like these, or None if all are missing."""
    seen = {look for look, count in looks.items() if count} - {Look.BLANK, Look.MARKER}
    choices: list[tuple[ColumnType | None, set[Look]]] = [
        (None, set()),
        ("integer", {Look.INTEGER, Look.LARGE}),
        ("float", {Look.INTEGER, Look.FLOAT, Look.EITHER_POINT}),
        ("boolean", {Look.BOOLEAN}),
        ("timestamp", {Look.TIMESTAMP}),
    ]
    return next((kind for kind, held in choices if seen <= held), "text")


@dataclass(frozen=True)
class Spelled:
    """Distinct values, rewritten in the standard notation, and how each looks."""

    values: pa.Array
    looks: Vector

    @classmethod
    def of(cls, values: pa.Array, notation: Notation) -> "Spelled":
        if values.nbytes <= _FEW_BYTES:
            return cls._of_few(tuple(values.to_pylist()), notation)
        return cls._of_any(values, notation)

    @classmethod
    @lru_cache(maxsize=1_024)
    def _of_few(cls, values: tuple[str | None, ...], notation: Notation) -> "Spelled":
        """Arrow compiles each pattern at each call, and one small file after another has the same few values."""
        return cls._of_any(pa.array(values, pa.string()), notation)

    @classmethod
    def _of_any(cls, values: pa.Array, notation: Notation) -> "Spelled":
        values, foreign = standard_numbers(standard_times(values, notation), notation)
        looks = np.full(len(values), Look.TEXT, np.int8)
        places = np.flatnonzero(matches(values, _CANDIDATE) & ~foreign)
        rest = values.take(places)
        for look, pattern in _PATTERNS.items():
            if not len(places):
                break
            found = matches(rest, f"^(?:{pattern})$")
            if found.any():
                looks[places[found]] = _look_closer(look, rest.filter(found))
                places, rest = places[~found], rest.filter(~found)
        return cls(values, looks)

    def convert(self, kind: ColumnType) -> pa.Array:
        """Return the values as the type, with null for those that are not of it."""
        if kind == "boolean":
            places = pc.index_in(pc.utf8_lower(self.values), pa.array(list(BOOLEANS)))
            return pa.array(list(BOOLEANS.values())).take(places)
        if kind == "timestamp":
            return parse_times(pc.if_else(self.looks == Look.TIMESTAMP, self.values, None))
        numbers = pc.if_else(np.isin(self.looks, NUMBERS), self.values, None)
        if kind == "float":
            return numbers.cast(pa.float64())
        exact = "CASE WHEN TRY_CAST(value AS DOUBLE) % 1 = 0 THEN TRY_CAST(value AS BIGINT) END"
        return sql.apply(exact, numbers)


def _look_closer(look: Look, values: pa.Array) -> Vector | Look:
    if look == Look.INTEGER and pc.max(pc.binary_length(values)).as_py() > 15:
        size = f"""CASE WHEN TRY_CAST(value AS BIGINT) IS NULL THEN {Look.DIGITS}
            WHEN TRY_CAST(value AS BIGINT) BETWEEN -{EXACT_IN_FLOAT} AND {EXACT_IN_FLOAT} THEN {look}
            ELSE {Look.LARGE} END"""
        return vector(sql.apply(size, values))
    if look == Look.FLOAT:
        overflows = np.isinf(vector(values.cast(pa.float64()))) & ~matches(values, "(?i)inf")
        return np.where(overflows, Look.TEXT, look)
    if look == Look.TIMESTAMP:
        return np.where(vector(parse_times(values).is_valid()), look, Look.TEXT)
    if look == Look.EITHER_DATE:
        day, month = (vector(parse_times(reorder_dates(values, day_first)).is_valid()) for day_first in (True, False))
        return np.select([day & month, day, month], [look, Look.DAY_FIRST, Look.MONTH_FIRST], Look.TEXT)
    return look
