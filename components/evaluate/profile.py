"""How the training rows are spread over a few bins, small enough for the model folder to keep."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.evaluate.decision import Decision
from shardwise.components.split.assign import TEST
from shardwise.components.tables import TEXT, Vector, as_floats, as_text, counts_of, read_table, vector
from shardwise.components.train.categories import slots_in
from shardwise.components.validate.checks import POSITION, random_rows
from shardwise.fingerprints import versioned
from shardwise.records import Record

_GROUP = " group"  # A user's names are trimmed.
_RANGES = 10
_MOST_VALUES, _LEAST_SHARE = 20, 0.02
_CHARACTERS = 20  # A sample keeps no more of a long text.

Kind = Literal["number", "category", "presence"]
"""Of the last, it matters only whether a value is missing."""


class Bins(Record):
    """Ranges up to each edge, or else common values. One bin for all other values follows, and one for missing."""

    edges: list[float] = []
    values: list[str] | None = None

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray, kind: Kind) -> "Bins":
        if kind == "presence":
            return cls(values=[] if column.type == TEXT else None)
        return cls._of_categories(column) if kind == "category" else cls._of_numbers(column)

    @classmethod
    @np.errstate(over="ignore")
    def _of_numbers(cls, column: pa.Array | pa.ChunkedArray) -> "Bins":
        numbers = as_floats(column)
        ordered = np.sort(numbers[np.isfinite(numbers)])
        edges = ordered[np.arange(1, _RANGES) * len(ordered) // _RANGES] if len(ordered) else ordered
        very_common = edges[1:][edges[1:] == edges[:-1]]  # Each gets a bin to itself.
        return cls(edges=np.union1d(edges, np.nextafter(very_common, -np.inf)).tolist())

    @classmethod
    def _of_categories(cls, column: pa.Array | pa.ChunkedArray) -> "Bins":
        text = _shortened(column)
        counts = counts_of(text)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        is_common = counts[commonest] >= max(5, _LEAST_SHARE * len(text))
        return cls(values=text.dictionary.take(commonest[is_common]).to_pylist())

    def __len__(self) -> int:
        return len(self.values or self.edges) + 2

    def place(self, column: pa.Array | pa.ChunkedArray) -> Vector:
        """Return each row's bin."""
        missing = len(self) - 1
        if self.values is not None:
            return slots_in(
                pa.array(self.values, pa.string()), _shortened(column), unknown=missing - 1, missing=missing
            )
        if not self.edges:
            return np.where(vector(column.is_null(nan_is_null=True)), missing, 0)
        numbers = as_floats(column)
        return np.where(np.isnan(numbers), missing, np.searchsorted(self.edges, numbers))


class Spread(Record):
    bins: Bins
    shares: list[float]
    rows: float
    """How many independent rows the shares are worth."""
    likeness: float
    """Of the rows of one group: 0 if they are as unlike as any two, and 1 if they always share a bin."""


class Profile(Record):
    columns: dict[str, Spread] = {}
    scores: Spread | None = None
    """Of held-out rows, since a model is surer of those that it trained on."""
    group_rows: float = 1
    """How large a row's group is, on average."""
    importance: dict[str, float] = {}
    """Of all features."""
    unmatched: dict[str, float] = {}
    """By a join's keys, the share of rows that found no match."""


class SampledShard(Record):
    sample: Artifact
    assignment: Artifact
    scores: Artifact | None


@versioned(1)
def profile_rows(
    store: Store,
    shards: Sequence[SampledShard],
    kinds: Mapping[str, Kind],
    rows: int,
    decision: Decision,
    classes: Sequence[str],
) -> Profile:
    """Profile columns in the samples that validation drew, which stand for that many train and valid `rows`."""
    training, scored = [], []
    for shard in shards:
        sample = random_rows(read_table(store, shard.sample))
        placed = read_table(store, shard.assignment, rows=vector(sample[POSITION]))
        columns = pa.table({name: sample[name] for name in kinds} | {_GROUP: placed["key"]})
        training.append(columns.filter(vector(placed["split"]) < TEST))
        if shard.scores:
            held_out = read_table(store, shard.scores)
            chosen = pc.index_in(sample[POSITION], held_out["place"].cast(pa.int64()))
            keys = placed["key"].filter(chosen.is_valid())
            scored.append(held_out.take(chosen.drop_null()).append_column(_GROUP, keys))
    table = pa.concat_tables(training).combine_chunks()
    if not len(table):
        return Profile()
    groups = vector(table[_GROUP])
    spreads = {name: _spread(table[name], kind, groups) for name, kind in kinds.items()}
    likeness = max((spread.likeness for spread in spreads.values()), default=0)
    return Profile(
        columns=spreads,
        scores=_of_scores(pa.concat_tables(scored), decision, classes, likeness) if sum(map(len, scored)) else None,
        group_rows=1 + _pairs(groups) / len(table) * rows / len(table),
    )


def as_profiled(scores: Vector, classes: Sequence[str]) -> pa.Array:
    """Of several classes' probabilities, the likeliest class counts."""
    return pa.array(classes).take(scores.argmax(1)) if scores.ndim == 2 else pa.array(scores)


def _of_scores(table: pa.Table, decision: Decision, classes: Sequence[str], likeness: float) -> Spread:
    """The held-out groups may be too few to show how alike their scores are, so the features' `likeness` counts."""
    columns = [vector(table[name]) for name in table.column_names if name.startswith("score ")]
    scores = np.column_stack(columns) if len(columns) > 1 else decision.probabilities(columns[0])
    kind: Kind = "category" if len(columns) > 1 else "number"
    return _spread(as_profiled(scores, classes), kind, vector(table[_GROUP]), likeness)


def _spread(column: pa.Array | pa.ChunkedArray, kind: Kind, groups: Vector, likeness: float = 0) -> Spread:
    bins = Bins.of(column, kind)
    places = bins.place(column)
    shares = np.bincount(places, minlength=len(bins)) / len(places)
    pairs, by_chance = _pairs(groups), float(np.square(shares).sum())
    if pairs and by_chance < 1:
        in_one_bin = _pairs(groups + places.astype(np.uint64)) / pairs  # The groups' keys are hashes, far apart.
        likeness = max(likeness, (in_one_bin - by_chance) / (1 - by_chance))
    rows = len(places) / (1 + likeness * pairs / len(places))
    return Spread(bins=bins, shares=shares.round(6).tolist(), rows=round(rows, 1), likeness=round(likeness, 6))


def _pairs(keys: Vector) -> float:
    """Count the ordered pairs of rows that have the same key."""
    sizes = np.unique_counts(keys).counts
    return float((sizes * (sizes - 1)).sum())


def _shortened(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    return as_text(pc.utf8_slice_codeunits(as_text(column).dictionary_decode(), 0, _CHARACTERS))
