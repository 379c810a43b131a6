"""CSV and TSV."""

from collections.abc import Collection
from typing import ClassVar

from shardwise.components.readers.base.blocks import Block
from shardwise.components.readers.base.cells import Cells, Faults
from shardwise.components.readers.base.cutting import Start
from shardwise.components.readers.base.layout import Dialect, Layout
from shardwise.components.readers.base.text import TextReader
from shardwise.components.readers.delimited.detection import detect_delimited
from shardwise.components.readers.delimited.fields import read_delimited
from shardwise.components.readers.delimited.recognition import recognize_delimited
from shardwise.components.tables import Vector
from shardwise.config.sections.ingest import IngestConfig


class CsvReader(TextReader):
    title = "CSV"
    usual_delimiter: ClassVar[str] = ","

    def detect(self, name: str, head: bytes, offset: int, settings: IngestConfig) -> Start:
        return detect_delimited(name, head, offset, self.format, self.usual_delimiter, settings)

    def recognize(self, head: bytes, offset: int, earlier: Dialect, settings: IngestConfig) -> Start | None:
        return recognize_delimited(head, offset, earlier, settings) if earlier.format == self.format else None

    def split(self, layout: Layout, block: Block, records: Vector, faults: Faults) -> Cells:
        return read_delimited(block, records, layout.dialect, faults)

    def phantom_columns(self, dialect: Dialect, names: Collection[str], left_out: Collection[str]) -> set[str]:
        """A delimiter at the end of every line makes a last column with no name."""
        unnamed = f"column{len(dialect.names) - 1}"
        return {unnamed}.intersection(dialect.names[-1:])


class TsvReader(CsvReader):
    title = "TSV"
    usual_delimiter = "\t"
