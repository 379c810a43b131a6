"""Find the test rows of one run that an earlier run's model did not train on.

A row is known again by its place and its content together. Content alone is enough if it is rare, as in an export
that overlaps the last one, or if the row that had it has left its place. A query is left out whole, if
half of its rows are known.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.hashing import mix, quick_hashes, stable_keys
from shardwise.components.split.assign import TEST, AssignedShard
from shardwise.components.tables import TEXT, Vector, as_floats, read_table, vector, write_table
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record

_BATCH_ROWS = 1 << 18
_RARE = 3
_UNSEEN = f"""
    WITH earlier AS NOT MATERIALIZED (FROM read_parquet($earlier)),
    now AS NOT MATERIALIZED (FROM read_parquet($now)),
    trained AS NOT MATERIALIZED (FROM earlier WHERE split < {TEST}),
    held_out AS NOT MATERIALIZED (FROM earlier WHERE split = {TEST}),
    test AS NOT MATERIALIZED (FROM now WHERE split = {TEST}),
    telling AS (
        SELECT content FROM trained GROUP BY content HAVING count(*) <= {_RARE}
        UNION ALL SELECT content FROM trained ANTI JOIN now USING (place)
    ),
    seen AS (
        SELECT query, shard, position FROM test SEMI JOIN trained USING (place)
        UNION SELECT query, shard, position FROM test SEMI JOIN trained USING (group_key)
        UNION SELECT query, shard, position FROM test ANTI JOIN held_out USING (place) SEMI JOIN telling USING (content)
    ),
    seen_queries AS (
        SELECT query FROM (SELECT query, count(*) AS seen_rows FROM seen GROUP BY query)
        JOIN (SELECT query, count(*) AS all_rows FROM test GROUP BY query) USING (query)
        WHERE 2 * seen_rows >= all_rows
    )
    SELECT shard, position FROM test ANTI JOIN seen_queries USING (query) ORDER BY ALL"""


class Marks(Record):
    artifact: Artifact


class Unseen(Record):
    artifact: Artifact
    rows: int


@versioned(1, libraries=("duckdb",))
def mark_rows(
    store: Store, assigned: AssignedShard, index: int, columns: Sequence[str], group: Sequence[str], query: str | None
) -> Marks:
    """A row's content is that of the `columns`.

    Without a `group` or a `query`, each row is one of its own.
    """
    named = [*columns, *group, *filter(None, [query])]
    with pa.OSFile(str(store.fetch(assigned.shard))) as file:
        present = pa.ipc.open_file(file).schema.names
    if absent := [name for name in named if name not in present]:
        raise ShardwiseError(f"The two runs do not both have the column {absent[0]!r}.", kind="missing_column")
    table = read_table(store, assigned.shard, [*named, "_file", "_ordinal"])
    content = np.zeros(len(table), np.uint64)
    for name in columns:
        content = mix(content + _hashes(table[name]))
    place = mix(content + quick_hashes(table["_file"]) + mix(vector(table["_ordinal"])))
    marks = {
        "shard": np.full(len(table), index, np.int32),
        "position": np.arange(len(table), dtype=np.int32),
        "split": read_table(store, assigned.assignment, ["split"])["split"],
        "content": content,
        "place": place,
        "group_key": stable_keys(table, group, 0) if group else place,
        "query": stable_keys(table, [query], 0) if query else place,
    }
    return Marks(artifact=write_table(store, pa.table(marks)))


@versioned(1)
def find_unseen(store: Store, earlier: Sequence[Artifact], now: Sequence[Artifact]) -> Unseen:
    def fill(draft: Path) -> None:
        with sql.spilling(store) as connection:
            files = {"earlier": sql.paths(store, earlier), "now": sql.paths(store, now)}
            batches = connection.sql(_UNSEEN, params=files).to_arrow_reader(_BATCH_ROWS)
            with pq.ParquetWriter(draft, batches.schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)

    artifact = store.write(".parquet", fill)
    return Unseen(artifact=artifact, rows=pq.read_metadata(store.fetch(artifact)).num_rows)


def unseen_in(store: Store, unseen: Artifact, index: int) -> Vector:
    """Return their positions in one shard."""
    return vector(pq.read_table(store.fetch(unseen), filters=[("shard", "=", index)])["position"])


def _hashes(column: pa.ChunkedArray) -> Vector:
    """A column of whole numbers may have become one of floats."""
    if column.type == TEXT:
        return quick_hashes(column)
    numbers = as_floats(column)
    return mix(np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64))
