"""What measuring leaves. These records are stored with each model."""

from collections.abc import Sequence
from math import isclose
from typing import Any, Literal

import numpy as np

from shardwise.components.evaluate.resampling import interval, rounded
from shardwise.fingerprints import fingerprint
from shardwise.metrics.table import metric
from shardwise.records import Record, Task
from shardwise.reporting import Figures, Interval, Results

Judged = Literal["folds", "valid", "test"]


class Resampled(Record):
    blocks: int
    by_time: bool
    deviations: dict[str, list[float]]
    """By metric, how far it moved in each draw."""
    of_gains: dict[str, list[float]]
    """The same for its difference from the constant prediction's."""
    pairing: dict[str, str]
    """Equal where two models were measured alike, on the same rows and draws."""


class Measured(Record):
    rows: int = 0
    metrics: dict[str, float]
    baseline: dict[str, float]
    charts: dict[str, list[dict[str, Any]]] = {}
    intervals: dict[str, Interval] = {}
    gains: dict[str, Interval] = {}
    """The interval of how much better the model is than the constant prediction."""
    resampled: Resampled | None = None

    @property
    def figures(self) -> Figures:
        return Figures(rows=self.rows, metrics=self.metrics, baseline=self.baseline, intervals=self.intervals)

    def resampled_as(self, resampled: Resampled, task: Task) -> "Measured":
        intervals, gains = {}, {}
        for name, deviations in resampled.deviations.items():
            value, known = self.metrics[name], metric(name, task)
            low, high = interval(value, deviations, known.bounds)
            # Draws that all agree, as on a few rows without a mistake, do not make it certain.
            if not isclose(low, high, rel_tol=1e-12):
                intervals[name] = low, high
            gain = known.direction * (value - self.baseline[name])
            gains[name] = interval(gain, known.direction * np.array(resampled.of_gains[name]))
        return self.model_copy(update={"intervals": intervals, "gains": gains, "resampled": resampled})

    def is_clearly_better_than_constant(self, name: str) -> bool:
        return name in self.gains and self.gains[name][0] > 0

    def is_clearly_worse_than_constant(self, name: str) -> bool:
        return name in self.gains and self.gains[name][1] < 0


class Evaluation(Record):
    splits: dict[Judged, Measured]
    results: Results = Results()

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        return {split: measured.metrics for split, measured in self.splits.items()}

    @property
    def baseline(self) -> dict[str, dict[str, float]]:
        return {split: measured.baseline for split, measured in self.splits.items()}


def mean_of_folds(folds: Sequence[Measured], task: Task) -> Measured:
    """A fold that does not define a metric, as one without positive rows, does not count for it."""
    names = dict.fromkeys(name for fold in folds for name in fold.metrics)
    having = {name: [fold for fold in folds if name in fold.metrics] for name in names}
    mean = Measured(
        rows=sum(fold.rows for fold in folds),
        metrics={name: float(np.mean([fold.metrics[name] for fold in some])) for name, some in having.items()},
        baseline={name: float(np.mean([fold.baseline[name] for fold in some])) for name, some in having.items()},
    )
    drawn = [fold.resampled for fold in folds if fold.resampled]
    by_metric = {name: [each for each in drawn if name in each.deviations] for name in names}
    complete = {name: some for name, some in by_metric.items() if len(some) == len(having[name])}
    if not complete:
        return mean
    resampled = Resampled(
        blocks=sum(each.blocks for each in drawn),
        by_time=all(each.by_time for each in drawn),
        deviations={name: _mean_draws([each.deviations[name] for each in some]) for name, some in complete.items()},
        of_gains={name: _mean_draws([each.of_gains[name] for each in some]) for name, some in complete.items()},
        pairing={name: fingerprint([each.pairing[name] for each in some]) for name, some in complete.items()},
    )
    return mean.resampled_as(resampled, task)


def _mean_draws(by_fold: Sequence[Sequence[float]]) -> list[float]:
    """In a draw that leaves a fold without a value, that fold stays where it was."""
    return rounded(np.nan_to_num(by_fold).mean(0))
