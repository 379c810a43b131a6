"""How a file is written, and how it is cut into parts. These are remembered, and are in each part's fingerprint."""

from dataclasses import dataclass
from pathlib import Path

from shardwise.components.readers.base.blocks import Syntax
from shardwise.components.sources.names import partitions_of
from shardwise.records import Record


class Dialect(Record):
    format: str
    syntax: Syntax = Syntax()
    names: tuple[str, ...] = ()
    quote_is_declared: bool = False
    header: tuple[str, ...] = ()
    """The header's own cells, where they are not the names."""
    has_row_names: bool = False
    """The first column only numbers or names the rows, as pandas and R write it."""


class Layout(Record):
    """What all the parts of one file, or of one member of an archive, have in common."""

    file: str
    dialect: Dialect
    partitions: dict[str, str]
    """Columns that the path gives, as in `year=2024/`."""
    text_partitions: tuple[str, ...] = ()
    """Those of them that a table declares to be text. The others are typed by their looks."""

    @classmethod
    def of(cls, file: str, dialect: Dialect) -> "Layout":
        return cls(file=file, dialect=dialect, partitions=partitions_of(file))


class Span(Record):
    """Which records a part holds, and all else about its place that shows in its rows."""

    checksum: str
    first_line: int
    first_ordinal: int
    records: int
    first_query: int = 0
    query_ends: tuple[int, ...] = ()


class Extent(Record):
    span: Span
    offset: int
    length: int
    weight: int
    """Its bytes as they count towards `shard.size`."""
    raw_end: int
    """How far into the file on disk the scan had come."""


class Scanned(Record):
    """One file or member, cut into parts."""

    layout: Layout
    is_raw: bool
    title_lines: int
    extents: tuple[Extent, ...] = ()


@dataclass(frozen=True)
class Cut:
    """A part as the scan hands it out: with the file that holds it or, if it had to be unpacked, with its bytes."""

    extent: Extent
    content: list[memoryview] | Path

    def read(self) -> bytes:
        if isinstance(self.content, Path):
            return read_range(self.content, self.extent.offset, self.extent.length)
        return b"".join(self.content)

    def write_to(self, path: Path) -> Path:
        with path.open("wb") as file:
            file.writelines([self.read()] if isinstance(self.content, Path) else self.content)
        return path


def read_range(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
