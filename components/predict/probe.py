"""Find out, by trying, which columns a Python hook can do without."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components.shard.build import Piece
from shardwise.components.shard.transform import Transforms, apply_transforms
from shardwise.components.tables import Schema, conform, plain, read_table
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record

_ROWS = 5_000


class Dispensable(Record):
    columns: tuple[str, ...]


@versioned(1)
def probe_hook(
    store: Store,
    piece: Piece,
    schema: Schema,
    transforms: Transforms,
    candidates: Sequence[str],
    features: Sequence[str],
) -> Dispensable:
    """Return the candidates that can be empty without any feature changing."""
    rows = read_table(store, piece.artifact).slice(0, _ROWS)
    rows = conform(rows, schema, absent_is_zero=piece.absent_is_zero)

    def features_without(names: Sequence[str]) -> pa.Table | None:
        try:
            table, _ = apply_transforms(
                conform(rows.drop_columns(names), schema), transforms, partial(read_table, store)
            )
        except ShardwiseError:
            return None
        # As text, NaN equals NaN.
        return plain(table.select(features)).cast(pa.schema(dict.fromkeys(features, pa.string())))

    usual = features_without([])
    return Dispensable(columns=tuple(name for name in candidates if features_without([name]) == usual))
