"""Open a file, or each member of an archive, as a stream of plain bytes."""

import bz2
import codecs
import errno
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from shardwise.components.sources.choosing import data_among, holds_among, refuse_logged_tables
from shardwise.components.sources.names import compression_of, natural_order
from shardwise.errors import ShardwiseError

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys([".gz", ".gzip"], gzip.open),
    **dict.fromkeys([".zst", ".zstd"], lambda file: pa.CompressedInputStream(file, "zstd")),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_COPIED_BYTES = 1 << 20
_HEAD_BYTES = 250_000
_RATIO_BYTES = 6_000_000


class Sample(NamedTuple):
    head: bytes
    unpacked_bytes: float
    """An estimate for the whole source."""


@dataclass(frozen=True)
class Stream:
    name: str
    path: Path
    """The source on disk: this file, or the archive that holds it."""
    file: Any
    raw: BinaryIO
    """The file on disk. Its position tells how far reading has come."""
    query_sizes: bytes | None = None
    archive: zipfile.ZipFile | None = None
    unpacked_bytes: int | None = None
    """Of the whole source, where that is known."""

    @property
    def is_raw(self) -> bool:
        """Whether a worker can seek straight to a part."""
        return self.file is self.raw

    def read(self, size: int) -> bytes:
        with _reading(self.name):
            data: bytes = self.file.read(size)
        return data

    def unpack_to(self, path: Path) -> Path:
        with path.open("wb") as file:
            while data := self.read(_COPIED_BYTES):
                file.write(data)
        return path

    def sample(self, stored_bytes: int) -> Sample:
        """Read the start. `stored_bytes` is the size of the source, of which `path` may hold only the start."""
        if self.is_raw:
            return Sample(self.read(_HEAD_BYTES), stored_bytes)
        if self.unpacked_bytes is not None:
            return Sample(self.read(_HEAD_BYTES), self.unpacked_bytes)
        start = self.read(_RATIO_BYTES)
        if self.archive:
            return Sample(start[:_HEAD_BYTES], sum(member.file_size for member in self.archive.infolist()))
        return Sample(start[:_HEAD_BYTES], stored_bytes * len(start) / max(1, self.raw.tell()))

    def in_utf8(self, encoding: str) -> "Stream":
        if encoding == "utf-8":
            return self
        # Bytes that the encoding does not know pass through, and are then found and located as invalid UTF-8.
        recoded = codecs.EncodedFile(self.file, "utf-8", encoding, errors="surrogateescape")
        return replace(self, file=recoded)


def open_streams(name: str, path: Path, query_sizes: bytes | None = None) -> Iterator[Stream]:
    with _reading(name):
        raw = path.open("rb")
    with raw:
        if compression_of(name) != ".zip":
            # A download has an ending of its own if the server compressed it.
            yield Stream(name, path, _decompressed(name if compression_of(name) else path.name, raw), raw, query_sizes)
            return
        with _reading(name):
            archive = zipfile.ZipFile(raw)
        members = sorted(data_among(archive.namelist()), key=natural_order)
        refuse_logged_tables(members, holds_among(archive.namelist()), f"{name}/")
        if not members:
            raise ShardwiseError(f"{name} holds no data files.", kind="no_files")
        if len(set(members)) < len(members):
            twice = next(member for member in members if members.count(member) > 1)
            raise ShardwiseError(f"{name} holds two files named {twice}.", "Pack it again.", kind="format")
        for member in members:
            with _reading(f"{name}/{member}"):
                file = archive.open(member)
                sizes = archive.read(f"{member}.query") if f"{member}.query" in archive.namelist() else None
            with file:
                yield Stream(f"{name}/{member}", path, _decompressed(member, file), raw, sizes, archive)


def _decompressed(name: str, file: Any) -> Any:
    compression = compression_of(name)
    return _DECOMPRESSORS[compression](file) if compression in _DECOMPRESSORS else file


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ShardwiseError(f"{name} is not in the encoding given: {error}", "Check ingest.encoding.") from None
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise ShardwiseError(f"{name} cannot be read: {error.strerror}.", kind="unreadable") from None
        if isinstance(error, EOFError) or "truncated" in str(error).lower():
            message = f"{name} is truncated: its compressed data stops before the end."
        else:
            message = f"{name} is truncated, damaged, or not what its name says: {error}."
        hint = "Fetch or compress it again. The parts that were whole will not be parsed again."
        raise ShardwiseError(message, hint, kind="unreadable") from None
