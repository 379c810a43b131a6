"""Look at the splits as they were written: count groups and overlaps, and compare the splits' rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components import sql
from shardwise.components.split.assign import TEST, TRAIN, VALID
from shardwise.components.tables import TEXT, Vector, as_floats, codes_of, read_table, vector, whole
from shardwise.components.validate.checks import CONTENT, POSITION, random_rows
from shardwise.errors import listing
from shardwise.fingerprints import versioned
from shardwise.records import SPLITS, Finding, Record

_DRIFT = 0.5
_DUPLICATES = 0.02
_ENOUGH_ROWS = 200


class Proof(Record):
    groups: tuple[int, ...]
    """In each split, or each fold."""
    overlapping: int
    """Groups that are in more than one."""


class Compared(Record):
    findings: list[Finding]


@versioned(1)
def count_groups(store: Store, assignments: Sequence[Artifact]) -> Proof:
    statement = f"""SELECT splits, count(*) FROM (
        SELECT bit_or(1 << split) AS splits FROM read_parquet($files) WHERE split <= {TEST} GROUP BY key
    ) GROUP BY ALL"""
    with sql.spilling(store) as connection:
        counts = connection.execute(statement, {"files": sql.paths(store, assignments)}).fetchall()
    return Proof(
        groups=tuple(sum(count for splits, count in counts if splits >> code & 1) for code in (TRAIN, VALID, TEST)),
        overlapping=sum(count for splits, count in counts if splits.bit_count() > 1),
    )


@versioned(1)
def compare_splits(
    store: Store, samples: Sequence[Artifact], assignments: Sequence[Artifact], columns: Sequence[str]
) -> Compared:
    tables = []
    for sample, assignment in zip(samples, assignments, strict=True):
        rows = read_table(store, sample)
        placed = read_table(store, assignment, ["split"], rows=vector(rows[POSITION]))
        tables.append(rows.append_column("_split", placed["split"]))
    rows = pa.concat_tables(tables)
    splits = vector(rows["_split"])
    held_out = TEST if (splits == TEST).any() else VALID
    return Compared(findings=[*_duplicates(rows, held_out), *_drift(random_rows(rows), held_out, columns)])


def _duplicates(sample: pa.Table, held_out: int) -> Iterator[Finding]:
    rows = sample.select([CONTENT, "_split"]).drop_null()
    contents, splits = vector(rows[CONTENT]), vector(rows["_split"])
    copied = np.isin(contents[splits == held_out], contents[splits == TRAIN])
    if copied.sum() >= max(5, _DUPLICATES * len(copied)):
        message = (
            f"About {copied.mean():.0%} of the {SPLITS[held_out]} rows are copies of a training row, which flatters "
            "the metrics. Remove the copies, or set columns.group to the columns that identify a row."
        )
        yield Finding(code="duplicates", message=message)


def _drift(sample: pa.Table, held_out: int, columns: Sequence[str]) -> Iterator[Finding]:
    splits = vector(sample["_split"])
    sides = [splits == TRAIN, splits == held_out]
    if min(side.sum() for side in sides) < _ENOUGH_ROWS:
        return
    indices = {name: _stability_index(whole(sample[name]), sides) for name in columns}
    if drifting := sorted((name for name in columns if indices[name] >= _DRIFT), key=lambda name: -indices[name]):
        shown = listing(f"{name!r} ({indices[name]:.1f})" for name in drifting)
        message = (
            f"The {SPLITS[held_out]} rows are unlike the training rows in {shown}, by population stability index. "
            "That is to be expected across time or with few groups. Otherwise check the sources, or ignore the columns."
        )
        yield Finding(code="drift", column=drifting[0], message=message)


def _stability_index(column: pa.Array, sides: Sequence[Vector]) -> float:
    if column.type == TEXT:
        codes = codes_of(column)
        ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        bins = np.minimum(ranks[codes], 10)
    else:
        values = as_floats(column)
        present = np.sort(values[~np.isnan(values)])
        edges = present[np.arange(1, 10) * len(present) // 10] if len(present) else present
        bins = np.where(np.isnan(values), 10, np.searchsorted(edges, values))
    one, other = ((np.bincount(bins[side], minlength=11) + 0.5) / (side.sum() + 5.5) for side in sides)
    return float(((one - other) * np.log(one / other)).sum())
