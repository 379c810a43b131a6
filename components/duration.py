"""Estimate how long a run takes, from the shape of its data, and how many threads its boosting can keep busy.

The constants are nanoseconds of one core. They aim at a factor of two, and so lie between what the machines of
docs/performance.md take at their quickest and at their slowest.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from shardwise.components.estimate import Fit, Shape
from shardwise.components.train.parameters import bagged_share
from shardwise.records import Stage

START_SECONDS = 3
_NANOSECOND = 1e-9
# With fewer values than this to pass over, a thread spends its time waiting for the others.
_VALUES_A_THREAD = 1_000_000
# Up to this much of rounds times learning rate, a tree takes its full time.
_UNCONVERGED = 10


class Phases(NamedTuple):
    """The seconds of a fit, or the shares of them."""

    encoders: float
    bins: float
    boosting: float
    scoring: float

    @property
    def shares(self) -> "Phases":
        return Phases(*(seconds / sum(self) for seconds in self))


def useful_threads(values: float, cores: int) -> int:
    return max(1, min(cores, int(values / _VALUES_A_THREAD)))


def stage_seconds(shape: Shape, fit: Fit, cores: int) -> dict[Stage, float]:
    """`cores` are those of each machine. Boosting is taken to go through all of its rounds."""
    each = _NANOSECOND / _side_by_side(shape, fit)
    values = shape.rows * shape.columns
    return {
        "ingest": 22 * shape.shards * shape.shard_bytes * each + 0.004 * shape.parts,
        "shard": 10 * values * each,
        "validate": (25 * values + 1_000_000 * shape.columns * shape.shards) * each,
        "split": 500 * shape.rows * each,
        "train": _all_trials_seconds(shape, fit, cores),
    }


def _all_trials_seconds(shape: Shape, fit: Fit, cores: int) -> float:
    shape = replace(shape, dask_workers=1) if fit.is_one_a_worker else shape
    alone = training_seconds(shape, fit, cores)
    in_lane = training_seconds(shape, fit, cores if shape.dask_workers else max(1, cores // fit.side_by_side))
    plan = shape.plan
    # The folds each leave out their own rows, so together they come to one fit fewer than their number.
    fits = (1 + len(plan.quantiles)) * max(1, plan.folds)
    if plan.final == "refit":
        fits += 1
    if plan.search:
        fits += (plan.search.trials - 1) * max(1, plan.folds - 1)
    boosting = fits * in_lane.boosting / fit.side_by_side
    return shape.binnings * (alone.encoders + alone.bins) + boosting + fits * alone.scoring


def training_seconds(shape: Shape, fit: Fit, cores: int) -> Phases:
    shape = replace(shape, sparse=shape.sparse.likely)
    sampled = shape.sampled(fit.fraction)
    held, width = sampled.held, len(shape.bins) + shape.sparse.values_a_row
    each = _NANOSECOND / _side_by_side(shape, fit)
    together = _NANOSECOND / useful_threads(held.train_rows * width, cores) ** 0.9
    lookups: float = sum(
        110 if shape.is_target_encoded(column) else 20 for column in shape.features if column.is_category
    )
    trees, held_out = shape.rounds * shape.classes, max(0, shape.rows - shape.train_rows)
    lookups += 200 * shape.sparse.values_a_row
    predicting = 40 * held_out * trees * _NANOSECOND / (cores * max(1, shape.dask_workers))
    by_row = 10 * held.train_rows * shape.sparse.indices  # LightGBM first looks up every index in every row.
    return Phases(
        encoders=sampled.train_rows * lookups * each,
        bins=(held.train_rows + held.valid_rows) * (70 * width + lookups) * together,
        boosting=(by_row + trees * _tree_nanoseconds(held, column_wise=fit.column_wise)) * together,
        scoring=predicting + shape.rows * (10 * width + lookups / 2) * each,
    )


def _side_by_side(shape: Shape, fit: Fit) -> int:
    return min(shape.shards, fit.workers * max(1, shape.dask_workers))


def _tree_nanoseconds(shape: Shape, *, column_wise: bool) -> float:
    leaves = int(shape.params.get("num_leaves", 31))
    drawn = bagged_share(shape.params) * float(shape.params.get("feature_fraction", 1))
    values_a_row = sum(density for _, density in shape.bins) + shape.sparse.values_a_row
    passed = 0.4 + 0.6 * drawn  # What is drawn is copied first, and the other rows are still scored.
    layout = 1.5 if column_wise and not shape.is_wide else 1
    histograms = passed * values_a_row * math.log2(leaves) * layout
    gradients = 150 if shape.is_ranking else 15
    splits = leaves * (sum(bins for bins, _ in shape.bins) + shape.sparse.bins(shape.train_rows)) * 10
    return shape.train_rows * (gradients + histograms) * _easing(shape) + splits


def _easing(shape: Shape) -> float:
    """Trees grow lopsided as a model converges, and LightGBM's histograms take only the smaller side of a split."""
    if shape.plan.search:  # Its trials may each draw a learning rate of their own.
        return 1
    learned = shape.rounds * float(shape.params.get("learning_rate", 0.1))
    return math.pow(max(1, learned / _UNCONVERGED), -0.15)
