"""Which rows of a shard take part, and with what label and weight."""

from functools import cached_property
from typing import Literal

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


class Selected:
    """A shard's TRAIN, VALID or TEST rows. What is not asked for is not read."""

    def __init__(self, store: Store, assigned: AssignedShard, selection: Selection, role: int) -> None:
        self._store, self._assigned, self._selection = store, assigned, selection
        splits, sample = vector(read_table(store, assigned.assignment, ["split"])["split"]), selection.sample
        has_role = np.isin(splits, selection.splits_serving_as(role), kind="sort")
        self.rows: Vector = np.flatnonzero(has_role)
        """Places in the shard."""
        if sample.fraction < 1:
            self.rows = self.rows[unit_interval(self._draws()) < sample.fraction]
        if sample.negatives < 1:
            luck = unit_interval(mix(self._draws() + vector(self._read("_ordinal").column(0)).astype(np.uint64)))
            self.rows = self.rows[(self._read_labels() == 1) | (luck < sample.negatives)]

    @cached_property
    def labels(self) -> Vector:
        return self._read_labels()

    @cached_property
    def weights(self) -> Vector | None:
        column, negatives = self._selection.weight, self._selection.sample.negatives
        weights = as_floats(self._read(column)[column]) if column else None
        if negatives == 1:
            return weights
        # Each kept negative stands for those that were dropped, so probabilities stay calibrated.
        stands_for = np.where(self.labels == 1, 1, 1 / negatives)
        return stands_for if weights is None else stands_for * weights

    @cached_property
    def folds(self) -> Vector:
        return (self._draws() % np.uint64(FOLDS)).astype(np.intp)

    @cached_property
    def query_sizes(self) -> Vector | None:
        query = self._selection.query
        if not query:
            return None
        return np.diff(run_starts(codes_of(as_text(self._read(query)[query]))), append=len(self.rows))

    def _draws(self) -> Vector:
        """The key itself chose the split, so further draws scramble it again. A group's rows still draw alike."""
        keys = vector(read_table(self._store, self._assigned.assignment, ["key"])["key"])
        return mix(keys[self.rows])

    def _read_labels(self) -> Vector:
        target = self._selection.target
        return target.encode(self._read(target.label))

    def _read(self, column: str) -> pa.Table:
        return read_table(self._store, self._assigned.shard, [column]).take(self.rows)
