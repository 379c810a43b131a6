"""Make an Arrow table of whatever a program hands over: a frame, a table, or a list of mappings."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import pyarrow as pa

from shardwise.errors import UsageError


def is_pandas(data: Any) -> bool:
    return hasattr(data, "iloc")


def is_mappings(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def as_table(data: Any, needed: Collection[str]) -> pa.Table:
    try:
        if is_mappings(data):
            return _of_mappings(data, needed)
        return pa.table(_without_mixed_types(data, needed) if is_pandas(data) else data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        message = f"The data cannot be made an Arrow table, as a pandas or polars frame can: {error}"
        raise UsageError(message, "For one row, use predict_one." if isinstance(data, Mapping) else None) from None


def _of_mappings(rows: Sequence[Mapping[str, Any]], needed: Collection[str]) -> pa.Table:
    """As in JSON Lines, a key that only some rows have is missing in the others."""
    names = dict.fromkeys(name for row in rows for name in row) if rows else needed
    columns = {str(name): _as_column([row.get(name) for row in rows]) for name in names}
    return pa.table(columns or {"": pa.nulls(len(rows))})


def _as_column(given: Sequence[Any]) -> pa.Array:
    """Values of mixed types are read as a file's text would be. Arrow would bend them to the first one's."""
    values = [None if _is_missing(value) else value for value in given]
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) == 1 or all(kind is not bool and issubclass(kind, Real) for kind in kinds):
        with suppress(TypeError, ValueError, OverflowError, pa.ArrowException):
            return pa.array(values)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")  # pandas has those.


def _without_mixed_types(frame: Any, needed: Collection[str]) -> Any:
    """Arrow refuses a pandas column that mixes text with other types, as `read_excel` makes them."""
    from pandas.api.types import infer_dtype

    frame = frame.loc[:, [name in needed or kind != "object" for name, kind in frame.dtypes.items()]]
    mixed = [name for name, column in frame.items() if infer_dtype(column) in ("mixed", "mixed-integer")]
    mixed = [name for name in mixed if frame[name].map(type).eq(str).any()]  # Not those that hold mappings.
    return frame.assign(**{name: frame[name].map(str, na_action="ignore") for name in mixed})
