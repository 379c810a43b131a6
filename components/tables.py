"""Arrow tables as Shardwise keeps them: five column types, text dictionary-encoded."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardwise.artifacts import Artifact, Store
from shardwise.components.row_files import read_row_file, write_row_file
from shardwise.records import ColumnType

Vector = npt.NDArray[Any]
Schema = Mapping[str, ColumnType]

TEXT = pa.dictionary(pa.int32(), pa.string())
ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "text": TEXT,
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us"),  # in UTC
}
# `_ordinal` counts a file's records from 0. Unlike `_line`, it is the same however the file was saved.
PROVENANCE: dict[str, ColumnType] = {"_file": "text", "_line": "integer", "_ordinal": "integer"}
RESERVED = (*PROVENANCE, "_split")
# A number as text, in the standard notation.
NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
# 1.234 is a little over one, or a thousand and more.
EITHER_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
# What stands for a missing number or time.
MARKER = (
    r"(?i:na|n/a|n\.a\.|nan|-nan|nat|null|none|nil|#n/a|<na>|\\n|\?|-|--|\."
    r"|(?:0000-00-00|00[/.]00[/.]0000)(?:[ t]00:00(?::00(?:\.0+)?)?)?)"
)


def write_rows(store: Store, table: pa.Table) -> Artifact:
    """Write rows that will be read again and again. Their types come back only through `read_row_file`."""
    batch = pa.record_batch(list(map(whole, table.columns)), schema=table.schema)
    return store.write(".arrow", partial(write_row_file, batch))


def write_table(store: Store, table: pa.Table) -> Artifact:
    """Write a table as Parquet, which DuckDB and other tools can read."""
    return write_row_groups(store, [table])


def write_row_groups(store: Store, tables: Sequence[pa.Table]) -> Artifact:
    schema = tables[0].schema

    def fill(draft: Path) -> None:
        with pq.ParquetWriter(
            draft,
            schema,
            compression="lz4",
            use_dictionary=[field.name for field in schema if field.type == TEXT],
            dictionary_pagesize_limit=1 << 30,  # Falling back to plain pages would make every reader hash again.
            write_statistics=False,
        ) as writer:
            for table in tables:
                writer.write_table(table, row_group_size=max(1, len(table)))

    return store.write(".parquet", fill)


def read_table(
    store: Store,
    artifact: Artifact,
    columns: Sequence[str] | None = None,
    *,
    rows: Vector | None = None,
    row_group: int | None = None,
) -> pa.Table:
    """`rows` are the places of those to take, in that order. For a few, that is far quicker than taking them later."""
    names = None if columns is None else list(dict.fromkeys(columns))
    if artifact.suffix == ".arrow":
        return read_row_file(store.fetch(artifact), names, rows)
    with pq.ParquetFile(store.fetch(artifact), pre_buffer=False) as file:
        groups = range(file.num_row_groups) if row_group is None else [row_group]
        table = file.read_row_groups(groups, names, use_threads=False)
    if names is not None:
        table = table.select(names)  # Parquet takes `a` to mean `a.b` as well.
    return table if rows is None else table.take(rows)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the column as one array, with one dictionary."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def type_of(arrow_type: pa.DataType) -> ColumnType | None:
    return next((name for name, known in ARROW_TYPES.items() if known == arrow_type), None)


def schema_of(table: pa.Table) -> dict[str, ColumnType]:
    return {field.name: type_of(field.type) or "float" for field in table.schema if field.name not in RESERVED}


def normalize(column: pa.Array | pa.ChunkedArray) -> pa.Array | None:
    """Convert a column to the one of our types that holds its values, or return None if none does."""
    array = whole(column)
    kind, types = array.type, pa.types
    if type_of(kind) or types.is_null(kind):
        return array
    if types.is_dictionary(kind):
        values = array.dictionary
        if types.is_string_view(values.type):  # polars has these, and Arrow cannot `take` from them.
            values = values.cast(pa.large_string())
        return normalize(values.take(array.indices))
    if isinstance(kind, pa.UuidType):
        return _uuids_as_text(array.storage)
    if isinstance(kind, pa.BaseExtensionType):
        return normalize(array.storage)
    if types.is_floating(kind):
        return array.cast(pa.float64())
    if types.is_timestamp(kind) or types.is_date(kind):
        return array.cast(ARROW_TYPES["timestamp"], safe=False)
    if types.is_duration(kind) or types.is_time(kind):
        in_microseconds = pa.duration("us") if types.is_duration(kind) else pa.time64("us")
        return pc.divide(array.cast(in_microseconds, safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    if types.is_decimal(kind):
        array = array.cast(pa.string())  # The direct cast to a float is not correctly rounded.
        if kind.scale:
            return array.cast(pa.float64())
    # Whole numbers that 64 bits cannot hold keep their digits, as text.
    is_whole = types.is_integer(kind) or types.is_decimal(kind)
    targets = [pa.int64(), pa.string()] if is_whole else [pa.string()]
    for target in targets:
        try:
            converted = array.cast(target)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
        return converted.dictionary_encode() if target == pa.string() else converted
    return None


def _uuids_as_text(raw: pa.Array) -> pa.DictionaryArray:
    encoded = raw.dictionary_encode()
    digits = encoded.dictionary.buffers()[1].to_pybytes()[: 16 * len(encoded.dictionary)].hex().encode()
    plain_hex = pa.array(np.frombuffer(digits, "S32"), pa.binary()).cast(pa.string())
    dashed = pc.replace_substring_regex(plain_hex, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return pa.DictionaryArray.from_arrays(encoded.indices, dashed)


def conform(table: pa.Table, schema: Schema, *, absent_is_zero: bool = False) -> pa.Table:
    """Give the table exactly the schema's columns, and its provenance."""
    columns, present = {}, set(table.column_names)
    for name, kind in {**schema, **PROVENANCE}.items():
        target = ARROW_TYPES[kind]
        if name in present and not pa.types.is_null(table[name].type):
            columns[name] = table[name].cast(target, safe=False) if table[name].type != target else table[name]
        elif absent_is_zero and name[1:].isdecimal():
            zeros = pa.array(np.zeros(len(table), np.int64))
            columns[name] = as_text(zeros) if kind == "text" else zeros.cast(target)
        else:
            columns[name] = pa.nulls(len(table), target)
    return pa.table(columns)


def plain(table: pa.Table) -> pa.Table:
    """Decode the text columns, for code that does not expect dictionaries."""
    fields = [field.with_type(pa.string()) if field.type == TEXT else field for field in table.schema]
    return table.cast(pa.schema(fields))


def compact(table: pa.Table) -> pa.Table:
    """Drop the dictionary entries that no row uses. A file would hold them all."""
    columns = []
    for array in map(whole, table.columns):
        if array.type == TEXT:
            used = array.indices.dictionary_encode()
            array = pa.DictionaryArray.from_arrays(used.indices, array.dictionary.take(used.dictionary))
        columns.append(array)
    return pa.table(columns, names=table.column_names)


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """Spell values canonically, so that 7, 7.0 and "7" agree. NaN is missing."""
    array = whole(column)
    if array.type == TEXT:
        return array
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, pc.add(array, 0.0))  # Adding zero turns -0.0 into 0.0.
    encoded = array.dictionary_encode()
    values = encoded.dictionary
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        is_whole = pc.and_(pc.equal(values, pc.floor(values)), pc.less(pc.abs(values), 2.0**63))
        text = pc.if_else(is_whole, values.cast(pa.int64(), safe=False).cast(pa.string()), text)
    return pa.DictionaryArray.from_arrays(encoded.indices, text)


def key_text(table: pa.Table, columns: Sequence[str]) -> pa.DictionaryArray:
    """Join the columns' canonical texts with U+001F. The key is missing if any of them is."""
    if len(columns) == 1:
        return as_text(table[columns[0]])
    texts = (as_text(table[name]).dictionary_decode() for name in columns)
    return pc.binary_join_element_wise(*texts, "\x1f").dictionary_encode()


def as_floats(column: pa.Array | pa.ChunkedArray) -> Vector:
    """Return numbers, booleans or times (as seconds since 1970) as float64, with NaN for missing."""
    array = whole(column)
    if pa.types.is_timestamp(array.type):
        return as_floats(array.cast(pa.int64())) / 1e6
    return vector(array.cast(pa.float64(), safe=False), np.nan)


def vector(column: pa.Array | pa.ChunkedArray, missing: object = None) -> Vector:
    array = whole(column)
    if missing is not None and array.null_count:
        array = array.fill_null(missing)
    values: Vector = array.to_numpy(zero_copy_only=False)
    return values


def codes_of(text: pa.DictionaryArray) -> Vector:
    """Return each row's place in the dictionary. Missing is the place after its end."""
    return vector(text.indices, len(text.dictionary))


def per_row(text: pa.DictionaryArray, per_value: Vector, missing: object) -> Vector:
    """Spread something worked out once for each distinct value over the rows."""
    return np.append(per_value, np.array([missing], per_value.dtype)).take(codes_of(text))


def counts_of(text: pa.DictionaryArray) -> Vector:
    return np.bincount(codes_of(text), minlength=len(text.dictionary) + 1)[:-1]


def matches(values: pa.Array, pattern: str) -> Vector:
    return vector(pc.match_substring_regex(values, pattern))


def kept_as_text(text: str) -> str:
    """Mark a source's text whose value depends on the notation, so that `numbers_among` passes it over.

    The mark is a space, which is trimmed when the value is typed.
    """
    return f"{text} " if EITHER_POINT.fullmatch(text) else text


def without_text_marks(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(texts, f"^({EITHER_POINT.pattern}) $", r"\1")


def constant_text(value: str, rows: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value], pa.string()))


def first_break_within(keys: Vector, values: Vector) -> int | None:
    """Return the first row whose key the next row shares, but not its value."""
    breaks = np.flatnonzero((keys[1:] == keys[:-1]) & (values[1:] != values[:-1]))
    return int(breaks[0]) if len(breaks) else None


def run_starts(values: Vector) -> Vector:
    """Return where each stretch of equal neighbours begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
