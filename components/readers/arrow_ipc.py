"""Arrow IPC: the file form, which is also Feather, and the stream form, in which Hugging Face keeps its data sets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardwise.artifacts import file_stamp
from shardwise.components.readers.base.columnar import ColumnarReader, RowGroup, slice_batches

_FILE_SIGNATURE = b"ARROW1\0\0"
_STREAM_SIGNATURE = b"\xff\xff\xff\xff"
_FIRST_FEATHER_SIGNATURE = b"FEA1"


class ArrowReader(ColumnarReader):
    title = "Arrow IPC"
    signatures = (_FILE_SIGNATURE, _STREAM_SIGNATURE)

    def count_columns(self, path: Path) -> int:
        with _open(path) as reader:
            return len(reader.schema)

    def row_groups(self, path: Path) -> Sequence[RowGroup]:
        lengths = _batch_lengths(path, file_stamp(path))
        if not any(lengths):
            return []
        with _open(path) as reader:
            first = next(batch for batch in _batches(reader) if len(batch))
            row_bytes = max(_decoded_bytes(first) // len(first), path.stat().st_size // sum(lengths))
        return [RowGroup(rows, row_bytes) for rows in lengths]

    def read_rows(self, path: Path, first: int, rows: int) -> pa.Table:
        starts = np.cumsum([0, *_batch_lengths(path, file_stamp(path))])
        batch = int(np.searchsorted(starts, first, side="right")) - 1
        with _open(path) as reader:
            table = slice_batches(_batches(reader, batch), first - int(starts[batch]), rows)
        table.validate(full=True)  # Arrow trusts a file's offsets, and would crash on damaged ones.
        return table


@contextmanager
def _open(path: Path, columns: list[int] | None = None) -> Iterator[pa.RecordBatchFileReader | pa.RecordBatchReader]:
    """Map the file, so that of an uncompressed batch, however large, only the rows that are used get read."""
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns)
    with pa.memory_map(str(path)) as source:
        start = source.read(len(_FILE_SIGNATURE))
        source.seek(0)
        if start.startswith(_FIRST_FEATHER_SIGNATURE):
            raise pa.ArrowInvalid("it is in Feather's version 1, and only version 2 is Arrow IPC.")
        open_reader = pa.ipc.open_stream if start.startswith(_STREAM_SIGNATURE) else pa.ipc.open_file
        yield open_reader(source, options=options)


def _batches(reader: pa.RecordBatchFileReader | pa.RecordBatchReader, first: int = 0) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        return map(reader.get_batch, range(first, reader.num_record_batches))
    return islice(reader, first, None)


@lru_cache(maxsize=1)
def _batch_lengths(path: Path, stamp: tuple[int, ...]) -> list[int]:
    """The file has no index of rows, so a process counts them, in the first column, once for each `stamp`."""
    with _open(path, columns=[0]) as reader:
        return [len(batch) for batch in _batches(reader)]


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    """A dictionary holds a repeated value once, and reading spells it out in every row."""
    total: int = batch.nbytes
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and len(column.dictionary):
            total += len(column) * column.dictionary.nbytes // len(column.dictionary)
    return total
