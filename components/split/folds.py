"""Deal the train and valid rows into folds: whole groups, or for backtests, spans of time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.distribution import even_ranges
from shardwise.components.hashing import mix, unit_interval
from shardwise.components.split.assign import GAP, TEST, TRAIN, VALID, AssignedShard, apply_placements, row_times
from shardwise.components.split.planning import Placements, balance
from shardwise.components.split.proof import Proof
from shardwise.components.tables import Vector, read_table, vector, write_table
from shardwise.components.validate.target import Target
from shardwise.fingerprints import versioned
from shardwise.records import Record

NO_FOLD = -1
_RANGES_A_SPAN = 200


class GroupFolds(Record):
    count: int
    placements: Artifact | None
    watched_share: float
    """Of the other folds' groups, for early stopping. Each fold watches other ones, so that every row trains."""


class Backtest(Record):
    """Rows train, then are watched, then fall in the gap, and then are tested until the next backtest's begin."""

    watched_from: float
    gap_from: float
    tested_from: float


class Backtests(Record):
    time: str
    query: str | None
    folds: list[Backtest]


class Folded(Record):
    artifact: Artifact
    """Each row's `fold` and `key`. `split 0` and so on give its part in that fold's trial, whose own rows are TEST."""
    rows: list[list[int]]
    """By fold, its trial's TRAIN, VALID and TEST rows."""


@versioned(1)
def balance_folds(store: Store, shards: Sequence[AssignedShard], target: Target, count: int, seed: int) -> Placements:
    def rows() -> Iterator[tuple[Vector, pa.Table]]:
        for assigned in shards:
            splits, keys = _assignment(store, assigned)
            yield keys[splits < TEST], read_table(store, assigned.shard, [target.label]).filter(splits < TEST)

    placed = balance(store, rows(), target, np.full(count, 1 / count), partial(_fold_by_hash, count=count), seed)
    return Placements(artifact=write_table(store, placed))


@versioned(1)
def plan_backtests(
    store: Store,
    shards: Sequence[AssignedShard],
    time: str,
    query: str | None,
    count: int,
    gap: float,
    watched_share: float,
) -> Backtests:
    """Cut the rows into one span more than there are folds. The first span only trains."""
    times = (_times(store, assigned, time, query)[_assignment(store, assigned)[0] < TEST] for assigned in shards)
    starts = even_ranges(store, times, (count + 1) * _RANGES_A_SPAN)
    folds = []
    for tested_from in starts[_RANGES_A_SPAN::_RANGES_A_SPAN]:
        gap_from = tested_from - gap
        ranges_before = int(np.searchsorted(starts, gap_from))
        watched_from = starts[int(ranges_before * (1 - watched_share))]
        if not starts[0] < watched_from < gap_from:
            watched_from = gap_from
        folds.append(Backtest(watched_from=watched_from, gap_from=gap_from, tested_from=tested_from))
    return Backtests(time=time, query=query, folds=folds)


@versioned(1)
def assign_folds(store: Store, assigned: AssignedShard, rule: GroupFolds | Backtests) -> Folded:
    splits, keys = _assignment(store, assigned)
    if isinstance(rule, Backtests):
        folds, parts = _by_time(_times(store, assigned, rule.time, rule.query), rule.folds)
    else:
        folds, parts = _by_group(store, keys, rule)
    folds[splits >= TEST] = NO_FOLD
    columns, rows = {"fold": folds.astype(np.int8), "key": keys}, []
    for fold, part in enumerate(parts):
        part[splits >= TEST] = GAP
        part[folds == fold] = TEST
        columns[f"split {fold}"] = part.astype(np.int8)
        rows.append(np.bincount(part, minlength=GAP)[:GAP].tolist())
    return Folded(artifact=write_table(store, pa.table(columns)), rows=rows)


@versioned(1)
def count_groups_in_folds(store: Store, files: Sequence[Artifact], count: int) -> Proof:
    statement = f"""SELECT first, first != last, count(*) FROM (
        SELECT min(fold) AS first, max(fold) AS last FROM read_parquet($files) WHERE fold != {NO_FOLD} GROUP BY key
    ) GROUP BY ALL"""
    with sql.spilling(store) as connection:
        counts = connection.execute(statement, {"files": sql.paths(store, files)}).fetchall()
    return Proof(
        groups=tuple(sum(groups for first, _, groups in counts if first == fold) for fold in range(count)),
        overlapping=sum(groups for _, is_torn, groups in counts if is_torn),
    )


def _by_group(store: Store, keys: Vector, rule: GroupFolds) -> tuple[Vector, Iterator[Vector]]:
    folds = _fold_by_hash(keys, rule.count)
    if rule.placements:
        apply_placements(folds, keys, read_table(store, rule.placements))
    draws = _draws(keys, salt=2)
    watched = ((draws - fold / rule.count) % 1 < rule.watched_share for fold in range(rule.count))
    return folds, (np.where(is_watched, VALID, TRAIN) for is_watched in watched)


def _by_time(times: Vector, backtests: Sequence[Backtest]) -> tuple[Vector, Iterator[Vector]]:
    folds = np.searchsorted([each.tested_from for each in backtests], times, side="right") - 1
    parts = (np.select([times < each.watched_from, times < each.gap_from], [TRAIN, VALID], GAP) for each in backtests)
    return folds, parts


def _fold_by_hash(keys: Vector, count: int) -> Vector:
    return (_draws(keys, salt=1) * count).astype(np.int8)


def _draws(keys: Vector, salt: int) -> Vector:
    """Draw anew for each group, apart from the draws that chose its split, its sample and its target encoding."""
    return unit_interval(mix(mix(keys) + np.uint64(salt << 32)))


def _assignment(store: Store, assigned: AssignedShard) -> tuple[Vector, Vector]:
    table = read_table(store, assigned.assignment)
    return vector(table["split"]), vector(table["key"])


def _times(store: Store, assigned: AssignedShard, time: str, query: str | None) -> Vector:
    """As in the split, a query takes the earliest time of its good rows."""
    is_good = _assignment(store, assigned)[0] <= GAP
    table = read_table(store, assigned.shard, [time, *filter(None, [query])])
    times = np.full(len(table), np.nan)
    times[is_good] = row_times(table.filter(is_good), time, query)
    return times
