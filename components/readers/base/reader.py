"""All that is particular to a format. Nothing outside the readers asks what a file's format is called."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from shardwise.components.readers.base.cells import Decoded
from shardwise.components.readers.base.layout import Cut, Dialect, Layout, Scanned, Span
from shardwise.components.sources.streams import Stream
from shardwise.config.formats import Format
from shardwise.config.sections.ingest import IngestConfig


@dataclass(frozen=True)
class ScanOptions:
    settings: IngestConfig
    part_bytes: int
    scratch_file: Callable[[], Path]
    needs_checksums: bool
    """Without checkpoints to compare with, a file need not be read through for its checksum alone."""
    keeps_empty_rows: bool = False
    earlier: Dialect | None = None
    """Of the file before this one."""


class Reader(ABC):
    """A new format derives from `TextReader` or `ColumnarReader`, which do the rest."""

    title: ClassVar[str]
    """The format's name in a sentence."""
    signatures: ClassVar[tuple[bytes, ...]] = ()
    """How its files begin, if that tells them from text."""
    needs_whole_file: ClassVar[bool] = False
    """A part cannot be read from a range of bytes, nor a sample from the start of a download."""
    has_types: ClassVar[bool] = False
    """Its text is taken as it is, outer spaces and all."""
    lists_columns: ClassVar[bool] = True
    """If not, a column may first appear in the last row."""
    absent_is_zero: ClassVar[bool] = False
    """A column that a row does not name is 0 there, not missing."""
    goes_by_any_name: ClassVar[bool] = False
    """A model that was trained on it reads new files so, whatever their endings."""
    holds_tables: ClassVar[bool] = False
    """Like an archive, it may hold several, and cannot be read from its start alone."""

    def __init__(self, file_format: Format) -> None:
        self.format = file_format

    def tables_in(self, stream: Stream, settings: IngestConfig) -> Iterator[Stream]:
        yield stream

    @abstractmethod
    def scan(self, stream: Stream, options: ScanOptions) -> tuple[Scanned, Iterator[Cut]]:
        """Find out how the file is written. Cut it into parts of whole records, each handed out once it is known."""

    @abstractmethod
    def decode(self, layout: Layout, span: Span, content: bytes | Path) -> Decoded:
        """Split a part into cells. `content` is the part's bytes or, with `needs_whole_file`, the file."""

    @abstractmethod
    def estimate_bytes(self, stream: Stream, stored_bytes: int) -> float:
        """Return the source's size as it counts towards `shard.size`, without reading much of it."""

    def describe(self, dialect: Dialect) -> str:
        delimiter = dialect.syntax.delimiter
        return f"{self.format}, delimited by {delimiter!r}" if delimiter else self.format

    def may_omit(self, column: str) -> bool:
        """Tell whether a part may leave the column out without lacking it."""
        return not self.lists_columns

    def phantom_columns(self, dialect: Dialect, names: Collection[str], left_out: Collection[str]) -> set[str]:
        """Return the names that, unless some row has a value there, come of how the file is written."""
        return set()

    def order_columns(self, names: Sequence[str]) -> Sequence[str]:
        """Put the columns of all parts in order. They come in the order in which they were first seen."""
        return names
