"""Column profiles, merged from small summaries of each shard."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil, floor
from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.components.hashing import quick_hashes
from shardwise.components.tables import TEXT, Schema, Vector, as_floats, counts_of, per_row, run_starts, vector, whole
from shardwise.records import ColumnType, Record

QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)

_SKETCH_SIZE = 2048  # The smallest hashes: exact up to this many values, and about 2% off beyond.
_POINTS = 256
_TOP = 64
_BARS = 30
_EXACT_HALVES = 2**51  # Below this, a float holds the point between two integers.
_SHOWN_CHARACTERS = 200


class Profile(Record):
    name: str
    type: ColumnType
    rows: int
    missing: int
    distinct: int
    commonest: list[tuple[str, int]]
    minimum: float | None = None
    """Times are given as seconds since 1970."""
    maximum: float | None = None
    quantiles: list[float] = []
    bar_edges: list[float] = []
    bars: list[int] = []

    @property
    def density(self) -> float:
        """The share of rows that hold neither the commonest value nor, if that is commoner, none."""
        return 1 - max([self.missing, *(count for _, count in self.commonest)]) / max(1, self.rows)


class Profiles(Record):
    columns: list[Profile]


def summarize(name: str, column: pa.ChunkedArray) -> tuple[dict[str, Any], Vector]:
    """Return a mergeable summary of the column, and a hash of each row's value."""
    array = whole(column)
    points = weights = np.empty(0)
    if array.type == TEXT:
        values, counts = array.dictionary, counts_of(array)
        hashes = quick_hashes(values)
        row_hashes, hashes = per_row(array, hashes, 0), hashes[counts > 0]
    else:
        row_hashes, present = quick_hashes(array), array.drop_null()
        ordered = np.sort(vector(present))
        ordered = ordered[ordered == ordered]
        starts = run_starts(ordered)
        values, counts = pa.array(ordered[starts], array.type), np.diff(starts, append=len(ordered))
        hashes, numbers = quick_hashes(values), as_floats(values)
        points, weights = _condense(numbers[np.isfinite(numbers)], counts[np.isfinite(numbers)])
    top = largest(counts, _TOP)
    summary = {
        "name": name,
        "rows": len(array),
        "missing": len(array) - int(counts.sum()),
        "hashes": np.partition(hashes, _SKETCH_SIZE)[:_SKETCH_SIZE] if len(hashes) > _SKETCH_SIZE else hashes,
        "values": [text[:_SHOWN_CHARACTERS] for text in values.take(top).cast(pa.string()).to_pylist()],
        "counts": counts[top],
        "points": points,
        "weights": weights,
    }
    return summary, row_hashes


def summaries_table(summaries: Sequence[dict[str, Any]]) -> pa.Table:
    lists = {"hashes": pa.uint64(), "values": pa.string(), "counts": pa.int64()}
    lists |= {"points": pa.float64(), "weights": pa.float64()}
    fields = {"name": pa.string(), "rows": pa.int64(), "missing": pa.int64()}
    return pa.Table.from_pylist(summaries, pa.schema(fields | {name: pa.list_(kind) for name, kind in lists.items()}))


def merge_summaries(tables: Iterable[pa.Table], schema: Schema) -> list[Profile]:
    merged = {name: _Merged() for name in schema}
    for table in tables:
        for summary in whole(table.to_struct_array()):
            merged[summary["name"].as_py()].add(summary)
    return [merged[name].profile(name, kind) for name, kind in schema.items()]


def largest(counts: Vector, most: int) -> Vector:
    """Return the places of the largest counts above zero, in no order. Among equals, the first are taken."""
    floor = max(1, np.partition(counts, -most)[-most]) if len(counts) > most else 1
    above = np.flatnonzero(counts > floor)
    return np.append(above, np.flatnonzero(counts == floor)[: most - len(above)])


@dataclass
class _Merged:
    rows: int = 0
    missing: int = 0
    hashes: Vector = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Counter[str] = field(default_factory=Counter)
    points: Vector = field(default_factory=lambda: np.empty(0))
    weights: Vector = field(default_factory=lambda: np.empty(0))

    def add(self, summary: pa.StructScalar) -> None:
        self.rows += summary["rows"].as_py()
        self.missing += summary["missing"].as_py()
        hashes = np.sort(np.append(self.hashes, vector(summary["hashes"].values)))
        self.hashes = hashes[run_starts(hashes)[:_SKETCH_SIZE]]
        self.counts.update(dict(zip(summary["values"].as_py(), summary["counts"].as_py(), strict=True)))
        if len(self.counts) > 16 * _TOP:
            self.counts = Counter(dict(self.counts.most_common(8 * _TOP)))
        points, slots = np.unique(np.append(self.points, vector(summary["points"].values)), return_inverse=True)
        weights = np.bincount(slots, np.append(self.weights, vector(summary["weights"].values)))
        self.points, self.weights = _condense(points, weights, 8 * _POINTS)

    @np.errstate(over="ignore")  # Some tables write the largest float for "no limit".
    def profile(self, name: str, kind: ColumnType) -> Profile:
        distinct = len(self.hashes)
        if distinct == _SKETCH_SIZE:
            distinct = min(self.rows - self.missing, round((_SKETCH_SIZE - 1) * 2.0**64 / float(self.hashes[-1])))
        profile = Profile(
            name=name,
            type=kind,
            rows=self.rows,
            missing=self.missing,
            distinct=distinct,
            commonest=self.counts.most_common(10),
        )
        if not len(self.points):
            return profile
        quantiles = np.quantile(self.points, QUANTILES, weights=self.weights, method="inverted_cdf")
        # The bars reach a little beyond the bulk of the values; the outermost ones take in any long tail.
        reach = (quantiles[-1] / 4 - quantiles[0] / 4) or np.inf
        low, high = max(self.points[0], quantiles[0] - reach), min(self.points[-1], quantiles[-1] + reach)
        edges = _bar_edges(low, high, kind)
        bars, _ = np.histogram(self.points.clip(edges[0], edges[-1]), edges, weights=self.weights)
        shape = {"quantiles": quantiles.tolist(), "bar_edges": edges.tolist(), "bars": bars.astype(int).tolist()}
        return profile.model_copy(update=shape | {"minimum": float(self.points[0]), "maximum": float(self.points[-1])})


def _bar_edges(low: float, high: float, kind: ColumnType) -> Vector:
    """Bars of integers each span the same number of them, or an even column would look jagged."""
    if low == high:
        return np.array([low, high])
    if kind == "integer" and max(-low, high) < _EXACT_HALVES:
        first, count = ceil(low), floor(high) - ceil(low) + 1
        width = ceil(count / _BARS)
        return first - 0.5 + width * np.arange(ceil(count / width) + 1)
    return np.unique(low * np.linspace(1, 0, _BARS + 1) + high * np.linspace(0, 1, _BARS + 1))


def _condense(points: Vector, weights: Vector, most: int = _POINTS) -> tuple[Vector, Vector]:
    """Stand in for sorted, weighted points with a few that keep the ends and the quantiles."""
    if len(points) <= most:
        return points, weights.astype(np.float64)
    total = np.cumsum(weights, dtype=np.float64)
    kept = np.unique(np.append(np.searchsorted(total, np.linspace(0, total[-1], most)), len(points) - 1))
    return points[kept], np.diff(total[kept], prepend=0)
