"""Turn a column of text into typed values without losing anything, and count what the values looked like."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql
from shardwise.components.tables import (
    ARROW_TYPES,
    TEXT,
    Vector,
    as_floats,
    as_text,
    counts_of,
    per_row,
    type_of,
    vector,
    whole,
)
from shardwise.errors import ShardwiseError
from shardwise.records import ColumnType, Record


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


NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
_MARKER = r"(?i:na|n/a|n\.a\.|nan|-nan|nat|null|none|nil|#n/a|<na>|\\n|\?|-|--|\.)"
_TIME = r"(?:[ T]+\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?i:z|utc|am|pm|[+-]\d\d(?::?\d\d)?)?)?"
_REGIONAL_DATE = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
# The first match decides. Nearly all text fails the first, broad pattern, and is then left alone.
_DIGITS_AND_MARKS = r"[+-]?[\d.,][\d.,:/ +-]*(?:[eE][+-]?\d+|(?i:[\d.,:+ tz-]*(?:utc|am|pm)?))"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[a-zA-Z]{{0,6}}"
_WORDED_DATE = rf"(?:\d{{1,2}}[ -]{_MONTH}[ -]|{_MONTH} \d{{1,2}},? )\d{{4}}{_TIME}"
_CANDIDATE = rf"^(?:{_DIGITS_AND_MARKS}|{_WORDED_DATE}|{NUMBER}|{_MARKER}|(?i:true|false))$"
_PATTERNS = {
    Look.DIGITS: r"[+-]?0\d+",
    Look.INTEGER: r"[+-]?\d+",
    Look.EITHER_POINT: r"[+-]?[1-9]\d{0,2}\.\d{3}",
    Look.FLOAT: NUMBER,
    Look.MARKER: _MARKER,
    Look.BOOLEAN: r"(?i:true|false)",
    Look.TIMESTAMP: rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|{_WORDED_DATE}",
    Look.EITHER_DATE: _REGIONAL_DATE + _TIME,
    Look.EITHER_COMMA: r"[+-]?[1-9]\d{0,2},\d{3}",
    Look.DECIMAL_COMMA: r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?",
    Look.POINT_GROUPS: r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?",
    Look.COMMA_GROUPS: r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?",
}
NUMBERS = (Look.INTEGER, Look.LARGE, Look.DIGITS, Look.FLOAT, Look.EITHER_POINT)
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_LOOK_OF: dict[ColumnType, Look] = {"text": Look.TEXT, "boolean": Look.BOOLEAN, "timestamp": Look.TIMESTAMP}
_EXACT_IN_FLOAT = 2**53


class Notation(Record):
    """How a file writes numbers, times and missing values."""

    null_values: tuple[str, ...] = ()
    decimal: str | None = None
    thousands: str | None = None
    timestamp_format: str | None = None
    day_first: bool | None = None
    trim: bool = False
    """Whether text that comes typed, as in Parquet, loses its outer spaces as text in a CSV does."""


class Typed(NamedTuple):
    array: pa.Array
    looks: Counter[Look]
    unreadable: Vector | None = None
    """The rows whose value is not of the declared type."""


def type_column(column: pa.Array | pa.ChunkedArray, declared: ColumnType | None, notation: Notation) -> Typed:
    """Give the column its declared type, or else the narrowest that holds every value."""
    if column.type == pa.string():
        return _plain_numbers(column, declared, notation) or _from_text(as_text(column), declared, notation)
    array = whole(column)
    kind = type_of(array.type)
    if kind is None:
        return Typed(array, Counter())
    if declared not in (None, kind) or (kind == "text" and (notation.null_values or notation.trim)):
        return _from_text(as_text(array), declared or kind, notation if kind == "text" else Notation())
    if (numeric_markers := _numeric_markers(notation)) and kind in ("integer", "float"):
        array = pc.if_else(pc.is_in(array.cast(pa.float64(), safe=False), pa.array(numeric_markers)), None, array)
    return Typed(array, _looks_of_typed(array, kind))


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


def _numeric_markers(notation: Notation) -> list[float]:
    return [float(marker) for marker in notation.null_values if re.fullmatch(NUMBER, marker)]


def _looks_of_typed(array: pa.Array, kind: ColumnType) -> Counter[Look]:
    present = len(array) - array.null_count
    if kind != "integer":
        return +Counter({_LOOK_OF.get(kind, Look.FLOAT): present})
    values = vector(array, 0)
    large = int(np.count_nonzero((values > _EXACT_IN_FLOAT) | (values < -_EXACT_IN_FLOAT)))
    return +Counter({Look.INTEGER: present - large, Look.LARGE: large})


def _plain_numbers(column: pa.Array | pa.ChunkedArray, declared: ColumnType | None, notation: Notation) -> Typed | None:
    """Convert a column of nothing but ordinary numbers and blanks directly. Return None for any other."""
    if declared not in (None, "integer", "float") or notation.decimal == "," or notation.thousands == ".":
        return None
    if _numeric_markers(notation):
        return None
    is_number = pc.match_substring_regex(column.slice(0, 100), r"^(?:-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)?$")
    if not pc.all(is_number).as_py():
        return None
    array = whole(column)
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[array.offset : array.offset + len(array) + 1]
    lengths = np.diff(offsets)
    if not lengths.any():
        return None
    data = np.frombuffer(data_buffer, np.uint8)[: offsets[-1]]
    # Arrow would read 007 as 7, 0x1F as 31, and nan as a float.
    starts = offsets[:-1] + (data.take(offsets[:-1], mode="clip") == ord("-"))
    leading_zero = starts[(data.take(starts, mode="clip") == ord("0")) & (offsets[1:] - starts > 1)]
    if (data[leading_zero + 1] != ord(".")).any():
        return None
    validity = pa.array((lengths > 0) & vector(array.is_valid())).buffers()[1]
    array = pa.Array.from_buffers(pa.string(), len(array), [validity, pa.py_buffer(offsets), data_buffer])
    kind: ColumnType = "float" if np.any((data == ord(".")) | (data > ord("9"))) else "integer"
    try:
        numbers = array.cast(ARROW_TYPES[kind])
    except pa.ArrowInvalid:
        return None
    if kind == "float" and (declared == "integer" or not np.abs(vector(numbers, 0)).max() < _EXACT_IN_FLOAT):
        return None
    looks = _looks_of_typed(numbers, kind)
    if kind == "float":
        short = (offsets[1:] - starts > 4) & (offsets[1:] - starts < 8) & (data.take(starts, mode="clip") != ord("0"))
        if np.count_nonzero(data[offsets[1:][short] - 4] == ord(".")) == np.count_nonzero(
            (data == ord(".")) | (data > ord("9"))
        ):
            looks = Counter({Look.EITHER_POINT: looks.total()})
    return Typed(numbers.cast(ARROW_TYPES[declared or kind], safe=False), looks)


def _from_text(text: pa.DictionaryArray, declared: ColumnType | None, notation: Notation) -> Typed:
    """Work on the distinct values alone, and spread the result over the rows."""
    values = pc.utf8_trim_whitespace(text.dictionary)
    blank = vector(pc.binary_length(values)) == 0
    if notation.null_values:
        markers = pa.array([marker.strip().lower() for marker in notation.null_values])
        blank |= vector(pc.is_in(pc.utf8_lower(values), markers))
    spelled = _Spelled.of(values, notation) if declared != "text" else None
    if spelled and (numeric_markers := _numeric_markers(notation)):  # -999 also stands for -999.0
        blank |= np.isin(as_floats(spelled.convert("float")), numeric_markers)
    looks = np.where(blank, Look.BLANK, spelled.looks if spelled else Look.TEXT)
    totals = np.bincount(looks, weights=counts_of(text), minlength=len(Look))
    counted = +Counter[Look]({look: int(totals[look]) for look in Look if look != Look.BLANK})
    kind = declared or lossless_type(counted)
    if kind is None:
        return Typed(pa.nulls(len(text)), counted)
    if spelled is None or kind == "text":
        return Typed(_text_without(text, values, blank), counted)
    missing = looks <= Look.MARKER
    converted = pc.if_else(missing, None, spelled.convert(kind))
    failed = vector(converted.is_null()) & ~missing
    unreadable = np.flatnonzero(per_row(text, failed, False)) if failed.any() else None
    return Typed(converted.take(text.indices), counted, unreadable)


def _text_without(text: pa.DictionaryArray, trimmed: pa.Array, blank: Vector) -> pa.Array:
    if trimmed.equals(text.dictionary):
        if not blank.any():
            return text
        places, values = pa.array(np.cumsum(~blank, dtype=np.int32) - 1, mask=blank), trimmed.filter(~blank)
    else:
        merged = pc.if_else(blank, None, trimmed).dictionary_encode()
        places, values = merged.indices, merged.dictionary
    return pa.DictionaryArray.from_arrays(places.take(text.indices), values, safe=False).cast(TEXT)


@dataclass(frozen=True)
class _Spelled:
    """Distinct values, rewritten in the standard notation, and how each looks."""

    values: pa.Array
    looks: Vector

    @classmethod
    def of(cls, values: pa.Array, notation: Notation) -> "_Spelled":
        values, foreign = _standard_numbers(_standard_times(values, notation), notation)
        looks = np.full(len(values), Look.TEXT, np.int8)
        places = np.flatnonzero(_matches(values, _CANDIDATE) & ~foreign)
        rest = values.take(places)
        for look, pattern in _PATTERNS.items():
            if len(places) and (found := _matches(rest, f"^(?:{pattern})$")).any():
                looks[places[found]] = _look_closer(look, rest.filter(found))
                places, rest = places[~found], rest.filter(~found)
        return cls(values, looks)

    def convert(self, kind: ColumnType) -> pa.Array:
        """Return the values as the type, with null for those that are not of it."""
        if kind == "boolean":
            places = pc.index_in(pc.utf8_lower(self.values), pa.array(list(_BOOLEANS)))
            return pa.array(list(_BOOLEANS.values())).take(places)
        if kind == "timestamp":
            return _times(pc.if_else(self.looks == Look.TIMESTAMP, self.values, None))
        numbers = pc.if_else(np.isin(self.looks, NUMBERS), self.values, None)
        if kind == "float":
            return numbers.cast(pa.float64())
        exact = "CASE WHEN TRY_CAST(value AS DOUBLE) % 1 = 0 THEN TRY_CAST(value AS BIGINT) END"
        return sql.apply(exact, numbers)


def _look_closer(look: Look, values: pa.Array) -> Vector | Look:
    if look == Look.INTEGER and pc.max(pc.binary_length(values)).as_py() > 15:
        size = f"""CASE WHEN TRY_CAST(value AS BIGINT) IS NULL THEN {Look.DIGITS}
            WHEN TRY_CAST(value AS BIGINT) BETWEEN -{_EXACT_IN_FLOAT} AND {_EXACT_IN_FLOAT} THEN {look}
            ELSE {Look.LARGE} END"""
        return vector(sql.apply(size, values))
    if look == Look.FLOAT:
        overflows = np.isinf(vector(values.cast(pa.float64()))) & ~_matches(values, "(?i)inf")
        return np.where(overflows, Look.TEXT, look)
    if look == Look.TIMESTAMP:
        return np.where(vector(_times(values).is_valid()), look, Look.TEXT)
    if look == Look.EITHER_DATE:
        day, month = (vector(_times(_reordered(values, day_first)).is_valid()) for day_first in (True, False))
        return np.select([day & month, day, month], [look, Look.DAY_FIRST, Look.MONTH_FIRST], Look.TEXT)
    return look


def _times(values: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(values, _MONTH)).as_py():
        values = pc.replace_substring_regex(values, r"^(\d+)[ -](\pL{3})\pL*[ -](\d{4})", r"\3-\2-\1")
        values = pc.replace_substring_regex(values, r"^(\pL{3})\pL* (\d+),? (\d{4})", r"\3-\1-\2")
        for number, month in enumerate(_MONTHS, start=1):
            values = pc.replace_substring_regex(values, f"(?i){month}", str(number))
    for pattern, replacement in (
        (r"^(\d{4})[/.](\d+)[/.]", r"\1-\2-"),
        (r"^(\S+?)[ T]+(\d+:\d\d)( ?[^:\d].*)?$", r"\1 \2:00\3"),
        (r"(\d),(\d)", r"\1.\2"),
        (r"(?i) ?(?:z|utc)$", ""),
        (r" ([+-]\d)", r"\1"),
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    twelve_hours = "try_strptime(value, ['%Y-%m-%d %I:%M:%S %p', '%Y-%m-%d %I:%M:%S%p'])"
    zoned = "make_timestamp(epoch_us(TRY_CAST(value AS TIMESTAMPTZ)))"
    expression = f"""CASE WHEN value ILIKE '%m' THEN {twelve_hours}
        WHEN regexp_matches(value, ':.*[+-]') THEN {zoned} ELSE TRY_CAST(value AS TIMESTAMP) END"""
    return sql.apply(expression, values)


def _reordered(values: pa.Array, day_first: bool) -> pa.Array:
    return pc.replace_substring_regex(values, f"^{_REGIONAL_DATE}", r"\3-\2-\1" if day_first else r"\3-\1-\2")


def _standard_times(values: pa.Array, notation: Notation) -> pa.Array:
    if notation.timestamp_format:
        expression = "coalesce(make_timestamp(epoch_us(try_strptime(value, ?)))::VARCHAR, value)"
        try:
            return sql.apply(expression, values, notation.timestamp_format)
        except duckdb.Error as error:
            raise ShardwiseError(f"ingest.timestamp_format is not valid: {error}", kind="format") from None
    return values if notation.day_first is None else _reordered(values, notation.day_first)


def _standard_numbers(values: pa.Array, notation: Notation) -> tuple[pa.Array, Vector]:
    """Rewrite the numbers that follow the notation, and mark those that go against it."""
    if len(values) and "\N{MINUS SIGN}".encode() in values.buffers()[2].to_pybytes():
        values = pc.replace_substring(values, "\N{MINUS SIGN}", "-")
    decimal = notation.decimal or ("," if notation.thousands == "." else ".")
    if decimal == "." and not notation.thousands:
        return values, np.zeros(len(values), bool)
    group = "[ \u00a0\u202f]" if notation.thousands == " " else re.escape(notation.thousands or "")
    digits = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    follows = _matches(values, rf"^[+-]?{digits}(?:{re.escape(decimal)}\d+)?(?:[eE][+-]?\d+)?$")
    ungrouped = pc.replace_substring_regex(values, group, "") if group else values
    foreign = ~follows & _matches(values, r"^[+-]?\d*\.\d+$") & (decimal == ",")
    return pc.if_else(follows, pc.replace_substring(ungrouped, decimal, "."), values), foreign


def _matches(values: pa.Array, pattern: str) -> Vector:
    return vector(pc.match_substring_regex(values, pattern))
