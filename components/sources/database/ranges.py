"""Cut the values of `partition_by` into ranges that stay as they are while rows come and go."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from math import floor, isfinite
from typing import Any
from urllib.parse import quote

from shardwise.records import Record

Bound = int | float | str

# A row's split is drawn from its file's name up to the first dot, so all ranges have that in common.
_STEM = "query"
_SECOND = timedelta(seconds=1)


class Range(Record):
    """The rows whose key is at least `low` and below `high`, or is NULL. Without a `key`, all rows."""

    key: str | None = None
    low: Bound | None = None
    high: Bound | None = None
    is_null: bool = False

    @property
    def name(self) -> str:
        """As `_file` shows it."""
        if self.key is None:
            return _STEM
        ends = [f"{word} {end}" for word, end in (("from", self.low), ("below", self.high)) if end is not None]
        which = "is null" if self.is_null else " ".join(ends) or "is not null"
        return f"{_STEM}.{self.key} {which}".replace("/", quote("/", safe=""))


def ranges_between(key: str, marks: Sequence[Any]) -> list[Range]:
    """`marks` are the keys of every so-manyth row, in the database's own order. The ranges hold every row once."""
    distinct = list(dict.fromkeys(map(_in_utc, marks)))
    bounds = [_as_bound(_roundest(before, mark)) for before, mark in pairwise(distinct)]
    ranges = [Range(key=key, low=low, high=high) for low, high in pairwise([None, *bounds, None])]
    return [*ranges, Range(key=key, is_null=True)]


def _in_utc(mark: Any) -> Any:
    """Python reckons with a zone's times as its clocks show them, and those go back an hour in autumn."""
    return mark.astimezone(UTC) if isinstance(mark, datetime) and mark.tzinfo else mark


def _roundest(before: Any, mark: Any) -> Any:
    """Return a value above `before` and up to `mark`, which seldom changes when both move a little."""
    if all(isinstance(each, datetime) for each in (before, mark)):
        epoch = datetime(1970, 1, 1, tzinfo=mark.tzinfo)
        return _in_steps(before, mark, epoch, _SECOND)
    if all(type(each) is date for each in (before, mark)):
        return _in_steps(before, mark, date.min, timedelta(days=1))
    if all(type(each) in (int, float, Decimal) and isfinite(each) for each in (before, mark)):
        return _roundest_integer(floor(before), floor(mark)) if floor(before) < floor(mark) else mark
    return mark


def _in_steps(before: Any, mark: Any, origin: Any, step: timedelta) -> Any:
    low, high = (before - origin) // step, (mark - origin) // step
    return origin + step * _roundest_integer(low, high) if low < high else mark


def _roundest_integer(low: int, high: int) -> int:
    """Of those above `low` and up to `high`, return the one that ends in the most binary zeros."""
    if low < 0 <= high:
        return 0
    zeros = (low ^ high).bit_length() - 1
    return high >> zeros << zeros


def _as_bound(value: Any) -> Bound:
    """A checkpoint keeps it as JSON. The database turns text back into the key's own type."""
    is_plain = type(value) is int or (type(value) is float and isfinite(value))
    return value if is_plain else str(value)
