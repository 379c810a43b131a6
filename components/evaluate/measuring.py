"""Take exact metrics of held-out rows, each beside a constant prediction's and with its interval."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite

import numpy as np

from shardwise.artifacts import Store
from shardwise.components.distribution import even_ranges
from shardwise.components.evaluate.charts import Charts
from shardwise.components.evaluate.curve import Curve, binned_steps
from shardwise.components.evaluate.held_out import Batch, HeldOut, Rows
from shardwise.components.evaluate.measured import Measured, Resampled
from shardwise.components.evaluate.resampling import Resampling
from shardwise.components.hashing import mix
from shardwise.components.tables import Vector
from shardwise.fingerprints import fingerprint, versioned
from shardwise.metrics.formulas import Area, Steps, Sums
from shardwise.metrics.outcomes import BLOCKS, Definitions
from shardwise.metrics.table import Metric, metric
from shardwise.records import Record, Task

# Long spans hold what neighbours in time have in common. With too few, groups are resampled instead.
_SPANS, _FEWEST_SPANS = 20, 5


class Yardstick(Record):
    """What is to be measured."""

    task: Task
    names: tuple[str, ...]
    definitions: Definitions

    @property
    def metrics(self) -> dict[str, Metric]:
        return {name: metric(name, self.task) for name in self.names}

    def without_threshold(self) -> "Yardstick":
        """Return it without the metrics that depend on which rows are flagged."""
        kept = tuple(name for name, each in self.metrics.items() if not each.uses_threshold)
        return self.model_copy(update={"names": kept})


@versioned(1)
def measure_rows(store: Store, held_out: HeldOut, yardstick: Yardstick, seed: int | None, charted: bool) -> Measured:
    """Without a `seed` for resampling, there are no intervals."""
    rows = Rows(store, [held_out], yardstick.task, yardstick.definitions)
    return measure(rows if seed is None else in_spans_of_time(rows), yardstick, seed, charted=charted)


def in_spans_of_time(rows: Rows) -> Rows:
    """Return the rows with spans of time for blocks, if they were split by time."""
    if next(iter(rows)).times is None:
        return rows
    starts = sorted(set(even_ranges(rows.store, (times for _, _, times in rows if times is not None), _SPANS)))
    return replace(rows, spans_from=starts) if len(starts) >= _FEWEST_SPANS else rows


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def measure(rows: Rows, yardstick: Yardstick, seed: int | None, *, charted: bool = False) -> Measured:
    """A metric that the rows do not define, as AUC on one class, is left out."""
    formulas = {name: each.formula for name, each in yardstick.metrics.items()}
    areas = {name: formula for name, formula in formulas.items() if isinstance(formula, Area)}
    totals = _Totals(formulas, Curve.of(rows, areas) if areas else None)
    charts = Charts(yardstick.task)
    for batch in rows:
        totals.add(batch)
        if charted:
            charts.add(batch)
    if totals.curve and charted:
        charts.add_curve(totals.curve.thresholds, binned_steps(totals.steps.sum(0)))
    exact = {name: totals.exact(name) for name in formulas}
    defined = {name: values for name, values in exact.items() if all(map(isfinite, values))}
    measured = Measured(
        rows=int(totals.rows.sum()),
        metrics={name: value for name, (value, _) in defined.items()},
        baseline={name: constant for name, (_, constant) in defined.items()},
        charts=charts.data() if charted and defined else {},
    )
    if seed is None or np.count_nonzero(totals.rows) < 2:
        return measured
    return measured.resampled_as(_resample(rows, yardstick, totals, list(defined), seed), yardstick.task)


@dataclass
class _Totals:
    """Sums by block, of the model and of the constant prediction."""

    formulas: Mapping[str, Sums | Area]
    curve: Curve | None
    rows: Vector = field(default_factory=lambda: np.zeros(BLOCKS, int))
    digest: int = 0
    """Of each row's block, label and weight, in any order."""

    def __post_init__(self) -> None:
        self._sums: dict[str, Vector] = defaultdict(lambda: np.zeros(1))
        self.steps: Vector = np.zeros(1)

    def add(self, batch: Batch) -> None:
        rows = batch.model
        self.rows += np.bincount(rows.blocks, minlength=BLOCKS)
        hashes = mix(mix(mix(rows.blocks) + rows.labels.view(np.uint64)) + rows.weights.view(np.uint64))
        self.digest = (self.digest + int(hashes.sum())) % 2**64
        if self.curve:
            self.steps = self.steps + self.curve.by_block(rows)
        for name, formula in self.formulas.items():
            if isinstance(formula, Sums):
                self._sums[name] = self._sums[name] + [formula.by_block(rows), formula.by_block(batch.constant)]

    def exact(self, name: str) -> tuple[float, float]:
        formula = self.formulas[name]
        if isinstance(formula, Sums):
            value, constant = formula.value(self._sums[name].sum(1))
            return float(value), float(constant)
        assert self.curve
        return self.curve.areas[name], float(_area_of_constant(formula, binned_steps(self.steps.sum(0))))

    def drawn(self, resampling: Resampling) -> dict[str, tuple[Vector, Vector]]:
        steps = binned_steps(resampling.sums(self.steps)) if self.curve else None
        values = {}
        for name, formula in self.formulas.items():
            if isinstance(formula, Sums):
                model, constant = (formula.value(resampling.sums(by_block)) for by_block in self._sums[name])
                values[name] = model, constant
            elif steps:
                values[name] = formula.by_step(steps).sum(-1), _area_of_constant(formula, steps)
        return values


def _area_of_constant(formula: Area, steps: Steps) -> Vector:
    """A constant flags all rows in one step."""
    area: Vector = formula.by_step(Steps.of(steps.positives, steps.negatives)).sum(-1)
    return area


def _resample(rows: Rows, yardstick: Yardstick, totals: _Totals, names: Sequence[str], seed: int) -> Resampled:
    resampling = Resampling(totals.rows, seed)
    deviations, of_gains, meanings = {}, {}, {}
    for name, (model, constant) in totals.drawn(resampling).items():
        own, gain = resampling.deviations(model), resampling.deviations(model - constant)
        if name in names and own and gain:
            setting = yardstick.metrics[name].depends_on
            deviations[name], of_gains[name] = own, gain
            meanings[name] = fingerprint(totals.digest, setting and getattr(yardstick.definitions, setting))
    blocks = int(np.count_nonzero(totals.rows))
    return Resampled(
        blocks=blocks, by_time=bool(rows.spans_from), deviations=deviations, of_gains=of_gains, pairing=meanings
    )
