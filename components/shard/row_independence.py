"""Find out, by trying, whether a Python hook's result for a row depends on the rows that come with it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.shard.build import Piece
from shardwise.components.shard.transform import Transforms, apply_transforms
from shardwise.components.tables import Schema, as_floats, as_text, conform, read_table
from shardwise.errors import ShardwiseError, listing
from shardwise.fingerprints import versioned
from shardwise.records import Finding, Record

_ROWS = 1_000


class Independence(Record):
    findings: list[Finding]


@versioned(1)
def try_hook_on_parts(store: Store, piece: Piece, schema: Schema, transforms: Transforms) -> Independence:
    rows = read_table(store, piece.artifact)
    rows = rows.take(np.unique(np.linspace(0, len(rows) - 1, _ROWS, dtype=int)))
    rows = conform(rows, schema, absent_is_zero=piece.absent_is_zero)
    transform = partial(apply_transforms, transforms=transforms, load=partial(read_table, store))
    try:
        together, _ = transform(rows)
        for places in _parts(len(rows)):
            apart, _ = transform(rows.take(places))
            if names := _differing(together.take(places), apart):
                fact = f"gives a row another {listing(map(repr, names), 3)} when other rows come with it"
                return _found(names[0], fact)
    except ShardwiseError as error:
        return _found(None, f"works on a whole shard, but not on some of its rows ({error.message})")
    return Independence(findings=[])


def _parts(rows: int) -> Iterator[list[int]]:
    yield list(range(rows - 1, -1, -2))
    yield from ([row] for row in {0, rows // 2, rows - 1})


def _differing(expected: pa.Table, actual: pa.Table) -> list[str]:
    present = set(actual.column_names)
    return [name for name in expected.column_names if name not in present or not _agree(expected[name], actual[name])]


def _agree(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(one.type) and pa.types.is_floating(other.type):
        # Vectorized arithmetic may round the last digits by the length of the array.
        return bool(np.allclose(as_floats(one), as_floats(other), rtol=1e-6, atol=1e-12, equal_nan=True))
    return bool(as_text(one).dictionary_decode().equals(as_text(other).dictionary_decode()))


def _found(column: str | None, fact: str) -> Independence:
    message = (
        f"The hook {fact}. A prediction will then depend on its batch, and the model on shard.size. "
        "Work out means, ranks and lags beforehand, and bring them in as constants or with transform.join."
    )
    return Independence(findings=[Finding(code="hook_sees_other_rows", column=column, message=message)])
