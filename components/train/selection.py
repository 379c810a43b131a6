"""Which rows of a shard take part, and with what label and weight."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.hashing import mix, unit_interval
from shardwise.components.split.assign import Portion
from shardwise.components.tables import Vector, as_floats, as_text, codes_of, read_table, run_starts, vector
from shardwise.components.validate.target import Target
from shardwise.config.sections.train import SampleConfig
from shardwise.records import Record

FOLDS = 5


class Selection(Record):
    target: Target
    weight: str | None
    query: str | None
    sample: SampleConfig


class Selected(NamedTuple):
    rows: Vector
    """Places in the shard."""
    labels: Vector
    weights: Vector | None
    folds: Vector
    query_sizes: Vector | None


def select(store: Store, portion: Portion, selection: Selection, split: int) -> Selected:
    assignment, sample = read_table(store, portion.assignment), selection.sample
    rows = np.flatnonzero(vector(assignment["split"]) == split)
    # The key itself chose the split, so further draws scramble it again. A group's rows still draw alike.
    draws = mix(vector(assignment["key"])[rows])
    kept = unit_interval(draws) < sample.fraction
    rows, draws = rows[kept], draws[kept]
    columns: Sequence[str | None] = [selection.target.label, selection.weight, selection.query]
    table = read_table(store, portion.shard, [*filter(None, columns), *["_ordinal"] * (sample.negatives < 1)]).take(
        rows
    )
    labels = selection.target.encode(table)
    weights = as_floats(table[selection.weight]) if selection.weight else None
    if sample.negatives < 1:
        luck = unit_interval(mix(draws + vector(table["_ordinal"]).astype(np.uint64)))
        kept = (labels == 1) | (luck < sample.negatives)
        # Each kept negative stands for those that were dropped, so probabilities stay calibrated.
        weights = (np.where(labels == 1, 1, 1 / sample.negatives) * (1 if weights is None else weights))[kept]
        rows, draws, labels = rows[kept], draws[kept], labels[kept]
    sizes = _query_sizes(table, selection.query) if selection.query else None
    return Selected(rows, labels, weights, (draws % np.uint64(FOLDS)).astype(np.intp), sizes)


def _query_sizes(table: pa.Table, query: str) -> Vector:
    return np.diff(run_starts(codes_of(as_text(table[query]))), append=len(table))
