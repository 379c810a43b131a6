"""Work out, from a file's first bytes, how its delimited records are laid out. DuckDB's sniffer does the guessing."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
import numpy as np

from shardwise.components import sql
from shardwise.components.readers.base.blocks import Block, Syntax
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect
from shardwise.components.readers.delimited.fields import parse_cells
from shardwise.config.formats import Format
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError

_SAMPLE_BYTES = 200_000
_SAMPLE_LINES = 500
_TITLE_LINES = 30


class _Guess(NamedTuple):
    syntax: Syntax
    skipped_records: int
    header: bool
    all_text: bool


def detect_delimited(
    name: str, head: bytes, offset: int, file_format: Format, usual_delimiter: str, settings: IngestConfig
) -> Start:
    if not head[offset:].strip():
        return Start(Dialect(format=file_format), len(head))
    quote = '"' if settings.quote is None else settings.quote
    usual, title_lines = Syntax(delimiter=settings.delimiter or usual_delimiter, quote=quote), 0
    while True:
        text = head[offset:]
        guess = _best_guess(text, usual, settings)
        block = Block(text, guess.syntax)
        rows = np.flatnonzero(~block.is_blank)
        if not len(rows):
            return Start(Dialect(format=file_format), len(head))
        first = int(rows[min(int(np.searchsorted(rows, guess.skipped_records)), len(rows) - 1)])
        cells = _cells(name, block, first)
        # A spreadsheet pads its title rows with delimiters, so that they pass for rows.
        is_padded_title = guess.header and len(cells) > 1 and 2 * cells.count("") >= len(cells) and cells[0] != ""
        is_padded_title &= cells[-1] == "" and settings.skip_rows is None and settings.names is None
        if not is_padded_title or title_lines > _TITLE_LINES or first == rows[-1]:
            break
        following = _cells(name, block, int(rows[rows > first][0]))
        if following.count("") >= cells.count(""):
            break
        offset += int(block.offsets[first + 1])
        title_lines += int(np.count_nonzero(rows <= first))
    title_lines += int(np.count_nonzero(rows < first))
    header = guess.header if settings.header is None else settings.header
    if settings.names and settings.header is None and guess.all_text:
        header = [cell.lower() for cell in cells] == [given.lower() for given in settings.names]
    names = _names(name, cells, header, settings)
    dialect = Dialect(format=file_format, syntax=guess.syntax, names=names, quote_is_declared=bool(settings.quote))
    first_row = first + 1 if header else first
    return Start(dialect, offset + int(block.offsets[first_row]), title_lines)


def _best_guess(text: bytes, usual: Syntax, settings: IngestConfig) -> _Guess:
    """Sniff strictly, which finds titles, and leniently, which bears bad rows. Keep what reads the most rows."""
    sample = _first_lines(text, usual, _SAMPLE_LINES)
    scored: list[tuple[tuple[bool, int, int], _Guess]] = []
    for guess in _guesses(sample, usual, settings):
        block = Block(sample, guess.syntax)
        widths = block.field_counts()[guess.skipped_records :][~block.is_blank[guess.skipped_records :]]
        fitting = int(np.count_nonzero(widths == widths[0])) if len(widths) else 0
        splits = fitting > 0 and widths[0] > 1
        if splits and fitting == np.count_nonzero(~block.is_blank):
            return guess
        # One column fits any text, so it wins unless another reading has a header on top, or fits most rows.
        is_convincing = (guess.header and not guess.skipped_records) or 2 * fitting > len(widths)
        merit = fitting + 1 if guess.header else fitting
        scored.append(((bool(splits and is_convincing), merit, -guess.skipped_records), guess))
    fallback = _Guess(usual, 0, header=True, all_text=True)
    return max(scored, key=lambda pair: pair[0])[1] if scored else fallback


def _guesses(sample: bytes, usual: Syntax, settings: IngestConfig) -> Iterator[_Guess]:
    yield from _sniff(sample, False, usual, settings)
    yield from _sniff(sample, True, usual, settings)
    yield from _sniff(_first_lines(sample, usual, _TITLE_LINES), False, usual, settings)
    # A title and bad rows together defeat both ways, so the lenient one is also tried below the first lines.
    below = Block(sample, usual).offsets[1 : 6 if settings.skip_rows is None else 0]
    for skipped, offset in enumerate(below[below < len(sample)], start=1):
        for guess in _sniff(sample[offset:], True, usual, settings):
            if guess.header and not guess.all_text:
                yield guess._replace(skipped_records=skipped + guess.skipped_records)


def _sniff(sample: bytes, lenient: bool, usual: Syntax, settings: IngestConfig) -> Iterator[_Guess]:
    given = {
        "delim": settings.delimiter,
        "quote": settings.quote,
        "header": settings.header,
        "skip": None if settings.skip_rows is None else 0,
        "ignore_errors": lenient,
        "comment": "",
        "auto_type_candidates": ["BOOLEAN", "DOUBLE", "TIMESTAMP", "VARCHAR"],
        "nullstr": ["", "NA", *settings.null_values],
    }
    options = {key: value for key, value in given.items() if value is not None}
    call = f"sniff_csv($path, {', '.join(f'{key} = ${key}' for key in options)})"
    with TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_bytes(re.sub(rb"\r\n?", b"\n", sample.decode(errors="replace").encode()))
        try:
            with sql.file_reader() as connection:
                select = f"SELECT Delimiter, Quote, Escape, SkipRows, HasHeader, Columns FROM {call}"
                [found] = connection.execute(select, options | {"path": str(path)}).fetchall()
        except duckdb.Error:
            return
    delimiter, quote, escape, skipped, header, columns = found
    syntax = Syntax(
        delimiter=delimiter if len(columns) > 1 and len(delimiter.encode()) == 1 else usual.delimiter,
        quote=quote if len(quote) == 1 else usual.quote,  # Quotes may first appear after the sample.
        backslash_escapes=escape == "\\",
    )
    yield _Guess(syntax, skipped, header, all(column["type"] == "VARCHAR" for column in columns))


def _first_lines(text: bytes, syntax: Syntax, most: int) -> bytes:
    offsets = Block(text, syntax).offsets[: most + 1]
    lines = max(3, int(np.searchsorted(offsets, _SAMPLE_BYTES)))
    return text[: offsets[: lines + 1][-1]]


def _cells(name: str, block: Block, record: int) -> list[str]:
    raw: bytes = block.records[record].as_py()
    width = int(Block(raw, block.syntax).field_counts()[0])
    if width > MAX_COLUMNS:
        raise ShardwiseError(f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.", kind="limit")
    if len(Block(raw, block.syntax).quotes) % 2:
        hint = "Close it, or set ingest.quote to '' if quotes are ordinary letters in this file."
        raise ShardwiseError(f"{name}: a quote in the first row is never closed.", hint, kind="quote")
    row = parse_cells(raw.decode(errors="replace").encode(), block.syntax, width)
    return [cell[0].as_py().strip() for cell in row.columns]


def _names(name: str, cells: list[str], header: bool, settings: IngestConfig) -> tuple[str, ...]:
    if settings.names:
        if len(settings.names) != len(cells):
            message = (
                f"ingest.names has {len(settings.names)} names, but the first row of {name} has {len(cells)} fields."
            )
            raise ShardwiseError(message, "Check the names, ingest.delimiter and ingest.skip_rows.", kind="format")
        return settings.names
    names = tuple(cell if header and cell else f"column{index}" for index, cell in enumerate(cells))
    if any("\ufffd" in column for column in names):
        hint = "If the file is in another encoding, set ingest.encoding, such as cp1252."
        raise ShardwiseError(f"{name}: the header is not valid UTF-8.", hint, kind="format")
    [(commonest, times)] = Counter(names).most_common(1)
    if times > 1:
        hint = "Rename one, give all the names in ingest.names, or set ingest.header to false if that row is data."
        raise ShardwiseError(f"{name} has {times} columns named {commonest!r}.", hint, kind="format")
    return names
