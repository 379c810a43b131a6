"""Fit a binary model's calibration and threshold, on scores of rows that it did not train on."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from shardwise.artifacts import Store
from shardwise.components.evaluate.curve import steps_of
from shardwise.components.evaluate.decision import Calibration, Decision, log_odds_of, probability_of
from shardwise.components.evaluate.held_out import HeldOut, Rows
from shardwise.components.tables import Vector
from shardwise.config.sections.train import ThresholdGoal
from shardwise.fingerprints import versioned
from shardwise.metrics.formulas import Steps, share
from shardwise.records import Record

Goal = ThresholdGoal | Literal["f1"]

# Log-odds lie within ±37, and are summed in bins this narrow.
_REACH, _BINS_A_UNIT = 37, 100
_LEAST_SLOPE = 0.01
_ROUNDING = 1e-12


class Decided(Record):
    decision: Decision
    precision: float | None = None
    """At a fitted threshold, on the rows that it was fitted on."""
    recall: float | None = None
    meets_goal: bool = True
    is_fitted: bool = True
    """False if the rows lack a class."""

    @classmethod
    def as_given(cls, threshold: Goal | float | None, *, is_fitted: bool) -> "Decided":
        given = threshold if isinstance(threshold, float) else None
        return cls(decision=Decision(threshold=given), is_fitted=is_fitted)


@versioned(1)
def fit_decision(store: Store, held_out: Sequence[HeldOut], calibrate: bool, threshold: Goal | float | None) -> Decided:
    rows, weights, log_odds = _by_class_and_log_odds(Rows(store, held_out, "binary"))
    if not weights.sum(1).all():
        return Decided.as_given(threshold, is_fitted=False)
    calibration = _calibrate(rows, weights, log_odds) if calibrate else None
    if threshold is None or isinstance(threshold, float):
        return Decided(decision=Decision(calibration=calibration, threshold=threshold))
    calibrated = [each.model_copy(update={"decision": Decision(calibration=calibration)}) for each in held_out]
    return _choose_threshold(Rows(store, calibrated, "binary"), threshold, calibration)


def _by_class_and_log_odds(rows: Rows) -> tuple[Vector, Vector, Vector]:
    """Return the rows of each class, each class's weight in each bin, and the bins' mean log-odds."""
    width = 2 * _REACH * _BINS_A_UNIT
    counts, weights, sums = np.zeros(2), np.zeros((2, width)), np.zeros(width)
    for some, _, _ in rows:
        classes, log_odds = some.labels.astype(np.intp), log_odds_of(some.scores)
        bins = ((log_odds + _REACH) * _BINS_A_UNIT).astype(np.intp)
        counts += np.bincount(classes, some.weights > 0, 2)
        weights += np.bincount(classes * width + bins, some.weights, 2 * width).reshape(2, width)
        sums += np.bincount(bins, some.weights * log_odds, width)
    used = weights.any(0)
    return counts, weights[:, used], sums[used] / weights[:, used].sum(0)


def _calibrate(rows: Vector, weights: Vector, log_odds: Vector) -> Calibration:
    from scipy.optimize import minimize

    # As Platt did, doubt each label a little, so that a few well-parted rows do not make the model certain.
    negative, positive = weights / weights.sum()
    negative_rows, positive_rows = rows
    either = negative + positive
    believed = negative / (negative_rows + 2) + positive * (positive_rows + 1) / (positive_rows + 2)

    def log_loss(line: Vector) -> tuple[float, Vector]:
        calibrated = line[0] * log_odds + line[1]
        excess = either * probability_of(calibrated) - believed
        loss = either @ np.logaddexp(0, calibrated) - believed @ calibrated
        return float(loss), np.array([excess @ log_odds, excess.sum()])

    bounds, options = [(_LEAST_SLOPE, None), (None, None)], {"ftol": 1e-14, "gtol": 1e-10}
    slope, intercept = minimize(log_loss, [1.0, 0.0], jac=True, bounds=bounds, options=options).x
    return Calibration(slope=slope, intercept=intercept)


def _choose_threshold(rows: Rows, goal: Goal, calibration: Calibration | None) -> Decided:
    """Of equally good thresholds, take the highest."""
    # Where mistakes have costs, flagging no row may be the cheapest, and saves nothing.
    has_costs = goal != "f1" and goal.cost is not None
    best = 0 if has_costs else -np.inf
    threshold, precision, recall = 1.0, 0.0, 0.0
    for scores, steps in steps_of(rows):
        merits = _merits(scores, steps, goal)
        place = merits.argmax()
        if merits[place] > best:
            best, threshold = merits[place], scores[place]
            precision, recall = steps.precision[place], steps.recall[place]
    decision = Decision(calibration=calibration, threshold=threshold)
    return Decided(decision=decision, precision=precision, recall=recall, meets_goal=bool(recall > 0 and best >= 0))


def _merits(scores: Vector, steps: Steps, goal: Goal) -> Vector:
    """Rate each threshold. One that misses the goal gets less than 0: the less, the further it is off."""
    if goal == "f1":
        return share(2 * steps.hits_so_far, steps.hits_so_far + steps.alarms_so_far + steps.positives)
    if goal.cost:
        return goal.cost.false_negative * steps.hits_so_far - goal.cost.false_positive * steps.alarms_so_far
    if goal.recall:
        return np.where(steps.recall >= goal.recall - _ROUNDING, scores, -1)
    assert goal.precision
    return np.where(steps.precision >= goal.precision - _ROUNDING, steps.recall, steps.precision - goal.precision)
