"""Let a binary model's threshold fall through every distinct score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from shardwise.components.distribution import in_order
from shardwise.components.evaluate.held_out import Rows
from shardwise.components.tables import Vector, run_starts
from shardwise.metrics.formulas import Area, Steps, share
from shardwise.metrics.outcomes import Outcomes

# Resampling and charts take the curve in bins. Most go to the positive rows, which decide average precision.
_BINS_OF_POSITIVES, _BINS_OF_NEGATIVES = 160, 40


def steps_of(rows: Rows) -> Iterator[tuple[Vector, Steps]]:
    """Yield the scores, the highest first, with their steps."""
    weighted = ((each.scores, each.weights * each.labels, each.weights * (1 - each.labels)) for each, _, _ in rows)
    for tally in in_order(rows.store, weighted, falling=True):
        yield tally.values, Steps(*tally.amounts, *tally.so_far, *tally.totals)


@dataclass(frozen=True)
class Curve:
    areas: dict[str, float]
    """Exact."""
    thresholds: Vector
    """The lowest score of each bin, falling."""

    @classmethod
    def of(cls, rows: Rows, formulas: Mapping[str, Area]) -> "Curve":
        areas, lowest = dict.fromkeys(formulas, 0.0), dict[int, float]()
        for scores, steps in steps_of(rows):
            for name, formula in formulas.items():
                areas[name] += float(formula.by_step(steps).sum())
            bins = _bins(steps)
            ends = np.append(run_starts(bins)[1:], len(bins)) - 1
            lowest |= dict(zip(bins[ends].tolist(), scores[ends].tolist(), strict=True))
        return cls(areas, np.array(list(lowest.values())))

    def by_block(self, rows: Outcomes) -> Vector:
        """Return the hits of each bin, and then its alarms."""
        bins, width = np.searchsorted(-self.thresholds, -rows.scores), len(self.thresholds)
        return np.hstack([rows.total(rows.labels, bins, width), rows.total(1 - rows.labels, bins, width)])


def binned_steps(sums: Vector) -> Steps:
    return Steps.of(*np.split(sums, 2, axis=-1))


def _bins(steps: Steps) -> Vector:
    positives = share(steps.hits_so_far - steps.hits / 2, steps.positives) * _BINS_OF_POSITIVES
    negatives = share(steps.alarms_so_far - steps.alarms / 2, steps.negatives) * _BINS_OF_NEGATIVES
    bins: Vector = np.maximum.accumulate(positives + negatives).astype(np.intp)
    return bins
