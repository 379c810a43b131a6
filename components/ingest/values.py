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
    numeric_markers = _numeric_markers(notation)
    if numeric_markers and kind in ("integer", "float"):
        array = pc.if_else(pc.is_in(array.cast(pa.float64(), safe=False), pa.array(numeric_markers)), None, array)
    return Typed(array, _looks_of_typed(array, kind))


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
    return Typed(numbers.cast(ARROW_TYPES[declared or kind], safe=False), looks)


def _from_text(text: pa.DictionaryArray, declared: ColumnType | None, notation: Notation) -> Typed:
    """Work on the distinct values alone, and spread the result over the rows."""
    values = pc.utf8_trim_whitespace(text.dictionary)
    blank = vector(pc.binary_length(values)) == 0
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
