"""Count a trial's rows, and find the constant prediction that its model is to beat."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardwise.artifacts import Store
from shardwise.components.distribution import quantiles
from shardwise.components.split.assign import TRAIN, VALID, AssignedShard
from shardwise.components.tables import Vector
from shardwise.components.train.selection import Selected, Selection
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record


class Baseline(Record):
    prior: list[float]
    """Each class's share of the training weight, or the mean label. With an exposure, that for one unit of it."""
    quantiles: list[float]


class Census(Record):
    rows: int
    """That train."""
    watched_by_class: list[int]
    baseline: Baseline


@versioned(1)
def take_census(
    store: Store, assigned_shards: Sequence[AssignedShard], selection: Selection, levels: Sequence[float]
) -> Census:
    def weighted_labels(role: int) -> Iterator[tuple[Vector, Vector]]:
        for assigned in assigned_shards:
            selected = Selected(store, assigned, selection, role)
            yield selected.labels, np.ones(len(selected.rows)) if selected.weights is None else selected.weights

    classes = len(selection.target.classes)
    rows, weight, totals = 0, 0.0, np.zeros(max(1, classes))
    rows_by_class = np.zeros(classes, int)
    for labels, weights in weighted_labels(TRAIN):
        rows += len(labels)
        weight += weights.sum()
        if classes:
            codes = labels.astype(np.intp)
            rows_by_class += np.bincount(codes, minlength=classes)
            totals += np.bincount(codes, weights, classes)
        else:
            totals += (labels * weights).sum()
    if not rows:
        raise ShardwiseError("train.sample leaves no rows to train on.", "Raise its fraction.", kind="split")
    if not weight:
        raise ShardwiseError("Every training row has the weight 0.", "Check columns.weight.", kind="label")
    weights_leave_one_class = np.count_nonzero(rows_by_class) > 1 and np.count_nonzero(totals) == 1
    if weights_leave_one_class and selection.fold is None:  # A fold may lack a rare class in any case.
        weighty = selection.target.classes[int(totals.argmax())]
        message = f"Every training row has the weight 0, but for those of the class {weighty!r}."
        raise ShardwiseError(message, "Check columns.weight.", kind="label")
    watched = np.zeros(classes, int)
    if classes:
        for labels, _ in weighted_labels(VALID):
            watched += np.bincount(labels.astype(np.intp), minlength=classes)
    at_levels = quantiles(store, weighted_labels(TRAIN), levels) if levels else []
    baseline = Baseline(prior=(totals / weight).tolist(), quantiles=at_levels)
    return Census(rows=rows, watched_by_class=watched.tolist(), baseline=baseline)
