"""Where a user's state lives."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from shardwise.artifacts import Store
from shardwise.errors import ShardwiseError
from shardwise.metadata.database import Database
from shardwise.metadata.reports import no_runs, read_status
from shardwise.reporting import RunStatus


@dataclass(frozen=True)
class Workspace:
    root: Path
    database_url: str | None = field(default=None, repr=False)

    @classmethod
    def current(cls) -> Self:
        root = Path(os.environ.get("SHARDWISE_WORKSPACE") or ".shardwise").expanduser().absolute()
        return cls(root, os.environ.get("SHARDWISE_DATABASE_URL") or None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "database" in vars(self):
            self.database.close()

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
        return Database(self.database_url or f"sqlite:///{path}")

    def status(self, run: int | None) -> RunStatus:
        return read_status(self.database, run, self.root)

    def store(self, run: int | None = None) -> Store:
        return Store(self.root / "artifacts", self.root / "scratch" / f"run-{run or 0}")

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

    def model_folder(self, run: int) -> Path:
        return self.root / "models" / f"run-{run}"
