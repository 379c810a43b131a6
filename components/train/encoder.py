"""Turn rows into the matrix that LightGBM sees. Training, evaluation and prediction all use this."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardwise.components.entries import ENTRIES
from shardwise.components.shard.transform import LoadTable
from shardwise.components.tables import Vector, as_floats, as_text, vector, whole
from shardwise.components.train.categories import TOP_VALUES, Feature, matrix_sources, slots_in
from shardwise.components.train.matrices import Matrix, with_entries
from shardwise.components.train.selection import ENCODING_FOLDS


class Encoder:
    """Each feature has the place in the matrix that it has in the list. A target encoding's further outputs follow.

    Last come the indices of wide sparse entries, whose own place stays empty.
    """

    def __init__(
        self, features: Sequence[Feature], load: LoadTable, block: slice = slice(None), *, for_scoring: bool = False
    ) -> None:
        """With a `block`, it makes only those columns of the matrix.

        `for_scoring`, a category that has no code gets the next unused one in place of NaN. Trees send both the same
        way, but LightGBM's test for NaN is a branch that the processor cannot foresee, and costs a fifth of its time.
        """
        self.features, self._block, self._for_scoring = features, block, for_scoring
        self.sources = matrix_sources(features)[block]
        self._span = range(len(matrix_sources(features)))[block]
        self.places: dict[int, list[int]] = defaultdict(list)
        """For each feature, where its outputs are in the whole matrix."""
        for place, source in enumerate(matrix_sources(features)):
            self.places[source].append(place)
        self._used = {source: features[source] for source in sorted(self.sources)}
        self.columns = [feature.column for feature in self._used.values()]
        self._tables = {feature.column: load(feature.table) for feature in self._used.values() if feature.table}
        self.is_sparse = any(feature.encoding == "sparse" for feature in self._used.values())
        self.uses_labels = any(feature.encoding == "target" for feature in self._used.values())
        self.indices = vector(self._tables[ENTRIES]["index"]) if self.is_sparse else np.empty(0, int)
        self.dense_width = len(self.sources) - len(self.indices)

    @property
    def categorical(self) -> list[int]:
        return [place for place, source in enumerate(self.sources) if self.features[source].encoding == "top"]

    @property
    def names(self) -> list[str]:
        """Distinct names that LightGBM accepts."""
        further = (f"{feature.column} {output}" for feature in self.features for output in feature.outputs[1:])
        names: dict[str, None] = {}
        for wanted in (*(feature.column for feature in self.features), *further, *self.index_names):
            name = re.sub(r"[^\w.-]", "_", wanted)[:200]
            while name in names or not name:
                name += f"_{len(names)}"
            names[name] = None
        return list(names)[self._block]

    @property
    def index_names(self) -> list[str]:
        return [f"f{index}" for index in self.indices.tolist()]

    @cached_property
    def subjects(self) -> list[str]:
        """For each column of the matrix, the column or the index by which users know it."""
        return [*(self.features[source].column for source in self.sources[: self.dense_width]), *self.index_names]

    def encode(self, table: pa.Table, folds: Vector | None = None) -> Matrix:
        """With `folds`, each row is encoded without the labels of its own."""
        matrix = np.empty((len(table), self.dense_width), order="F")
        for place, values in self._placed_outputs(table, np.arange(len(table)), folds):
            matrix[:, place] = values
        return with_entries(matrix, whole(table[ENTRIES]), self._index_places) if self.is_sparse else matrix

    def encode_by_column(self, table: pa.Table, rows: Vector, folds: Vector) -> list[Vector]:
        """Return the columns of a dense matrix apart, so that those of categories take half the room.

        The `rows` are usually most of the table's. Taking them here is then quicker than taking them as it is read.
        """
        by_place = dict(self._placed_outputs(table, rows, folds))
        return [by_place[place] for place in range(self.dense_width)]

    def zeros(self) -> Matrix:
        """Return one row of them."""
        dense = np.zeros((1, self.dense_width))
        return with_entries(dense, pa.array([""]), self._index_places) if self.is_sparse else dense

    @cached_property
    def _index_places(self) -> Vector:
        places = np.full(self.indices.max(initial=0) + 2, -1, np.int32)
        places[self.indices] = np.arange(len(self.indices))
        return places

    def unseen(self, table: pa.Table) -> Iterator[tuple[str, int]]:
        """Count the rows with a value that training never met, in the columns whose values were all kept."""
        for feature in filter(self.knows_all_values, self.features):
            slots = slots_in(self.known_values(feature), as_text(table[feature.column]), unknown=-1, missing=0)
            yield feature.column, int(np.count_nonzero(slots < 0))

    def knows_all_values(self, feature: Feature) -> bool:
        return feature.encoding == "top" and len(self._tables[feature.column]) < TOP_VALUES

    def known_values(self, feature: Feature) -> pa.Array:
        values = whole(self._tables[feature.column]["value"])
        return values[:-2] if feature.encoding == "target" else values

    def by_slot(self, feature: Feature) -> list[Vector]:
        """Return each output of a category: for each known value, then for missing, and then for all other values."""
        table = self._tables[feature.column]
        if feature.encoding == "top":
            no_code = len(table) if self._for_scoring else np.nan
            return [np.array([*range(len(table)), no_code, no_code], np.float32)]
        return [vector(table[output]) for output in feature.outputs]

    def _placed_outputs(self, table: pa.Table, rows: Vector, folds: Vector | None) -> Iterator[tuple[int, Vector]]:
        for source, feature in self._used.items():
            outputs = self._outputs(feature, table[feature.column], rows, folds)
            for place, values in zip(self.places[source], outputs, strict=feature.encoding != "sparse"):
                if place in self._span:
                    yield place - self._span.start, values

    def _outputs(
        self, feature: Feature, column: pa.ChunkedArray, rows: Vector, folds: Vector | None
    ) -> Iterator[Vector]:
        if feature.encoding == "number":
            yield as_floats(column).take(rows)
            return
        if feature.encoding == "sparse":
            yield np.zeros(len(rows))
            return
        table, known = self._tables[feature.column], self.known_values(feature)
        slots = slots_in(known, as_text(column).take(rows), unknown=len(known) + 1, missing=len(known))
        if folds is None or feature.encoding == "top":
            yield from (values.take(slots) for values in self.by_slot(feature))
            return
        for output in feature.outputs:
            names = [*(f"{output} {fold}" for fold in range(ENCODING_FOLDS)), output]  # The last is for `NO_FOLD`.
            by_fold = np.concatenate([vector(table[name]) for name in names])
            yield by_fold.take(folds * len(table) + slots)
