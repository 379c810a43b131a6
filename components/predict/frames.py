"""Make an Arrow table of whatever a program hands over: a frame, a table, or a list of mappings."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, time, timedelta
from functools import partial
from numbers import Number, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.errors import UsageError

ReadColumn = Callable[[str, pa.Array], pa.Array]
"""Given a needed column's name and values of one type, return them as the model takes them."""

_TYPED = (Number, date, time, timedelta, np.bool_)
_INTEGER_BITS = 63


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def is_mappings(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def as_table(data: Any, needed: Collection[str], read: ReadColumn) -> pa.Table:
    try:
        if is_mappings(data):
            return _of_mappings(data, needed, read)
        return pa.table(_without_mixed_types(data, needed, read) if is_pandas(data) else data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        message = f"The data cannot be made an Arrow table, as a pandas or polars frame can: {error}"
        raise UsageError(message, "For one row, use predict_one." if isinstance(data, Mapping) else None) from None


def _of_mappings(rows: Sequence[Mapping[str, Any]], needed: Collection[str], read: ReadColumn) -> pa.Table:
    """As in JSON Lines, a key that only some rows have is missing in the others."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row) if rows else needed:
        values = [_for_arrow(row.get(name)) for row in rows]
        if len(_types_in(values)) > 1:
            columns[str(name)] = _by_type(values, partial(read, name)) if name in needed else _as_text(values)
        else:
            columns[str(name)] = _of_one_type(values)
    return pa.table(columns or {"": pa.nulls(len(rows))})


def _without_mixed_types(frame: Any, needed: Collection[str], read: ReadColumn) -> Any:
    """Arrow refuses a pandas column that mixes text with other types, as `read_excel` makes them."""
    from pandas.api.types import infer_dtype
    from pandas.arrays import ArrowExtensionArray

    frame = frame.loc[:, [name in needed or kind != "object" for name, kind in frame.dtypes.items()]]
    mixed = [name for name, column in frame.items() if infer_dtype(column) in ("mixed", "mixed-integer")]
    mixed = [name for name in mixed if frame[name].map(type).eq(str).any()]  # Not those that hold mappings.
    columns = {name: _by_type(list(map(_for_arrow, frame[name])), partial(read, name)) for name in mixed}
    return frame.assign(**{name: ArrowExtensionArray(column) for name, column in columns.items()})


def _by_type(given: Sequence[Any], read: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Read each type's values apart, so that none depends on its neighbours. Arrow would bend all to the first."""
    values = [value if value is None or isinstance(value, _TYPED) else str(value) for value in given]
    apart = ([value if type(value) is kind else None for value in values] for kind in _types_in(values))
    return pc.coalesce(*(read(_of_one_type(each)) for each in apart))


def _of_one_type(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        return _as_text(values)


def _as_text(values: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _types_in(values: Sequence[Any]) -> list[type]:
    return list(dict.fromkeys(type(value) for value in values if value is not None))


def _for_arrow(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > _INTEGER_BITS:
        return str(value)
    return None if _is_missing(value) else value


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")  # pandas has those.
