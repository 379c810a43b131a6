"""The end of the split stage: deal the train and valid rows into folds, and check the result."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardwise.components.split.assign import AssignedShard
from shardwise.components.split.folds import (
    Backtests,
    GroupFolds,
    assign_folds,
    balance_folds,
    count_groups_in_folds,
    plan_backtests,
)
from shardwise.errors import ShardwiseError, as_setting, listing, spell_moment
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import Folds, ShardOutput, SplitSummary, ValidateOutput
from shardwise.flows.units.unit import Unit
from shardwise.records import SPLITS, Split

_WATCHED_SHARE = 0.1
"""Of a fold's training rows, where there is no valid split to take the share from."""


def deal_folds(
    job: Job, shards: Sequence[AssignedShard], splits: Mapping[Split, SplitSummary], count: int, gap: float
) -> Folds:
    train, valid = splits["train"].rows, splits["valid"].rows
    is_by_time, watched_share = job.config.split.method == "time", valid / (train + valid) or _WATCHED_SHARE
    if is_by_time:
        rule: Backtests | GroupFolds = _backtests(job, shards, count, gap, watched_share)
    else:
        rule = _group_folds(job, shards, count, watched_share)
    units = [
        Unit(f"folds of shard {index}", assign_folds, {"assigned": assigned, "rule": rule})
        for index, assigned in enumerate(shards, start=1)
    ]
    folded = list(job.executor.run(units))
    by_fold = np.sum([each.rows for each in folded], axis=0).tolist()
    folds = Folds(
        files=[each.artifact for each in folded], rows=[dict(zip(SPLITS, rows, strict=True)) for rows in by_fold]
    )
    _require_rows(job, folds)
    if job.config.columns.group_key:
        _prove_groups_whole(job, folds, may_recur=is_by_time)
    return folds


def _group_folds(job: Job, shards: Sequence[AssignedShard], count: int, watched_share: float) -> GroupFolds:
    settings, placements = job.config.split, None
    if settings.method == "balanced":
        target = job.output(ValidateOutput).target
        arguments = {"shards": shards, "target": target, "count": count, "seed": settings.seed}
        placements = job.executor.run_one(Unit("balance of folds", balance_folds, arguments)).artifact
    return GroupFolds(count=count, placements=placements, watched_share=watched_share)


def _backtests(job: Job, shards: Sequence[AssignedShard], count: int, gap: float, watched_share: float) -> Backtests:
    columns = job.config.columns
    arguments = {"shards": shards, "time": columns.time, "query": columns.query, "count": count}
    unit = Unit("backtests", plan_backtests, arguments | {"gap": gap, "watched_share": watched_share})
    backtests = job.executor.run_one(unit)
    is_timestamp = job.output(ShardOutput).columns[backtests.time] == "timestamp"
    starts = (spell_moment(each.tested_from, is_timestamp=is_timestamp) for each in backtests.folds)
    job.listener.note(f"The backtests begin at {backtests.time} = {listing(starts, 10)}")
    return backtests


def _require_rows(job: Job, folds: Folds) -> None:
    method = job.config.split.method
    hint = {
        "time": "Rows of the same time stay together. Lower split.folds, or split.gap.",
        "hash": f"Lower split.folds, or set {as_setting('split.method', 'balanced')}.",
    }.get(method, "Lower split.folds, or use a finer columns.group.")
    for fold, rows in enumerate(folds.rows):
        if not rows["test"] or not rows["train"]:
            lack = "no rows to train on" if rows["test"] else "no rows"
            fix = {"split.method": "balanced"} if method == "hash" else {}
            raise ShardwiseError(f"Fold {fold} has {lack}.", hint, kind="split", fix=fix)


def _prove_groups_whole(job: Job, folds: Folds, *, may_recur: bool) -> None:
    arguments = {"files": folds.files, "count": len(folds.rows)}
    proof = job.executor.run_one(Unit("proof of folds", count_groups_in_folds, arguments))
    if proof.overlapping and not may_recur:
        raise AssertionError(f"{proof.overlapping:,} groups are in more than one fold.")
    groups = f"of the {sum(proof.groups):,} groups ({listing(job.config.columns.group_key)})"
    overlap = f"{proof.overlapping:,} {groups} recur in later backtests"
    job.listener.note(overlap if proof.overlapping else f"None {groups} is in two folds")
