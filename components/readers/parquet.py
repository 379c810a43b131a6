"""Parquet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardwise.components.readers.base.columnar import ColumnarReader, RowGroup, slice_batches

_WEIGHED_ROWS = 1_000
_BATCH_ROWS = 65_536


class ParquetReader(ColumnarReader):
    title = "Parquet"
    signatures = (b"PAR1\x15",)

    def count_columns(self, path: Path) -> int:
        with _open(path) as file:
            return int(file.metadata.num_columns)

    def row_groups(self, path: Path) -> Sequence[RowGroup]:
        with _open(path) as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            # A group's stated size counts a repeated value once, so a few rows are weighed as well.
            start = next(file.iter_batches(_WEIGHED_ROWS, use_threads=False), None)
        weighed = start.nbytes // len(start) if start else 0
        return [RowGroup(g.num_rows, max(weighed, g.total_byte_size // max(1, g.num_rows))) for g in groups]

    def read_rows(self, path: Path, first: int, rows: int) -> pa.Table:
        with _open(path) as file:
            ends = np.cumsum([file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)])
            low, high = np.searchsorted(ends, [first, first + rows - 1], side="right")
            rows_before = int(ends[low - 1]) if low else 0
            batches = file.iter_batches(min(rows, _BATCH_ROWS), range(low, high + 1), use_threads=False)
            return slice_batches(batches, first - rows_before, rows)


def _open(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(
        path,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's times overflow outside the years 1677 to 2262.
        page_checksum_verification=True,
        buffer_size=1 << 16,
        pre_buffer=False,
    )
