"""Work out, from a file's first bytes, where its table begins and how its records are laid out."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shardwise.components.readers.base.blocks import Block, Syntax, joined
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect
from shardwise.components.readers.delimited.fields import parse_cells
from shardwise.components.readers.delimited.header import (
    Row,
    column_names,
    fitted_header,
    has_header,
    has_row_names,
    sign_of,
)
from shardwise.components.readers.delimited.sniffing import TITLE_LINES, best_guess
from shardwise.components.tables import Vector
from shardwise.config.formats import Format
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError

_JUDGED_CELLS = 20_000
_JUDGED_ROWS = 200
_LIBSVM_LINE = re.compile(rb"\s*[+-]?[\d.]+ (?:qid:\S+ )?(?:\d+:[\d.eE+-]+ +)+\d+:[\d.eE+-]+ *(?:#|\r|\n|$)")
# Delimiters that the sniffer does not try, by the first line that gives them away: Hive's, and R's.
_UNUSUAL_DELIMITERS = {"\x01": re.compile(rb"[^\r\n]*\x01"), " ": re.compile(rb'"[^"\r\n]*"(?: "[^"\r\n]*")+[\r\n]')}


@dataclass(frozen=True)
class _Head:
    """A file's first records. They are counted without the blank ones."""

    name: str
    block: Block
    _parsed: dict[bytes, list[Row]] = field(default_factory=dict)

    @cached_property
    def records(self) -> Vector:
        return np.flatnonzero(~self.block.is_blank)

    def cells(self, row: int) -> Row:
        record = self.records[row]
        start, end = self.block.offsets[record : record + 2]
        width = int(self._widths[record])
        if width > MAX_COLUMNS:
            raise ShardwiseError(f"{self.name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.", kind="limit")
        if len(self.block.quotes) % 2 and record == len(self.block) - 1:
            hint = "Close it, or set ingest.quote to '' if quotes are ordinary letters in this file."
            raise ShardwiseError(f"{self.name}: a quote in the first row is never closed.", hint, kind="quote")
        return self._parse(self.block.data[start:end], width)[0]

    def below(self, row: int, width: int | None = None) -> list[Row]:
        """Return some of the following rows of that width: by default, the commonest."""
        unclosed = len(self.block.quotes) % 2
        records = self.records[row + 1 : len(self.records) - unclosed][:_JUDGED_ROWS]
        if not len(records):
            return []
        widths = self._widths[records]
        width = width or Counter(widths.tolist()).most_common(1)[0][0]
        records = records[widths == width][: max(3, _JUDGED_CELLS // width)]
        return self._parse(joined(self.block.records.take(records)).to_pybytes(), width)

    @cached_property
    def _widths(self) -> Vector:
        return self.block.field_counts()

    def _parse(self, raw: bytes, width: int) -> list[Row]:
        if raw not in self._parsed:
            table = parse_cells(raw.decode(errors="replace").encode(), self.block.syntax, width)
            rows = zip(*table.to_pydict().values(), strict=True)
            self._parsed[raw] = [[cell.strip() for cell in row] for row in rows]
        return self._parsed[raw]


def detect_delimited(
    name: str, data: bytes, offset: int, file_format: Format, usual_delimiter: str, settings: IngestConfig
) -> Start:
    if not data[offset:].strip():
        return Start(Dialect(format=file_format), len(data))
    settings = _with_unusual_delimiter(name, data[offset:], settings)
    quote = '"' if settings.quote is None else settings.quote
    delimiter = settings.delimiter or usual_delimiter
    usual = Syntax(delimiter=delimiter, quote=quote, backslash_escapes=settings.escape == "backslash")
    title_lines = 0
    while True:
        guess = best_guess(data[offset:], usual, settings)
        head = _Head(name, Block(data[offset:], guess.syntax))
        if not len(head.records):
            return Start(Dialect(format=file_format), len(data))
        first = min(int(np.searchsorted(head.records, guess.skipped_records)), len(head.records) - 1)
        may_be_title = guess.header and settings.skip_rows is None and settings.names is None
        if not may_be_title or title_lines > TITLE_LINES or not _is_padded_title(head, first):
            break
        offset += int(head.block.offsets[head.records[first] + 1])
        title_lines += first + 1

    uneven = None if settings.header is False else _uneven_header(head, first)
    if uneven:
        first, cells = uneven
        is_header = True
    else:
        cells = head.cells(first)
        is_header = has_header(name, cells, head.below(first, len(cells)), guess.header, settings)
    below = head.below(first, len(cells))
    if is_header:
        _require_one_table(head, first, cells, lines_before=len(Block(data[:offset], Syntax()).line_ends))
    else:
        first = _first_ragged_row(head, first, [cells, *below])
    names = column_names(name, cells, is_header, settings.names)
    dialect = Dialect(
        format=file_format,
        syntax=guess.syntax,
        names=names,
        quote_is_declared=bool(settings.quote),
        header=tuple(cells) if is_header and tuple(cells) != names else (),
        has_row_names=is_header and names[0] == "column0" and has_row_names(cells, below),
    )
    first_record = head.records[first] + 1 if is_header else head.records[first]
    return Start(dialect, offset + int(head.block.offsets[first_record]), title_lines + first)


def _with_unusual_delimiter(name: str, text: bytes, settings: IngestConfig) -> IngestConfig:
    if settings.delimiter:
        return settings
    if _LIBSVM_LINE.match(text):
        fix = {"ingest.format": "libsvm"}
        raise ShardwiseError(f"{name} looks like LibSVM.", "Set ingest.format to libsvm.", kind="format", fix=fix)
    found = next((mark for mark, first_line in _UNUSUAL_DELIMITERS.items() if first_line.match(text)), None)
    return settings.model_copy(update={"delimiter": found})


def _is_padded_title(head: _Head, row: int) -> bool:
    """A spreadsheet pads its title rows with delimiters, so that they pass for rows."""
    cells = head.cells(row)
    is_mostly_empty = len(cells) > 1 and 2 * cells.count("") >= len(cells) and cells[0] != "" and cells[-1] == ""
    return is_mostly_empty and row + 1 < len(head.records) and head.cells(row + 1).count("") < cells.count("")


def _uneven_header(head: _Head, first: int) -> tuple[int, Row] | None:
    """Find a header that has a cell more or less than the rows. The sniffer may have taken it for a title."""
    for row in range(max(0, first - 1), first + 1):
        below = head.below(row)
        if below and (cells := fitted_header(head.cells(row), below)):
            return row, cells
    return None


def _require_one_table(head: _Head, header_row: int, header: Row, lines_before: int) -> None:
    """What passes for a title may be the same table, from before a column was added."""
    for row in range(header_row - 1):
        earlier = set(head.cells(row)) - {""}
        if len(earlier) > 1 and earlier <= set(header):
            line = lines_before + int(head.block.lines_before[head.records[header_row]]) + 1
            message = f"{head.name}, line {line}: a second header begins a table with other columns."
            hint = (
                "Split the file there: files are matched by column name. "
                f"To leave out the rows above it, set ingest.skip_rows to {line - 1}."
            )
            raise ShardwiseError(message, hint, kind="format")


def _first_ragged_row(head: _Head, first: int, rows: list[Row]) -> int:
    """Without a header, lines above the table that begin as its rows do are bad rows, not a title."""
    while first:
        cells = head.cells(first - 1)
        if len(cells) < 2 or sign_of(cells[0], [row[0] for row in rows]) != "fits":
            break
        first -= 1
    return first
