"""Estimate a run's memory and disk from the shape of its data, and fit it into a budget.

The constants are measured: docs/performance.md says how, and how close they come.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import ceil
from typing import Any, NamedTuple

from shardwise.components.train.blend import MOST_BLEND_BYTES
from shardwise.components.train.categories import TARGET_VALUES, TOP_VALUES
from shardwise.components.train.parameters import (
    SAMPLE_ROWS,
    SPARSE_BINNING,
    bagged_share,
    bin_sample_rows,
    column_blocks,
)
from shardwise.components.validate.checks import sample_rate
from shardwise.config.parameters import MOST_COPIED_FEATURES, inexact_mode, is_on
from shardwise.config.training_plan import TrainingPlan
from shardwise.errors import ShardwiseError, counted, spell_bytes

_MB = 10**6
_COORDINATOR_BYTES = 400 * _MB  # with Prefect's client and its private server
_DASK_WORKER_BYTES = 130 * _MB  # with its nanny
_WORKER_BYTES = 110 * _MB
_LIGHTGBM_BYTES = 130 * _MB  # with the heap that binning leaves in pieces
_MARGIN = 1.08
# Row-wise histograms are the faster unless there are more dense columns than this.
_WIDE = 200
_TOO_WIDE_TO_COPY = 100
_SPARSE = 0.3
_ENTRY_BYTES, _INDEX_BYTES, _INDEX_BYTES_A_LEAF = 28, 2_500, 100
_LEAF_BYTES, _USUAL_LEAF_ROWS, _MOST_LEAVES_A_ROW = 110, 20, 5


class Column(NamedTuple):
    distinct: float
    is_category: bool
    density: float = 1
    """The share of rows that do not hold its commonest value."""


class SparseSize(NamedTuple):
    """Wide sparse entries, beside the columns."""

    indices: float = 0
    """The most that can be common enough to be features. Memory is kept for them all."""
    values_a_row: float = 0
    likely_indices: float = 0

    @property
    def likely(self) -> "SparseSize":
        return self._replace(indices=self.likely_indices)

    @property
    def binned_row_bytes(self) -> float:
        """A value takes two bytes. So does each stretch of 255 rows in which an index has none."""
        return 2 * (self.values_a_row + self.indices / 255)

    def bins(self, rows: float) -> float:
        sampled_values = min(rows, SAMPLE_ROWS) * self.values_a_row
        return 2 * self.indices + sampled_values / SPARSE_BINNING["min_data_in_bin"]


@dataclass(frozen=True)
class Shape:
    rows: float
    train_rows: float
    valid_rows: float
    columns: int
    features: Sequence[Column]
    classes: int
    """Trees a round."""
    weighted: bool
    target_encoded: bool
    shards: int
    shard_bytes: float
    stored_bytes: float
    """Parts, shards and downloads."""
    params: Mapping[str, Any]
    rounds: int
    counts_categories: bool
    parts: int
    dask_workers: int = 0
    needs_common_start: bool = False
    """Whether ranks are given starting scores at the first round, too."""
    folds_share_bins: bool = False
    is_ranking: bool = False
    plan: TrainingPlan = field(default_factory=TrainingPlan)
    sparse: SparseSize = field(default_factory=SparseSize)

    @property
    def binnings(self) -> float:
        """How many times the train and valid rows are binned. A fold that has its own bins leaves its rows out."""
        is_shared = self.folds_share_bins and (self.plan.search or not self.dask_workers)
        count: float = 2 if is_shared else max(1, self.plan.folds)  # Once for all folds, and once for the model.
        if self.plan.search:
            count += sum(self.plan.search.samples)
        if self.plan.final == "refit":
            count += 1
        return count

    @property
    def model_bytes(self) -> float:
        """Of one fit's trees, as text. Early stopping ends it before it has many leaves a row."""
        leaves = min(int(self.params.get("num_leaves", 31)), 1 + self.train_rows / _USUAL_LEAF_ROWS)
        return min(self.rounds * self.classes * leaves, _MOST_LEAVES_A_ROW * self.train_rows) * _LEAF_BYTES

    @property
    def blend_bytes(self) -> float:
        """Further members join the first only up to a limit."""
        if self.plan.final != "ensemble":
            return 0
        first = self.model_bytes * (self.plan.folds if self.plan.blends_folds else 1)
        return max(first, min(first * self.plan.members, MOST_BLEND_BYTES))

    @property
    def held(self) -> "Shape":
        """The rows that the fullest machine trains on."""
        return self.sampled(ceil(self.shards / max(1, self.dask_workers)) / self.shards)

    def sampled(self, fraction: float) -> "Shape":
        return replace(self, train_rows=self.train_rows * fraction, valid_rows=self.valid_rows * fraction)

    def watching(self, share: float) -> "Shape":
        return replace(self, valid_rows=self.valid_rows * share)

    def is_target_encoded(self, column: Column) -> bool:
        return column.is_category and self.target_encoded and column.distinct > TOP_VALUES

    @cached_property
    def bins(self) -> list[tuple[float, float]]:
        """For each column of the encoded matrix, its bins and its density."""
        most, bins = int(self.params.get("max_bin", 255)), list[tuple[float, float]]()
        for column in self.features:
            if self.is_target_encoded(column):
                outputs = self.classes + 1 if self.counts_categories else self.classes
                bins += [(most, 1.0)] * outputs
            else:
                bins.append((min(column.distinct + 1, TOP_VALUES + 2 if column.is_category else most), column.density))
        return bins

    @property
    def is_wide(self) -> bool:
        """Whether column-wise histograms are the faster."""
        return sum(density > _SPARSE for _, density in self.bins) > _WIDE

    @property
    def stores_sparsely(self) -> bool:
        """A split on a sparse column is slow, so that is for tables whose bins it halves. Ranks have no choice."""
        if self.dask_workers or is_on(self.params.get("enable_bundle")):
            return True
        is_allowed = is_on(self.params.get("is_enable_sparse", True))
        return is_allowed and 2 * self._row_bytes(sparse=True) < self._row_bytes(sparse=False)

    @cached_property
    def binned_row_bytes(self) -> float:
        return self._row_bytes(sparse=self.stores_sparsely) + self.sparse.binned_row_bytes

    def _row_bytes(self, *, sparse: bool) -> float:
        return sum(_binned_value_bytes(bins, density if sparse else 1) for bins, density in self.bins)

    @property
    def binned_bytes(self) -> float:
        return (self.train_rows + self.valid_rows) * (self.binned_row_bytes + self._label_bytes)

    @property
    def saved_bins_bytes(self) -> float:
        """LightGBM saves room for the labels with each further block of columns, too."""
        rows = self.train_rows + self.valid_rows
        blocks = len(column_blocks(rows, len(self.bins), dict(self.params)))
        return rows * (self.binned_row_bytes + self._label_bytes + 4 * (blocks - 1))

    @property
    def _label_bytes(self) -> int:
        return 8 if self.weighted else 4


class Fit(NamedTuple):
    workers: int
    column_wise: bool
    fraction: float
    peak_bytes: int
    side_by_side: int = 1
    """How many trials boost at once."""
    is_one_a_worker: bool = False
    """On a cluster: each trial has a worker to itself, which holds all of the rows."""
    watched_fraction: float = 1
    """The share of the valid rows that boosting holds, for its curve and for early stopping."""
    bytes_short_of_resuming: int = 0
    """If any, the budget holds a booster that begins at the first round, but not one that resumes."""


def peak_memory(
    shape: Shape, workers: int, column_wise: bool, trials_at_once: int = 1, *, resumed: bool = False
) -> float:
    """Return what one machine needs: the only one, or each of a cluster's."""
    shard_rows = shape.rows / shape.shards
    matrix = shard_rows * len(shape.bins) * 8
    reading = _WORKER_BYTES + 2.6 * shape.shard_bytes + 5 * shard_rows * shape.columns
    scoring = _WORKER_BYTES + _LIGHTGBM_BYTES + shape.shard_bytes + 2 * matrix * (1 - shape.train_rows / shape.rows)
    scoring += 5 * shape.blend_bytes  # its text, as Python and as LightGBM hold it, and its trees
    side_by_side = min(workers, shape.shards) * max(reading, scoring) + shape.shard_bytes
    has_starting_scores = resumed or (shape.dask_workers and shape.needs_common_start)
    boosting = _boosting_bytes(shape, column_wise) + (_starting_scores_bytes(shape) if has_starting_scores else 0)
    training = _WORKER_BYTES + _LIGHTGBM_BYTES + max(_binning_bytes(shape, matrix), boosting)
    base = _DASK_WORKER_BYTES if shape.dask_workers else _COORDINATOR_BYTES
    return base + max(side_by_side, trials_at_once * max(training, scoring))


def safe_memory(shape: Shape, workers: int, column_wise: bool, trials_at_once: int = 1) -> float:
    """Return the peak with room to spare: for the estimate's error, or to resume boosting, whichever takes more."""
    peak = partial(peak_memory, shape, workers, column_wise, trials_at_once)
    return max(_MARGIN * peak(), peak(resumed=True))


def _binned_value_bytes(bins: float, density: float) -> float:
    """LightGBM packs up to 16 bins in half a byte, and stores a mostly constant column sparsely."""
    if bins <= 16:
        width = 0.5
    elif bins <= 256:
        width = 1
    else:
        width = 2
    return width if density > _SPARSE else (width + 1.5) * density


def _binning_bytes(shape: Shape, matrix_bytes: float) -> float:
    held, width = shape.held, len(shape.bins)
    sample_rows = min(shape.train_rows, int(shape.params.get("bin_construct_sample_cnt", bin_sample_rows(width))))
    encoders = 0.0
    if shape.target_encoded:
        encoders = 64 * sum(min(column.distinct, TARGET_VALUES) for column in shape.features if column.is_category)
    matrices = min(2, shape.shards) * matrix_bytes * (shape.train_rows + shape.valid_rows) / shape.rows
    dataset = max(sample_rows * width * 20, held.binned_bytes + 8 * held.train_rows)
    entries = held.train_rows * shape.sparse.values_a_row * _ENTRY_BYTES + shape.sparse.indices * _INDEX_BYTES
    return encoders + matrices + 1.5 * shape.shard_bytes + dataset + entries


def _boosting_bytes(shape: Shape, column_wise: bool) -> float:
    held = shape.held
    row_bytes: float = 16 * shape.classes  # a score, a gradient and a hessian for each class
    if column_wise:
        row_wise_bins = 0.0
        row_bytes += 20  # the indices that order the rows by leaf, and the gradients in that order
    else:
        row_wise_bins = sum(density if density < _SPARSE else 1 for _, density in shape.bins)
        row_wise_bins += 8 * shape.sparse.values_a_row
        row_bytes += 12 + row_wise_bins
    row_bytes += _drawn_row_bytes(shape, row_wise_bins)
    all_bins = sum(bins for bins, _ in shape.bins) + shape.sparse.bins(shape.train_rows)
    leaf_bytes = 16 * all_bins + _INDEX_BYTES_A_LEAF * shape.sparse.indices
    histograms = int(shape.params.get("num_leaves", 31)) * leaf_bytes + _INDEX_BYTES * shape.sparse.indices
    working = held.train_rows * row_bytes + histograms + held.valid_rows * 8 * shape.classes
    # A fold copies its rows out of the shared bins before it makes its booster.
    return held.binned_bytes + max(working, held.binned_bytes if shape.folds_share_bins else 0)


def _starting_scores_bytes(shape: Shape) -> float:
    """A resumed booster copies its scores from the dataset, which cannot be made to let go of them."""
    if inexact_mode(shape.params):
        return 0
    return 8 * shape.classes * (shape.held.train_rows + shape.held.valid_rows)


def _drawn_row_bytes(shape: Shape, row_wise_bins: float) -> float:
    """LightGBM copies the bins of the rows and features that it draws, and holds two copies while it draws afresh."""
    bagged, features = bagged_share(shape.params), float(shape.params.get("feature_fraction", 1))
    row_bytes = features * row_wise_bins if features <= MOST_COPIED_FEATURES else 0
    if bagged == 1:
        return row_bytes
    row_bytes += 8
    if len(shape.bins) + shape.sparse.indices >= _TOO_WIDE_TO_COPY:
        return row_bytes
    row_bytes += bagged * (shape.binned_row_bytes + 4)
    boosts_on_the_copy = bagged / int(shape.params["bagging_freq"]) <= 0.5
    if boosts_on_the_copy:
        row_bytes += bagged * (shape.binned_row_bytes + 2 * row_wise_bins)
    return row_bytes


def disk(shape: Shape) -> int:
    plan, usable = shape.plan, shape.train_rows + shape.valid_rows
    held_out = max(0, shape.rows - shape.train_rows) + (usable if plan.folds else 0)
    # Valid rows that are yet to be taken from the others are a ninth of them, by the usual fractions.
    judged = usable if plan.folds else max(shape.valid_rows, usable / 9)
    searched = judged * plan.search.trials if plan.search else 0
    scored = (held_out * (1 + len(plan.quantiles)) + searched) * (12 + 8 * shape.classes)
    placed = shape.rows * (18 + plan.folds / 2 if plan.folds else 8)
    # Each fit's trees are stored twice, but the usual fit has half the leaves of the largest, or one for four rows.
    trees = plan.fits * min(shape.model_bytes, shape.train_rows * _LEAF_BYTES / 2)
    samples = shape.rows * sample_rate(int(shape.rows), shape.columns) * shape.columns * 12
    samples += shape.shards * shape.columns * 12_000
    binned = 0 if shape.dask_workers and not plan.search else shape.saved_bins_bytes * shape.binnings
    # There is no margin: scaled up from a small sample, whose dictionaries weigh more, this errs high already.
    return int(shape.stored_bytes + placed + binned + trees + scored + samples + 2 * _MB)


def fit_budget(shape: Shape, budget: int, most_workers: int, *, may_sample: bool) -> Fit:
    """Return the best way to stay within the budget. If there is none, return the least that the job needs."""
    if shape.dask_workers and shape.plan.search:
        on_one_worker = replace(shape, dask_workers=1, needs_common_start=False)
        alone = _fit_machines(on_one_worker, budget, most_workers, may_sample=False)
        if alone.peak_bytes <= budget:
            return alone._replace(side_by_side=shape.dask_workers, is_one_a_worker=True)
    return _fit_machines(shape, budget, most_workers, may_sample=may_sample)


def _fit_machines(shape: Shape, budget: int, most_workers: int, *, may_sample: bool) -> Fit:
    """Give up workers, then row-wise histograms, then the room to spare, and only if asked, rows."""
    params = shape.params
    if is_on(params.get("force_col_wise")) or is_on(params.get("force_row_wise")):
        layouts = [is_on(params.get("force_col_wise"))]
    else:
        layouts = [True] if shape.is_wide else [False, True]
        layouts = [False] if shape.sparse.indices else layouts  # Column-wise, each leaf would go through every index.
    choices = [(workers, column_wise) for column_wise in layouts for workers in range(most_workers, 0, -1)]
    fractions = [1.0, *(float(f"{0.97**step:.2g}") for step in range(1, 400))] if may_sample else [1.0]
    for fraction in fractions:
        sampled = shape.sampled(fraction)
        if safe_memory(sampled, *choices[-1]) <= budget:
            peaks = ((choice, safe_memory(sampled, *choice)) for choice in choices)
            fit = next(Fit(*choice, fraction, int(peak)) for choice, peak in peaks if peak <= budget)
            return _with_trials_side_by_side(sampled, fit, budget)
    bare = (_without_room_to_spare(shape, *choice, budget) for choice in choices)
    return min(bare, key=lambda fit: (fit.peak_bytes, fit.bytes_short_of_resuming))


def _without_room_to_spare(shape: Shape, workers: int, column_wise: bool, budget: int) -> Fit:
    peak, resumed = (int(peak_memory(shape, workers, column_wise, resumed=each)) for each in (False, True))
    short = resumed - budget if peak <= budget < resumed else 0
    return Fit(workers, column_wise, 1.0, peak, bytes_short_of_resuming=short)


def _with_trials_side_by_side(shape: Shape, fit: Fit, budget: int) -> Fit:
    """Cores do more on a trial each than together on one. On a cluster, each trial takes all of the machines."""
    most = 1 if shape.dask_workers else min(fit.workers, shape.plan.fits_at_once)
    for count in range(most, 1, -1):
        peak = safe_memory(shape, fit.workers, fit.column_wise, count)
        if peak <= budget:
            return fit._replace(side_by_side=count, peak_bytes=int(peak))
    return fit


def refusal(shape: Shape, fit: Fit, budget: int) -> ShardwiseError:
    where = f" on each of {counted(shape.dask_workers, 'Dask worker')}" if shape.dask_workers else ""
    message = (
        f"The run needs about {spell_bytes(fit.peak_bytes)} of memory{where} for {shape.train_rows:,.0f} training "
        f"rows of {len(shape.features):,} features, and the budget is {spell_bytes(budget)}."
    )
    sampled = fit_budget(shape, budget, 1, may_sample=True)
    if sampled.peak_bytes > budget:
        least = spell_bytes(safe_memory(shape.sampled(0), 1, column_wise=True))
        hint = f"Even a small train.sample would need {least}. Raise resources.memory, or lower shard.size."
        return ShardwiseError(message, hint, kind="memory")
    machines = "add Dask workers" if shape.dask_workers else "spread the rows over machines with resources.dask"
    hint = (
        f"Set train.sample to fit, which trains on {sampled.fraction:.1%} of the rows; use fewer columns.features; "
        f"set train.params.max_bin to 15, which halves the binned numbers; raise resources.memory; or {machines}."
    )
    return ShardwiseError(message, hint, kind="memory", fix={"train.sample": "fit"})
