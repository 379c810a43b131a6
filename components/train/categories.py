"""Fit the encoding of categorical columns, on training rows alone and in bounded memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.split.assign import TRAIN, AssignedShard
from shardwise.components.tables import Vector, as_text, per_row, read_table, vector, write_table
from shardwise.components.train.selection import ENCODING_FOLDS, Selected, Selection
from shardwise.components.validate.commonest import Commonest
from shardwise.fingerprints import versioned
from shardwise.records import ColumnType, Record

TOP_VALUES = 254
TARGET_VALUES = 65_535
MAX_TARGET_CLASSES = 32
# A value's mean label is pulled towards the overall mean, as if it had this many more rows of that.
_SMOOTHING = 20

Mode = Literal["auto", "top", "target"]


class Feature(Record):
    column: str
    type: ColumnType
    encoding: Literal["number", "top", "target", "sparse"] = "number"
    table: Artifact | None = None
    """A row for each known `value`. For `target`, two more rows follow: for missing, and for all other values."""
    outputs: tuple[str, ...] = ()
    """For `target`: the table's columns that become features. `<output> <fold>` holds them without that fold."""
    indices: int = 0
    """For `sparse`: how many the table has, in its one column, `index`."""


class Fitted(Record):
    features: list[Feature]


def matrix_sources(features: Sequence[Feature]) -> list[int]:
    """Return, for each column of the encoded matrix, the place of the feature that it comes from."""
    further = [place for place, feature in enumerate(features) for _ in feature.outputs[1:]]
    entries = [place for place, feature in enumerate(features) for _ in range(feature.indices)]
    return [*range(len(features)), *further, *entries]


@versioned(1, released_names={"assigned_shards": "portions"})
def fit_categories(
    store: Store,
    assigned_shards: Sequence[AssignedShard],
    selection: Selection,
    columns: Mapping[str, ColumnType],
    mode: Mode,
    counts: bool = True,
) -> Fitted:
    def shards(names: Sequence[str]) -> Iterator[tuple[Selected, str, pa.DictionaryArray]]:
        if not names:
            return
        for assigned in assigned_shards:
            selected, table = Selected(store, assigned, selection, TRAIN), read_table(store, assigned.shard, names)
            yield from ((selected, name, as_text(table[name])) for name in names)

    counters = {name: Commonest(16 * TOP_VALUES if mode == "top" else TARGET_VALUES) for name in columns}
    for selected, name, text in shards(list(columns)):
        counters[name].add(text, selected.rows)
    features, statistics = {}, {}
    for name, kind in columns.items():
        values = counters.pop(name).values()
        if mode == "target" or (mode == "auto" and len(values) > TOP_VALUES):
            statistics[name] = _TargetStatistics(values, selection)
        else:
            table = write_table(store, pa.table({"value": values.slice(0, TOP_VALUES)}))
            features[name] = Feature(column=name, type=kind, encoding="top", table=table)
    for selected, name, text in shards(list(statistics)):
        statistics[name].add(text, selected)
    for name, gathered in statistics.items():
        outputs = (*gathered.means, "count") if counts else tuple(gathered.means)
        table = write_table(store, gathered.table(outputs))
        features[name] = Feature(column=name, type=columns[name], encoding="target", table=table, outputs=outputs)
    return Fitted(features=[features[name] for name in columns])


def slots_in(values: pa.Array, text: pa.DictionaryArray, *, unknown: int, missing: int) -> Vector:
    """Return each row's place among the values, which are distinct."""
    if len(text) < len(values):
        return _slots_of_few_rows(values, text, unknown, missing)
    if len(text) < len(text.dictionary):  # A few rows of a shard: looking up every value would be more work.
        places = vector(pc.index_in(text.dictionary_decode(), values, skip_nulls=True), unknown)
        return np.where(vector(text.is_null()), missing, places)
    return per_row(text, vector(pc.index_in(text.dictionary, values, skip_nulls=True), unknown), missing)


def _slots_of_few_rows(values: pa.Array, text: pa.DictionaryArray, unknown: int, missing: int) -> Vector:
    """Look for the values among the rows. Most of a call's time goes into hashing the side that is searched."""
    text = text.dictionary_decode().dictionary_encode()
    found_at = vector(pc.index_in(values, text.dictionary), -1)
    slots = np.full(len(text.dictionary), unknown, np.int32)
    slots[found_at[found_at >= 0]] = np.flatnonzero(found_at >= 0)
    return per_row(text, slots, missing)


class _TargetStatistics:
    """Rows, weight and summed labels, by value and fold."""

    def __init__(self, values: pa.Array, selection: Selection) -> None:
        self._values = values
        self._classes = selection.target.classes if selection.target.task == "multiclass" else ()
        self.means = [f"share of {name}" for name in self._classes] or ["mean"]
        # After the values come two more slots: missing, and all the others.
        self._sums = np.zeros((2 + len(self.means), len(values) + 2, ENCODING_FOLDS))

    def add(self, text: pa.DictionaryArray, selected: Selected) -> None:
        known = len(self._values)
        cells = (
            slots_in(self._values, text, unknown=known + 1, missing=known)[selected.rows] * ENCODING_FOLDS
            + selected.encoding_folds
        )
        weights = np.ones(len(cells)) if selected.weights is None else selected.weights
        labels = [selected.labels == place for place in range(len(self._classes))] or [selected.labels]
        for sums, amounts in zip(self._sums, [None, weights, *(label * weights for label in labels)], strict=True):
            sums += np.bincount(cells, amounts, minlength=sums.size).reshape(sums.shape)

    def table(self, outputs: Collection[str]) -> pa.Table:
        totals = self._sums.sum(2)
        priors = totals[2:].sum(1) / max(totals[1].sum(), 1e-300)
        smoothing = _SMOOTHING * max(totals[1].sum(), 1e-300) / max(totals[0].sum(), 1)
        columns = {"value": pa.concat_arrays([self._values, pa.nulls(2, pa.string())])}
        for fold in (None, *range(ENCODING_FOLDS)):
            # A training row is encoded without its own fold, and so without its own group's labels.
            sums = totals.copy() if fold is None else totals - self._sums[:, :, fold]
            sums[:, -1] = 0
            sums[:, sums[0] == 0] = 0
            means = priors[:, None] + (sums[2:] - sums[1] * priors[:, None]) / (sums[1] + smoothing)
            counts = sums[0] if fold is None else sums[0] * ENCODING_FOLDS / (ENCODING_FOLDS - 1)
            for output, values in zip([*self.means, "count"], [*means, counts], strict=True):
                if output in outputs:
                    columns[output if fold is None else f"{output} {fold}"] = values.astype(np.float32)
        return pa.table(columns)
