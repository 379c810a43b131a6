"""Make an Arrow table of whatever a program hands over: a frame, a table, or a list of mappings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from numbers import Number, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.tables import Schema
from shardwise.errors import UsageError
from shardwise.records import ColumnType

ReadColumn = Callable[[str, pa.Array], pa.Array]
"""Given a needed column's name and values of one type, return them as the model takes them."""

# By a column's type in training, the values that might be misread as text: 2134 for 02134, or 1.234 beside "1,5".
_READ_APART: dict[ColumnType, tuple[type, ...]] = {
    "text": (Number, np.bool_, date),
    "integer": (Number,),
    "float": (Number,),
    "timestamp": (date,),
    "boolean": (),
}
_MOST_ARROW_BITS = 63


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def is_mappings(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def as_table(data: Any, needed: Schema, read: ReadColumn) -> pa.Table:
    try:
        if is_mappings(data):
            return _of_mappings(data, needed, read)
        return _of_frame(data, needed, read) if is_pandas(data) else pa.table(data)
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        message = f"The data cannot be made an Arrow table, as a pandas or polars frame can: {error}"
        raise UsageError(message, "For one row, use predict_one." if isinstance(data, Mapping) else None) from None


def _of_mappings(rows: Sequence[Mapping[str, Any]], needed: Schema, read: ReadColumn) -> pa.Table:
    by_name = list(_values_by_name(rows)) if rows else [(name, []) for name in needed]
    if not by_name:
        return pa.table({"": pa.nulls(len(rows))})
    columns = [_as_column(name, values, needed, read) for name, values in by_name]
    return pa.table(columns, names=[name for name, _ in by_name])


def _values_by_name(rows: Sequence[Mapping[str, Any]], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """As in JSON Lines, nested keys get dotted names, and a key that only some rows have is missing in the others."""
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        types = _types_in(values)
        nested = [kind for kind in types if issubclass(kind, Mapping)]
        if nested:
            inner = [value if isinstance(value, Mapping) else {} for value in values]
            yield from _values_by_name(inner, f"{prefix}{key}.")
        if not nested or nested != types:
            yield f"{prefix}{key}", values


def _of_frame(frame: Any, needed: Schema, read: ReadColumn) -> pa.Table:
    table = pa.table(_without_mixed_types(frame, needed, read))
    for name, values in _nested_in(frame, needed.keys() - set(table.column_names)):
        column = _as_column(name, values, needed, read)
        table = table.append_column(name, column) if table.num_columns else pa.table({name: column})
    return table


def _nested_in(frame: Any, names: Collection[str]) -> Iterator[tuple[str, list[Any]]]:
    """Find dotted names in the columns of mappings, which `read_json` makes of nested keys."""
    for outer, column in frame.items():
        inner = [name for name in names if name.startswith(f"{outer}.")]
        if inner and column.dtype == object:
            found = dict(_values_by_name([{outer: value} for value in column]))
            yield from ((name, found.get(name, [])) for name in inner if name in found or frame.empty)


def _without_mixed_types(frame: Any, needed: Schema, read: ReadColumn) -> Any:
    """Give each column one type. `read_excel` mixes them, and Arrow would refuse that or bend all to the first."""
    from pandas.arrays import ArrowExtensionArray

    frame = frame.loc[:, [name in needed or kind != "object" for name, kind in frame.dtypes.items()]]
    mixed = [name for name, column in frame.items() if _is_mixed(column)]
    return frame.assign(**{name: ArrowExtensionArray(_as_column(name, frame[name], needed, read)) for name in mixed})


def _is_mixed(column: Any) -> bool:
    """Most columns of objects are all text, which pandas tells in a tenth of the time."""
    from pandas.api.types import infer_dtype

    if column.dtype != object or infer_dtype(column) == "string":
        return False
    return len(_types_in(column.dropna())) > 1


def _as_column(name: str, given: Iterable[Any], needed: Schema, read: ReadColumn) -> pa.Array:
    values = list(map(_for_arrow, given))
    types = _types_in(values)
    if len(types) == 1 or all(kind is not bool and issubclass(kind, Real) for kind in types):
        return _typed_if_possible(values)
    read_apart = [kind for kind in types if name in needed and issubclass(kind, _READ_APART[needed[name]])]
    text = _as_text([None if type(value) in read_apart else value for value in values])
    if not read_apart:
        return text
    typed = [_typed_if_possible([value if type(value) is kind else None for value in values]) for kind in read_apart]
    return pc.coalesce(*(read(name, each) for each in (text, *typed)))


def _typed_if_possible(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        return _as_text(values)


def _as_text(values: Sequence[Any]) -> pa.Array:
    return pa.array(list(map(_spelled, values)), pa.string())


def _types_in(values: Iterable[Any]) -> list[type]:
    return [kind for kind in dict.fromkeys(map(type, values)) if kind is not type(None)]


def _spelled(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str) else str(value)  # `str` would give an enum's name.


def _for_arrow(value: Any) -> Any:
    """An integer that is too long for Arrow would make text of all its neighbours."""
    if isinstance(value, int) and value.bit_length() > _MOST_ARROW_BITS:
        return str(value)
    return None if _is_missing(value) else value


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")  # pandas has those.
