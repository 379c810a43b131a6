"""A machine's copies of remote artifacts, which its processes share. Those that were used longest ago are removed."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from shardwise.artifacts import LAYOUT, Artifact, Store

# A copy of rows is removed once this much has been used since.
MOST_BYTES = 8 * 2**30
# A sweep looks at every copy, so a process makes one only when it has added this share of the limit.
_SWEEP_SHARE = 1 / 64


class Copies:
    def __init__(self, root: Path) -> None:
        self._store, self._added_bytes = Store(root, root), 0

    @contextmanager
    def using(self, artifact: Artifact) -> Iterator[None]:
        """Mark the copy as just used, and make other processes wait rather than download it too.

        The mark is a file of its own, because a copy whose times change would have its checksum taken again.
        """
        path = self._store.path(artifact)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _mark_of(path).open("w") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            yield

    def keep(self, draft: Path, artifact: Artifact) -> None:
        draft.replace(self._store.path(artifact))
        self._added_bytes += artifact.size
        if self._added_bytes >= _SWEEP_SHARE * MOST_BYTES:
            self._added_bytes = 0
            self._sweep()

    def _sweep(self) -> None:
        """Parquet files stay. They are the small ones, and DuckDB opens them long after they were fetched."""
        copies = []
        for path in (self._store.root / LAYOUT).glob("*/*"):
            with suppress(FileNotFoundError):  # Other processes do the same.
                if path.suffix not in (".parquet", ".used"):
                    copies.append((_mark_of(path).stat().st_mtime_ns, path.stat().st_size, path))
        newer_bytes = 0
        for _, size, path in sorted(copies, reverse=True):
            if newer_bytes >= MOST_BYTES:
                path.unlink(missing_ok=True)
            newer_bytes += size


copies_in = lru_cache(Copies)


def _mark_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.used")
