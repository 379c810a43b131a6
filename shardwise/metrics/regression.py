"""Formulas for numbers."""

import numpy as np

from shardwise.metrics.formulas import TINY, Sums, mean_of, ratio, share
from shardwise.metrics.outcomes import Array, Outcomes


def pinball(level: float | None) -> Sums:
    """At one level, or the mean over all that are predicted."""

    def loss(rows: Outcomes) -> Array:
        levels = np.array(rows.definitions.levels)
        above = rows.labels[:, None] - rows.quantiles
        losses = np.maximum(levels * above, (levels - 1) * above)
        loss: Array = losses.mean(1) if level is None else losses[:, rows.definitions.levels.index(level)]
        return loss

    return mean_of(loss)


def coverage(level: float | None) -> Sums:
    """The share of labels up to one quantile, or from the lowest to the highest."""

    def is_covered(rows: Outcomes) -> Array:
        if level is not None:
            return rows.labels <= rows.quantiles[:, rows.definitions.levels.index(level)]
        lowest = rows.quantiles[:, 0] if len(rows.definitions.levels) > 1 else -np.inf
        return (lowest <= rows.labels) & (rows.labels <= rows.quantiles[:, -1])

    return mean_of(is_covered)


def _deviance(rows: Outcomes, power: float) -> Array:
    actual, predicted = rows.labels, np.maximum(rows.scores, TINY)
    half: Array
    if power == 1:
        half = actual * np.log(np.where(actual == 0, 1, actual / predicted)) - actual + predicted
    elif power == 2:
        half = np.log(predicted / actual) + actual / predicted - 1
    else:
        half = actual ** (2 - power) / ((1 - power) * (2 - power))
        half += predicted ** (2 - power) / (2 - power) - actual * predicted ** (1 - power) / (1 - power)
    return 2 * half


def _squared_error(rows: Outcomes) -> Array:
    squares: Array = (rows.scores - rows.labels) ** 2
    return squares


def _r2_sums(rows: Outcomes) -> Array:
    offsets = rows.labels - rows.centre
    return np.hstack([rows.weight, rows.total(offsets), rows.total(offsets**2), rows.total(_squared_error(rows))])


def _r2(sums: Array) -> Array:
    weight, offsets, squares, errors = np.moveaxis(sums, -1, 0)
    variation = squares - offsets**2 / weight
    return np.where(variation > 1e-12 * squares, 1 - errors / variation, np.nan)


def _mape_sums(rows: Outcomes) -> Array:
    """A label of 0 has no percentage, so its row does not count."""
    errors = share(np.abs(rows.scores - rows.labels), np.abs(rows.labels))
    return np.hstack([rows.total(errors), rows.total(rows.labels != 0)])


RMSE = Sums(mean_of(_squared_error).by_block, lambda sums: np.sqrt(ratio(sums)))
MAE = mean_of(lambda rows: np.abs(rows.scores - rows.labels))
R2 = Sums(_r2_sums, _r2)
MAPE = Sums(_mape_sums, ratio)
POISSON_DEVIANCE = mean_of(lambda rows: _deviance(rows, 1))
GAMMA_DEVIANCE = mean_of(lambda rows: _deviance(rows, 2))
TWEEDIE_DEVIANCE = mean_of(lambda rows: _deviance(rows, rows.definitions.tweedie_power))
