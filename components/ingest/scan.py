"""Cut a source into parts of whole records, in one pass, handing each out as soon as it is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import numpy as np
from xxhash import xxh3_128

from shardwise.artifacts import checksum_file
from shardwise.components.readers import libsvm
from shardwise.components.readers.base.blocks import MAX_RECORD_BYTES, Block, Syntax
from shardwise.components.readers.delimited.sniffing import Dialect, Start, detect
from shardwise.components.readers.parquet import cut_parquet
from shardwise.components.sources.files import Source, format_of, query_file
from shardwise.components.sources.streams import Stream, open_streams
from shardwise.components.tables import Vector
from shardwise.config.sections.ingest import Format, IngestConfig
from shardwise.errors import ShardwiseError
from shardwise.records import Record

# Raise it whenever a file may be cut or detected differently, so that remembered scans are made again.
SCAN_VERSION = 1
_BLOCK_BYTES = 1 << 20
_QUOTE_HINT = "If quotes are ordinary letters in this file, set ingest.quote to ''."


class Layout(Record):
    """What all the parts of one file, or of one member of an archive, have in common."""

    file: str
    dialect: Dialect
    partitions: dict[str, str]
    """Columns that the path gives, as in `year=2024/`."""


class Span(Record):
    """Which records a part holds, and all else about its place that shows in its rows."""

    checksum: str
    first_line: int
    first_ordinal: int
    records: int
    first_query: int = 0
    query_ends: tuple[int, ...] = ()


class Extent(Record):
    span: Span
    offset: int
    length: int
    weight: int
    """Its bytes as they count towards `shard.size`."""
    raw_end: int
    """How far into the file on disk the scan had come."""


class Scanned(Record):
    """One file or member, cut into parts."""

    layout: Layout
    is_raw: bool
    title_lines: int
    extents: tuple[Extent, ...] = ()


@dataclass(frozen=True)
class Cut:
    """A part as the scan hands it out: with the file that holds it or, if it had to be unpacked, with its bytes."""

    extent: Extent
    content: list[memoryview] | Path

    def read(self) -> bytes:
        if isinstance(self.content, Path):
            return read_range(self.content, self.extent.offset, self.extent.length)
        return b"".join(self.content)


def read_range(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def scan(
    source: Source,
    path: Path,
    settings: IngestConfig,
    size: int,
    scratch_file: Callable[[], Path],
    *,
    verified: bool,
    keeps_empty_rows: bool = False,
) -> Iterator[tuple[Scanned, Iterator[Cut]]]:
    """Yield each file that the source holds, with its parts, which must be taken before the next file is.

    Unless its parts must be `verified` against checkpoints, a Parquet file is not read through for its checksum.
    """
    queries = None if source.is_remote else query_file(path)
    for stream in open_streams(source.name, path, queries.read_bytes() if queries else None):
        file_format: Format = settings.format or format_of(stream.name) or "csv"
        steps = (step.partition("=") for step in PurePosixPath(stream.name).parent.parts)
        partitions = {
            unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            for key, equals, value in steps
            if key and equals
        }
        if file_format == "parquet":
            layout = Layout(file=stream.name, dialect=Dialect(format=file_format), partitions=partitions)
            local = path if stream.is_raw else _unpacked(stream, scratch_file())
            yield (
                Scanned(layout=layout, is_raw=stream.is_raw, title_lines=0),
                _cut_parquet(stream, local, size, checksum_file(local) if verified else ""),
            )
            continue
        stream = stream.in_utf8(settings.encoding)
        head = _read_head(stream, settings)
        start = detect(stream.name, head[: _whole_lines(head)], file_format, settings)
        syntax = start.dialect.syntax.model_copy(update={"keeps_empty_rows": keeps_empty_rows})
        start = start._replace(dialect=start.dialect.model_copy(update={"syntax": syntax}))
        layout = Layout(file=stream.name, dialect=start.dialect, partitions=partitions)
        expansion = libsvm.expansion(head) if file_format == "libsvm" else 1
        cuts = _cut_text(stream, path, start, head, max(1, size // expansion), expansion)
        yield Scanned(layout=layout, is_raw=stream.is_raw, title_lines=start.title_lines), cuts


def _cut_parquet(stream: Stream, path: Path, size: int, checksum: str) -> Iterator[Cut]:
    ranges = list(cut_parquet(stream.name, path, size))
    length, total = path.stat().st_size, sum(rows for _, rows, _ in ranges)
    for first, rows, weight in ranges:
        span = Span(checksum=checksum, first_line=first + 1, first_ordinal=first, records=rows)
        raw_end = length * (first + rows) // total if stream.is_raw else stream.raw.tell()
        yield Cut(Extent(span=span, offset=0, length=length, weight=weight, raw_end=raw_end), path)


def _cut_text(stream: Stream, path: Path, start: Start, head: bytes, size: int, expansion: int) -> Iterator[Cut]:
    """Put as many records in each part as `size` holds, and at least one."""
    dialect, offset, ends = start.dialect, start.offset, None
    if stream.query_sizes is not None and dialect.format != "jsonl" and "qid" not in dialect.names:
        ends = libsvm.query_ends(stream.name, stream.query_sizes)
    line, ordinal = 1 + len(Block(head[:offset], Syntax()).line_ends), 0
    chunks: list[memoryview] = []
    length = lines = records = 0
    digest = xxh3_128()

    def close() -> Iterator[Cut]:
        nonlocal chunks, offset, line, ordinal, length, lines, records
        if records:
            span = _span(digest.hexdigest(), line, ordinal, records, ends)
            raw_end = offset + length if stream.is_raw else stream.raw.tell()
            extent = Extent(span=span, offset=offset, length=length, weight=length * expansion, raw_end=raw_end)
            yield Cut(extent, path if stream.is_raw else chunks)
        digest.reset()
        offset, line, ordinal = offset + length, line + lines, ordinal + records
        chunks, length, lines, records = [], 0, 0, 0

    for block in _blocks(stream, dialect, head[offset:], line):
        first = 0
        while first < len(block):
            stop = int(np.searchsorted(block.offsets, block.offsets[first] + size - length, side="right")) - 1
            stop = max(stop, first + (length == 0))
            digest.update(chunk := memoryview(block.data)[block.offsets[first] : block.offsets[stop]])
            chunks += [] if stream.is_raw else [chunk]
            length += len(chunk)
            lines += int(block.lines_before[stop] - block.lines_before[first])
            records += int(np.count_nonzero(~block.is_blank[first:stop]))
            if (first := stop) < len(block):
                yield from close()
    yield from close()
    if ends is not None and ends.max(initial=0) != ordinal:
        message = f"{stream.name}.query counts {ends.max(initial=0):,} rows, but {stream.name} has {ordinal:,}."
        raise ShardwiseError(message, "Write the .query file again, or remove it.", kind="format")


def _span(checksum: str, line: int, ordinal: int, records: int, query_ends: Vector | None) -> Span:
    span = Span(checksum=checksum, first_line=line, first_ordinal=ordinal, records=records)
    if query_ends is None:
        return span
    first, last = np.searchsorted(query_ends, [ordinal, ordinal + records - 1], side="right")
    ends = (*query_ends[first:last].tolist(), ordinal + records)
    return span.model_copy(update={"first_query": int(first), "query_ends": ends})


def _blocks(stream: Stream, dialect: Dialect, data: bytes, line: int) -> Iterator[Block]:
    while True:
        more = stream.read(max(_BLOCK_BYTES, min(len(data), MAX_RECORD_BYTES + 1 - len(data))))
        block = Block(data + more, dialect.syntax, final=not more)
        longest = np.diff(block.offsets, append=len(block.data))
        if longest.max() > MAX_RECORD_BYTES:
            raise _too_long(stream.name, line + int(block.lines_before[longest.argmax()]), len(block.quotes) % 2 == 1)
        stray = block.stray_quote(len(dialect.names), trusted=dialect.quote_is_declared) if len(block.quotes) else None
        if stray is not None:
            message = (
                f"{stream.name}, line {line + block.line_of(stray)}: a quote opens here and swallows the rows below."
            )
            hint = f"{_QUOTE_HINT} If it does open a cell of several lines, close it and set ingest.quote to '\"'."
            raise ShardwiseError(message, hint, kind="quote")
        yield block
        if block.final:
            return
        data, line = block.data[block.offsets[-1] :], line + int(block.lines_before[-1])


def _read_head(stream: Stream, settings: IngestConfig) -> bytes:
    """Read enough to see the header and a few rows."""
    head, wanted = b"", (settings.skip_rows or 0) + 3
    while more := stream.read(max(_BLOCK_BYTES // 4, len(head))):
        head += more
        if max(head.count(b"\n"), head.count(b"\r")) >= wanted or len(head) > MAX_RECORD_BYTES:
            break
    if len(head) > MAX_RECORD_BYTES and b"\n" not in head and b"\r" not in head:
        raise _too_long(stream.name, 1, in_quotes=False)
    return head


def _whole_lines(head: bytes) -> int:
    if len(head) < _BLOCK_BYTES // 4:
        return len(head)
    return head.rfind(b"\n") + 1 or head.rfind(b"\r") + 1 or len(head)


def _too_long(name: str, line: int, in_quotes: bool) -> ShardwiseError:
    message = (
        f"{name}, line {line}: the record that starts here is over {MAX_RECORD_BYTES >> 20} MiB, which is the limit."
    )
    hint = f"A quote in it is never closed. {_QUOTE_HINT}" if in_quotes else "Check ingest.format and the line endings."
    return ShardwiseError(message, hint, kind="limit")


def _unpacked(stream: Stream, path: Path) -> Path:
    with path.open("wb") as file:
        while data := stream.read(_BLOCK_BYTES):
            file.write(data)
    return path
