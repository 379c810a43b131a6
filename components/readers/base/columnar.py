"""What formats with types of their own have in common. They store rows in groups, and a part is a range of rows."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwise.artifacts import checksum_file
from shardwise.components.readers.base.cells import Decoded, Faults, cells_of
from shardwise.components.readers.base.layout import Cut, Dialect, Extent, Layout, Scanned, Span
from shardwise.components.readers.base.reader import Reader, ScanOptions
from shardwise.components.sources.streams import Stream
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.shard import MAX_SHARD_BYTES
from shardwise.errors import ShardwiseError


class RowGroup(NamedTuple):
    rows: int
    row_bytes: int
    """What a row takes in memory."""


class _RowRange(NamedTuple):
    first: int
    rows: int
    weight: int


class ColumnarReader(Reader):
    needs_whole_file = True
    has_types = True

    @abstractmethod
    def count_columns(self, path: Path) -> int: ...

    @abstractmethod
    def row_groups(self, path: Path) -> Sequence[RowGroup]: ...

    @abstractmethod
    def read_rows(self, path: Path, first: int, rows: int) -> pa.Table:
        """Return that range of the file's rows. `slice_batches` helps."""

    def scan(self, stream: Stream, options: ScanOptions) -> tuple[Scanned, Iterator[Cut]]:
        layout = Layout.of(stream.name, Dialect(format=self.format))
        path = stream.path if stream.is_raw else stream.unpack_to(options.scratch_file())
        checksum = checksum_file(path) if options.needs_checksums else ""
        scanned = Scanned(layout=layout, is_raw=stream.is_raw, title_lines=0)
        return scanned, self._cuts(stream, path, options.part_bytes, checksum)

    def decode(self, layout: Layout, span: Span, content: bytes | Path) -> Decoded:
        assert isinstance(content, Path)
        with self._reading(layout.file):
            table = self.read_rows(content, span.first_ordinal, span.records)
        places = np.arange(span.records)
        return Decoded(cells_of(layout.file, table), Faults(span.records), lines=places, ordinals=places)

    def estimate_bytes(self, stream: Stream, stored_bytes: int) -> float:
        if not stream.is_raw:
            return stream.sample(stored_bytes).unpacked_bytes
        return sum(part.weight for part in self._ranges(stream.name, stream.path, MAX_SHARD_BYTES))

    def _cuts(self, stream: Stream, path: Path, part_bytes: int, checksum: str) -> Iterator[Cut]:
        ranges = list(self._ranges(stream.name, path, part_bytes))
        length, total_rows = path.stat().st_size, sum(part.rows for part in ranges)
        for first, rows, weight in ranges:
            span = Span(checksum=checksum, first_line=first + 1, first_ordinal=first, records=rows)
            raw_end = length * (first + rows) // total_rows if stream.is_raw else stream.raw.tell()
            yield Cut(Extent(span=span, offset=0, length=length, weight=weight, raw_end=raw_end), path)

    def _ranges(self, name: str, path: Path, part_bytes: int) -> Iterator[_RowRange]:
        """Join small row groups, and cut large ones."""
        with self._reading(name):
            columns = self.count_columns(path)
            if columns > MAX_COLUMNS:
                raise ShardwiseError(f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.", kind="limit")
            groups = self.row_groups(path)
        first = rows = weight = 0
        for group in groups:
            row_bytes = max(group.row_bytes, 8 * columns, 1)
            step = max(1, part_bytes // row_bytes)
            for done in range(0, group.rows, step):
                taken = min(step, group.rows - done)
                if rows and weight + taken * row_bytes > part_bytes:
                    yield _RowRange(first, rows, weight)
                    first += rows
                    rows = weight = 0
                rows += taken
                weight += taken * row_bytes
        if rows:
            yield _RowRange(first, rows, weight)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            message = f"{name} is truncated, damaged or not {self.title}: {str(error).strip()}"
            raise ShardwiseError(message, "Write or fetch it again, or set ingest.format.", kind="unreadable") from None


def slice_batches(batches: Iterable[pa.RecordBatch], skipped: int, rows: int) -> pa.Table:
    """Pass over the first rows of the batches and return the next, reading no further than that."""
    kept = []
    for batch in batches:
        if skipped < len(batch):
            kept.append(batch.slice(skipped, rows))
            rows -= len(kept[-1])
        skipped = max(0, skipped - len(batch))
        if not rows:
            return pa.Table.from_batches(kept)
    raise pa.ArrowInvalid(f"{rows:,} of its rows are not there")
