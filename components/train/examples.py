"""The rows that a fit learns from and watches, encoded a shard at a time."""

from collections.abc import Iterable, Iterator
from functools import partial

from pydantic import Field

from shardwise.artifacts import Store
from shardwise.components.split.assign import TRAIN, AssignedShard
from shardwise.components.tables import Vector, read_table
from shardwise.components.train.categories import Feature
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.selection import Selected, Selection
from shardwise.records import Record


class Examples(Record):
    """All that is needed to produce the encoded rows again."""

    assigned_shards: tuple[AssignedShard, ...] = Field(serialization_alias="portions")  # its name in fingerprints
    selection: Selection
    features: tuple[Feature, ...]

    def of_shards(self, places: Iterable[int]) -> "Examples":
        return self.model_copy(update={"assigned_shards": tuple(self.assigned_shards[place] for place in places)})


def matrices(store: Store, examples: Examples, role: int) -> Iterator[Vector]:
    """Yield the TRAIN or VALID rows, encoded, in the order in which they were binned."""
    encoder = Encoder(examples.features, partial(read_table, store))
    for assigned in examples.assigned_shards:
        matrix = shard_matrix(store, assigned, examples.selection, encoder, role)
        if len(matrix):
            yield matrix


def shard_matrix(store: Store, assigned: AssignedShard, selection: Selection, encoder: Encoder, role: int) -> Vector:
    selected = Selected(store, assigned, selection, role)
    table = read_table(store, assigned.shard, encoder.columns)
    return encoder.encode(table, selected.rows, selected.folds if role == TRAIN else None)
