"""Every metric: its tasks, its direction, its formula, and what early stopping watches for it."""

import re
from collections.abc import Callable, Mapping
from math import inf
from typing import Literal, NamedTuple

from shardwise.metrics import classification as classes
from shardwise.metrics import ranking, regression
from shardwise.metrics.classification import ByClass, mean_over_classes, of_positive_class
from shardwise.metrics.formulas import Area, Sums
from shardwise.metrics.outcomes import Array
from shardwise.records import Task

HIGHER: Literal[1] = 1
LOWER: Literal[-1] = -1
NEITHER: Literal[0] = 0
_SHARE, _LOSS = (0.0, 1.0), (0.0, inf)


class Metric(NamedTuple):
    formula: Sums | Area
    direction: Literal[1, -1, 0]
    """Which is better. Multiplied by it, every metric is to be raised."""
    bounds: tuple[float, float]
    watched: str | None
    """LightGBM's metric that agrees with it, or comes nearest. None leaves early stopping to the objective's loss."""
    depends_on: str | None = None
    """The one of the `Definitions` that is part of its meaning."""
    stand_in: str | None = None
    """Where it says as much about the threshold as about the model: the metric by which models are judged instead."""
    uses_threshold: bool = False
    """Whether it depends on which rows are flagged."""


def _at_threshold(figure: Callable[[ByClass], Array]) -> Metric:
    nearest = "average_precision"
    return Metric(of_positive_class(figure), HIGHER, _SHARE, nearest, stand_in=nearest, uses_threshold=True)


def _table(depth: int, level: float | None) -> Mapping[Task, Mapping[str, Metric]]:
    return {
        "binary": {
            "auc": Metric(classes.AUC, HIGHER, _SHARE, "auc"),
            "average_precision": Metric(classes.AVERAGE_PRECISION, HIGHER, _SHARE, "average_precision"),
            "log_loss": Metric(classes.LOG_LOSS, LOWER, _LOSS, "binary_logloss"),
            "brier": Metric(classes.BRIER, LOWER, _SHARE, "l2"),
            "calibration_error": Metric(classes.CALIBRATION_ERROR, LOWER, _SHARE, "binary_logloss"),
            "accuracy": Metric(classes.ACCURACY, HIGHER, _SHARE, "binary_error", uses_threshold=True),
            "precision": _at_threshold(ByClass.precision),
            "recall": _at_threshold(ByClass.recall),
            "f1": _at_threshold(ByClass.f1),
        },
        "multiclass": {
            "log_loss": Metric(classes.LOG_LOSS, LOWER, _LOSS, "multi_logloss"),
            "brier": Metric(classes.BRIER, LOWER, (0, 2), "multi_logloss"),
            "calibration_error": Metric(classes.CALIBRATION_ERROR, LOWER, _SHARE, "multi_logloss"),
            "accuracy": Metric(classes.ACCURACY, HIGHER, _SHARE, "multi_error"),
            "precision": Metric(mean_over_classes(ByClass.precision), HIGHER, _SHARE, "multi_logloss"),
            "recall": Metric(mean_over_classes(ByClass.recall), HIGHER, _SHARE, "multi_logloss"),
            "f1": Metric(mean_over_classes(ByClass.f1), HIGHER, _SHARE, "multi_logloss"),
        },
        "regression": {
            "rmse": Metric(regression.RMSE, LOWER, _LOSS, "rmse"),
            "mae": Metric(regression.MAE, LOWER, _LOSS, "l1"),
            "r2": Metric(regression.R2, HIGHER, (-inf, 1), "l2"),
            "mape": Metric(regression.MAPE, LOWER, _LOSS, "mape"),
            "poisson_deviance": Metric(regression.POISSON_DEVIANCE, LOWER, _LOSS, "poisson"),
            "gamma_deviance": Metric(regression.GAMMA_DEVIANCE, LOWER, _LOSS, "gamma"),
            "tweedie_deviance": Metric(regression.TWEEDIE_DEVIANCE, LOWER, _LOSS, "tweedie", "tweedie_power"),
            "pinball": Metric(regression.pinball(None), LOWER, _LOSS, None, "levels"),
            "pinball@Q": Metric(regression.pinball(level), LOWER, _LOSS, None),
            "coverage": Metric(regression.coverage(None), NEITHER, _SHARE, None, "levels"),
            "coverage@Q": Metric(regression.coverage(level), NEITHER, _SHARE, None),
        },
        "ranking": {
            "ndcg@K": Metric(ranking.ndcg(depth), HIGHER, _SHARE, "ndcg", "gains"),
            "map@K": Metric(ranking.mean_average_precision(depth), HIGHER, _SHARE, "map"),
            "mrr": Metric(ranking.MRR, HIGHER, _SHARE, "map"),
        },
    }


def find_metric(name: str, task: Task) -> Metric | None:
    """In a name, K stands for a depth and Q for a quantile's level."""
    family = name.partition("@")[0]
    if depth := depth_of(name):
        return _table(depth, None)[task].get(f"{family}@K")
    if level := level_of(name):
        return _table(0, level)[task].get(f"{family}@Q")
    return None if "@" in name else _table(0, None)[task].get(name)


def metric(name: str, task: Task) -> Metric:
    found = find_metric(name, task)
    assert found, f"{name} was to be refused for {task}."
    return found


def telling(name: str, task: Task) -> str:
    """Return the metric that tells which of two models is better, for a user who cares about this one."""
    return metric(name, task).stand_in or name


def direction_of(name: str) -> int:
    by_task = (find_metric(name, task) for task in _table(0, None))
    return next(found.direction for found in by_task if found)


def names_for(task: Task) -> list[str]:
    return list(_table(0, None)[task])


def depth_of(name: str) -> int | None:
    match = re.fullmatch(r"\w+@([1-9][0-9]{0,4})", name)
    return int(match[1]) if match else None


def level_of(name: str) -> float | None:
    match = re.fullmatch(r"\w+@(0\.[0-9]+)", name)
    return float(match[1]) if match else None
