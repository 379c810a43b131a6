"""Decide whether a table's first row is its header, and what the columns are called.

A wrong guess must not lose a row, so a row counts as data unless it stands out from those below it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from shardwise.components.tables import MARKER
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, listing

Row = Sequence[str]
Sign = Literal["fits", "word", "rare"]
"""A cell is like those below it, is a word above numbers or dates, or is none of the few values below it."""

_NUMBER_OR_TIME = re.compile(r"[+-]?[.,]?\d[\d.,:/ eETZ+-]*|(?i:true|false)")
_JUDGED_COLUMNS = 100


def has_header(name: str, cells: Row, below: Sequence[Row], sniffed: bool, settings: IngestConfig) -> bool:
    if settings.header is not None:
        return settings.header
    if settings.names and _is_named_by(cells, settings.names):
        return True
    if not sniffed:
        if _numbers_the_columns(cells, below):
            raise _unclear(name, cells)
        return False
    others = [row for row in below if row != cells]
    signs = Counter(sign_of(cell, [row[index] for row in others]) for index, cell in enumerate(cells[:_JUDGED_COLUMNS]))
    if settings.names and signs["fits"] >= signs["word"] and _numbers_the_columns(cells, below):
        raise _unclear(name, cells)
    if not settings.names:
        present = sum(not _is_missing(cell) for cell in cells[:_JUDGED_COLUMNS])
        return not 0 < present == signs["fits"]
    if signs["word"] or signs["fits"]:
        return signs["word"] > signs["fits"]
    if signs["rare"] and signs[None]:
        raise _unclear(name, cells)
    return signs["rare"] > 0


def sign_of(cell: str, column: Sequence[str]) -> Sign | None:
    values = [value for value in column if not _is_missing(value)]
    if _is_missing(cell) or not values:
        return None
    if cell in values:
        return "fits"
    if sum(_NUMBER_OR_TIME.fullmatch(value) is not None for value in values) >= 0.9 * len(values):
        return "fits" if _NUMBER_OR_TIME.fullmatch(cell) else "word"
    return "rare" if 10 * len(set(values)) <= len(values) else None


def fitted_header(cells: Row, below: Sequence[Row]) -> Row | None:
    """Return a header of another width than the rows, as it is meant. None if these cells are no such header."""
    width = len(below[0])
    named = list(cells[:width])
    if len(cells) == width or any(cells[width:]) or len(named) < 2 or any(map(_NUMBER_OR_TIME.fullmatch, named)):
        return None
    if len(cells) > width:  # Only the header ends in a delimiter.
        return named if all(named[1:]) else None
    first_row_signs = [sign_of(cell, [row[index] for row in below[1:]]) for index, cell in enumerate(below[0])]
    if len(cells) < width - 1 or not all(named) or "word" in first_row_signs or "fits" not in first_row_signs:
        return None
    if not any(row[-1] for row in below):  # Only the rows do.
        return [*named, ""]
    return ["", *named] if _tells_rows_apart(below) else None  # R's write.table gives the row names no cell.


def has_row_names(header: Row, below: Sequence[Row]) -> bool:
    return len(header) > 1 and header[0] == "" and _tells_rows_apart(below)


def column_names(name: str, cells: Row, is_header: bool, given: Row | None) -> tuple[str, ...]:
    if given and not (is_header and _is_named_by(cells, given)):
        _require_fit(name, cells, is_header, given)
        return tuple(given)
    spelled = {column.lower(): column for column in given or ()}
    names = tuple(
        spelled.get(cell.lower(), cell) if is_header and cell else f"column{index}" for index, cell in enumerate(cells)
    )
    if any("\ufffd" in column for column in names):
        hint = "If the file is in another encoding, set ingest.encoding, such as cp1252."
        raise ShardwiseError(f"{name}: the header is not valid UTF-8.", hint, kind="format")
    [(commonest, times)] = Counter(names).most_common(1)
    if times > 1:
        hint = "Rename one, give all the names in ingest.names, or set ingest.header to false if that row is data."
        raise ShardwiseError(f"{name} has {times} columns named {commonest!r}.", hint, kind="format")
    return names


def _require_fit(name: str, cells: Row, is_header: bool, given: Row) -> None:
    if len(given) != len(cells):
        message = f"ingest.names has {len(given)} names, but the first row of {name} has {len(cells)} fields."
        raise ShardwiseError(message, "Check the names, ingest.delimiter and ingest.skip_rows.", kind="format")
    places = {column.lower(): index for index, column in enumerate(given)}
    moved = [cell for index, cell in enumerate(cells) if places.get(cell.lower(), index) != index]
    if is_header and moved:
        message = f"The header of {name} has {moved[0]!r} in another place than ingest.names does."
        hint = "To go by the header, set ingest.names to []. To go by position, set ingest.header to false and "
        raise ShardwiseError(message, hint + "ingest.skip_rows to pass over it.", kind="ambiguous")


def _is_named_by(cells: Row, given: Row) -> bool:
    """Tell whether the row has the given names: in any order, and perhaps with fewer or more."""
    own, wanted = [cell.lower() for cell in cells if cell], {column.lower() for column in given}
    if len(cells) == len(given):
        return wanted == set(own)
    return len(own) == len(set(own)) and bool(own) and (wanted >= set(own) or wanted <= set(own))


def _numbers_the_columns(cells: Row, below: Sequence[Row]) -> bool:
    """Tell whether the row counts up, as in 0, 1, 2 or 2023, 2024, above values that are nothing like that."""
    places = [index for index, cell in enumerate(cells[:_JUDGED_COLUMNS]) if cell.isdecimal() and len(cell) <= 4]
    numbers = [int(cells[index]) for index in places]
    if len(numbers) < 2 or len(below) < 10 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    values = [row[index] for row in below for index in places]
    if 1900 <= numbers[0] <= 2100:
        return 10 * sum(bool(re.fullmatch(r"(19|20)\d\d", value)) for value in values) < len(values)
    return len(numbers) > 2 and 10 * sum(value.isdecimal() for value in values) < len(values)


def _unclear(name: str, cells: Row) -> ShardwiseError:
    message = f"{name}: it is unclear whether the first row ({listing(cells, 3)}) is a header or data."
    return ShardwiseError(message, "Set ingest.header to true or false.", kind="ambiguous")


def _tells_rows_apart(rows: Sequence[Row]) -> bool:
    return len({row[0] for row in rows}) == len(rows)


def _is_missing(cell: str) -> bool:
    return not cell or re.fullmatch(MARKER, cell) is not None
