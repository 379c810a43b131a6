"""Cut text into parts of whole records, in one pass, handing each out as soon as it is known."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128

from shardwise.components.readers.base.blocks import MAX_RECORD_BYTES, Block, Syntax
from shardwise.components.readers.base.layout import Cut, Dialect, Extent, Span
from shardwise.components.sources.streams import Stream
from shardwise.components.tables import Vector
from shardwise.errors import ShardwiseError

_BLOCK_BYTES = 1 << 20
_HEAD_BYTES = _BLOCK_BYTES // 4
_QUOTE_HINT = "If quotes are ordinary letters in this file, set ingest.quote to ''."


class Start(NamedTuple):
    """Where a file's records begin."""

    dialect: Dialect
    offset: int
    title_lines: int = 0


@dataclass
class _OpenPart:
    """A part that records are still being added to."""

    offset: int
    first_line: int
    first_ordinal: int
    length: int = 0
    lines: int = 0
    records: int = 0
    digest: xxh3_128 = field(default_factory=xxh3_128)
    chunks: list[memoryview] = field(default_factory=list)

    def add(self, block: Block, first: int, stop: int, *, keep_bytes: bool) -> None:
        chunk = memoryview(block.data)[block.offsets[first] : block.offsets[stop]]
        self.digest.update(chunk)
        if keep_bytes:
            self.chunks.append(chunk)
        self.length += len(chunk)
        self.lines += int(block.lines_before[stop] - block.lines_before[first])
        self.records += int(np.count_nonzero(~block.is_blank[first:stop]))

    def following(self) -> "_OpenPart":
        return _OpenPart(self.offset + self.length, self.first_line + self.lines, self.first_ordinal + self.records)


class TextCutter:
    def __init__(self, stream: Stream, dialect: Dialect, expansion: int, query_sizes: bytes | None) -> None:
        self._stream, self._dialect, self._expansion = stream, dialect, expansion
        self._query_ends = None if query_sizes is None else _query_ends(stream.name, query_sizes)

    def cut(self, head: bytes, offset: int, part_bytes: int) -> Iterator[Cut]:
        """Put as many records in each part as it holds, and at least one. `head` has been read from the stream."""
        most_bytes = max(1, part_bytes // self._expansion)
        part = _OpenPart(offset, first_line=1 + len(Block(head[:offset], Syntax()).line_ends), first_ordinal=0)
        for block in self._blocks(head[offset:], part.first_line):
            first = 0
            while first < len(block):
                limit = block.offsets[first] + most_bytes - part.length
                fitting = int(np.searchsorted(block.offsets, limit, side="right")) - 1
                stop = max(fitting, first if part.length else first + 1)
                part.add(block, first, stop, keep_bytes=not self._stream.is_raw)
                if stop < len(block):
                    yield from self._close(part)
                    part = part.following()
                first = stop
        yield from self._close(part)
        self._check_query_sizes(part.first_ordinal + part.records)

    def _close(self, part: _OpenPart) -> Iterator[Cut]:
        if part.records:
            stream = self._stream
            extent = Extent(
                span=self._span(part),
                offset=part.offset,
                length=part.length,
                weight=part.length * self._expansion,
                raw_end=part.offset + part.length if stream.is_raw else stream.raw.tell(),
            )
            yield Cut(extent, stream.path if stream.is_raw else part.chunks)

    def _span(self, part: _OpenPart) -> Span:
        span = Span(
            checksum=part.digest.hexdigest(),
            first_line=part.first_line,
            first_ordinal=part.first_ordinal,
            records=part.records,
        )
        if self._query_ends is None:
            return span
        end = part.first_ordinal + part.records
        first, last = np.searchsorted(self._query_ends, [part.first_ordinal, end - 1], side="right")
        ends = (*self._query_ends[first:last].tolist(), end)
        return span.model_copy(update={"first_query": int(first), "query_ends": ends})

    def _check_query_sizes(self, records: int) -> None:
        if self._query_ends is None:
            return
        name, expected = self._stream.name, self._query_ends.max(initial=0)
        if expected != records:
            message = f"{name}.query counts {expected:,} rows, but {name} has {records:,}."
            raise ShardwiseError(message, "Write the .query file again, or remove it.", kind="format")

    def _blocks(self, data: bytes, line: int) -> Iterator[Block]:
        while True:
            # While a record is unfinished, each read doubles what is held, up to the limit.
            more = self._stream.read(max(_BLOCK_BYTES, min(len(data), MAX_RECORD_BYTES + 1 - len(data))))
            block = Block(data + more, self._dialect.syntax, final=not more)
            self._check_records(block, line)
            yield block
            if block.final:
                return
            data = block.data[block.offsets[-1] :]
            line += int(block.lines_before[-1])

    def _check_records(self, block: Block, line: int) -> None:
        name, lengths = self._stream.name, np.diff(block.offsets, append=len(block.data))
        if lengths.max() > MAX_RECORD_BYTES:
            raise _too_long(name, line + int(block.lines_before[lengths.argmax()]), len(block.quotes) % 2 == 1)
        if not len(block.quotes):
            return
        stray = block.stray_quote(len(self._dialect.names), trusted=self._dialect.quote_is_declared)
        if stray is not None:
            message = f"{name}, line {line + block.line_of(stray)}: a quote opens here and swallows the rows below."
            hint = f"{_QUOTE_HINT} If it does open a cell of several lines, close it and set ingest.quote to '\"'."
            if b'\\"' in block.data:
                hint = f'If a quote within a cell is written \\", set ingest.escape to backslash. {hint}'
            raise ShardwiseError(message, hint, kind="quote")


def read_head(stream: Stream, skipped_lines: int) -> bytes:
    """Read enough to see the header and a few rows."""
    head, wanted = b"", skipped_lines + 3
    while more := stream.read(max(_HEAD_BYTES, len(head))):
        head += more
        if max(head.count(b"\n"), head.count(b"\r")) >= wanted or len(head) > MAX_RECORD_BYTES:
            break
    if len(head) > MAX_RECORD_BYTES and b"\n" not in head and b"\r" not in head:
        raise _too_long(stream.name, 1, in_quotes=False)
    return head


def whole_lines(head: bytes) -> bytes:
    """Leave out the last line, if reading may have stopped inside it."""
    if len(head) < _HEAD_BYTES:
        return head
    for line_break in (b"\n", b"\r"):
        if line_break in head:
            return head[: head.rindex(line_break) + 1]
    return head


def _too_long(name: str, line: int, in_quotes: bool) -> ShardwiseError:
    message = (
        f"{name}, line {line}: the record that starts here is over {MAX_RECORD_BYTES >> 20} MiB, which is the limit."
    )
    hint = f"A quote in it is never closed. {_QUOTE_HINT}" if in_quotes else "Check ingest.format and the line endings."
    return ShardwiseError(message, hint, kind="limit")


def _query_ends(name: str, sizes: bytes) -> Vector:
    """Return the ordinal after each query's last row, from a `.query` file's content."""
    try:
        ends = np.cumsum(np.array(sizes.decode("utf-8-sig").split(), np.uint32), dtype=np.int64)
    except (ValueError, OverflowError):
        raise ShardwiseError(f"{name}.query must hold one whole number a line: each query's rows.") from None
    return ends
