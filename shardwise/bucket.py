"""Artifacts on S3. Units still read and write local files: copies, which are kept in the scratch folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Self

from shardwise.artifacts import LAYOUT, Artifact, DamagedArtifact, Store
from shardwise.copies import Copies, copies_in
from shardwise.errors import ShardwiseError

# With boto3's backoff, these wait about two minutes for a server that is away.
_TRIES = 16


@dataclass(frozen=True)
class BucketStore(Store):
    url: str

    @classmethod
    def at(cls, url: str, scratch: Path) -> Self:
        return cls(scratch / "copies", scratch, url.rstrip("/"))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.at, (self.url, self.scratch)

    @property
    def place(self) -> str:
        return self.url

    def with_scratch(self, scratch: Path) -> Self:
        return self.at(self.url, scratch)

    def require_reachable(self) -> None:
        with self._client(tries=2) as client:
            client.list_objects_v2(Bucket=self._bucket, Prefix=self._key(""), MaxKeys=1)

    def fetch(self, artifact: Artifact) -> Path:
        with self._copies.using(artifact):
            with suppress(DamagedArtifact):  # That is said of the copy, which may not have been made yet.
                return super().fetch(artifact)
            self._download(artifact)
            return super().fetch(artifact)

    def is_intact(self, artifact: Artifact) -> bool:
        super().discard(artifact)
        return super().is_intact(artifact)

    def has(self, artifact: Artifact) -> bool:
        """One listing answers for a whole folder. Only what it lacks is asked for by name, as it may be newer."""
        folder = self._key(artifact.checksum[:2] + "/")
        if folder not in self._listed:
            self._listed[folder] = {found for found, _ in self._list(folder)}
        return artifact in self._listed[folder] or any(a == artifact for a, _ in self._list(self._key_of(artifact)))

    def discard(self, artifact: Artifact) -> None:
        super().discard(artifact)
        self._listed.pop(self._key(artifact.checksum[:2] + "/"), None)
        with self._client() as client:
            client.delete_object(Bucket=self._bucket, Key=self._key_of(artifact))

    def inventory(self) -> Iterator[tuple[Artifact, float]]:
        return self._list(self._key(""))

    def _publish(self, draft: Path, artifact: Artifact) -> None:
        with self._client() as client, draft.open("rb") as file:
            client.upload_fileobj(file, self._bucket, self._key_of(artifact))
        with self._copies.using(artifact):
            self._copies.keep(draft, artifact)

    def _download(self, artifact: Artifact) -> None:
        draft = self.scratch_file()
        try:
            with self._client(reading=artifact) as client, draft.open("wb") as file:
                client.download_fileobj(self._bucket, self._key_of(artifact), file)
            self._copies.keep(draft, artifact)
        finally:
            draft.unlink(missing_ok=True)

    def _list(self, prefix: str) -> Iterator[tuple[Artifact, float]]:
        with self._client() as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix):
                for entry in page.get("Contents", ()):
                    key = PurePosixPath(entry["Key"])
                    artifact = Artifact(checksum=key.stem, size=entry["Size"], suffix=key.suffix)
                    if self._key_of(artifact) == entry["Key"]:
                        yield artifact, entry["LastModified"].timestamp()

    @cached_property
    def _listed(self) -> dict[str, set[Artifact]]:
        return {}

    @property
    def _copies(self) -> Copies:
        return copies_in(self.root)

    @property
    def _bucket(self) -> str:
        return self.url.split("/")[2]

    def _key(self, name: str) -> str:
        return "/".join([*self.url.split("/")[3:], LAYOUT, name])

    def _key_of(self, artifact: Artifact) -> str:
        return self._key(f"{artifact.checksum[:2]}/{artifact.name}")

    @contextmanager
    def _client(self, *, tries: int = _TRIES, reading: Artifact | None = None) -> Iterator[Any]:
        try:
            from boto3.exceptions import Boto3Error
            from botocore.exceptions import BotoCoreError, ClientError
            from s3transfer.exceptions import RetriesExceededError
        except ImportError:
            hint = "Install Shardwise's `s3` extra."
            raise ShardwiseError("Keeping artifacts on S3 needs boto3.", hint, kind="install") from None
        try:
            yield _connect(tries, *(f"{name}={value}" for name, value in os.environ.items() if name.startswith("AWS_")))
        except (ClientError, BotoCoreError, Boto3Error, RetriesExceededError) as error:
            if reading and isinstance(error, ClientError) and error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                raise DamagedArtifact(reading, "is missing") from None
            hint = "Check SHARDWISE_ARTIFACTS_URL, and that the AWS credentials may list, read, write and delete there."
            raise ShardwiseError(f"The artifacts at {self.url} cannot be used: {error}", hint, kind="store") from None


@cache
def _connect(tries: int, *settings: str) -> Any:
    """boto3 reads the `settings` from the environment itself. They are here so that a change makes a new client."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"mode": "standard", "total_max_attempts": tries}, connect_timeout=10)
    return boto3.Session().client("s3", config=config)
