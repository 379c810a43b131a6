"""Bring each ranking query's rows together, in source order, without holding more than a shard."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.hashing import row_keys, stable_keys
from shardwise.components.shard.build import Shard
from shardwise.components.tables import (
    as_text,
    codes_of,
    compact,
    read_table,
    run_starts,
    vector,
    write_row_groups,
    write_rows,
    write_table,
)
from shardwise.errors import ShardwiseError, counted
from shardwise.fingerprints import versioned
from shardwise.records import Record

MAX_QUERY_ROWS = 10_000  # LightGBM's limit


class Survey(Record):
    """A shard's stretches of rows that share a query. Rows without one are passed over: they are bad rows."""

    artifact: Artifact
    stretches: int
    first: str | None
    last: str | None
    leading_rows: int
    """The rows before the second stretch."""


class Census(Record):
    queries: int


class Slice(Record):
    artifact: Artifact
    rows: int
    weight: int
    start: int = 0
    row_group: int | None = None

    @classmethod
    def of(cls, shard: Shard, start: int = 0, stop: int | None = None) -> "Slice":
        rows = (shard.rows if stop is None else stop) - start
        return cls(artifact=shard.artifact, rows=rows, weight=shard.weight * rows // shard.rows, start=start)


class Scattered(Record):
    buckets: dict[int, Slice]


@versioned(1)
def survey_queries(store: Store, shard: Shard, query: str) -> Survey:
    text = as_text(read_table(store, shard.artifact, [query])[query])
    places = np.flatnonzero(vector(text.is_valid()))
    starts = run_starts(codes_of(text)[places])
    names = text.take(places[starts]).dictionary_decode()
    return Survey(
        artifact=write_table(store, pa.table({"query": names, "rows": np.diff(starts, append=len(places))})),
        stretches=len(starts),
        first=names[0].as_py() if len(starts) else None,
        last=names[-1].as_py() if len(starts) else None,
        leading_rows=int(places[starts[1]]) if len(starts) > 1 else shard.rows,
    )


@versioned(1)
def count_queries(store: Store, surveys: Sequence[Artifact], query: str) -> Census:
    statement = """SELECT count(*), count(*) FILTER (total > $limit), max(total), arg_max(query, total)
        FROM (SELECT query, sum(rows) AS total FROM read_parquet($files) GROUP BY query)"""
    with sql.spilling(store) as connection:
        parameters = {"files": sql.paths(store, surveys), "limit": MAX_QUERY_ROWS}
        [(queries, oversized, most, largest)] = connection.execute(statement, parameters).fetchall()
    if oversized:
        message = (
            f"LightGBM ranks at most {MAX_QUERY_ROWS:,} rows a query, and {counted(oversized, 'query', 'queries')} "
            f"in {query!r} would need more: {largest!r} has {most:,}."
        )
        hint = (
            "Check columns.query. Or cut long queries down with transform.filter, or into pieces with transform.derive."
        )
        raise ShardwiseError(message, hint, kind="limit")
    return Census(queries=queries)


def stitch(shards: Sequence[Shard], surveys: Sequence[Survey], queries: int) -> list[list[Slice]] | None:
    """Hand each shard's leading rows to the shard where their query began. Return None if that is not enough."""
    stitched: list[list[Slice]] = []
    open_query, stretches = None, 0
    for shard, survey in zip(shards, surveys, strict=True):
        continues = survey.first is not None and survey.first == open_query
        cut = survey.leading_rows if continues else 0
        if survey.first is None:
            stitched.insert(max(0, len(stitched) - 1), [Slice.of(shard)])
            continue
        if cut:
            stitched[-1].append(Slice.of(shard, 0, cut))
        if cut < shard.rows:
            stitched.append([Slice.of(shard, cut)])
        open_query = survey.last
        stretches += survey.stretches
        if continues:  # Its first stretch was counted with the shard before.
            stretches -= 1
    return stitched if stretches == queries else None


@versioned(1)
def scatter_queries(store: Store, slices: Sequence[Slice], query: str, buckets: int, depth: int) -> Scattered:
    """Deal the rows into buckets by their query, a row group to a bucket."""
    table = _read_slices(store, slices)
    keys = stable_keys(table, [query], seed=-1 - depth)
    lacking = vector(as_text(table[query]).is_null())
    if lacking.any():
        keys = np.where(lacking, row_keys(table, seed=-1 - depth), keys)
    bucket_of = keys % np.uint64(buckets)
    order = np.argsort(bucket_of, kind="stable")
    groups = np.split(order, run_starts(bucket_of[order])[1:])
    artifact = write_row_groups(store, [compact(table.take(rows)) for rows in groups])
    row_weight = sum(piece.weight for piece in slices) / len(table)
    return Scattered(
        buckets={
            int(bucket_of[rows[0]]): Slice(
                artifact=artifact, rows=len(rows), weight=round(len(rows) * row_weight), row_group=index
            )
            for index, rows in enumerate(groups)
        }
    )


@versioned(1)
def gather_queries(store: Store, slices: Sequence[Slice], query: str) -> Shard:
    """Make a shard of the slices, with queries in the order in which they first appear."""
    table = _read_slices(store, slices)
    first_seen = codes_of(as_text(table[query]).indices.dictionary_encode())
    table = compact(table.take(np.argsort(first_seen, kind="stable")))
    return Shard(artifact=write_rows(store, table), rows=len(table), weight=sum(piece.weight for piece in slices))


def _read_slices(store: Store, slices: Sequence[Slice]) -> pa.Table:
    tables = [read_table(store, s.artifact, row_group=s.row_group).slice(s.start, s.rows) for s in slices]
    return pa.concat_tables(tables).combine_chunks()
