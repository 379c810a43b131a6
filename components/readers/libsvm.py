"""LibSVM: `label qid:7 1:0.5 3:1 # comment`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.entries import ENTRIES, INDEX_COLUMN, MAX_INDEX, Entries
from shardwise.components.readers.base.blocks import Block, Syntax
from shardwise.components.readers.base.cells import Cells, Faults
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect, Layout
from shardwise.components.readers.base.sparse_cells import SparseCells
from shardwise.components.readers.base.text import TextReader
from shardwise.components.sources.names import natural_order
from shardwise.components.tables import NUMBER, Vector, vector
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError

_WIDE_EXPANSION = 4  # Splitting the entries takes that much more than their text.


class LibsvmReader(TextReader):
    title = "LibSVM"
    lists_columns = False
    absent_is_zero = True
    goes_by_any_name = True

    def detect(self, name: str, head: bytes, offset: int, settings: IngestConfig) -> Start:
        return Start(Dialect(format=self.format, syntax=Syntax(comment="#")), offset)

    def split(self, layout: Layout, block: Block, records: Vector, faults: Faults) -> Cells:
        return _split(layout.file, block, records, faults)

    def expansion(self, head: bytes) -> int:
        indices = {word.partition(b":")[0] for word in head.split() if b":" in word}
        if any(index.isdigit() and int(index[:18]) > MAX_COLUMNS for index in indices):
            return _WIDE_EXPANSION
        dense_bytes = 8 * len(indices) * (head.count(b"\n") + 1)
        return max(1, dense_bytes // max(1, 2 * len(head)))

    def may_omit(self, column: str) -> bool:
        """A row leaves out its zeros, but no column that has a name of its own."""
        return column in ("label", ENTRIES) or bool(INDEX_COLUMN.fullmatch(column))

    def order_columns(self, names: Sequence[str]) -> Sequence[str]:
        return sorted(names, key=lambda name: (name not in ("label", "qid"), natural_order(name)))


def _split(file: str, block: Block, records: Vector, faults: Faults) -> Cells:
    records = faults.sound(records)
    lines = block.records.take(records).cast(pa.large_string())
    if b"#" in block.data:
        lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    labels = pc.list_element(words, 0).cast(pa.string())
    faults.add(
        records[vector(pc.match_substring(labels, ":"))], "the label is absent, or is XGBoost's label:weight", "label"
    )
    rest = pc.list_slice(words, 1)
    pairs, rows = rest.flatten(), vector(pc.list_parent_indices(rest))

    is_query = vector(pc.starts_with(pairs, "qid:"))
    is_pair = vector(pc.match_substring_regex(pairs, rf"^\d{{1,18}}:(?:{NUMBER}|(?i:nan))$"))
    faults.add(records[rows[~(is_query | is_pair)]], "an entry is not index:number")
    columns = {"label": labels}
    if is_query.any():
        places = np.full(len(records), -1)
        places[rows[is_query]] = np.flatnonzero(is_query)
        columns["qid"] = pc.utf8_slice_codeunits(pairs.take(pa.array(places, mask=places < 0)), 4).cast(pa.string())

    pairs, rows = pairs.filter(is_pair), rows[is_pair]
    halves = pc.split_pattern(pairs, ":")
    indices = vector(pc.list_element(halves, 0).cast(pa.int64()))
    if indices.max(initial=0) > MAX_INDEX:
        raise ShardwiseError(f"{file} uses the index {indices.max():,}, and the limit is {MAX_INDEX:,}.", kind="limit")
    cells = np.sort(rows * (MAX_INDEX + 1) + indices)
    repeated = cells[1:][cells[1:] == cells[:-1]]
    faults.add(records[repeated // (MAX_INDEX + 1)], "an index occurs twice")
    entries = Entries(rows, indices, vector(pc.list_element(halves, 1).cast(pa.float64())))
    sparse = SparseCells(len(records), entries, pairs)
    return Cells(records, columns, numbers={"label": np.ones(len(records), bool)}, sparse=sparse)
