"""Notice text that is nearly numbers or dates, or is padded, and offer a setting that was seen to read it."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql
from shardwise.components.ingest.schema import MOSTLY
from shardwise.components.tables import Vector, matches, vector, whole
from shardwise.errors import as_setting
from shardwise.records import Finding

_ROWS = 2_000
_NUMBER = r"[(+\-\x{2212}]?\p{Sc}?[\p{Nd}\p{Zs}.,'\x{ff0e}]*\p{Nd}(?:[eE][+-]?\d+)?\p{Zs}?"
_LOOKS_NUMERIC = rf"^{_NUMBER}[%\p{{Sc}})-]?$"
_HAS_UNIT = rf"^{_NUMBER}(?P<unit>\pL[\pL/]{{0,4}})$"
_MAY_BE_NUMERIC = rf"^{_NUMBER}\D{{0,6}}$"  # It fits all that those two do, and is far quicker than any with \pL.
_VERSION = r"\d\.\d\d?\.\d"
_HAS_DECIMAL_COMMA = r",\d{1,2}\D*$|,\d{4}|\.\d{3},"
# Beside other values, fewer numbers than this are taken for bands, as in 1, 2-10, 11-100.
_FEW_NUMBERS = 10

_LOOKS_LIKE_A_DATE = r"^(?:\d{1,4}[-/](?:\d\d?|\D{3})[-/]\d\d|\d\d\.\d\d\.\d\d|\d{4}-\d\d$|\d\d? \D{3} \d\d)"
_DAYS = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%m-%d-%y", "%d-%m-%y", "%d-%b-%y", "%d %b %y")
_TIMES = ("", " %H:%M", " %X", " %I:%M %p", " %I:%M:%S %p")
_DATE_FORMATS = [
    *(day + time for day in (*_DAYS, *(day.replace("%y", "%Y") for day in _DAYS)) for time in _TIMES),
    "%y/%m/%d",
    "%y-%m-%d",
    "%Y-%m",
]
_SERIAL = r"^[2-6]\d{4}(?:\.\d+)?$"  # Spreadsheets count days from 1900. These are 1954 to 2091.


def mistyped(name: str, column: pa.ChunkedArray) -> Finding | None:
    """`column` is a random sample of a text feature."""
    values = _some_values(column)
    return (_as_dates(name, values) or _as_numbers(name, values)) if len(values) else None


def padded(name: str, column: pa.ChunkedArray) -> Finding | None:
    """Text that comes typed, as in Parquet, keeps the outer spaces and the blanks that it would lose in a CSV."""
    values = _some_values(column)
    return _with_blanks(name, values) or _with_outer_spaces(name, values)


def _with_blanks(name: str, values: pa.Array) -> Finding | None:
    if not matches(values, "^ *$").any():
        return None
    emptying = as_setting("transform.derive", {name: f"nullif(trim({sql.identifier(name)}), '')"})
    message = (
        f"{name!r} has blank texts, which the model learns as a category. In a CSV or a workbook they are missing, "
        f"so the same rows would get other predictions from there. Set {emptying}."
    )
    return Finding(code="padded_text", column=name, message=message)


def _with_outer_spaces(name: str, values: pa.Array) -> Finding | None:
    with_spaces = values.filter(pc.not_equal(values, pc.utf8_trim(values, " ")))
    if not len(with_spaces):
        return None
    example = _commonest(with_spaces)
    trimming = as_setting("transform.derive", {name: f"trim({sql.identifier(name)})"})
    message = (
        f"{name!r} has values with outer spaces, such as {example!r}, which is not {example.strip()!r} "
        f"to a condition or to the model. Set {trimming}."
    )
    return Finding(code="padded_text", column=name, message=message)


def _some_values(column: pa.ChunkedArray) -> pa.Array:
    return column.drop_null().slice(0, _ROWS).combine_chunks().cast(pa.string())


def _as_numbers(name: str, values: pa.Array) -> Finding | None:
    if matches(values, _MAY_BE_NUMERIC).mean() < 0.5:
        return None
    unit = _usual_unit(values)
    bare = pc.replace_substring_regex(values, f"{unit}$", "") if unit else values
    is_numeric = matches(bare, _LOOKS_NUMERIC) & ~matches(bare, _VERSION)
    numbers, strays = values.filter(is_numeric), values.filter(~is_numeric)
    is_bands = (len(strays) or unit) and len(numbers.unique()) < _FEW_NUMBERS
    if is_numeric.mean() < 0.5 or is_bands:
        return None
    but = f" (but see {_commonest(strays)!r})" if len(strays) else ""
    fact = f"{name!r} is read as text, though {is_numeric.mean():.0%} of it looks like numbers{but}."
    expression = _number_expression(name, unit, bare.filter(is_numeric))
    converted = _evaluate(expression, name, numbers)
    if converted.null_count or _mixes_units(values):
        fix = "To make it a number, clean it in transform.derive"
    else:
        lost_characters = vector(pc.utf8_length(numbers)) - vector(pc.utf8_length(converted.cast(pa.string())))
        most_changed = int(lost_characters.argmax())
        example = f"{numbers[most_changed].as_py()!r} as {converted[most_changed].as_py():.15g}"
        rest = ", and other text as missing" if len(strays) else ""
        fix = f"Set {as_setting('transform.derive', {name: expression})} to read {example}{rest}"
    message = f"{fact} {fix}. If these are codes, add it to columns.categorical."
    return Finding(code="numeric_as_text", column=name, message=message)


def _usual_unit(values: pa.Array) -> str | None:
    units = pc.struct_field(pc.extract_regex(values, _HAS_UNIT), "unit").drop_null()
    return _commonest(units) if 2 * len(units) >= len(values) else None


def _mixes_units(values: pa.Array) -> bool:
    """Dropping the units would put 2K below 18, and 5% beside 5."""
    numbers = values.filter(matches(values, _LOOKS_NUMERIC) | matches(values, _HAS_UNIT))
    return len(pc.replace_substring_regex(numbers, r"[eE][+-]?\d+$|[^\pL\p{Sc}%]", "").unique()) > 1


def _number_expression(name: str, unit: str | None, numbers: pa.Array) -> str:
    text = f"replace({sql.identifier(name)}, {sql.literal(unit)}, '')" if unit else sql.identifier(name)
    # Brackets and a trailing minus are left in, since they carry the sign.
    marks = set("".join(numbers.to_pylist())) - set("0123456789eE+-\N{MINUS SIGN}()")
    if matches(numbers, _HAS_DECIMAL_COMMA).any():
        text = f"translate({text}, {sql.literal(',' + ''.join(sorted(marks - {','})))}, '.')"
    elif marks - {"."}:
        text = f"translate({text}, {sql.literal(''.join(sorted(marks - {'.'})))}, '')"
    return f"TRY_CAST({text} AS DOUBLE)"


def _as_dates(name: str, values: pa.Array) -> Finding | None:
    looks_like_one, is_serial = matches(values, _LOOKS_LIKE_A_DATE), matches(values, _SERIAL)
    if not looks_like_one.any() or (looks_like_one | is_serial).mean() < 0.5:
        return None
    column = sql.identifier(name)
    readings: dict[str | None, str] = {form: f"try_strptime({column}, '{form}')" for form in _DATE_FORMATS}
    if matches(values, r"^\d{4}-\d\d-").any():
        readings = {None: f"TRY_CAST({column} AS TIMESTAMPTZ)::TIMESTAMP"}
    times = sql.select(", ".join(readings.values()), pa.table({name: values})).columns
    is_date = dict(zip(readings, map(_is_recent, times), strict=True))
    most = max(found.sum() for found in is_date.values())
    best, *as_good = [form for form, found in is_date.items() if found.sum() == most]
    is_read = is_date[best] | is_serial
    if not most or is_read.mean() < 0.5:
        return None
    fact = f"{name!r} is read as text, though {is_date[best].mean():.0%} of it looks like dates"
    if best and is_date[best].mean() >= MOSTLY:
        settings = as_setting("ingest.timestamp_format", best), as_setting("ingest.types", {name: "timestamp"})
        fix = f"Set {' and '.join(settings)}"
    else:
        expression = readings[best]
        if is_serial.any():
            serial = _commonest(values.filter(is_serial))
            fact += f", and {is_serial.mean():.0%} like a spreadsheet's day numbers, such as {serial}"
            days = f"to_seconds(86400 * TRY_CAST({column} AS DOUBLE))"
            expression = f"coalesce({expression}, TIMESTAMP '1899-12-30' + {days})"
        rest = "" if is_read.all() else f", which makes {_commonest(values.filter(~is_read))!r} and the like missing"
        fix = f"Set {as_setting('transform.derive', {name: expression})}{rest}"
    first, last = pc.min_max(_evaluate(readings[best], name, values.filter(is_date[best]))).values()
    check = f"Its dates then run from {first.as_py():%Y-%m-%d} to {last.as_py():%Y-%m-%d}"
    if as_good:
        check += f", but {as_good[0]} fits as well"
    message = f"{fact}. {fix}. {check}. If these are codes, add it to columns.categorical."
    return Finding(code="date_as_text", column=name, message=message)


def _is_recent(times: pa.ChunkedArray) -> Vector:
    """`%Y` would take 23 for a year of antiquity."""
    return vector(pc.year(times), 0) >= 1000


def _evaluate(expression: str, name: str, values: pa.Array) -> pa.Array:
    return whole(sql.select(expression, pa.table({name: values})).column(0))


def _commonest(values: pa.Array) -> str:
    [(value, _)] = Counter[str](values.to_pylist()).most_common(1)
    return value
