"""Files that units leave behind, named by their content. Every read and write of one goes through `Store`."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from xxhash import xxh3_128

from shardwise.errors import ShardwiseError
from shardwise.records import Record

# Changing how artifacts are named or laid out means a new folder, beside this one.
LAYOUT = "v1"

# Files that this process has checked, by inode and change time: several units read each shard.
_verified: dict[Path, tuple[int, ...]] = {}


class Artifact(Record):
    checksum: str
    size: int
    suffix: str

    @property
    def name(self) -> str:
        return self.checksum + self.suffix


class DamagedArtifact(ShardwiseError):
    """An artifact is gone, or is not what was written. The run rebuilds it."""

    def __init__(self, artifact: Artifact, fault: str) -> None:
        hint = "`shardwise restart RUN` rebuilds what is damaged, and what `shardwise gc` has removed."
        super().__init__(f"The artifact {artifact.name} {fault}.", hint, kind="damaged_artifact")
        self.artifact = artifact


@dataclass(frozen=True)
class Store:
    """The artifacts under `root`. Drafts and other short-lived files go in `scratch`, which is this machine's own."""

    root: Path
    scratch: Path

    @property
    def place(self) -> str:
        return str(self.root)

    def with_scratch(self, scratch: Path) -> Self:
        """Return the same store, as another machine is to use it."""
        return replace(self, scratch=scratch)

    def require_reachable(self) -> None:
        """Raise at once for a wrong address. Later calls take a failure for an outage, and wait."""

    def write(self, suffix: str, fill: Callable[[Path], object]) -> Artifact:
        """Have `fill` write a draft, then publish it: whole and synced, or not at all."""
        draft = self.scratch_file(suffix)
        try:
            fill(draft)
            artifact = Artifact(checksum=checksum_file(draft), size=draft.stat().st_size, suffix=suffix)
            self._publish(draft, artifact)
        finally:
            draft.unlink(missing_ok=True)
        return artifact

    def write_text(self, suffix: str, text: str) -> Artifact:
        return self.write(suffix, lambda draft: draft.write_text(text, encoding="utf-8"))

    def fetch(self, artifact: Artifact) -> Path:
        """Return a local path to read, once its checksum has been found right."""
        path = self.path(artifact)
        try:
            stamp = file_stamp(path)
            if _verified.get(path) != stamp and checksum_file(path) != artifact.checksum:
                raise DamagedArtifact(artifact, "does not match its checksum")
        except FileNotFoundError:
            raise DamagedArtifact(artifact, "is missing") from None
        _verified[path] = stamp
        return path

    def read_text(self, artifact: Artifact) -> str:
        return self.fetch(artifact).read_text(encoding="utf-8")

    def has(self, artifact: Artifact) -> bool:
        """Tell, without reading it, whether the artifact is there and of the right size."""
        try:
            return self.path(artifact).stat().st_size == artifact.size
        except FileNotFoundError:
            return False

    def is_intact(self, artifact: Artifact) -> bool:
        """Read it afresh, to tell a damaged artifact from one that another machine merely could not read."""
        _verified.pop(self.path(artifact), None)
        try:
            self.fetch(artifact)
        except DamagedArtifact:
            return False
        return True

    def discard(self, artifact: Artifact) -> None:
        self.path(artifact).unlink(missing_ok=True)

    def inventory(self) -> Iterator[tuple[Artifact, float]]:
        """Yield every artifact, with the time when it was last written."""
        for path in (self.root / LAYOUT).glob("[0-9a-f][0-9a-f]/*"):
            if path.is_file() and not path.is_symlink() and not path.parent.is_symlink():
                status = path.stat()
                yield Artifact(checksum=path.stem, size=status.st_size, suffix=path.suffix), status.st_mtime

    def scratch_file(self, suffix: str = "") -> Path:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return self.scratch / f"{uuid4().hex}{suffix}"

    def path(self, artifact: Artifact) -> Path:
        return self.root / LAYOUT / artifact.checksum[:2] / artifact.name

    def _publish(self, draft: Path, artifact: Artifact) -> None:
        path = self.path(artifact)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Scratch may be on another filesystem. If this is cut short, what is left looks like an unneeded artifact.
        arriving = path.with_suffix(unique_suffix())
        try:
            replace_durably(Path(shutil.move(draft, arriving, shutil.copyfile)), path)
        finally:
            arriving.unlink(missing_ok=True)


def unique_suffix() -> str:
    """Return a suffix for an artifact that is not to be shared, even with one of the same content."""
    return f".{uuid4().hex}"


def artifacts_in(data: Any) -> Iterator[Artifact]:
    """Yield the artifacts that a record's plain data mentions, at any depth."""
    if isinstance(data, dict):
        if data.keys() == {"checksum", "size", "suffix"} and isinstance(data["checksum"], str):
            yield Artifact(**data)
            return
        data = list(data.values())
    if isinstance(data, list | tuple):
        for child in data:
            if isinstance(child, dict | list | tuple):
                yield from artifacts_in(child)


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a draft path that becomes `path` only if the block succeeds."""
    # A rename is atomic only within one filesystem, so the draft sits beside its target.
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        yield draft
        replace_durably(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def replace_durably(draft: Path, path: Path) -> None:
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def checksum_file(path: Path) -> str:
    digest = xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def file_stamp(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever the file is written or replaced, even with its mtime put back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
