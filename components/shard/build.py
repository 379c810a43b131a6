"""Make shards from parts."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.shard.transform import Lookup, Transforms, apply_transforms, unique_keys
from shardwise.components.tables import Schema, compact, conform, read_table, schema_of, write_rows, write_table
from shardwise.fingerprints import versioned
from shardwise.records import ColumnType, Record


class Shard(Record):
    artifact: Artifact
    rows: int
    weight: int
    """The uncompressed source bytes that it stands for."""


class Piece(Shard):
    """A part, as the shard stage sees it."""

    conforms: bool
    """Whether it has exactly the settled columns and types already."""
    absent_is_zero: bool


class Built(Record):
    shard: Shard
    columns: dict[str, ColumnType]
    unmatched: tuple[int, ...]


class _Weighed(Protocol):
    @property
    def weight(self) -> int: ...


_Item = TypeVar("_Item", bound=_Weighed)


def pack(items: Sequence[_Item], size: int) -> Iterator[tuple[_Item, ...]]:
    """Group neighbours up to the size. Items added at the end change only the last group."""
    batch: list[_Item] = []
    weight = 0
    for item in items:
        if batch and weight + item.weight > size:
            yield tuple(batch)
            batch, weight = [], 0
        batch.append(item)
        weight += item.weight
    if batch:
        yield tuple(batch)


@versioned(2, libraries=("duckdb",))
def build_shard(
    store: Store, pieces: Sequence[Piece], schema: Schema, transforms: Transforms, condition: str | None
) -> Built:
    table = _read_pieces(store, pieces, schema)
    table, unmatched = apply_transforms(table, transforms, partial(read_table, store))
    if condition is not None:
        table = table.filter(sql.holds(condition, table, setting="transform.filter"))
    if condition is not None or transforms.lookups:
        table = compact(table)
    weight = sum(piece.weight for piece in pieces) * len(table) // sum(piece.rows for piece in pieces)
    shard = Shard(artifact=write_rows(store, table), rows=len(table), weight=weight)
    return Built(shard=shard, columns=schema_of(table), unmatched=tuple(unmatched))


@versioned(1)
def build_lookup(
    store: Store, pieces: Sequence[Piece], schema: Schema, keys: Sequence[str], columns: Sequence[str]
) -> Lookup:
    table = _read_pieces(store, pieces, {name: schema[name] for name in (*keys, *columns)})
    unique_keys(table, keys)
    return Lookup(table=write_table(store, table.select([*keys, *columns])), keys=tuple(keys), columns=tuple(columns))


def _read_pieces(store: Store, pieces: Sequence[Piece], schema: Schema) -> pa.Table:
    tables = [conform(read_table(store, p.artifact), schema, absent_is_zero=p.absent_is_zero) for p in pieces]
    return pa.concat_tables(tables).combine_chunks()
