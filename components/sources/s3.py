"""List objects on S3, and sign their addresses, so that they are downloaded like any other URL."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from shardwise.components.sources.choosing import (
    data_among,
    data_matched,
    fits_pattern,
    holds_among,
    refuse_logged_tables,
    with_plain_brackets,
)
from shardwise.components.sources.delta import LOG, read_snapshot, vacuumed
from shardwise.components.sources.files import Source
from shardwise.components.sources.http import certificate_bundle, connection_fault, unlogged
from shardwise.components.sources.retry import Transient
from shardwise.errors import ShardwiseError


@dataclass
class S3:
    timeout_seconds: float
    _regions: dict[str, str] = field(default_factory=dict)
    """By bucket, where it has turned out to be."""
    _clients: dict[str | None, Any] = field(default_factory=dict)

    def locate(self, pattern: str, url: str, version: int | None) -> list[Source]:
        """`url` is the pattern with its variables expanded. `version` is for a Delta table."""
        bucket, _, key = url.removeprefix("s3://").partition("/")
        prefix = _before_wildcards(key)
        objects = self._list(pattern, bucket, prefix)
        root = f"{key.rstrip('/')}/".lstrip("/")
        if any(name.startswith(f"{root}{LOG}/") for name in objects):
            return self._files_of_table(pattern, bucket, root, version)
        keys = [key] if _is_file(key, objects) else _data_keys(list(objects), key)
        if not keys:
            raise ShardwiseError(f"No object matches {pattern}.", kind="no_files")
        if keys != [key]:
            listed = [*objects, *self._delta_log_above(pattern, bucket, prefix)]
            refuse_logged_tables(keys, holds_among(listed), f"s3://{bucket}/")
        # Variables stay unexpanded in the name, as far as the pattern spells it out.
        spelled = _before_wildcards(pattern)
        return [
            Source(spelled + name[len(prefix) :], f"s3://{bucket}/{name}", size, (size, etag), etag)
            for name, size, etag in ((name, objects[name]["Size"], objects[name]["ETag"]) for name in keys)
        ]

    def signed(self, address: str) -> str:
        bucket, _, key = address.removeprefix("s3://").partition("/")
        with self._client(address, bucket) as client:
            return str(client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}))

    def learn_region(self, address: str, refusal_headers: Mapping[str, str]) -> bool:
        """Take up the region that a refusal names. Return whether that is news, and so worth another try."""
        bucket, region = address.split("/")[2], refusal_headers.get("x-amz-bucket-region")
        if region is None or bucket in self._regions:
            return False
        self._regions[bucket] = region
        return True

    def _files_of_table(self, pattern: str, bucket: str, root: str, version: int | None) -> list[Source]:
        snapshot = read_snapshot(pattern, f"s3://{bucket}/{root}", version, self._options(pattern, bucket))
        objects, sources = self._list(pattern, bucket, root), []  # Anew, since the snapshot may be newer.
        for path, partitions in snapshot.files.items():
            if root + path not in objects:
                raise vacuumed(pattern, snapshot)
            size, etag = objects[root + path]["Size"], objects[root + path]["ETag"]
            name, address = f"{pattern.rstrip('/')}/{path}", f"s3://{bucket}/{root}{path}"
            sources.append(Source(name, address, size, (size, etag), etag, partitions, (pattern, snapshot.version)))
        return sources

    def _options(self, name: str, bucket: str) -> dict[str, str]:
        """Have the Delta library go where boto3 goes, and as the same user."""
        import boto3

        with self._client(name, bucket) as client:
            headers = client.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
            options = {"AWS_REGION": headers.get("x-amz-bucket-region", client.meta.region_name)}
            if not client.meta.endpoint_url.endswith(".amazonaws.com"):
                options |= {"AWS_ENDPOINT_URL": client.meta.endpoint_url, "AWS_ALLOW_HTTP": "true"}
            credentials = boto3.Session().get_credentials()
            if credentials is None:
                return options | {"AWS_SKIP_SIGNATURE": "true"}
            key, secret, token, *_ = credentials.get_frozen_credentials()
        options |= {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
        return options | ({"AWS_SESSION_TOKEN": token} if token else {})

    def _delta_log_above(self, pattern: str, bucket: str, prefix: str) -> list[str]:
        """A pattern may begin below a table's root, where its listing shows no log."""
        root = takewhile(lambda folder: "=" not in folder, prefix.split("/")[:-1])
        with suppress(ShardwiseError):  # The credentials may not reach that far.
            return list(self._list(pattern, bucket, "/".join([*root, "_delta_log/"]), MaxItems=1))
        return []

    def _list(self, pattern: str, bucket: str, prefix: str, **limits: int) -> dict[str, Any]:
        with self._client(pattern, bucket) as client:
            listing = client.get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=bucket, Prefix=prefix, PaginationConfig=limits)
            return {entry["Key"]: entry for page in pages for entry in page.get("Contents", ())}

    @contextmanager
    def _client(self, name: str, bucket: str) -> Iterator[Any]:
        try:
            from botocore import exceptions
        except ImportError:
            raise ShardwiseError("Reading S3 needs boto3.", "Install Shardwise's `s3` extra.", kind="install") from None
        region = self._regions.get(bucket)
        try:
            with unlogged():
                if region not in self._clients:
                    self._clients[region] = self._connect(name, region)
                yield self._clients[region]
        except exceptions.ClientError as error:
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]["Code"]
            if status == 429 or status >= 500:
                raise Transient(f"HTTP {status} {code}") from None
            hint = "Check the bucket's name, and that your AWS credentials may list and read it."
            raise ShardwiseError(f"{name}: HTTP {status} {code}.", hint, kind="network") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.CredentialRetrievalError) as error:
            raise connection_fault(name, error, type(error).__name__) from None
        except exceptions.BotoCoreError as error:
            hint = "Check AWS_PROFILE, the other AWS_ variables and the files in ~/.aws."
            raise ShardwiseError(f"{name}: {error}", hint, kind="network") from None

    def _connect(self, name: str, region: str | None) -> Any:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config

        session = boto3.Session()
        config = Config(
            signature_version="s3v4" if session.get_credentials() else UNSIGNED,
            retries={"total_max_attempts": 1},
            connect_timeout=self.timeout_seconds,
            read_timeout=self.timeout_seconds,
        )
        return session.client("s3", region_name=region, verify=certificate_bundle(name), config=config)


def _is_file(key: str, objects: Mapping[str, Any]) -> bool:
    """Some tools mark a folder with an empty object of its name."""
    if key not in objects or key.endswith("/"):
        return False
    return objects[key]["Size"] > 0 or not any(other.startswith(f"{key}/") for other in objects)


def _data_keys(keys: list[str], pattern: str) -> list[str]:
    folder = pattern.rstrip("/") + "/" if pattern else ""
    if below := data_among([key.removeprefix(folder) for key in keys if key.startswith(folder) and key != folder]):
        return [folder + name for name in below]
    for spelling in (pattern, with_plain_brackets(pattern)):
        parts = spelling.rstrip("/").split("/")
        if matches := [key for key in keys if fits_pattern(key.split("/"), parts)]:
            return data_matched(matches, spelling)
    return []


def _before_wildcards(pattern: str) -> str:
    return pattern[: min(pattern.index(mark) if mark in pattern else len(pattern) for mark in "*?[")]
