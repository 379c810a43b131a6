"""The rows that a fit learns from and watches, encoded a shard at a time."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pydantic import Field

from shardwise.artifacts import Store
from shardwise.components.split.assign import TRAIN, AssignedShard
from shardwise.components.tables import Vector, read_table
from shardwise.components.train.categories import Feature
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.matrices import Matrix
from shardwise.components.train.selection import NO_FOLD, Selected, Selection
from shardwise.records import Record


class Examples(Record):
    """All that is needed to produce the encoded rows again."""

    assigned_shards: tuple[AssignedShard, ...] = Field(serialization_alias="portions")  # its name in fingerprints
    selection: Selection
    features: tuple[Feature, ...]
    block: tuple[int, int] | None = None
    """Where a block of the encoded matrix's columns starts and stops, unless all are meant."""

    def of_shards(self, places: Iterable[int]) -> "Examples":
        return self.model_copy(update={"assigned_shards": tuple(self.assigned_shards[place] for place in places)})

    def of_columns(self, start: int, stop: int) -> "Examples":
        return self.model_copy(update={"block": (start, stop)})


class EncodedRows:
    """The TRAIN or VALID rows of some examples."""

    def __init__(self, store: Store, examples: Examples, role: int) -> None:
        self._store, self._examples, self._role = store, examples, role
        block = slice(*examples.block) if examples.block else slice(None)
        self.encoder = Encoder(examples.features, partial(read_table, store), block)
        self.shards = range(len(examples.assigned_shards))
        self.bring_labels = not block.start
        """Blocks of columns are joined onto the first, whose labels, weights and queries alone count."""

    def selected(self, shard: int) -> Selected:
        return Selected(self._store, self._examples.assigned_shards[shard], self._examples.selection, self._role)

    def matrix(self, shard: int, picks: Vector | slice = slice(None)) -> Matrix:
        """Encode a shard's rows, or those picked from them."""
        selected = self.selected(shard)
        return self.encoder.encode(self._read(shard), selected.rows[picks], self._folds(selected)[picks])

    def columns_with(self, others: "EncodedRows", shard: int) -> tuple[list[Vector], list[Vector]]:
        """Encode a shard's rows, and its rows in another role, each as the columns of a dense matrix.

        Done together, the shard is read and its values are looked up only once.
        """
        own, other = self.selected(shard), others.selected(shard)
        rows = np.concatenate([own.rows, other.rows])
        folds = np.concatenate([self._folds(own), others._folds(other)])
        columns, count = self.encoder.encode_by_column(self._read(shard), rows, folds), len(own.rows)
        return [column[:count] for column in columns], [column[count:] for column in columns]

    def matrices(self) -> Iterator[Matrix]:
        """Yield the rows in the order in which they are binned."""
        for shard in self.shards:
            matrix = self.matrix(shard)
            if matrix.shape[0]:
                yield matrix

    def _read(self, shard: int) -> pa.Table:
        return read_table(self._store, self._examples.assigned_shards[shard].shard, self.encoder.columns)

    def _folds(self, selected: Selected) -> Vector:
        if self._role == TRAIN and self.encoder.uses_labels:
            return selected.encoding_folds
        return np.full(len(selected.rows), NO_FOLD)
