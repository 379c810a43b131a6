"""Excel and OpenDocument workbooks. A sheet is written out as text, a line a row, and then read as a TSV is."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from fnmatch import fnmatchcase
from io import BytesIO
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.cells import Cells, Faults, numbers_among
from shardwise.components.readers.base.layout import Cut, Dialect, Layout, Scanned
from shardwise.components.readers.base.reader import ScanOptions
from shardwise.components.readers.delimited import TsvReader
from shardwise.components.sources.streams import Stream
from shardwise.components.tables import Vector, kept_as_text
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, listing, spell_bytes, suggest

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_MOST_BYTES = 100_000_000
_AS_WRITTEN = {"delimiter": "\t", "quote": "", "escape": None, "encoding": "utf-8"}
# While a cell is on a line, these stand for its own tabs and line breaks. A workbook's XML cannot hold them.
_STAND_INS = {"\t": "\x02", "\n": "\x03", "\r": "\x04"}
_TO_STAND_INS = str.maketrans(_STAND_INS)
_TO_SPACES = str.maketrans(dict.fromkeys(_STAND_INS.values(), " "))


class WorkbookReader(TsvReader):
    title = "a workbook"
    holds_tables = True
    takes_query_file = False

    def tables_in(self, stream: Stream, settings: IngestConfig) -> Iterator[Stream]:
        """Each is named as in budget.xlsx#Data."""
        texts = _read_sheets(stream, settings.sheet)
        total = sum(map(len, texts.values()))
        for sheet, text in texts.items():
            yield replace(stream, name=f"{stream.name}#{sheet}", file=BytesIO(text), unpacked_bytes=total)

    def scan(self, stream: Stream, options: ScanOptions) -> tuple[Scanned, Iterator[Cut]]:
        return super().scan(stream, replace(options, settings=options.settings.model_copy(update=_AS_WRITTEN)))

    def split(self, layout: Layout, block: Block, records: Vector, faults: Faults) -> Cells:
        """A number is one whatever the config's notation, which is for text."""
        cells = super().split(layout, block, records, faults)
        columns = {name.translate(_TO_SPACES): column for name, column in cells.columns.items()}
        for character, stand_in in _STAND_INS.items():
            if stand_in.encode() in block.data:
                columns = {name: pc.replace_substring(each, stand_in, character) for name, each in columns.items()}
        return replace(cells, columns=columns, numbers=numbers_among(columns))

    def describe(self, dialect: Dialect) -> str:
        return self.format

    def phantom_columns(self, dialect: Dialect, names: Collection[str], left_out: Collection[str]) -> set[str]:
        """A title, or a cell's colour, makes a sheet wider than its table."""
        return {name for index, name in enumerate(dialect.names) if name == f"column{index}"}


def _read_sheets(stream: Stream, wanted: Sequence[str]) -> dict[str, bytes]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise ShardwiseError(
            f"{stream.name} is a workbook.", "Install Shardwise's `excel` extra.", kind="install"
        ) from None
    content = stream.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        message = (
            f"{stream.name} is over {spell_bytes(_MOST_BYTES)}, the limit for a workbook, since a sheet is held whole."
        )
        raise ShardwiseError(message, "Save it as CSV.", kind="limit")
    try:
        with CalamineWorkbook.from_filelike(BytesIO(content)) as book:
            return {sheet: _as_text(book, sheet) for sheet in _choose_sheets(stream.name, book, wanted)}
    except CalamineError as error:
        message = f"{stream.name} is damaged, protected by a password, or no workbook: {error}."
        raise ShardwiseError(message, "Save it again, or set ingest.format.", kind="unreadable") from None


def _choose_sheets(file: str, book: "CalamineWorkbook", wanted: Sequence[str]) -> Sequence[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if wanted:
        return _named(file, wanted, [each.name for each in sheets], visible)
    if len(visible) == 1:
        return visible
    sizes = {sheet.name: (sheet.height, sheet.width) for sheet in map(book.get_sheet_by_name, visible)}
    tables = [name for name in visible if min(sizes[name]) > 1] or [name for name in visible if sizes[name][0] > 1]
    if len(tables) > 1:
        message = f"{file} has several sheets with a table: {listing(map(repr, tables), 10)}."
        hint = "Name one or more in ingest.sheet. '*' stands for all."
        raise ShardwiseError(message, hint, kind="ambiguous", fix={"ingest.sheet": tables[0]})
    return tables or visible[:1]


def _named(file: str, wanted: Sequence[str], sheets: Sequence[str], visible: Sequence[str]) -> list[str]:
    found = []
    for pattern in wanted:
        matching = [pattern] if pattern in sheets else [name for name in visible if fnmatchcase(name, pattern)]
        if not matching:
            hint = f"{suggest(pattern, sheets)} ingest.sheet names it."
            raise ShardwiseError(f"{file} has no sheet {pattern!r}.", hint, kind="format")
        found += matching
    return found


def _as_text(book: "CalamineWorkbook", name: str) -> bytes:
    sheet = book.get_sheet_by_name(name)
    rows = sheet.iter_rows() if sheet.height else ()
    return b"".join("\t".join(map(_spell, row)).encode() + b"\n" for row in rows)


def _spell(cell: Any) -> str:
    if isinstance(cell, str):
        return kept_as_text(cell).translate(_TO_STAND_INS)
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).lower()
