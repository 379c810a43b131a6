"""The local copy of a remote source, which survives a kill."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from shardwise.artifacts import publishing
from shardwise.components.sources.files import Source
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import fingerprint

CHUNK_BYTES = 4_000_000


class Download:
    """A growing local copy. A mark beside it says how many of its bytes are safely on disk."""

    def __init__(self, path: Path) -> None:
        self.path, self._mark = path, path.with_suffix(".synced")
        self.held = self._synced = 0
        self._file: BinaryIO

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as self._file:
            marked = int(self._mark.read_text()) if self._mark.exists() else 0
            self.held = self._synced = self._file.truncate(min(marked, self.path.stat().st_size))
            try:
                yield
            finally:
                self._sync()

    def absorb(self, position: int, data: bytes) -> bool:
        """Take bytes that belong at the position. Return False if they contradict those already held."""
        repeated = max(0, min(len(data), self.held - position))
        if repeated:
            self._file.seek(position)
        if position > self.held or (repeated and self._file.read(repeated) != data[:repeated]):
            return False
        self.held += self._file.write(data[repeated:])
        if self.held - self._synced >= CHUNK_BYTES:
            self._sync()
        return True

    @property
    def readable(self) -> Path:
        """The copy, under a name whose ending tells how the server compressed it."""
        return next(filter(Path.is_symlink, self.path.parent.glob(f"{self.path.name}.*")), self.path)

    def note_compression(self, ending: str) -> None:
        if self.readable != self.path:
            self.readable.unlink()
        if ending:
            self.path.with_suffix(ending).symlink_to(self.path.name)

    def forget(self) -> None:
        self.held = self._file.truncate(0)
        self._sync()

    def changed(self, source: Source) -> ShardwiseError:
        self.forget()
        hint = "Nothing of the old version was kept. A restart reads the new one."
        return ShardwiseError(f"{source.name} changed while it was being read.", hint, kind="source_changed")

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        with publishing(self._mark) as draft:
            draft.write_text(str(self.held))
        self._synced = self.held


def download_name(source: Source) -> str:
    return fingerprint(source.name, source.stamp)
