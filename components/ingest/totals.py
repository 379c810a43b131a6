"""Notice a row that only adds up the others, as a spreadsheet's does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import isclose, isfinite

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.tables import PROVENANCE, Vector, plain, read_table, vector
from shardwise.fingerprints import versioned
from shardwise.records import Record

_MOST_COLUMNS = 20
_STANDS_OUT = 4


class Sum(Record):
    """One numeric column of a part."""

    total: float
    count: int
    largest: float
    line_of_largest: int
    second_largest: float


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
        values = _finite_or_zero(table[name])
        place = int(values.argmax())
        second = max(values[:place].max(initial=0), values[place + 1 :].max(initial=0))
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(values.sum())
        if isfinite(total):
            sums[name] = Sum(
                total=total,
                count=len(values) - table[name].null_count,
                largest=values[place],
                line_of_largest=table["_line"][place].as_py(),
                second_largest=second,
            )
    return sums


def _finite_or_zero(column: pa.ChunkedArray) -> Vector:
    values = vector(column, 0).astype(np.float64)
    values[~np.isfinite(values)] = 0
    return values


def total_row(file: str, parts: Sequence[Mapping[str, Sum]]) -> TotalRow | None:
    """Given a file's parts, find the row that adds up half of its numeric columns or more."""
    names = dict.fromkeys(name for part in parts for name in part)
    lines = {name: _line_of_total([part[name] for part in parts if name in part]) for name in names}
    for line, count in Counter(filter(None, lines.values())).most_common(1):
        if 2 * count >= len(names):
            return TotalRow(file=file, line=line, columns=[name for name in names if lines[name] == line])
    return None


def _line_of_total(parts: Sequence[Sum]) -> int | None:
    top, *rest = sorted(parts, key=lambda part: -part.largest)
    if top.largest <= _STANDS_OUT * max([top.second_largest, *(part.largest for part in rest)]):
        return None
    others, count = sum(part.total for part in parts) - top.largest, sum(part.count for part in parts)
    without_a_row_of_means = others * (count - 2) / max(1, count - 1)
    is_total = any(isclose(top.largest, total, rel_tol=1e-3) for total in (others, without_a_row_of_means))
    return top.line_of_largest if is_total else None


@versioned(1)
def find_total_rows(store: Store, shards: Sequence[Artifact], rows: Sequence[TotalRow]) -> TotalRows:
    """Return those of the rows that are still in the shards."""
    lines, places = pa.array([row.line for row in rows]), set[tuple[str, int]]()
    for shard in shards:
        table = read_table(store, shard, ["_file", "_line"])
        found = plain(table.filter(pc.is_in(table["_line"], lines)))
        places.update(zip(*found.to_pydict().values(), strict=True))
    return TotalRows(rows=[row for row in rows if (row.file, row.line) in places])
