"""Wide sparse rows. Their stored values travel in one column of text, as LibSVM writes them: `3:0.5 90211:1`.

So they are sharded, filtered, split and exported as any column is, and only the encoder looks inside.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.tables import Vector, vector
from shardwise.errors import ShardwiseError
from shardwise.records import Record

ENTRIES = "index:value"
"""The column's name."""
INDEX_COLUMN = re.compile(r"f(\d+)")
"""The name of a column that holds one index, where the rows are not wide."""
MAX_INDEX = 10_000_000


class Entries(NamedTuple):
    """Each stored value, with its row and its index. Rows come in order."""

    rows: Vector
    indices: Vector
    values: Vector


class EntryCounts(Record):
    values: int
    largest_index: int

    @classmethod
    def of(cls, entries: Entries) -> "EntryCounts":
        return cls(values=len(entries.indices), largest_index=int(entries.indices.max(initial=0)))


def indices_among(columns: Iterable[str]) -> set[int]:
    return {int(match[1]) for match in map(INDEX_COLUMN.fullmatch, columns) if match}


def parse_entries(column: pa.Array) -> Entries:
    text = pc.ascii_trim_whitespace(column.cast(pa.string()).fill_null(""))
    counts = vector(pc.count_substring(text, ":"))
    words = pc.ascii_split_whitespace(pc.replace_substring(text.filter(pc.not_equal(text, "")), ":", " "))
    if not np.array_equal(vector(pc.list_value_length(words)), 2 * counts[counts > 0]):
        raise _malformed()
    try:
        indices, values = vector(words.flatten().cast(pa.float64())).reshape(-1, 2).T
    except pa.ArrowInvalid:
        raise _malformed() from None
    if not np.all((indices >= 0) & (indices <= MAX_INDEX) & (indices == np.floor(indices))):
        raise _malformed()
    return Entries(np.repeat(np.arange(len(text)), counts), indices.astype(np.int32), values)


def _malformed() -> ShardwiseError:
    hint = f"Write each row's values as '3:0.5 90211:1', with indices up to {MAX_INDEX:,}."
    return ShardwiseError(f"The column {ENTRIES!r} has an entry that is not index:number.", hint, kind="bad_rows")
