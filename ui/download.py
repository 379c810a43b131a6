"""Files that the dashboard offers."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv


def spreadsheet_csv(tables: Iterable[pa.Table]) -> bytes:
    """Return CSV for people to open, in which no cell can be taken for a formula."""
    sink = pa.BufferOutputStream()
    for index, table in enumerate(tables):
        columns = [
            pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
            if column.type == pa.string()
            else column
            for column in table.columns
        ]
        csv.write_csv(pa.table(columns, names=table.column_names), sink, csv.WriteOptions(include_header=index == 0))
    return bytes(sink.getvalue())
