"""Turn a column of text into typed values without losing anything, and count what the values looked like."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.ingest.looks import EXACT_IN_FLOAT, Look, Spelled, lossless_type
from shardwise.components.ingest.notation import Notation
from shardwise.components.tables import (
    ARROW_TYPES,
    NUMBER,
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
from shardwise.records import ColumnType

_LOOK_OF: dict[ColumnType, Look] = {"text": Look.TEXT, "boolean": Look.BOOLEAN, "timestamp": Look.TIMESTAMP}
_TELLING_SPELLING = r"^[+-]?(?:0\d+\.|\d*\.\d*[1-9]0+$|\d{16,}\.|\d+[eE]\d+$)"
_PLAIN_OR_BLANK = r"^(?:-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)?$"
_FIRST_VALUES = 100


class Typed(NamedTuple):
    array: pa.Array
    looks: Counter[Look]
    unreadable: Vector | None = None
    """The rows whose value is not of the declared type."""
    loses_spelling: bool = False
    """Whether a float forgets how some value was written, as with 03.1, 250.10 or 10E1. That matters in a code."""


def type_column(column: pa.Array | pa.ChunkedArray, declared: ColumnType | None, notation: Notation) -> Typed:
    """Give the column its declared type, or else the narrowest that holds every value."""
    if column.type == pa.string():
        return _plain_numbers(column, declared, notation) or _from_text(as_text(column), declared, notation)
    array = whole(column)
    kind = type_of(array.type)
    if kind is None:
        return Typed(array, Counter())
    if declared not in (None, kind) or (kind == "text" and (notation.null_values or notation.trim)):
        if kind == "text":
            return _from_text(array, declared or kind, notation if notation.trim else _for_typed_text(notation))
        return _from_text(as_text(array), declared, Notation())._replace(looks=_looks_of_typed(array, kind))
    numeric_markers = _numeric_markers(notation)
    if numeric_markers and kind in ("integer", "float"):
        array = pc.if_else(pc.is_in(array.cast(pa.float64(), safe=False), pa.array(numeric_markers)), None, array)
    return Typed(array, _looks_of_typed(array, kind))


def type_standard_numbers(column: pa.Array, rows: Vector, declared: ColumnType | None, notation: Notation) -> Typed:
    """Type text of which those rows are numbers by the format's own rules, as in JSON. No notation changes them."""
    is_local = notation.decimal_mark == "," and declared != "text"
    spelled = pc.if_else(rows, pc.replace_substring(column, ".", ","), column) if is_local else column
    typed = type_column(spelled, declared, notation)
    if is_local and typed.array.type == TEXT:
        typed = typed._replace(array=type_column(column, "text", notation).array)
    looks = typed.looks.copy()
    looks[Look.FLOAT] += looks.pop(Look.EITHER_POINT, 0)
    if declared == "text" and np.count_nonzero(rows) >= looks.total():
        looks = Counter({Look.FLOAT: looks.total()})
    return typed._replace(looks=+looks)


def words_as_flags(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Write `true` and `false` as 1 and 0, and leave any other value as it is."""
    if column.type not in (pa.string(), pa.bool_(), TEXT):
        return column
    text = column.cast(pa.string())
    places = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), pa.array(["false", "true"]))
    return pc.coalesce(places.cast(pa.string()), text)


def _for_typed_text(notation: Notation) -> Notation:
    return notation.model_copy(update={"text_nulls": ()})


def _numeric_markers(notation: Notation) -> list[float]:
    return [float(marker) for marker in notation.null_values if re.fullmatch(NUMBER, marker)]


def _looks_of_typed(array: pa.Array, kind: ColumnType) -> Counter[Look]:
    present = len(array) - array.null_count
    if kind != "integer":
        return +Counter({_LOOK_OF.get(kind, Look.FLOAT): present})
    values = vector(array, 0)
    large = int(np.count_nonzero((values > EXACT_IN_FLOAT) | (values < -EXACT_IN_FLOAT)))
    return +Counter({Look.INTEGER: present - large, Look.LARGE: large})


def _plain_numbers(column: pa.Array | pa.ChunkedArray, declared: ColumnType | None, notation: Notation) -> Typed | None:
    """Convert a column of nothing but ordinary numbers and blanks directly. Return None for any other."""
    if declared not in (None, "integer", "float") or notation.decimal_mark == ",":
        return None
    if _numeric_markers(notation) or _begins_with_text(column):
        return None
    array = whole(column)
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[array.offset : array.offset + len(array) + 1]
    lengths = np.diff(offsets)
    if not lengths.any():
        return None
    data = np.frombuffer(data_buffer, np.uint8)[: offsets[-1]]
    # Arrow would read 007 as 7, 0x1F as 31, and nan as a float.
    firsts = data.take(offsets[:-1], mode="clip")
    starts = offsets[:-1] + ((firsts == ord("-")) | (firsts == ord("+")))
    leading_zero = starts[(data.take(starts, mode="clip") == ord("0")) & (offsets[1:] - starts > 1)]
    if (data[leading_zero + 1] != ord(".")).any():
        return None
    validity = pa.array((lengths > 0) & vector(array.is_valid())).buffers()[1]
    array = pa.Array.from_buffers(pa.string(), len(array), [validity, pa.py_buffer(offsets), data_buffer])
    points_and_letters = np.count_nonzero((data == ord(".")) | (data > ord("9")))
    kind: ColumnType = "float" if points_and_letters else "integer"
    try:
        numbers = array.cast(ARROW_TYPES[kind])
    except pa.ArrowInvalid:
        return None
    if kind == "float" and (declared == "integer" or not np.abs(vector(numbers, 0)).max() < EXACT_IN_FLOAT):
        return None
    looks = _looks_of_typed(numbers, kind)
    if kind == "float":
        # If every point has one to three digits before it and three after, it may group thousands.
        widths = offsets[1:] - starts
        could_be_grouped = (widths > 4) & (widths < 8) & (data.take(starts, mode="clip") != ord("0"))
        fourth_from_end = data[offsets[1:][could_be_grouped] - 4]
        if np.count_nonzero(fourth_from_end == ord(".")) == points_and_letters:
            looks = Counter({Look.EITHER_POINT: looks.total()})
    loses_spelling = False
    if kind == "float":
        ends_in_zero = data.take(offsets[1:] - 1, mode="clip") == ord("0")
        loses_spelling = _spelling_tells(array if data.max() > ord("9") else array.filter(ends_in_zero))
    return Typed(numbers.cast(ARROW_TYPES[declared or kind], safe=False), looks, loses_spelling=loses_spelling)


def _begins_with_text(column: pa.Array | pa.ChunkedArray) -> bool:
    """A look at the first values saves going through a long column in vain."""
    if len(column) <= _FIRST_VALUES:
        return False
    return not pc.all(pc.match_substring_regex(column.slice(0, _FIRST_VALUES), _PLAIN_OR_BLANK)).as_py()


def _spelling_tells(numbers: pa.Array) -> bool:
    return len(numbers) > 0 and bool(pc.any(pc.match_substring_regex(numbers, _TELLING_SPELLING)).as_py())


def _from_text(text: pa.DictionaryArray, declared: ColumnType | None, notation: Notation) -> Typed:
    """Work on the distinct values alone, and spread the result over the rows."""
    values = pc.utf8_trim_whitespace(text.dictionary)
    blank = vector(pc.binary_length(values)) == 0
    if notation.text_nulls:
        blank |= vector(pc.is_in(values, pa.array(notation.text_nulls)))
    if notation.null_values:
        markers = pa.array([marker.strip().lower() for marker in notation.null_values])
        blank |= vector(pc.is_in(pc.utf8_lower(values), markers))
    spelled = Spelled.of(values, notation) if declared != "text" else None
    numeric_markers = _numeric_markers(notation)
    if spelled and numeric_markers:  # -999 also stands for -999.0
        blank |= np.isin(as_floats(spelled.convert("float")), numeric_markers)
    looks = np.where(blank, Look.BLANK, spelled.looks if spelled else Look.TEXT)
    totals = np.bincount(looks, weights=counts_of(text), minlength=len(Look))
    counted = +Counter[Look]({look: int(totals[look]) for look in Look if look != Look.BLANK})
    kind = declared or lossless_type(counted)
    if kind is None:
        return Typed(pa.nulls(len(text)), counted)
    if spelled is None or kind == "text":
        loses_spelling = spelled is not None and _spelling_tells(spelled.values.filter(looks != Look.TEXT))
        return Typed(_text_without(text, values, blank), counted, loses_spelling=loses_spelling)
    missing = looks <= Look.MARKER
    converted = pc.if_else(missing, None, spelled.convert(kind))
    failed = vector(converted.is_null()) & ~missing
    unreadable = np.flatnonzero(per_row(text, failed, False)) if failed.any() else None
    return Typed(converted.take(text.indices), counted, unreadable, kind == "float" and _spelling_tells(spelled.values))


def _text_without(text: pa.DictionaryArray, trimmed: pa.Array, blank: Vector) -> pa.Array:
    if trimmed.equals(text.dictionary):
        if not blank.any():
            return text
        places, values = pa.array(np.cumsum(~blank, dtype=np.int32) - 1, mask=blank), trimmed.filter(~blank)
    else:
        merged = pc.if_else(blank, None, trimmed).dictionary_encode()
        places, values = merged.indices, merged.dictionary
    return pa.DictionaryArray.from_arrays(places.take(text.indices), values, safe=False).cast(TEXT)
