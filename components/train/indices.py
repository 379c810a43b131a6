"""Choose, from the training rows alone, which indices of wide sparse rows become features."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.entries import ENTRIES, MAX_INDEX, parse_entries
from shardwise.components.split.assign import TRAIN, AssignedShard
from shardwise.components.tables import read_table, whole, write_table
from shardwise.components.train.categories import Feature
from shardwise.components.train.selection import Selected, Selection
from shardwise.components.validate.profiles import largest
from shardwise.fingerprints import versioned
from shardwise.records import Record


class Chosen(Record):
    feature: Feature
    seen: int
    common: int
    """How many indices enough rows have."""


@versioned(1)
def choose_indices(
    store: Store, assigned_shards: Sequence[AssignedShard], selection: Selection, least_rows: int, most: int
) -> Chosen:
    """There is a `most`, since LightGBM spends time on every feature in every row, however rare it is."""
    counts = np.zeros(MAX_INDEX + 1, np.int32)
    for assigned in assigned_shards:
        column = whole(read_table(store, assigned.shard, [ENTRIES])[ENTRIES])
        entries = parse_entries(column.take(Selected(store, assigned, selection, TRAIN).rows))
        np.add.at(counts, entries.indices[entries.values != 0], np.int32(1))
    seen = np.flatnonzero(counts > 0)
    common = seen[counts[seen] >= least_rows]
    kept = np.sort(common[largest(counts[common], most)])
    table = write_table(store, pa.table({"index": kept}))
    feature = Feature(column=ENTRIES, type="text", encoding="sparse", table=table, indices=len(kept))
    return Chosen(feature=feature, seen=len(seen), common=len(common))
