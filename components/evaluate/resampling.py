"""The bootstrap: draw the blocks of rows again and again, and see how far a metric moves."""

from collections.abc import Sequence

import numpy as np

from shardwise.components.tables import Vector
from shardwise.reporting import Interval

DRAWS = 1_000


class Resampling:
    """The draws depend on the seed and on which blocks hold rows, so two models on the same rows are paired."""

    def __init__(self, rows_by_block: Vector, seed: int) -> None:
        from scipy.special import ndtri, stdtrit

        self._used = np.flatnonzero(rows_by_block)
        count = len(self._used)
        drawn = np.random.default_rng(seed).integers(count, size=(DRAWS, count)) + count * np.arange(DRAWS)[:, None]
        self._times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)
        # With few blocks a bootstrap is too sure of itself, as a normal interval is beside Student's.
        self._widening = np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.975) / ndtri(0.975)

    def sums(self, by_block: Vector) -> Vector:
        """Return each draw's sums."""
        sums: Vector = self._times_drawn @ by_block[self._used]
        return sums

    def deviations(self, values: Vector) -> list[float] | None:
        """Return how far each draw lies from their middle, or None if most of them give no value."""
        values = np.where(np.isfinite(values), values, np.nan)
        if np.isnan(values).mean() > 0.5:
            return None
        return rounded(self._widening * (values - np.nanmedian(values)))


def rounded(deviations: Vector) -> list[float]:
    """They are stored as text. Five digits of the largest still tell two close models apart."""
    largest = np.nanmax(np.abs(deviations))
    kept: list[float] = np.round(deviations, 4 - int(np.floor(np.log10(largest))) if largest else 0).tolist()
    return kept


def interval(value: float, deviations: Sequence[float] | Vector, bounds: Interval = (-np.inf, np.inf)) -> Interval:
    """Return the 95% interval."""
    low, high = np.clip(value + np.nanquantile(deviations, [0.025, 0.975]), *bounds)
    return min(value, float(low)), max(value, float(high))
