"""Notice a last row that only adds up the others, as a spreadsheet's does."""

from collections.abc import Sequence
from math import isclose, isfinite

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.tables import PROVENANCE, plain, read_table
from shardwise.fingerprints import versioned
from shardwise.records import Record

_MOST_COLUMNS = 20


class Sum(Record):
    """One numeric column of a part."""

    total: float
    largest_before_last: float
    last: float | None


class TotalRow(Record):
    file: str
    line: int
    columns: list[str]


class TotalRows(Record):
    rows: list[TotalRow]


def sums_of(table: pa.Table) -> dict[str, Sum]:
    if not len(table):
        return {}
    numeric = [field.name for field in table.schema if field.type in (pa.int64(), pa.float64())]
    sums = {}
    for name in [name for name in numeric if name not in PROVENANCE][:_MOST_COLUMNS]:
        values = table[name].cast(pa.float64(), safe=False)
        total, largest = pc.sum(values).as_py() or 0, pc.max(values.slice(0, len(values) - 1)).as_py() or 0
        if isfinite(total):
            sums[name] = Sum(total=total, largest_before_last=largest, last=values[-1].as_py())
    return sums


def totalled_columns(parts: Sequence[dict[str, Sum]]) -> list[str]:
    """Given a file's parts, return the columns that its last row adds up, if that is half of its numbers or more."""
    *earlier, final = parts
    ends = {name: column.last for name, column in final.items() if column.last}
    totalled = []
    for name, last in ends.items():
        before = [part[name] for part in earlier if name in part]
        others = sum(column.total for column in (*before, final[name])) - last
        largest = max([final[name].largest_before_last, *(max(c.largest_before_last, c.last or 0) for c in before)])
        if isclose(others, last, rel_tol=1e-3) and abs(last) > 2 * largest:
            totalled.append(name)
    return totalled if 2 * len(totalled) >= len(ends) else []


@versioned(1)
def find_total_rows(store: Store, shards: Sequence[Artifact], rows: Sequence[TotalRow]) -> TotalRows:
    """Return those of the rows that are still in the shards."""
    lines, places = pa.array([row.line for row in rows]), set[tuple[str, int]]()
    for shard in shards:
        table = read_table(store, shard, ["_file", "_line"])
        found = plain(table.filter(pc.is_in(table["_line"], lines)))
        places.update(zip(*found.to_pydict().values(), strict=True))
    return TotalRows(rows=[row for row in rows if (row.file, row.line) in places])
