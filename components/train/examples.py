"""The rows that a fit learns from and watches, encoded a shard at a time."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import partial

import numpy as np
import pyarrow as pa
from pydantic import Field

from shardwise.artifacts import Store
from shardwise.components.split.assign import TRAIN, VALID, AssignedShard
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

    def in_role(self, role: int) -> "EncodedRows":
        """Return the same examples' rows in that role. They share the encoder, whose tables can be large."""
        rows = copy(self)
        rows._role = role
        return rows

    def selected(self, shard: int) -> Selected:
        return Selected(self._store, self._examples.assigned_shards[shard], self._examples.selection, self._role)

    def matrix(self, shard: int, picks: Vector | slice = slice(None)) -> Matrix:
        """Encode a shard's rows, or those picked from them."""
        selected = self.selected(shard)
        return self.encoder.encode(self._read(shard, selected.rows[picks]), self._folds(selected, self._role)[picks])

    def train_and_valid_columns(self, shard: int) -> tuple[list[Vector], list[Vector]]:
        """Encode a shard's rows in both roles, each as the columns of a dense matrix.

        Done together, the shard is read and its values are looked up only once.
        """
        train, valid = (self.in_role(role).selected(shard) for role in (TRAIN, VALID))
        rows = np.concatenate([train.rows, valid.rows])
        folds = np.concatenate([self._folds(train, TRAIN), self._folds(valid, VALID)])
        columns = self.encoder.encode_by_column(self._read(shard), rows, folds)
        count = len(train.rows)
        return [column[:count] for column in columns], [column[count:] for column in columns]

    def matrices(self) -> Iterator[Matrix]:
        """Yield the rows in the order in which they are binned."""
        for shard in self.shards:
            matrix = self.matrix(shard)
            if matrix.shape[0]:
                yield matrix

    def _read(self, shard: int, rows: Vector | None = None) -> pa.Table:
        return read_table(self._store, self._examples.assigned_shards[shard].shard, self.encoder.columns, rows=rows)

    def _folds(self, selected: Selected, role: int) -> Vector:
        if role == TRAIN and self.encoder.uses_labels:
            return selected.encoding_folds
        return np.full(len(selected.rows), NO_FOLD)
