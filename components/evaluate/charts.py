"""Gather the data of the dashboard's charts, a shard at a time."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.components.evaluate.held_out import Batch
from shardwise.components.hashing import mix
from shardwise.components.tables import Vector
from shardwise.metrics.classification import ByClass, class_sums
from shardwise.metrics.formulas import Steps
from shardwise.metrics.outcomes import Outcomes
from shardwise.metrics.ranking import ndcg
from shardwise.records import Task

_DEPTHS = range(1, 11)
_RESIDUALS = 1_000
_CONFUSIONS = 2_500
_CALIBRATION_BINS = 20

Points = list[dict[str, Any]]


class Charts:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._sums: dict[str, Vector] = {}
        self._residuals: Vector = np.empty((0, 2))
        self._curve: Points = []

    def add(self, batch: Batch) -> None:
        rows = batch.model
        if self._task == "ranking":
            self._add("ndcg", np.array([[ndcg(k).by_block(each).sum(0) for k in _DEPTHS] for each in batch[:2]]))
        elif self._task == "regression":
            self._add_residuals(rows)
        else:
            classes = 2 if self._task == "binary" else rows.scores.shape[1]
            cells = rows.labels.astype(np.intp) * classes + rows.chosen
            self._add("confusion", np.bincount(cells, minlength=classes**2).reshape(classes, classes))
            self._add("classes", class_sums(rows).sum(0))
        if self._task == "binary":
            bins = np.minimum(rows.scores * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
            amounts = (rows.weights, rows.weights * rows.scores, rows.weights * rows.labels, rows.weights > 0)
            self._add("calibration", np.array([np.bincount(bins, each, _CALIBRATION_BINS) for each in amounts]))

    def add_curve(self, thresholds: Vector, steps: Steps) -> None:
        if steps.positives.all() and steps.negatives.all():
            rates = {"recall": steps.recall, "false_positive_rate": steps.false_positive_rate}
            self._curve = _points(threshold=thresholds, precision=steps.precision, **rates)

    def data(self) -> dict[str, Points]:
        if self._task == "ranking":
            model, constant = self._sums["ndcg"][..., 0] / self._sums["ndcg"][..., 1]
            return {"ndcg": _points(k=np.array(_DEPTHS), model=model, baseline=constant)}
        if self._task == "regression":
            return {"residuals": _points(predicted=self._residuals[:, 0], residual=self._residuals[:, 1])}
        charts = {"confusion": self._confusion(), "classes": self._classes()}
        if self._curve:
            weights, scores, labels, rows = self._sums["calibration"][:, self._sums["calibration"][0] > 0]
            calibration = _points(predicted=scores / weights, observed=labels / weights, rows=rows.astype(int))
            charts |= {"thresholds": self._curve, "calibration": calibration}
        return charts

    def _add(self, name: str, sums: Vector) -> None:
        self._sums[name] = self._sums.get(name, 0) + sums

    def _add_residuals(self, rows: Outcomes) -> None:
        """Keep those with the lowest hashes: a sample that no order of the rows changes."""
        points = np.vstack([self._residuals, np.column_stack([rows.scores, rows.labels - rows.scores])])
        luck = mix(mix(points[:, 0].view(np.uint64)) + points[:, 1].view(np.uint64))
        self._residuals = points[np.argsort(luck)[:_RESIDUALS]]

    def _confusion(self) -> Points:
        counts = self._sums["confusion"]
        commonest = np.argsort(-counts, axis=None, kind="stable")[: min(_CONFUSIONS, int(np.count_nonzero(counts)))]
        actual, predicted = np.unravel_index(commonest, counts.shape)
        return _points(actual=actual, predicted=predicted, rows=counts[actual, predicted])

    def _classes(self) -> Points:
        classes, rows = ByClass.of(self._sums["classes"]), self._sums["confusion"].sum(1)
        return _points(rows=rows, precision=classes.precision(), recall=classes.recall(), f1=classes.f1())


def _points(**columns: Vector) -> Points:
    points: Points = pa.table(columns).to_pylist()
    return points
