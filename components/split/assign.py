"""Give each row of a shard its split. Shards need not coordinate: a rule and the row decide."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.hashing import mix, row_keys, stable_keys, unit_interval
from shardwise.components.tables import (
    PROVENANCE,
    Vector,
    as_floats,
    as_text,
    codes_of,
    compact,
    first_break_within,
    read_table,
    run_starts,
    vector,
    write_table,
)
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import SPLITS, Record

# The codes in an assignment's `split` column. The first three are places in SPLITS.
TRAIN, VALID, TEST, GAP, BAD = range(5)


class MaskedShard(Record):
    """A shard, and the bad rows that validation found in it."""

    shard: Artifact
    bad: Artifact | None


class AssignedShard(Record):
    """A shard, and the file beside it that gives each row's `split` and its group's `key`."""

    shard: Artifact
    assignment: Artifact
    folds: Artifact | None = None
    """For a fold's trial: the file that gives each row's part in it."""


class Keying(Record):
    group: tuple[str, ...]
    query: str | None
    seed: int


class Rule(Record):
    """Rows fall by their key's hash, unless placements, times or conditions say otherwise."""

    valid_share: float = 0
    test_share: float = 0
    placements: Artifact | None = None
    time: str | None = None
    valid_from: float | None = None
    test_from: float | None = None
    gap: float = 0
    valid_if: str | None = None
    test_if: str | None = None


class Assigned(Record):
    artifact: Artifact
    rows: tuple[int, ...]
    """By code."""
    labels: tuple[dict[str, float], ...]
    """For each split, rows by class, or the label's `sum`."""
    test_rows: int
    """The sum of a hash of each test row's place and label."""


@versioned(2, libraries=("duckdb",))
def assign_shard(
    store: Store, masked: MaskedShard, keying: Keying, rule: Rule, label: str, has_classes: bool
) -> Assigned:
    columns = None if rule.test_if else [label, *filter(None, [rule.time])]
    table, good = read_good_rows(store, masked, keying, columns)
    keys = group_keys(table, keying)
    splits = by_hash(keys, rule.valid_share, rule.test_share)
    if rule.placements:
        apply_placements(splits, keys, read_table(store, rule.placements))
    if rule.time:
        times = row_times(table, rule.time, keying.query)
        for code, start in ((VALID, rule.valid_from), (TEST, rule.test_from)):
            if start is not None:
                splits[times >= start - rule.gap] = GAP
                splits[times >= start] = code
    for code, condition in ((VALID, rule.valid_if), (TEST, rule.test_if)):
        if condition:
            splits[sql.holds(condition, table, setting=f"split.{SPLITS[code]}")] = code
    if keying.query:
        _require_whole_queries(table, keying.query, splits)
    all_splits, all_keys = np.full(len(good), BAD, np.int8), np.zeros(len(good), np.uint64)
    all_splits[good], all_keys[good] = splits, keys
    return Assigned(
        artifact=write_table(store, pa.table({"split": all_splits, "key": all_keys})),
        rows=tuple(np.bincount(all_splits, minlength=BAD + 1).tolist()),
        labels=tuple(_count_labels(table[label].filter(splits == code), has_classes) for code in (TRAIN, VALID, TEST)),
        test_rows=_digest(table.select([*PROVENANCE, label]).filter(splits == TEST), label),
    )


def by_hash(keys: Vector, valid_share: float, test_share: float) -> Vector:
    """Test takes the lowest hashes, so that a larger share keeps every group that was held out."""
    draws = unit_interval(keys)
    return np.select([draws < test_share, draws < test_share + valid_share], [TEST, VALID], TRAIN).astype(np.int8)


def read_good_rows(
    store: Store, masked: MaskedShard, keying: Keying, columns: Sequence[str] | None
) -> tuple[pa.Table, Vector]:
    needed = [*keying.group, *PROVENANCE, *filter(None, [keying.query])]
    table = read_table(store, masked.shard, None if columns is None else [*columns, *needed])
    good = np.ones(len(table), bool)
    if masked.bad:
        good[vector(read_table(store, masked.bad, ["position"])["position"])] = False
        table = table.filter(good)
    return table, good


def group_keys(table: pa.Table, keying: Keying) -> Vector:
    return stable_keys(table, keying.group, keying.seed) if keying.group else row_keys(table, keying.seed)


def row_times(table: pa.Table, time: str, query: str | None) -> Vector:
    """Return each row's time. The rows of a query all take its earliest, so that no cut-off tears it."""
    times = as_floats(table[time])
    if not query or not len(times):
        return times
    starts = run_starts(codes_of(as_text(table[query])))
    return np.repeat(np.minimum.reduceat(times, starts), np.diff(starts, append=len(times)))


def apply_placements(splits: Vector, keys: Vector, placements: pa.Table) -> None:
    placed = vector(placements["key"])
    slots = np.searchsorted(placed, keys).clip(max=len(placed) - 1)
    found = placed[slots] == keys
    splits[found] = vector(placements["split"])[slots[found]]


def _require_whole_queries(table: pa.Table, query: str, splits: Vector) -> None:
    torn = first_break_within(codes_of(as_text(table[query])), splits)
    if torn is not None:
        one, other = (SPLITS[code] for code in splits[torn : torn + 2])
        message = f"The query {table[query][torn].as_py()!r} would have rows in both {one} and {other}."
        hint = "split.valid and split.test must hold for all of a query's rows, or for none."
        raise ShardwiseError(message, hint, kind="torn_query")


def _digest(rows: pa.Table, label: str) -> int:
    labels = stable_keys(compact(rows), [label], seed=0)
    places = mix(stable_keys(rows, ["_file"], seed=0) + vector(rows["_ordinal"]).astype(np.uint64))
    return int(mix(places + labels).sum())


def _count_labels(labels: pa.ChunkedArray, has_classes: bool) -> dict[str, float]:
    if not has_classes:
        return {"sum": float(as_floats(labels).sum())}
    counts = as_text(labels).dictionary_decode().value_counts()
    return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))
