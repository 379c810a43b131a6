"""Go through more values than memory holds, in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Store
from shardwise.components import sql
from shardwise.components.tables import Vector, vector

_BATCH_VALUES = 1 << 18


class Tally(NamedTuple):
    """Some distinct values, in order. The other fields have a row for each kind of amount."""

    values: Vector
    amounts: Vector
    so_far: Vector
    """With those of all earlier values."""
    totals: Vector


def in_order(store: Store, columns: Iterator[Sequence[Vector]], *, falling: bool = False) -> Iterator[Tally]:
    """Sum amounts by value. Each item is some rows' values, and then their amounts. There must be one item."""
    tables = (pa.table({f"c{place}": column for place, column in enumerate(each)}) for each in columns)
    with sql.spooled(store, tables) as file, sql.spilling(store) as connection:
        rows, sums = f"read_parquet({sql.literal(file)})", "fsum(COLUMNS(* EXCLUDE (c0)))"
        direction = "DESC" if falling else "ASC"
        totals = np.array(connection.execute(f"SELECT {sums} FROM {rows}").fetchall(), float).T
        ordered = connection.sql(f"SELECT c0, {sums} FROM {rows} GROUP BY c0 ORDER BY c0 {direction}")
        before = np.zeros_like(totals)
        for batch in ordered.to_arrow_reader(_BATCH_VALUES):
            values, *amounts = map(vector, batch.columns)
            so_far = before + np.cumsum(amounts, axis=1)
            yield Tally(values, np.array(amounts), so_far, totals)
            before = so_far[:, -1:]


def quantiles(store: Store, weighted: Iterator[Sequence[Vector]], levels: Sequence[float]) -> list[float]:
    """Return, for each rising level below 1, the first value that brings the weight to more than that share."""
    found: list[float] = []
    for tally in in_order(store, weighted):
        # A level that the values meet exactly is not to be missed by a rounding error.
        wanted = np.array(levels[len(found) :]) * tally.totals[0] * (1 + 1e-12)
        places = np.searchsorted(tally.so_far[0], wanted, side="right")
        found += tally.values[places[places < len(tally.values)]].tolist()
    return found


def even_ranges(store: Store, values: Iterator[Vector], count: int) -> list[float]:
    """Return where each of that many ranges of about as many rows begins. Equal values can make some begin alike."""
    weighted = ((some, np.ones(len(some))) for some in values)
    return quantiles(store, weighted, [place / count for place in range(count)])
