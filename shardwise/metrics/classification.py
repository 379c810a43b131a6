"""Formulas for classes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardwise.metrics.formulas import TINY, Area, Steps, Sums, mean_of, share
from shardwise.metrics.outcomes import Array, Outcomes

_CALIBRATION_BINS = 10


class ByClass(NamedTuple):
    """Weights of rows, with the classes along the last axis."""

    right: Array
    actual: Array
    predicted: Array

    @classmethod
    def of(cls, sums: Array) -> "ByClass":
        return cls(*np.split(sums, 3, axis=-1))

    def precision(self) -> Array:
        return share(self.right, self.predicted)

    def recall(self) -> Array:
        return share(self.right, self.actual)

    def f1(self) -> Array:
        return share(2 * self.right, self.actual + self.predicted)


def class_sums(rows: Outcomes) -> Array:
    classes = 2 if rows.scores.ndim == 1 else rows.scores.shape[1]
    actual = rows.labels.astype(np.intp)
    right = rows.total(rows.chosen == actual, actual, classes)
    return np.hstack([right, rows.total(1, actual, classes), rows.total(1, rows.chosen, classes)])


def of_positive_class(figure: Callable[[ByClass], Array]) -> Sums:
    """Rows without a positive one do not define it. The constant to beat flags every row, or it would find none."""

    def by_block(rows: Outcomes) -> Array:
        return class_sums(replace(rows, chosen=np.ones_like(rows.chosen)) if rows.is_constant else rows)

    def value(sums: Array) -> Array:
        classes = ByClass.of(sums)
        return np.where(classes.actual[..., 1] > 0, figure(classes)[..., 1], np.nan)

    return Sums(by_block, value)


def mean_over_classes(figure: Callable[[ByClass], Array]) -> Sums:
    """A class that neither occurs nor is predicted does not count."""

    def value(sums: Array) -> Array:
        classes = ByClass.of(sums)
        mean: Array = figure(classes).sum(-1) / np.count_nonzero(classes.actual + classes.predicted, axis=-1)
        return mean

    return Sums(class_sums, value)


def _probability_of(rows: Outcomes, classes: Array) -> Array:
    if rows.scores.ndim == 1:
        return np.where(classes == 1, rows.scores, 1 - rows.scores)
    probabilities: Array = rows.scores[np.arange(len(classes)), classes.astype(np.intp)]
    return probabilities


def _squared_distance(rows: Outcomes) -> Array:
    if rows.scores.ndim == 1:
        squares: Array = (rows.scores - rows.labels) ** 2
        return squares
    distance: Array = (rows.scores**2).sum(1) - 2 * _probability_of(rows, rows.labels) + 1
    return distance


def _calibration_sums(rows: Outcomes) -> Array:
    """With several classes, it is the predicted one's probability that should come true."""
    if rows.scores.ndim == 1:
        promised, came_true = rows.scores, rows.labels
    else:
        promised, came_true = _probability_of(rows, rows.chosen), rows.chosen == rows.labels
    bins = np.minimum(promised * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
    return np.hstack([rows.weight, rows.total(promised - came_true, bins, _CALIBRATION_BINS)])


def _trapezoid(steps: Steps) -> Array:
    return steps.alarms / steps.negatives * (steps.hits_so_far - steps.hits / 2) / steps.positives


AUC = Area(_trapezoid)
AVERAGE_PRECISION = Area(lambda steps: steps.hits / steps.positives * steps.precision)
LOG_LOSS = mean_of(lambda rows: -np.log(_probability_of(rows, rows.labels).clip(TINY, 1 - TINY)))
ACCURACY = mean_of(lambda rows: rows.chosen == rows.labels)
BRIER = mean_of(_squared_distance)
CALIBRATION_ERROR = Sums(_calibration_sums, lambda sums: np.abs(sums[..., 1:]).sum(-1) / sums[..., 0])
