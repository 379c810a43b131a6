"""Hashes of whole columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql
from shardwise.components.tables import TEXT, Vector, as_floats, key_text, per_row, vector, whole


def stable_keys(table: pa.Table, columns: Sequence[str], seed: int) -> Vector:
    """Give rows that agree on the columns the same 64 bits, on any machine and in any release.

    They are the first eight bytes, little-endian, of the MD5 of the seed and each value's canonical
    text, joined by U+001F. Splits depend on this, so it must never change.
    """
    text = key_text(table, columns)
    digests = sql.apply(_md5_bits(f"'{seed}' || chr(31) || value"), text.dictionary)
    return per_row(text, vector(digests), 0)


def row_keys(table: pa.Table, seed: int) -> Vector:
    """Give each row a stable key from its file's name, up to the first dot, and its place in that file."""
    files = whole(table["_file"])
    stems = pc.replace_substring_regex(files.dictionary, r"^(?:.*/)?([^.]*).*$", r"\1")
    identity = pa.table({"stem": stems.take(files.indices), "ordinal": table["_ordinal"]})
    digest = _md5_bits(f"concat_ws(chr(31), '{seed}', stem, ordinal)")
    return vector(sql.select(digest, identity).column(0))


def _md5_bits(text: str) -> str:
    """Return SQL for what `md5_number_upper` gives, in a quarter of its time."""
    return f"(md5_number({text}) & {2**64 - 1}::UHUGEINT)::UBIGINT"


def quick_hashes(column: pa.Array | pa.ChunkedArray) -> Vector:
    """Hash values for sketches and samples. The result may change with DuckDB's version."""
    array = whole(column)
    if array.type == TEXT:
        return per_row(array, quick_hashes(array.dictionary), 0)
    if array.type == pa.string():
        return mix(vector(sql.apply("hash(value)", array)))
    numbers = vector(array, -(2**63)) if array.type == pa.int64() else as_floats(array)
    return mix(numbers.view(np.uint64))


def mix(values: Vector) -> Vector:
    """Scramble 64-bit values one to one, with SplitMix64's finalizer."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def unit_interval(keys: Vector) -> Vector:
    """Map keys evenly onto [0, 1)."""
    return (keys >> np.uint64(11)) * 2.0**-53
