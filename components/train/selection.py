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

ENCODING_FOLDS = 5
NO_FOLD = ENCODING_FOLDS
"""The fold of a row whose label no encoding has seen."""

Usable = Literal["train", "valid"]
"""The splits that may decide something. The test rows never do."""


class Exposure(Record):
    """To boost on label / exposure, weighted by exposure ** (2 - power), is to take log(exposure) as an offset."""

    column: str
    power: float
    """Tweedie's: 1 for Poisson, and 2 for gamma."""


class Selection(Record):
    target: Target
    weight: str | None
    query: str | None
    sample: SampleConfig
    trains_on: tuple[Usable, ...] = ("train",)
    watches: tuple[Usable, ...] = ("valid",)
    exposure: Exposure | None = None
    fold: int | None = None
    """With one, the splits are those of that fold's trial."""
    watched_fraction: float = 1
    """The share of the VALID rows that take part."""

    def splits_serving_as(self, role: int) -> list[int]:
        """Return the codes of the splits whose rows are this fit's TRAIN, VALID or TEST rows."""
        names = {TRAIN: self.trains_on, VALID: self.watches}.get(role, ("test",))
        return [SPLITS.index(name) for name in names]


class Selected:
    """A shard's TRAIN, VALID or TEST rows. What is not asked for is not read."""

    def __init__(self, store: Store, assigned: AssignedShard, selection: Selection, role: int) -> None:
        self._store, self._assigned, self._selection = store, assigned, selection
        sample = selection.sample
        has_role = np.isin(self._read_splits(), selection.splits_serving_as(role), kind="sort")
        self.rows: Vector = np.flatnonzero(has_role)
        """Places in the shard."""
        if sample.fraction < 1:
            self.rows = self.rows[unit_interval(self._draws()) < sample.fraction]
        if sample.negatives < 1:
            luck = unit_interval(mix(self._draws() + vector(self.read("_ordinal").column(0)).astype(np.uint64)))
            self.rows = self.rows[(self._read_labels() == 1) | (luck < sample.negatives)]
        if role == VALID and selection.watched_fraction < 1:
            self.rows = self.rows[unit_interval(mix(self._query_starts())) < selection.watched_fraction]

    @cached_property
    def labels(self) -> Vector:
        labels, exposure = self._read_labels(), self._selection.exposure
        return labels / self.numbers(exposure.column) if exposure else labels

    @cached_property
    def weights(self) -> Vector | None:
        column, negatives = self._selection.weight, self._selection.sample.negatives
        weights = self.numbers(column) if column else None
        if exposure := self._selection.exposure:
            exposed: Vector = self.numbers(exposure.column) ** (2 - exposure.power)
            return exposed if weights is None else exposed * weights
        if negatives == 1:
            return weights
        # Each kept negative stands for those that were dropped, so probabilities stay calibrated.
        stands_for = np.where(self.labels == 1, 1, 1 / negatives)
        return stands_for if weights is None else stands_for * weights

    @cached_property
    def encoding_folds(self) -> Vector:
        return (self._draws() % np.uint64(ENCODING_FOLDS)).astype(np.intp)

    @cached_property
    def query_sizes(self) -> Vector | None:
        if not self._selection.query:
            return None
        return np.diff(run_starts(self._query_starts()), append=len(self.rows))

    def keys(self) -> Vector:
        """Return the key of each row's group."""
        keys: Vector = vector(read_table(self._store, self._assigned.assignment, ["key"])["key"])[self.rows]
        return keys

    def numbers(self, column: str) -> Vector:
        return as_floats(self.read(column)[column])

    def read(self, *columns: str) -> pa.Table:
        return read_table(self._store, self._assigned.shard, columns, rows=self.rows)

    def _draws(self) -> Vector:
        """The key itself chose the split, so further draws scramble it again. A group's rows still draw alike."""
        return mix(self.keys())

    def _query_starts(self) -> Vector:
        """Return the place of the first row of each row's query or, without queries, its own."""
        query = self._selection.query
        if not query:
            return self.rows
        starts = run_starts(codes_of(as_text(self.read(query)[query])))
        return np.repeat(self.rows[starts], np.diff(starts, append=len(self.rows)))

    def _read_splits(self) -> Vector:
        fold, assigned = self._selection.fold, self._assigned
        file, column = (assigned.folds, f"split {fold}") if assigned.folds else (assigned.assignment, "split")
        return vector(read_table(self._store, file, [column])[column])

    def _read_labels(self) -> Vector:
        target = self._selection.target
        return target.encode(self.read(target.label))
