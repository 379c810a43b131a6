"""Measure the held-out rows of each value, range or period of a column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.artifacts import Artifact, Store
from shardwise.components.distribution import even_ranges
from shardwise.components.evaluate.held_out import HeldOut, Rows
from shardwise.components.evaluate.measured import Measured
from shardwise.components.evaluate.measuring import Yardstick, in_spans_of_time, measure
from shardwise.components.tables import Vector, as_floats, as_text, read_table, run_starts, vector, whole
from shardwise.components.train.categories import slots_in
from shardwise.components.validate.commonest import Commonest
from shardwise.fingerprints import versioned
from shardwise.records import ColumnType, Record

_MOST_VALUES = 20
_RANGES = 5
_COUNTED_VALUES = 4_096
# Each period, with its seconds and the way to write it. A column takes the shortest of which it has few enough.
_PERIODS = {
    "hour": (3_600, "%Y-%m-%d %H:00"),
    "day": (86_400, "%Y-%m-%d"),
    "week": (7 * 86_400, "week of %Y-%m-%d"),
    "month": (31 * 86_400, "%Y-%m"),
    "year": (np.inf, "%Y"),
}

Values = Callable[[], Iterator[pa.Array]]
"""Reads a column's held-out rows, a shard at a time."""


class Segmented(Record):
    segments: dict[str, Measured]


class _Scheme(NamedTuple):
    names: list[str]
    places: Callable[[pa.Array], Vector]
    """Gives each value its name's place. The next place is for all other values, and the one after for none."""


@versioned(2)
def measure_segments(
    store: Store, held_out: Sequence[HeldOut], yardstick: Yardstick, column: str, kind: ColumnType
) -> Segmented:
    rows = Rows(store, held_out, yardstick.task, yardstick.definitions)
    is_by_time = bool(in_spans_of_time(rows).spans_from)

    def values() -> Iterator[pa.Array]:
        for _, scored in rows.shards():
            yield whole(read_table(store, scored.shard, [column], rows=_places(store, scored.scores))[column])

    scheme = _scheme(store, values, kind)
    places = [scheme.places(some).astype(np.int8) for some in values()]
    names = [*scheme.names, _unused("(other)", scheme.names), _unused("(missing)", scheme.names)]
    segments = {}
    for place, name in enumerate(names):
        if any(place in some for some in places):
            segment = replace(rows, segment=(places, place))
            segment = in_spans_of_time(segment) if is_by_time else segment
            measured = measure(segment, yardstick, seed=0)
            # Drawing its groups shows whether the model failed at its few times, but not how it would do at others.
            is_too_brief = is_by_time and not segment.spans_from
            intervals = {} if is_too_brief else measured.intervals
            segments[name] = measured.model_copy(update={"resampled": None, "intervals": intervals})
    return Segmented(segments=segments)


def _places(store: Store, scores: Artifact) -> Vector:
    """Return where in the shard each row has its value. A query stays whole, with its first row's."""
    table = read_table(store, scores)
    places = vector(table["place"])
    if "query" not in table.column_names:
        return places
    queries = vector(table["query"])
    firsts: Vector = places[run_starts(queries)][queries]
    return firsts


def _scheme(store: Store, values: Values, kind: ColumnType) -> _Scheme:
    if kind == "timestamp":
        return _periods(values)
    commonest = _commonest(values())
    if kind in ("text", "boolean"):
        return _by_value(commonest[:_MOST_VALUES])
    return _by_value(sorted(commonest, key=float)) if len(commonest) <= _MOST_VALUES else _ranges(store, values)


def _commonest(values: Iterator[pa.Array]) -> list[str]:
    counter = Commonest(_COUNTED_VALUES)
    for some in values:
        counter.add(as_text(some), np.arange(len(some)))
    commonest: list[str] = counter.values().to_pylist()
    return commonest


def _by_value(names: list[str]) -> _Scheme:
    known = pa.array(names, pa.string())
    return _Scheme(names, lambda some: slots_in(known, as_text(some), unknown=len(names), missing=len(names) + 1))


def _ranges(store: Store, values: Values) -> _Scheme:
    def known() -> Iterator[Vector]:
        return (some[~np.isnan(some)] for some in map(as_floats, values()))

    cuts = sorted(set(even_ranges(store, known(), _RANGES)[1:]))
    if not any((some > cuts[-1]).any() for some in known()):  # The highest value is common: give it a range.
        below = max(some[some < cuts[-1]].max(initial=-np.inf) for some in known())
        cuts = sorted({*cuts[:-1], below})
    ends = [f"{cut:.15g}" for cut in cuts]
    names = [f"up to {ends[0]}", *(f"over {low}, up to {high}" for low, high in pairwise(ends)), f"over {ends[-1]}"]

    def places(some: pa.Array) -> Vector:
        numbers = as_floats(some)
        return np.where(np.isnan(numbers), len(names) + 1, np.searchsorted(cuts, numbers))

    return _Scheme(names, places)


def _periods(values: Values) -> _Scheme:
    ends = [end for some in values() for end in as_floats(pa.array([pc.min(some), pc.max(some)])) if not np.isnan(end)]
    span = max(ends, default=0) - min(ends, default=0)
    unit = next(unit for unit, (seconds, _) in _PERIODS.items() if span < (_MOST_VALUES - 2) * seconds)

    def periods(times: pa.Array) -> pa.Array:
        starts = pc.floor_temporal(times, unit=unit).dictionary_encode()
        return pa.DictionaryArray.from_arrays(starts.indices, pc.strftime(starts.dictionary, _PERIODS[unit][1]))

    scheme = _by_value(sorted(_commonest(map(periods, values()))[:_MOST_VALUES]))
    return _Scheme(scheme.names, lambda some: scheme.places(periods(some)))


def _unused(name: str, names: Sequence[str]) -> str:
    return _unused(f"({name})", names) if name in names else name
