"""How a run judged its model. The model folder keeps this, so that new rows are judged alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components import sql
from shardwise.components.evaluate.measuring import Yardstick
from shardwise.components.hashing import stable_keys
from shardwise.components.split.assign import Keying, group_keys, row_times
from shardwise.components.tables import as_floats, run_starts, vector
from shardwise.components.train.census import Baseline
from shardwise.components.validate.checks import Roles
from shardwise.components.validate.target import Target
from shardwise.metrics.outcomes import BLOCKS
from shardwise.records import Record

_BATCH_ROWS = 1 << 18


class Judging(Record):
    roles: Roles
    """With a time only if the split was by time."""
    condition: str | None = None
    rules: tuple[str, ...] = ()
    seed: int = 0
    yardstick: Yardstick
    headline: str
    baseline: Baseline

    @property
    def keying(self) -> Keying:
        group, query = self.roles.group, self.roles.query
        return Keying(group=group or tuple(filter(None, [query])), query=query, seed=self.seed)

    def facts(self, table: pa.Table, target: Target) -> pa.Table:
        """Return what measuring takes besides scores."""
        roles = self.roles
        facts = {"label": target.model_copy(update={"label": roles.label}).encode(table)}
        facts["block"] = (group_keys(table, self.keying) % np.uint64(BLOCKS)).astype(np.int16)
        if roles.weight:
            facts["weight"] = as_floats(table[roles.weight])
        if roles.query:
            facts["query"] = stable_keys(table, [roles.query], 0)
        if roles.time:
            facts["time"] = as_floats(table[roles.time])
        return pa.table(facts)


def beside(one: pa.Table, other: pa.Table) -> pa.Table:
    return pa.table([*one.columns, *other.columns], names=[*one.column_names, *other.column_names])


def with_whole_queries(store: Store, scored: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Regroup the rows on disk, so that those of a query are neighbours in one table."""
    with sql.spooled(store, scored) as file, sql.spilling(store) as connection:
        batches = connection.read_parquet(file).order("query").to_arrow_reader(_BATCH_ROWS)
        rest = batches.schema.empty_table()
        for batch in batches:
            table = pa.concat_tables([rest, pa.table(batch)])
            last = run_starts(vector(table["query"]))[-1]
            yield at_times_of_queries(table.slice(0, last))
            rest = table.slice(last)
        yield at_times_of_queries(rest)


def at_times_of_queries(scored: pa.Table) -> pa.Table:
    if not {"time", "query"} <= set(scored.column_names):
        return scored
    return scored.drop_columns("time").append_column("time", pa.array(row_times(scored, "time", "query")))
