"""Files that the dashboard offers."""

import codecs
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv


def spreadsheet_csv(tables: Iterable[pa.Table]) -> bytes:
    """Return CSV for people to open, in which no cell is taken for a formula or loses its leading zeros."""
    sink = pa.BufferOutputStream()
    sink.write(codecs.BOM_UTF8)  # Without it, Excel assumes the system's own encoding.
    for index, table in enumerate(tables):
        columns = [
            pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r]|\s*0\d[\d.,]*\s*$)", r"'\1")
            if column.type == pa.string()
            else column
            for column in table.columns
        ]
        csv.write_csv(pa.table(columns, names=table.column_names), sink, csv.WriteOptions(include_header=index == 0))
    return bytes(sink.getvalue())
