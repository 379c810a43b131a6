"""Split delimited records into their fields."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from shardwise.components.readers.base.blocks import Block, Syntax, joined
from shardwise.components.readers.base.cells import Cells, Faults
from shardwise.components.tables import Vector


def read_delimited(block: Block, records: Vector, names: Sequence[str], faults: Faults) -> Cells:
    if len(block.quotes) % 2:
        faults.add([len(block) - 1], "a quote is never closed")
    try:
        table = _parse(block, faults.sound(records), len(names))
    except pa.ArrowInvalid:
        # Only a part with a row of the wrong length pays for counting every row's fields.
        counts = block.field_counts()[records]
        for count in np.unique(counts[counts != len(names)]):
            faults.add(records[counts == count], f"expected {len(names)} fields, found {count}")
        table = _parse(block, faults.sound(records), len(names))
    return Cells(faults.sound(records), dict(zip(names, table.columns, strict=True)))


def parse_cells(text: bytes | pa.Buffer, syntax: Syntax, width: int, longest: int | None = None) -> pa.Table:
    """Split whole records into strings. Raise ArrowInvalid if one has the wrong number of fields."""
    names = [str(index) for index in range(width)]
    if not len(text):
        return pa.table(dict.fromkeys(names, pa.array([], pa.string())))
    if syntax.quote and f" {syntax.quote}".encode() in bytes(text):
        data = bytes(text)
        text = np.delete(np.frombuffer(data, np.uint8), Block(data, syntax).padding()).tobytes()
    block_size = max(4 << 20, width << 12, 2 * (longest or len(text)))
    return csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
        csv.ParseOptions(
            delimiter=syntax.delimiter,
            quote_char=syntax.quote or False,
            escape_char="\\" if syntax.backslash_escapes else False,
            newlines_in_values=bool(syntax.quote),
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False, null_values=[], strings_can_be_null=False
        ),
    )


def _parse(block: Block, records: Vector, width: int) -> pa.Table:
    text = block.data if len(records) == len(block) else joined(block.records.take(records))
    quoted = block.syntax.quote.encode() in block.data
    syntax = block.syntax if quoted else block.syntax.model_copy(update={"quote": ""})
    table = parse_cells(text, syntax, width, int(np.diff(block.offsets).max(initial=0)))
    assert len(table) == len(records), "The parser and the scan disagree on where records end."
    return table
