"""A part's `index:value` entries. They become a column for each index or, if they reach too far, stay together."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.entries import ENTRIES, Entries, EntryCounts
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.errors import ShardwiseError

_MAX_CELLS = 2**28


@dataclass(frozen=True)
class SparseCells:
    rows: int
    entries: Entries
    spelled: pa.Array
    """Each entry as the file has it."""

    @property
    def counts(self) -> EntryCounts:
        return EntryCounts.of(self.entries)

    @property
    def is_wide(self) -> bool:
        return self.counts.largest_index > MAX_COLUMNS

    def as_one_column(self) -> dict[str, pa.Array]:
        offsets = np.searchsorted(self.entries.rows, np.arange(self.rows + 1))
        by_row = pa.LargeListArray.from_arrays(offsets, self.spelled.cast(pa.string()))
        return {ENTRIES: pc.binary_join(by_row, " ").dictionary_encode()}

    def as_columns(self, file: str) -> dict[str, pa.Array]:
        """Indices past the limit are left out: a model of columns knows none of them."""
        is_kept = self.entries.indices <= MAX_COLUMNS
        used, slots = np.unique(self.entries.indices[is_kept], return_inverse=True)
        if len(used) * self.rows > _MAX_CELLS:
            message = f"{file} is too sparse to hold a part of it as columns."
            raise ShardwiseError(message, "Lower shard.size.", kind="limit")
        dense = np.zeros((len(used), self.rows))
        dense[slots, self.entries.rows[is_kept]] = self.entries.values[is_kept]
        return {f"f{index}": pa.array(values) for index, values in zip(used, dense, strict=True)}
