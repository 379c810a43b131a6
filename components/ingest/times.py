"""Dates and times as people write them."""

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components import sql

TIME = r"(?:[ T]+\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?i:z|utc|am|pm|[+-]\d\d(?::?\d\d)?)?)?"
REGIONAL_DATE = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[a-zA-Z]{{0,6}}"
WORDED_DATE = rf"(?:\d{{1,2}}[ -]{_MONTH}[ -]|{_MONTH} \d{{1,2}},? )\d{{4}}{TIME}"


def parse_times(values: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(values, _MONTH)).as_py():
        values = pc.replace_substring_regex(values, r"^(\d+)[ -](\pL{3})\pL*[ -](\d{4})", r"\3-\2-\1")
        values = pc.replace_substring_regex(values, r"^(\pL{3})\pL* (\d+),? (\d{4})", r"\3-\1-\2")
        for number, month in enumerate(_MONTHS, start=1):
            values = pc.replace_substring_regex(values, f"(?i){month}", str(number))
    for pattern, replacement in (
        (r"^(\d{4})[/.](\d+)[/.]", r"\1-\2-"),
        (r"^(\S+?)[ T]+(\d+:\d\d)( ?[^:\d].*)?$", r"\1 \2:00\3"),
        (r"(\d),(\d)", r"\1.\2"),
        (r"(?i) ?(?:z|utc)$", ""),
        (r" ([+-]\d)", r"\1"),
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    twelve_hours = "try_strptime(value, ['%Y-%m-%d %I:%M:%S %p', '%Y-%m-%d %I:%M:%S%p'])"
    zoned = "make_timestamp(epoch_us(TRY_CAST(value AS TIMESTAMPTZ)))"
    expression = f"""CASE WHEN value ILIKE '%m' THEN {twelve_hours}
        WHEN regexp_matches(value, ':.*[+-]') THEN {zoned} ELSE TRY_CAST(value AS TIMESTAMP) END"""
    return sql.apply(expression, values)


def reorder_dates(values: pa.Array, day_first: bool) -> pa.Array:
    return pc.replace_substring_regex(values, f"^{REGIONAL_DATE}", r"\3-\2-\1" if day_first else r"\3-\1-\2")
