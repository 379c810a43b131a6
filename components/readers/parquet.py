"""Parquet sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwise.components.readers.base.cells import Cells
from shardwise.components.tables import normalize
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.errors import ShardwiseError


def cut_parquet(name: str, path: Path, size: int) -> Iterator[tuple[int, int, int]]:
    """Yield each part's first row, rows and bytes in memory. Small row groups are joined, and large ones cut."""
    with _opened(name, path) as file:
        if file.metadata.num_columns > MAX_COLUMNS:
            message = f"{name} has {file.metadata.num_columns:,} columns, and the limit is {MAX_COLUMNS:,}."
            raise ShardwiseError(message, kind="limit")
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        # A group's stated size counts a repeated value once, so a few rows are weighed as well.
        start = next(file.iter_batches(1_000, use_threads=False), None)
    decoded_row_bytes = start.nbytes // len(start) if start else 0
    first = rows = weight = 0
    for group in groups:
        row_bytes = max(8 * group.num_columns, group.total_byte_size // max(1, group.num_rows), decoded_row_bytes, 1)
        step = max(1, size // row_bytes)
        for done in range(0, group.num_rows, step):
            taken = min(step, group.num_rows - done)
            if rows and weight + taken * row_bytes > size:
                yield first, rows, weight
                first, rows, weight = first + rows, 0, 0
            rows, weight = rows + taken, weight + taken * row_bytes
    if rows:
        yield first, rows, weight


def read_parquet(name: str, path: Path, first: int, rows: int) -> Cells:
    with _opened(name, path) as file:
        ends = np.cumsum([file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)])
        low, high = np.searchsorted(ends, [first, first + rows - 1], side="right")
        position, batches = int(ends[low - 1]) if low else 0, []
        for batch in file.iter_batches(min(rows, 65536), range(low, high + 1), use_threads=False):
            if position + len(batch) > first:
                start = max(0, first - position)
                batches.append(batch.slice(start, first + rows - position - start))
            if (position := position + len(batch)) >= first + rows:
                break
    return cells_of(name, pa.Table.from_batches(batches))


def cells_of(name: str, table: pa.Table) -> Cells:
    """Take a table that has types of its own. Structs become dotted columns."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    cells = Cells(np.arange(len(table)), {})
    for column_name, column in zip(table.column_names, table.columns, strict=True):
        if column_name in cells.columns:
            raise ShardwiseError(f"{name} has two columns named {column_name!r}.", "Rename one.", kind="format")
        if (array := normalize(column)) is None:
            cells.left_out[column_name] = "lists" if pa.types.is_nested(column.type) else "bytes that are not text"
        else:
            cells.columns[column_name] = array
    return cells


@contextmanager
def _opened(name: str, path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # In nanoseconds, Spark's INT96 times overflow outside the years 1677 to 2262.
        with pq.ParquetFile(
            path,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            buffer_size=1 << 16,
            pre_buffer=False,
        ) as file:
            yield file
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        message = f"{name} is truncated, damaged or not Parquet: {str(error).strip()}"
        raise ShardwiseError(message, "Write or fetch it again, or set ingest.format.", kind="unreadable") from None
