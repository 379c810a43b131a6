"""Read one part of a source: good rows as a typed table, bad rows with their place and cause."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from shardwise.artifacts import Artifact, Store, file_stamp
from shardwise.components import bad_rows
from shardwise.components.bad_rows import BadRows, keep_bad_rows
from shardwise.components.entries import ENTRIES, EntryCounts, parse_entries
from shardwise.components.ingest.looks import Look
from shardwise.components.ingest.notation import Notation
from shardwise.components.ingest.totals import Sum, sums_of
from shardwise.components.ingest.values import type_column, type_standard_numbers, words_as_flags
from shardwise.components.readers import reader_for
from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.cells import Cells, Decoded, Faults
from shardwise.components.readers.base.layout import Layout, Span, read_range
from shardwise.components.sources.files import source_changed
from shardwise.components.tables import RESERVED, Vector, compact, constant_text, type_of, whole, write_rows
from shardwise.config.sections.ingest import VALUE_SETTINGS, IngestConfig
from shardwise.fingerprints import versioned
from shardwise.records import ColumnType, Record

_DATABASE_NULL = r"\N"  # as Hive, MySQL and PostgreSQL write it
_NOT_OF_TYPE: dict[ColumnType | None, str] = {
    "integer": "not an integer",
    "float": "not a number",
    "boolean": "not a boolean",
    "timestamp": "not a timestamp",
}


class Reading(Record):
    """The settings that turn a part's cells into values."""

    types: dict[str, ColumnType]
    notation: Notation
    flags: tuple[str, ...] = ()
    """Columns of 0 and 1 that take `false` and `true` as well."""
    wide: bool | None = None
    """Whether sparse entries stay together in one column. By default they do if the part's indices need it."""

    @classmethod
    def declared_in(cls, settings: IngestConfig) -> "Reading":
        notation = Notation(**settings.model_dump(include=VALUE_SETTINGS), text_nulls=(_DATABASE_NULL,))
        return cls(types=dict(sorted(settings.types.items())), notation=notation)


class Seen(Record):
    """What a part holds in one column."""

    type: ColumnType | None
    looks: dict[int, int]
    loses_spelling: bool = False


class Part(Record):
    artifact: Artifact
    rows: int
    columns: dict[str, Seen]
    left_out: dict[str, str]
    bad: BadRows | None
    sums: dict[str, Sum] = {}
    entries: EntryCounts | None = None
    """If it was read as wide."""


@dataclass(frozen=True)
class Place:
    """Where a part's bytes can be read now."""

    file: Path | Artifact
    offset: int
    length: int
    stamp: tuple[object, ...] = ()
    """What the file's stamp must still start with."""

    def path(self, store: Store) -> Path:
        return store.fetch(self.file) if isinstance(self.file, Artifact) else self.file


@dataclass(frozen=True)
class Parsed:
    table: pa.Table
    columns: dict[str, Seen]
    left_out: dict[str, str]
    bad: pa.Table
    entries: EntryCounts | None = None


@versioned(3, libraries=("duckdb",))
def read_part(store: Store, layout: Layout, span: Span, reading: Reading, place: Place) -> Part:
    decoded = _decode_unchanged(layout, span, place, place.path(store))
    if not decoded.faults.causes and not reading.types:  # No row can turn out bad, so none will be quoted.
        decoded = replace(decoded, original=None)
    parsed = _type_part(layout, span, reading, decoded)
    return Part(
        artifact=write_rows(store, parsed.table),
        rows=len(parsed.table),
        columns=parsed.columns,
        left_out=parsed.left_out,
        bad=keep_bad_rows(store, parsed.bad),
        sums=sums_of(parsed.table),
        entries=parsed.entries or _exported_entries(parsed.table),
    )


def _decode_unchanged(layout: Layout, span: Span, place: Place, path: Path) -> Decoded:
    """Raise if the source is no longer as it was scanned."""
    reader = reader_for(layout.dialect.format)
    try:
        if reader.needs_whole_file:
            decoded = reader.decode(layout, span, path)
            if place.stamp and file_stamp(path)[: len(place.stamp)] != place.stamp:
                raise source_changed(layout.file)
            return decoded
        data = read_range(path, place.offset, place.length)
    except FileNotFoundError:
        raise source_changed(layout.file) from None
    if xxh3_128_hexdigest(data) != span.checksum:
        raise source_changed(layout.file)
    return reader.decode(layout, span, data)


def _exported_entries(table: pa.Table) -> EntryCounts | None:
    """Wide rows that were exported are wide again, whatever the format."""
    if ENTRIES not in table.column_names:
        return None
    return EntryCounts.of(parse_entries(whole(table[ENTRIES])))


def parse_part(layout: Layout, span: Span, reading: Reading, content: bytes | Path) -> Parsed:
    return _type_part(layout, span, reading, reader_for(layout.dialect.format).decode(layout, span, content))


def _type_part(layout: Layout, span: Span, reading: Reading, decoded: Decoded) -> Parsed:
    cells, faults = decoded.cells, decoded.faults
    lines = span.first_line + decoded.lines
    ordinals = span.first_ordinal + decoded.ordinals[cells.records]
    entries = _add_sparse_values(cells, layout.file, reading.wide)
    for name in layout.partitions:
        cells.columns.setdefault(name, _partition_cells(layout, name, len(ordinals)))
    if span.query_ends and "qid" not in cells.columns:
        numbers = range(span.first_query + 1, span.first_query + len(span.query_ends) + 1)
        queries = np.searchsorted(span.query_ends, ordinals, side="right").astype(np.int32)
        cells.columns["qid"] = pa.DictionaryArray.from_arrays(queries, [f"{layout.file}:{n}" for n in numbers])
    provenance = {
        "_file": constant_text(layout.file, len(ordinals)),
        "_line": pa.array(lines[cells.records]),
        "_ordinal": pa.array(ordinals),
    }
    arrays, seen = type_cells(cells, reading, faults)
    table = pa.table(arrays | provenance)
    sound = faults.cause_of[cells.records] < 0
    if not sound.all():
        table = compact(table.filter(sound))
    return Parsed(table, seen, cells.left_out, describe_faults(faults, layout.file, lines, decoded.original), entries)


def _partition_cells(layout: Layout, name: str, rows: int) -> pa.Array:
    value = layout.partitions[name]
    return constant_text(value, rows) if value and name in layout.text_partitions else pa.repeat(value, rows)


def _add_sparse_values(cells: Cells, file: str, wide: bool | None) -> EntryCounts | None:
    if cells.sparse is None:
        return None
    is_wide = cells.sparse.is_wide if wide is None else wide
    cells.columns.update(cells.sparse.as_one_column() if is_wide else cells.sparse.as_columns(file))
    return cells.sparse.counts if is_wide else None


def type_cells(cells: Cells, reading: Reading, faults: Faults) -> tuple[dict[str, pa.Array], dict[str, Seen]]:
    arrays, seen = {}, {}
    for name in list(cells.columns):
        column = cells.columns.pop(name)  # Each column's text is freed as soon as it is typed.
        if name in RESERVED:
            cells.left_out[name] = "a name that Shardwise uses itself"
            continue
        declared = reading.types.get(name)
        if name in reading.flags:
            column = words_as_flags(column)
        if name in cells.numbers:
            typed = type_standard_numbers(column, cells.numbers[name], declared, reading.notation)
        else:
            typed = type_column(column, declared, reading.notation)
        if typed.unreadable is not None:
            faults.add(cells.records[typed.unreadable], _NOT_OF_TYPE[declared], name)
        arrays[name] = typed.array
        looks = {int(look): count for look, count in typed.looks.items()}
        seen[name] = Seen(type=type_of(typed.array.type), looks=looks, loses_spelling=typed.loses_spelling)
    return arrays, seen


def looks_in(seen: Seen) -> Counter[Look]:
    return Counter({Look(look): count for look, count in seen.looks.items()})


def describe_faults(faults: Faults, file: str, lines: Vector, original: Block | pa.Table | None) -> pa.Table:
    records = np.flatnonzero(faults.cause_of >= 0)
    if not len(records):
        return pa.Table.from_batches([], bad_rows.SCHEMA)  # `empty_table` would load pandas.
    columns, reasons = (
        pa.array(texts, pa.string()).take(faults.cause_of[records]) for texts in zip(*faults.causes, strict=True)
    )
    offsets = texts = pa.nulls(len(records))
    if isinstance(original, pa.Table):
        texts = bad_rows.spell_values(original, records, blamed=(column for column, _ in faults.causes))
    elif original is not None:
        offsets = original.offsets[records]
        kept = pc.binary_slice(original.records.take(records), 0, bad_rows.KEPT_BYTES)
        try:
            texts = kept.cast(pa.string())
        except pa.ArrowInvalid:
            texts = pa.array(text.decode(errors="backslashreplace") for text in kept.to_pylist())
        texts = pc.utf8_rtrim(texts, "\r\n")
    arrays = [pa.repeat(file, len(records)), lines[records], offsets, columns, reasons, texts]
    return pa.table(arrays, names=bad_rows.SCHEMA.names).cast(bad_rows.SCHEMA)
