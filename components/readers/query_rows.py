"""A query's rows, as ingest has copied them: an Arrow file for each part."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardwise.components.readers.arrow_ipc import ArrowReader
from shardwise.components.readers.base.cells import Decoded, Faults, cells_of, numbers_among
from shardwise.components.readers.base.layout import Layout, Span
from shardwise.components.row_files import read_row_file
from shardwise.components.tables import vector, whole

IDENTITY = " identity"
"""The column that serves as each row's ordinal."""


class QueryReader(ArrowReader):
    title = "SQL"

    def decode(self, layout: Layout, span: Span, content: bytes | Path) -> Decoded:
        assert isinstance(content, Path)
        table = read_row_file(content)
        ordinals, table = vector(table[IDENTITY]) - span.first_ordinal, table.drop_columns(IDENTITY)
        untyped = {field.name: whole(table[field.name]) for field in table.schema if field.type == pa.string()}
        cells = cells_of(layout.file, table.drop_columns(list(untyped)))
        columns = cells.columns | untyped
        in_order = {name: columns[name] for name in table.column_names if name in columns}
        cells = replace(cells, records=np.arange(len(table)), columns=in_order, numbers=numbers_among(untyped))
        return Decoded(cells, Faults(len(table)), np.arange(len(table)), ordinals, original=pa.table(in_order))
