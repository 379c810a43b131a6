"""Split delimited records into their fields."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from shardwise.components.readers.base.blocks import Block, Syntax, joined
from shardwise.components.readers.base.cells import Cells, Faults
from shardwise.components.readers.base.layout import Dialect
from shardwise.components.tables import Vector, vector


def read_delimited(block: Block, records: Vector, dialect: Dialect, faults: Faults) -> Cells:
    names = dialect.names
    if len(block.quotes):
        faults.add(_escaped_by_backslash(block), "a backslash escapes a quote, unlike in the first rows")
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
    records = faults.sound(records)
    for header in filter(None, [dialect.header, names]):
        rows, is_in_order = _rows_of_names(table, header)
        faults.add(records[rows[is_in_order]], "the header again")
        faults.add(records[rows], "a second header, with the columns in another order")
    return Cells(records, dict(zip(names, table.columns, strict=True)))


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


def _escaped_by_backslash(block: Block) -> Vector:
    """Return the records in which `\\"` seems to end a field that goes on."""
    closes = block.quotes[1::2]
    closes = closes[(block.bytes_[closes - 1] == ord("\\")) & (closes < block.offsets[-1])]
    records: Vector = np.searchsorted(block.offsets, closes[~block.ends_field(closes)], side="right") - 1
    return records


def _rows_of_names(table: pa.Table, header: Sequence[str]) -> tuple[Vector, Vector]:
    """Return the rows that hold the header's cells, as joined files have, and which of them keep its order."""
    if len(header) < 2 or len(header) != table.num_columns or any(cell.isdecimal() for cell in header):
        return np.empty(0, int), np.empty(0, bool)
    wanted = pa.array(header)
    spellings = pa.array([*header, *(f" {cell}" for cell in header)])
    rows = np.flatnonzero(vector(pc.is_in(table.column(1), spellings)))
    places = np.empty((len(rows), 0), int)
    for column in table.columns:
        if not len(rows):
            return rows, np.empty(0, bool)
        place = vector(pc.index_in(pc.utf8_trim(column.take(rows), ' "\ufeff'), wanted), -1)
        rows, places = rows[place >= 0], np.column_stack([places, place])[place >= 0]
    order = np.arange(len(header))
    has_each_once = (np.sort(places) == order).all(1)
    return rows[has_each_once], (places == order).all(1)[has_each_once]


def _parse(block: Block, records: Vector, width: int) -> pa.Table:
    text = block.data if len(records) == len(block) else joined(block.records.take(records))
    quoted = block.syntax.quote.encode() in block.data
    syntax = block.syntax if quoted else block.syntax.model_copy(update={"quote": ""})
    table = parse_cells(text, syntax, width, int(np.diff(block.offsets).max(initial=0)))
    assert len(table) == len(records), "The parser and the scan disagree on where records end."
    return table
