"""Copy a query's rows into the store, a range at a time. From there they are read as any file's parts are."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.hashing import mix, stable_keys
from shardwise.components.readers.base.layout import Cut, Dialect, Extent, Layout, Scanned, Span
from shardwise.components.readers.query_rows import IDENTITY
from shardwise.components.sources.database.connection import Address
from shardwise.components.sources.database.postgres import PostgresQuery
from shardwise.components.sources.database.query import Column, Query
from shardwise.components.sources.database.ranges import Range, ranges_between
from shardwise.components.sources.retry import Retries
from shardwise.components.tables import (
    Vector,
    as_text,
    normalize,
    run_starts,
    vector,
    whole,
    without_text_marks,
    write_rows,
)
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, suggest
from shardwise.fingerprints import versioned
from shardwise.records import Record

# Ranges are sized by the number of columns alone, so that no change of the values moves them.
_USUAL_VALUE_BYTES = 16
_BATCHES_A_PART = 8
_IF_AN_INTEGER = "CASE WHEN TRY_CAST(value AS BIGINT)::VARCHAR = value THEN TRY_CAST(value AS BIGINT) END"


class Survey(Record):
    columns: list[Column]
    ranges: list[Range]


class Copied(Record):
    """A part's rows, as the database gave them."""

    artifact: Artifact
    rows: int
    weight: int


class Fetched(Record):
    parts: list[Copied]

    def as_file(self, name: str) -> Scanned:
        extents, first = [], 0
        for part in self.parts:
            span = Span(checksum=part.artifact.checksum, first_line=first + 1, first_ordinal=first, records=part.rows)
            extents.append(Extent(span=span, offset=0, length=part.artifact.size, weight=part.weight, raw_end=0))
            first += part.rows
        layout = Layout(file=name, dialect=Dialect(format="sql"), partitions={})
        return Scanned(layout=layout, is_raw=False, title_lines=0, extents=tuple(extents))


def query_in(settings: IngestConfig, folder: Path) -> Query:
    assert settings.sql
    address = Address.of(settings, folder)
    return (PostgresQuery if address.is_postgres else Query)(address, settings.sql.query)


def rows_in(size: int, columns: Sequence[Column]) -> int:
    return max(1, size // (_USUAL_VALUE_BYTES * len(columns)))


def columns_of(query: Query, key: str | None) -> list[Column]:
    columns = query.columns()
    names = [column.name for column in columns]
    if key is not None and key not in names:
        message = f"ingest.sql.partition_by is {key!r}, but the query has no such column."
        raise ShardwiseError(message, suggest(key, names), kind="config")
    if len(names) > MAX_COLUMNS:
        raise ShardwiseError(f"The query has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.", kind="limit")
    return columns


def sort_order(columns: Sequence[Column], key: str | None, label: str | None) -> list[Column]:
    """Rows are sorted by all their values. The label comes last, so that it does not decide where its row goes."""
    return sorted(columns, key=lambda column: (column.name != key, column.name == label))


@versioned(1)
def survey_query(store: Store, reading: str, key: str | None, part_bytes: int, *, query: Query) -> Survey:
    """`reading` stands for the query and for one look at the database, which may change unseen."""
    columns = columns_of(query, key)
    if not key:
        return Survey(columns=columns, ranges=[Range()])
    [column] = (each for each in columns if each.name == key)
    return Survey(columns=columns, ranges=ranges_between(key, query.marks(column, rows_in(part_bytes, columns))))


@versioned(2)
def fetch_range(
    store: Store,
    reading: str,
    columns: Sequence[Column],
    order: Sequence[Column],
    rows: Range,
    part_bytes: int,
    limit: int | None = None,
    *,
    query: Query,
) -> Fetched:
    batches = query.batches(columns, order, rows, rows_in(part_bytes // _BATCHES_A_PART, columns), limit)
    identities, parts = _Identities(rows.key), []
    for table in _in_parts(batches, part_bytes):
        identified = _with_text_encoded(table).append_column(IDENTITY, pa.array(identities.of_next(table)))
        artifact = write_rows(store, identified)
        parts.append(Copied(artifact=artifact, rows=len(table), weight=table.nbytes))
    return Fetched(parts=parts)


def scan_query(
    store: Store, settings: IngestConfig, part_bytes: int, retries: Retries
) -> Iterator[tuple[Scanned, Iterator[Cut]]]:
    """Go through the ranges with no checkpoints, one at a time. Without a key, the order is the query's own."""
    assert settings.sql
    query, key = query_in(settings, Path.cwd()), settings.sql.partition_by
    survey = retries.call(Range().name, partial(survey_query, store, "", key, part_bytes, query=query))
    order = sort_order(survey.columns, key, label=None) if key else []
    for rows in survey.ranges:
        fetch = partial(fetch_range, store, "", survey.columns, order, rows, part_bytes, query=query)
        fetched = retries.call(rows.name, fetch)
        file = fetched.as_file(rows.name)
        if fetched.parts:
            yield file, map(Cut, file.extents, (store.fetch(part.artifact) for part in fetched.parts))
        for part in fetched.parts:
            store.discard(part.artifact)


class _Identities:
    """Knows a row by its key and its place among the rows of that key, so that no other key's rows can move it."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._last_hash, self._rows_with_it = np.uint64(0), 0

    def of_next(self, table: pa.Table) -> Vector:
        hashes = self._hashes(table)
        starts = run_starts(hashes)
        lengths = np.diff(starts, append=len(table))
        if hashes[0] == self._last_hash:
            starts[0] -= self._rows_with_it
        places = np.arange(len(table)) - np.repeat(starts, lengths)
        self._last_hash, self._rows_with_it = hashes[-1], int(places[-1]) + 1
        identities: Vector = hashes.view(np.int64) + places
        return identities

    def _hashes(self, table: pa.Table) -> Vector:
        if self._key is None or table[self._key].null_count == len(table):
            return np.zeros(len(table), np.uint64)
        return _key_hashes(table[self._key])


def _key_hashes(column: pa.ChunkedArray) -> Vector:
    """Integers are hashed as numbers, since their text would take a tenth of the read.

    A key has the same hash whichever type brought it. SQLite lets a column's type differ from row to row.
    """
    if column.type == pa.string():
        column = without_text_marks(column)
    keys = pa.table({"key": normalize(column)})
    if keys["key"].type == pa.int64():
        return mix(vector(keys["key"]))
    text = as_text(keys["key"])
    integers = sql.apply(_IF_AN_INTEGER, text.dictionary).take(text.indices)
    return np.where(vector(integers.is_valid()), mix(vector(integers, 0)), stable_keys(keys, ["key"], seed=0))


def _with_text_encoded(table: pa.Table) -> pa.Table:
    """It is quicker to write and to read again so."""
    columns = [normalize(column) if column.type == pa.large_string() else column for column in table.columns]
    return pa.table(columns, names=table.column_names)


def _in_parts(batches: Iterable[pa.RecordBatch], part_bytes: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    weight = 0
    for batch in filter(len, batches):
        if held and weight + batch.nbytes > part_bytes:
            yield _joined(held)
            held, weight = [], 0
        held.append(batch)
        weight += batch.nbytes
    if held:
        yield _joined(held)


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.Table:
    """A column whose type differs from batch to batch becomes text, which is typed later."""
    columns = {}
    for name in batches[0].column_names:
        chunks = [batch[name] for batch in batches]
        kinds = {chunk.type for chunk in chunks} - {pa.null()}
        kind = kinds.pop() if len(kinds) == 1 else pa.string()
        columns[name] = whole(pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind))
    return pa.table(columns)
