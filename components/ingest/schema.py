"""Settle each column's type, and each file's notation, from what all the parts saw.

Only sums over parts are used, so the outcome is the same wherever the parts were cut.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from shardwise.components.ingest.looks import NUMBERS, Look, lossless_type
from shardwise.components.ingest.notation import Notation
from shardwise.components.ingest.part import Reading, Seen, looks_in
from shardwise.errors import ShardwiseError
from shardwise.records import ColumnType

# A column in which this share of the values is of one type has that type, and the rest are bad rows.
MOSTLY = 0.95
# A spelling that is this rare among plain numbers, or stands alone, may be a slip of the hand.
_STRAY_SHARE = 0.001

_TELLING_NUMBERS = (Look.DECIMAL_COMMA, Look.POINT_GROUPS, Look.COMMA_GROUPS)
REGIONAL_NUMBERS = (*_TELLING_NUMBERS, Look.EITHER_COMMA)
REGIONAL_DATES = (Look.DAY_FIRST, Look.MONTH_FIRST, Look.EITHER_DATE)

Tally = dict[str, Counter[Look]]


def tally(parts: Iterable[Mapping[str, Seen]]) -> Tally:
    totals: Tally = defaultdict(Counter)
    for columns in parts:
        for name, seen in columns.items():
            totals[name].update(looks_in(seen))
    return dict(totals)


def settle_types(totals: Tally, declared: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    return {name: declared.get(name) or _settle_type(looks) for name, looks in totals.items()}


def conflicts(columns: Mapping[str, Seen], types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """Return the settled types that this part's values cannot be cast to, so that it must be read again."""

    def can_cast(seen: Seen, settled: ColumnType) -> bool:
        if seen.type is None:
            return settled != "text" or Look.MARKER not in seen.looks
        return seen.type == settled or (seen.type, settled) == ("integer", "float")

    return {name: types[name] for name, seen in columns.items() if name in types and not can_cast(seen, types[name])}


def settle_notations(
    files: Mapping[str, Tally], reading: Reading, assumed: Notation | None = None
) -> dict[str, Notation]:
    """Return the notation of each file that needs another than the declared one. `assumed` breaks ties."""
    totals: Tally = defaultdict(Counter)
    for columns in files.values():
        for name, looks in columns.items():
            totals[name].update(looks)
    numeric, dates = [], []
    for name, looks in totals.items():
        declared = reading.types.get(name)
        if declared in ("integer", "float") or (not declared and _mostly(looks, NUMBERS + REGIONAL_NUMBERS)):
            numeric.append(name)
        if declared == "timestamp" or (not declared and _mostly(looks, (Look.TIMESTAMP, *REGIONAL_DATES))):
            dates.append(name)
    given, assumed = reading.notation, assumed or Notation()
    day_first = None if given.timestamp_format else _day_first({name: totals[name] for name in dates}, assumed)
    numbers = {file: {name: columns[name] for name in numeric if name in columns} for file, columns in files.items()}
    marks = {} if given.decimal or given.thousands else {file: _marks(file, numbers[file], assumed) for file in files}
    # A file of nothing but 8.000 and 7.500 gives no sign by itself, but files beside it may.
    commas = [each for each in (*marks.values(), dict(assumed)) if each.get("decimal") == ","]
    for file in [file for file in marks if commas and not marks[file]]:
        marks[file] = _marks_like(file, numbers[file], any(each["thousands"] == "." for each in commas))
    notations = {}
    for file, columns in files.items():
        changes = marks.get(file, {})
        if day_first is not None and any(
            columns[name][look] for name in columns.keys() & dates for look in REGIONAL_DATES
        ):
            changes["day_first"] = day_first
        if changes:
            notations[file] = given.model_copy(update=changes)
    return notations


def settled_by_strays(columns: Tally, notation: Notation) -> list[str]:
    """Return a file's columns that read otherwise with decimal commas, if only a few of its values told of those."""
    telling = _telling_columns(columns).values()
    if notation.decimal != "," or not telling or not all(_are_rare(looks, _TELLING_NUMBERS) for looks in telling):
        return []
    doubtful = (Look.EITHER_COMMA, Look.EITHER_POINT) if notation.thousands == "." else (Look.EITHER_COMMA,)
    return [name for name, looks in columns.items() if any(looks[look] for look in doubtful)]


def _settle_type(looks: Counter[Look]) -> ColumnType:
    for family in (NUMBERS, (Look.TIMESTAMP,), (Look.BOOLEAN,)):
        if _mostly(looks, family):
            looks = Counter({look: looks[look] for look in family})
    return lossless_type(looks) or "float"


def _mostly(looks: Counter[Look], family: Iterable[Look]) -> bool:
    present = looks.total() - looks[Look.MARKER]
    return sum(looks[look] for look in family) >= MOSTLY * present > 0


def _marks(file: str, columns: Tally, assumed: Notation) -> dict[str, object]:
    # Among numbers with a decimal point, a rare 1,5 is a bad row, not a notation.
    regional = {name: looks for name, looks in columns.items() if not (_has_points(looks) and _mostly(looks, NUMBERS))}
    where = {look: name for name, looks in regional.items() for look in REGIONAL_NUMBERS if looks[look]}
    if not where:
        return {}
    pointed = next((name for name, looks in columns.items() if _has_points(looks)), None)
    comma_is_decimal = Look.DECIMAL_COMMA in where or Look.POINT_GROUPS in where
    swayed = _swayed_by_strays(columns)
    if comma_is_decimal:
        points_are_explained = Look.POINT_GROUPS in where or not pointed
        if points_are_explained and Look.COMMA_GROUPS not in where and not swayed:
            return {"decimal": ",", "thousands": "." if Look.POINT_GROUPS in where else None}
    elif pointed or (Look.COMMA_GROUPS in where and not swayed):
        return {"decimal": ".", "thousands": ","}
    if assumed.decimal or assumed.thousands:
        return {"decimal": assumed.decimal, "thousands": assumed.thousands}
    if swayed:
        stray = next(where[look] for look in _TELLING_NUMBERS if look in where)
        raise _ambiguous_numbers(file, swayed, f"a stray value in {stray!r} would decide what their marks mean")
    name = next(iter(where.values()))
    doubt = "1,234 may be a thousand or just over one"
    if comma_is_decimal:
        doubt = f"it has decimal commas, while {pointed or where[Look.COMMA_GROUPS]!r} has points"
    raise _ambiguous_numbers(file, name, doubt)


def _swayed_by_strays(columns: Tally) -> str | None:
    """Return a column whose values depend on the notation, if only stray values in other columns tell of one."""
    telling = _telling_columns(columns)
    if not telling or not all(map(_has_only_strays, telling.values())):
        return None
    others = {name: looks for name, looks in columns.items() if name not in telling}
    return next((name for name, looks in others.items() if _has_points(looks) or looks[Look.EITHER_COMMA]), None)


def _telling_columns(columns: Tally) -> Tally:
    return {name: looks for name, looks in columns.items() if any(looks[look] for look in _TELLING_NUMBERS)}


def _has_only_strays(looks: Counter[Look]) -> bool:
    return _mostly(looks, NUMBERS) and _are_rare(looks, REGIONAL_NUMBERS)


def _are_rare(looks: Counter[Look], family: Iterable[Look]) -> bool:
    count, values = sum(looks[look] for look in family), looks.total()
    return count <= max(1, _STRAY_SHARE * values) and count <= (1 - MOSTLY) * values


def _marks_like(file: str, columns: Tally, others_group_with_points: bool) -> dict[str, object]:
    doubtful = [name for name, looks in columns.items() if looks[Look.EITHER_POINT]]
    if not doubtful or any(looks[Look.FLOAT] for looks in columns.values()):
        return {}
    if not others_group_with_points:
        raise _ambiguous_numbers(file, doubtful[0], "other files have decimal commas, so 1.234 may be a thousand")
    return {"decimal": ",", "thousands": "."}


def _has_points(looks: Counter[Look]) -> bool:
    return bool(looks[Look.FLOAT] or looks[Look.EITHER_POINT])


def _ambiguous_numbers(file: str, name: str, doubt: str) -> ShardwiseError:
    hint = "Set ingest.decimal or ingest.thousands. If these are no numbers, train with ingest.types naming them text."
    return ShardwiseError(f"{file}: the numbers in {name!r} are ambiguous: {doubt}.", hint, kind="ambiguous")


def _day_first(columns: Tally, assumed: Notation) -> bool | None:
    where = {look: name for name, looks in columns.items() for look in REGIONAL_DATES if looks[look]}
    if not where:
        return None
    if assumed.day_first is not None:
        return assumed.day_first  # Or one row's date would depend on which others are scored with it.
    if (Look.DAY_FIRST in where) != (Look.MONTH_FIRST in where):
        return Look.DAY_FIRST in where
    name = next(iter(where.values()))
    doubt = "some have the day first and some the month" if Look.DAY_FIRST in where else "day or month may come first"
    hint = (
        "Set ingest.timestamp_format, such as '%d/%m/%Y' or '%m/%d/%Y', "
        f"or keep the column as it is with `ingest.types: {{{name}: text}}`."
    )
    raise ShardwiseError(f"The dates in {name!r} are ambiguous: {doubt}.", hint, kind="ambiguous")
