"""What the text formats have in common. A part is a range of bytes that holds whole records."""

import codecs
import re
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardwise.components.readers import reader_for
from shardwise.components.readers.base.blocks import Block, Syntax
from shardwise.components.readers.base.cells import Cells, Decoded, Faults
from shardwise.components.readers.base.cutting import Start, TextCutter, read_head, whole_lines
from shardwise.components.readers.base.layout import Cut, Dialect, Layout, Scanned, Span
from shardwise.components.readers.base.reader import Reader, ScanOptions
from shardwise.components.sources.names import compression_of
from shardwise.components.sources.streams import Stream
from shardwise.components.tables import Vector
from shardwise.config.formats import FORMATS
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError

_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
_NOT_TEXT = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): ("UTF-16, not UTF-8", "Set ingest.encoding to utf-16."),
    _COMPRESSED: ("compressed", "Give it the ending .gz, .zst or .xz."),
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): ("a workbook or an archive", "Give it the ending .xlsx, .xls or .zip."),
    (b"SQLite format 3\0",): ("an SQLite database", "Read it through ingest.sql, with a sqlite:/// url and a query."),
}
_WEB_PAGE = re.compile(rb"(?i)\s*<(!doctype html|html[\s>])")


class TextReader(Reader):
    takes_query_file: ClassVar[bool] = True
    """Whether LightGBM's `.query` file beside it gives its rows a `qid`."""

    @abstractmethod
    def detect(self, name: str, head: bytes, offset: int, settings: IngestConfig) -> Start:
        """Work out the dialect from the file's first lines. Those before `offset` are to be passed over."""

    @abstractmethod
    def split(self, layout: Layout, block: Block, records: Vector, faults: Faults) -> Cells:
        """Split these records of the block into cells, and add to `faults` those that cannot be."""

    def recognize(self, head: bytes, offset: int, earlier: Dialect, settings: IngestConfig) -> Start | None:
        """Return what `detect` would, if an earlier file's dialect tells that with less work."""
        return None

    def expansion(self, head: bytes) -> int:
        """Estimate how many times larger the rows are as columns than as text."""
        return 1

    def scan(self, stream: Stream, options: ScanOptions) -> tuple[Scanned, Iterator[Cut]]:
        settings = options.settings
        stream = stream.in_utf8(settings.encoding)
        head = read_head(stream, settings.skip_rows or 0)
        lines = whole_lines(head)
        _require_text(stream.name, lines)
        offset = _after_skipped_lines(lines, settings.skip_rows or 0)
        recognized = self.recognize(lines, offset, options.earlier, settings) if options.earlier else None
        start = recognized or self.detect(stream.name, lines, offset, settings)
        syntax = start.dialect.syntax.model_copy(update={"keeps_empty_rows": options.keeps_empty_rows})
        dialect = start.dialect.model_copy(update={"syntax": syntax})
        has_queries = self.takes_query_file and "qid" not in dialect.names
        cutter = TextCutter(stream, dialect, self.expansion(head), stream.query_sizes if has_queries else None)
        scanned = Scanned(layout=Layout.of(stream.name, dialect), is_raw=stream.is_raw, title_lines=start.title_lines)
        return scanned, cutter.cut(head, start.offset, options.part_bytes)

    def decode(self, layout: Layout, span: Span, content: bytes | Path) -> Decoded:
        assert isinstance(content, bytes)
        block = Block(content, layout.dialect.syntax)
        faults = Faults(len(block))
        _find_invalid_text(block, layout.dialect, faults)
        cells = self.split(layout, block, np.flatnonzero(~block.is_blank), faults)
        return Decoded(cells, faults, lines=block.lines_before, ordinals=np.cumsum(~block.is_blank) - 1, original=block)

    def estimate_bytes(self, stream: Stream, stored_bytes: int) -> float:
        sample = stream.sample(stored_bytes)
        return sample.unpacked_bytes * self.expansion(sample.head)


def _require_text(name: str, head: bytes) -> None:
    if head.startswith(_COMPRESSED) and compression_of(name):
        raise ShardwiseError(f"{name} is compressed twice.", "Unpack it once, and read that file.", kind="format")
    for marks, (fact, hint) in _NOT_TEXT.items():
        if head.startswith(marks):
            raise ShardwiseError(f"{name} is {fact}.", hint, kind="format")
    if _WEB_PAGE.match(head.removeprefix(codecs.BOM_UTF8)):
        hint = "A server may send one for a file, to ask for a login. Check the address and the credentials."
        raise ShardwiseError(f"{name} is a web page.", hint, kind="format")
    for reader in map(reader_for, FORMATS):
        if head.startswith(reader.signatures):
            raise ShardwiseError(f"{name} is {reader.title}.", f"Set ingest.format to {reader.format}.", kind="format")
    if b"\0" in head[:2] and b"\0" in head[2:4]:
        raise ShardwiseError(f"{name} is not UTF-8 text.", "If it is UTF-16, set ingest.encoding to utf-16-le.")


def _after_skipped_lines(head: bytes, lines: int) -> int:
    text = head.removeprefix(codecs.BOM_UTF8)
    starts = Block(text, Syntax()).offsets
    return len(head) - len(text) + int(starts[min(lines, len(starts) - 1)])


def _find_invalid_text(block: Block, dialect: Dialect, faults: Faults) -> None:
    if block.data.isascii():
        return
    first_bad_byte = {}
    for record in _suspects(block.records, 0):
        start, end = block.offsets[record : record + 2]
        try:
            block.data[start:end].decode()
        except UnicodeDecodeError as error:
            if not block.is_blank[record]:
                first_bad_byte[record] = start + error.start
    if not first_bad_byte:
        return
    records, fields = np.array(list(first_bad_byte)), np.zeros(len(first_bad_byte), int)
    if dialect.names:
        ends = [block.offsets[records], list(first_bad_byte.values())]
        fields = np.diff(np.searchsorted(block.delimiters, ends), axis=0)[0]
    for field in np.unique(fields):
        column = dialect.names[field] if field < len(dialect.names) else None
        faults.add(records[fields == field], "not valid UTF-8", column)


def _suspects(records: pa.Array, first: int) -> Iterator[int]:
    """Narrow down, by halves, to the few records among which the invalid ones are."""
    try:
        records.cast(pa.large_string())
    except pa.ArrowInvalid:
        half = len(records) // 2
        if half < 32:
            yield from range(first, first + len(records))
        else:
            yield from _suspects(records.slice(0, half), first)
            yield from _suspects(records.slice(half), first + half)
