"""Where a user's state lives."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import unquote, urlsplit

from shardwise.artifacts import Store
from shardwise.bucket import BucketStore
from shardwise.config.secrets import is_url
from shardwise.errors import ShardwiseError, UsageError
from shardwise.metadata.database import Database, id_of_sqlite
from shardwise.metadata.reports import no_runs, read_status
from shardwise.reporting import RunStatus


@dataclass(frozen=True)
class Workspace:
    root: Path
    database_url: str | None = field(default=None, repr=False)
    artifacts_url: str | None = None
    is_exclusive: bool = False
    """Whether to keep other processes out of a SQLite database, which then needs no free byte to be read."""

    @classmethod
    def current(cls) -> Self:
        root = Path(os.environ.get("SHARDWISE_WORKSPACE") or ".shardwise").expanduser().absolute()
        database_url = os.environ.get("SHARDWISE_DATABASE_URL")
        artifacts_url = os.environ.get("SHARDWISE_ARTIFACTS_URL")
        return cls(root, database_url or None, artifacts_url or None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "database" in vars(self):
            self.database.close()
        if "_passing_scratch" in vars(self):
            self._passing_scratch.cleanup()

    @property
    def exists(self) -> bool:
        return bool(self.database_url) or (self.root / "metadata.db").exists()

    def create(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if not self.exists:
                (self.root / "metadata.db").touch()
        except OSError as error:
            message = f"The workspace {self.root} cannot be made: {error.strerror}."
            raise ShardwiseError(
                message, "Point SHARDWISE_WORKSPACE at a folder you can write to.", kind="disk"
            ) from None

    @cached_property
    def database(self) -> Database:
        """Looking at a workspace never creates one."""
        if not self.exists:
            raise no_runs()
        path = str(self.root / "metadata.db").replace("%", "%25").replace("?", "%3F")
        return Database(self.database_url or f"sqlite:///{path}", is_exclusive=self.is_exclusive)

    def is_copy_of(self, other: Path) -> bool:
        """Whether the other folder is a workspace too, and one of the two began as a copy of the other."""
        file = other / "metadata.db"
        is_another = file.is_file() and other.resolve() != self.root.resolve()
        return is_another and id_of_sqlite(file) == self.database.id

    def status(self, run: int | None) -> RunStatus:
        return read_status(self.database, run, self.root)

    def store(self, run: int | None = None) -> Store:
        """Return the artifacts, with a run's scratch folder, or else with one that goes when this is closed."""
        scratch = self.root / "scratch" / f"run-{run}" if run else Path(self._passing_scratch.name)
        return self._store.with_scratch(scratch)

    @property
    def artifacts(self) -> Store:
        """The artifacts, to be looked for or removed. That needs no scratch folder, and so no room on the disk."""
        return self._store

    @property
    def artifacts_disk(self) -> Path | None:
        """The folder whose disk the artifacts fill, unless they are in a bucket."""
        if isinstance(self._store, BucketStore):
            return None
        return self._store.root if self.artifacts_url else self.root

    def downloads(self, run: int) -> Path:
        return self.root / "downloads" / f"run-{run}"

    def adopt_download(self, name: str, run: int) -> None:
        """Take over what a stopped run fetched of the source, so that a mended config fetches nothing twice."""
        for path in sorted(self.root.glob(f"downloads/run-*/{name}")):
            owner = int(path.parent.name.removeprefix("run-"))
            if not (self.downloads(run) / name).exists() and self.status(owner).state != "running":
                self.downloads(run).mkdir(parents=True, exist_ok=True)
                for file in path.parent.glob(f"{name}*"):
                    with suppress(FileNotFoundError):
                        file.rename(self.downloads(run) / file.name)

    def model_folder(self, run: int, version: int) -> Path:
        return self.root / "models" / f"run-{run}.{version}"

    def run_of_model(self, folder: Path) -> int | None:
        name = re.match(r"run-(\d+)", folder.name)
        return int(name[1]) if name and folder.resolve().parent == (self.root / "models").resolve() else None

    def newest_model_folder(self, run: int) -> Path | None:
        """Return where a copy of the run's newest model is kept, unless other workspaces may publish a newer one."""
        return None if self.database_url else self.root / "models" / f"run-{run}"

    @cached_property
    def _store(self) -> Store:
        url, scratch = self.artifacts_url, self.root / "scratch"
        if not url:
            return Store(self.root / "artifacts", scratch)
        # Each database has a folder of its own there, or one's `gc` would remove what another's runs need.
        folder = f"database-{self.database.id if self.exists else 'to-be'}"
        parts = urlsplit(url) if is_url(url) else None
        if parts is None:
            return Store(Path(url).expanduser().absolute() / folder, scratch)
        if parts.scheme == "file" and not parts.netloc:
            return Store(Path(unquote(parts.path), folder), scratch)
        if parts.scheme != "s3" or not parts.hostname or parts.username:
            # The address may hold a password, so it is not repeated.
            raise UsageError("SHARDWISE_ARTIFACTS_URL must be a folder, or look like s3://bucket/prefix.")
        store = BucketStore.at(f"{url.rstrip('/')}/{folder}", scratch)
        store.require_reachable()
        return store

    @cached_property
    def _passing_scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="shardwise-")
