"""The files of rows that are read again and again, in Arrow's own format.

It reads far more quickly than Parquet, whose reader hashes every dictionary anew. Integers, and the codes of text,
are stored in the fewest bytes that hold them. That is most of what LZ4 would gain, in a fraction of its time, so a
file is compressed only if much more is to be had.
"""

from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

_MAGIC_BYTES = 8  # An Arrow file begins with "ARROW1", padded.
_NARROWED = {b"shardwise": b"narrowed"}
_FEW_ROWS = 1_000  # Compressing so few takes less time than deciding whether to.
_PROBES, _PROBE_BYTES = 4, 8_192
_WORTHWHILE_SAVING = 0.25


def write_row_file(rows: pa.RecordBatch, path: Path) -> None:
    compression: str | None = "lz4"
    if len(rows) > _FEW_ROWS:
        rows = _narrowed(rows)
        compression = "lz4" if _saving_by_lz4(rows) >= _WORTHWHILE_SAVING else None
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_file(str(path), rows.schema, options=options) as writer:
        writer.write_batch(rows)


def read_row_file(path: Path, names: list[str] | None = None, rows: npt.ArrayLike | None = None) -> pa.Table:
    """Read the stream that an Arrow file holds. Opening it as a file waits for other threads, which is slow.

    The table may keep the file mapped, which deleting or replacing it does not disturb.
    """
    with pa.memory_map(str(path)) as file:
        stream = file.read_buffer()[_MAGIC_BYTES:]
    schema = pa.ipc.read_schema(stream)
    fields = None if names is None else [schema.get_field_index(name) for name in names]
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    stored = pa.ipc.open_stream(stream, options=options).read_all()
    table = _widened(stored if rows is None else stored.take(rows))
    return table if names is None else table.select(names)


def _narrowed(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = [_narrowed_column(column) for column in rows.columns]
    fields = [
        field if column.type == field.type else pa.field(field.name, column.type, metadata=_NARROWED)
        for field, column in zip(rows.schema, columns, strict=True)
    ]
    return pa.record_batch(columns, schema=pa.schema(fields))


def _narrowed_column(column: pa.Array) -> pa.Array:
    if column.type == pa.int64() and column.null_count < len(column):
        extremes = pc.min_max(column).as_py()
        return column.cast(_narrowest(extremes["min"], extremes["max"]), safe=False)
    if pa.types.is_dictionary(column.type) and column.type.index_type == pa.int32():
        return _with_codes_as(column, _narrowest(0, len(column.dictionary)))
    return column


def _narrowest(least: int, most: int) -> pa.DataType:
    for kind in (pa.int8(), pa.int16(), pa.int32()):
        limit = 2 ** (kind.bit_width - 1)
        if -limit <= least and most < limit:
            return kind
    return pa.int64()


def _widened(table: pa.Table) -> pa.Table:
    if not any(field.metadata == _NARROWED for field in table.schema):
        return table
    columns = [
        _widened_column(column.chunk(0)) if field.metadata == _NARROWED else column
        for field, column in zip(table.schema, table.columns, strict=True)
    ]
    return pa.table(columns, names=table.column_names)


def _widened_column(column: pa.Array) -> pa.Array:
    return _with_codes_as(column, pa.int32()) if pa.types.is_dictionary(column.type) else column.cast(pa.int64())


def _with_codes_as(text: pa.DictionaryArray, kind: pa.DataType) -> pa.DictionaryArray:
    codes = text.indices.cast(kind, safe=False)
    return pa.DictionaryArray.from_arrays(codes, text.dictionary, ordered=text.type.ordered, safe=False)


def _saving_by_lz4(rows: pa.RecordBatch) -> float:
    """Estimate the share of the bytes that it would save, from a few stretches of each buffer."""
    dictionaries = [column.dictionary for column in rows.columns if pa.types.is_dictionary(column.type)]
    buffers = [buffer for array in (*rows.columns, *dictionaries) for buffer in array.buffers() if buffer]
    savings = [1 - len(pa.compress(probe, "lz4")) / len(probe) for probe in map(_probe, buffers)]
    return float(np.average(savings, weights=[len(buffer) for buffer in buffers])) if buffers else 0


def _probe(buffer: pa.Buffer) -> bytes:
    starts = range(0, len(buffer), max(_PROBE_BYTES, len(buffer) // _PROBES))
    return b"".join(buffer[start : start + _PROBE_BYTES] for start in starts)
