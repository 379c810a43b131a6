"""Count the commonest values of a column, a shard at a time."""

import numpy as np
import pyarrow as pa

from shardwise.components.tables import Vector, as_text, codes_of, vector
from shardwise.components.validate.profiles import largest


class Commonest:
    """The commonest values of a stream. Exact while there are no more of them than it keeps."""

    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._tables: list[pa.Table] = []

    def add(self, text: pa.DictionaryArray, rows: Vector) -> None:
        counts = np.bincount(codes_of(text)[rows], minlength=len(text.dictionary) + 1)[:-1]
        top = largest(counts, self._kept)
        self._tables.append(pa.table({"value": text.dictionary.take(top), "count": counts[top]}))
        if sum(map(len, self._tables)) > 6 * self._kept:
            self._tables = [self._merged(2 * self._kept)]

    def values(self) -> pa.Array:
        ranked = self._merged(self._kept).sort_by([("count", "descending"), ("value", "ascending")])
        return ranked["value"].combine_chunks()

    def _merged(self, most: int) -> pa.Table:
        table = pa.concat_tables(self._tables)
        text = as_text(table["value"])
        counts = np.bincount(codes_of(text), vector(table["count"])).astype(np.int64)
        top = largest(counts, most)
        return pa.table({"value": text.dictionary.take(top), "count": counts[top]})
