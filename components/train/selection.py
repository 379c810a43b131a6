"""Which rows of a shard take part, and with what label and weight."""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.hashing import mix, unit_interval
from shardwise.components.split.assign import TRAIN, VALID, AssignedShard
from shardwise.components.tables import Vector, as_floats, as_text, codes_of, read_table, run_starts, vector
from shardwise.components.validate.target import Target
from shardwise.config.sections.train import SampleConfig
from shardwise.records import SPLITS, Record

FOLDS = 5

Usable = Literal["train", "valid"]
"""The splits that may decide something. The test rows never do."""


class Selection(Record):
    target: Target
    weight: str | None
    query: str | None
    sample: SampleConfig
    trains_on: tuple[Usable, ...] = ("train",)
    watches: tuple[Usable, ...] = ("valid",)

    def splits_serving_as(self, role: int) -> list[int]:
        """Return the codes of the splits whose rows are this fit's TRAIN, VALID or TEST rows."""
        names = {TRAIN: self.trains_on, VALID: self.watches}.get(role, ("test",))
        return [SPLITS.index(name) for name in names]


class Selected(NamedTuple):
    rows: Vector
    """Places in the shard."""
    labels: Vector
    weights: Vector | None
    folds: Vector
    query_sizes: Vector | None


def select(store: Store, assigned: AssignedShard, selection: Selection, role: int) -> Selected:
    assignment, sample = read_table(store, assigned.assignment), selection.sample
    rows = np.flatnonzero(np.isin(vector(assignment["split"]), selection.splits_serving_as(role), kind="sort"))
    # The key itself chose the split, so further draws scramble it again. A group's rows still draw alike.
    draws = mix(vector(assignment["key"])[rows])
    kept = unit_interval(draws) < sample.fraction
    rows, draws = rows[kept], draws[kept]
    columns = [name for name in (selection.target.label, selection.weight, selection.query) if name]
    if sample.negatives < 1:
        columns.append("_ordinal")
    table = read_table(store, assigned.shard, columns).take(rows)
    labels = selection.target.encode(table)
    weights = as_floats(table[selection.weight]) if selection.weight else None
    if sample.negatives < 1:
        luck = unit_interval(mix(draws + vector(table["_ordinal"]).astype(np.uint64)))
        kept = (labels == 1) | (luck < sample.negatives)
        # Each kept negative stands for those that were dropped, so probabilities stay calibrated.
        stands_for = np.where(labels == 1, 1, 1 / sample.negatives)
        weights = stands_for if weights is None else stands_for * weights
        rows, draws, labels, weights = rows[kept], draws[kept], labels[kept], weights[kept]
    sizes = _query_sizes(table, selection.query) if selection.query else None
    return Selected(rows, labels, weights, (draws % np.uint64(FOLDS)).astype(np.intp), sizes)


def _query_sizes(table: pa.Table, query: str) -> Vector:
    return np.diff(run_starts(codes_of(as_text(table[query]))), append=len(table))
