"""Turn rows into the matrix that LightGBM sees. Training, evaluation and prediction all use this."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardwise.components.shard.transform import LoadTable
from shardwise.components.tables import Vector, as_floats, as_text, vector, whole
from shardwise.components.train.categories import TOP_VALUES, Feature, matrix_sources, slots_in
from shardwise.components.train.selection import ENCODING_FOLDS


class Encoder:
    """Each feature has the place in the matrix that it has in the list. A target encoding's further outputs follow."""

    def __init__(self, features: Sequence[Feature], load: LoadTable, block: slice = slice(None)) -> None:
        """With a `block`, it makes only those columns of the matrix."""
        self.features, self._block = features, block
        self.sources = matrix_sources(features)[block]
        self._places: dict[int, list[int]] = defaultdict(list)
        """For each feature, where its outputs are in the whole matrix."""
        for place, source in enumerate(matrix_sources(features)):
            self._places[source].append(place)
        self._used = {source: features[source] for source in sorted(self.sources)}
        self.columns = [feature.column for feature in self._used.values()]
        self._tables = {feature.column: load(feature.table) for feature in self._used.values() if feature.table}

    @property
    def categorical(self) -> list[int]:
        return [place for place, source in enumerate(self.sources) if self.features[source].encoding == "top"]

    @property
    def names(self) -> list[str]:
        """Distinct names that LightGBM accepts."""
        further = (f"{feature.column} {output}" for feature in self.features for output in feature.outputs[1:])
        names: dict[str, None] = {}
        for wanted in (*(feature.column for feature in self.features), *further):
            name = re.sub(r"[^\w.-]", "_", wanted)[:200]
            while name in names or not name:
                name += f"_{len(names)}"
            names[name] = None
        return list(names)[self._block]

    def encode(self, table: pa.Table, rows: Vector | None = None, folds: Vector | None = None) -> Vector:
        """Encode the given rows, or all. Training rows come with their folds."""
        rows = np.arange(len(table)) if rows is None else rows
        matrix = np.empty((len(rows), len(self.sources)), order="F")
        block = range(len(matrix_sources(self.features)))[self._block]
        for source, feature in self._used.items():
            outputs = self._outputs(feature, table[feature.column], rows, folds)
            for place, values in zip(self._places[source], outputs, strict=True):
                if place in block:
                    matrix[:, place - block.start] = values
        return matrix

    def unseen(self, table: pa.Table) -> Iterator[tuple[str, int]]:
        """Count the rows with a value that training never met, in the columns whose values were all kept."""
        for feature in self.features:
            if feature.encoding != "top":
                continue
            values = whole(self._tables[feature.column]["value"])
            if len(values) < TOP_VALUES:
                slots = slots_in(values, as_text(table[feature.column]), unknown=-1, missing=0)
                yield feature.column, int(np.count_nonzero(slots < 0))

    def _outputs(
        self, feature: Feature, column: pa.ChunkedArray, rows: Vector, folds: Vector | None
    ) -> Iterator[Vector]:
        if feature.encoding == "number":
            yield as_floats(column).take(rows)
            return
        table = self._tables[feature.column]
        known = len(table)
        if feature.encoding == "target":
            known -= 2  # Its last rows stand for missing, and for all other values.
        slots = slots_in(whole(table["value"]), as_text(column).take(rows), unknown=known + 1, missing=known)
        if feature.encoding == "top":
            yield np.append(np.arange(known), [np.nan, np.nan]).take(slots)
        for output in feature.outputs:
            if folds is None:
                yield vector(table[output]).take(slots)
            else:
                by_fold = np.concatenate([vector(table[f"{output} {fold}"]) for fold in range(ENCODING_FOLDS)])
                yield by_fold.take(folds * len(table) + slots)
