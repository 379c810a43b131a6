"""Read HTTP(S) and S3 sources through bad networks: each byte once, and never two versions of a file."""

import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import httpx

from shardwise.components.sources.download import Download, download_name
from shardwise.components.sources.files import Source, data_among
from shardwise.config.secrets import expand_variables, public_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, counted
from shardwise.fingerprints import fingerprint

_LONGEST_RETRY_AFTER_SECONDS = 3600

_SIGNING = re.compile(r"(?i)x-(amz|goog)-.*|.*(signature|token)|expires|policy|key-pair-id|awsaccesskeyid|sig|s[etpvr]")

_Result = TypeVar("_Result")


class Transient(Exception):
    """A fault that may pass by itself."""

    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


@dataclass(frozen=True)
class Remote:
    settings: IngestConfig
    on_retry: Callable[[str], None] = lambda message: None
    pause: Callable[[float], None] = time.sleep
    """Also called with 0 between chunks. It may raise, to end the transfer."""

    def locate(self, pattern: str) -> list[Source]:
        name, url = public_url(pattern), expand_variables(pattern)
        scheme = pattern.partition("://")[0].lower()
        if scheme == "s3":
            return self._retrying(pattern, partial(self._list_objects, pattern, url))
        if scheme not in ("http", "https"):
            raise ShardwiseError(f"{name}: cannot read {scheme}:// addresses.", "Use a path, http(s):// or s3://.")
        return [self._retrying(name, partial(self._describe, name, url))]

    def download(self, source: Source, folder: Path, *, at_least: int | None = None) -> Path:
        """Fetch the source into the folder, carrying on from its last synced chunk. `at_least` asks for less."""
        download = Download(folder / download_name(source))
        with download.opened():
            if source.stamp is None:
                download.forget()  # Nothing can show that what we hold is still current.
            if download.held != source.size and not (at_least and download.held >= at_least):
                self._retrying(source.name, partial(self._fetch, source, download, at_least), lambda: download.held)
        return download.path

    def _retrying(self, name: str, attempt: Callable[[], _Result], progress: Callable[[], int] = int) -> _Result:
        retry, failures = self.settings.retry, 0
        while True:
            before = progress()
            try:
                return attempt()
            except Transient as fault:
                failures = 0 if progress() > before else failures + 1
                place = f" at byte {progress():,}" if progress() else ""
                if failures >= retry.attempts:
                    message = f"{name}: gave up{place} after {counted(failures, 'try', 'tries')}: {fault}."
                    hint = "What was fetched is kept. To wait longer, raise ingest.retry.attempts."
                    raise ShardwiseError(message, hint, kind="network") from None
                backoff = min(retry.max_wait_seconds, retry.wait_seconds * 2 ** min(max(failures - 1, 0), 40))
                seconds = max(backoff * random.uniform(0.5, 1), fault.retry_after_seconds)
                self.on_retry(f"{name}: {fault}{place}; try {failures + 1} of {retry.attempts} in {seconds:.1f} s")
            self.pause(seconds)

    def _describe(self, name: str, url: str) -> Source:
        with self._request("HEAD", name, url, {}) as response:
            if response.is_success:
                return _source_from(name, url, response)
            if response.status_code not in (400, 403, 404, 405, 501):
                raise _refusal(name, response)
        # A signed URL is valid for one method only, and some servers know no HEAD.
        with self._request("GET", name, url, {"Range": "bytes=0-0"}) as response:
            if not response.is_success and response.status_code != 416:
                raise _refusal(name, response)
            return _source_from(name, url, response)

    def _fetch(self, source: Source, download: Download, at_least: int | None) -> None:
        headers = {}
        if source.stamp and (download.held or at_least):
            headers["Range"] = f"bytes={download.held}-{at_least - 1 if at_least else ''}"
        if source.etag and not source.etag.startswith("W/"):
            headers["If-Match"] = source.etag
        with self._request("GET", source.name, self._signed(source.address), headers) as response:
            if response.status_code == 416 and _total_size(response) == download.held:
                return
            if response.status_code in (412, 416):
                raise download.changed(source)
            if not response.is_success:
                raise _refusal(source.name, response)
            if not _is_same_version(source, response):
                raise download.changed(source)
            # A server that ignores Range starts at 0. What it repeats must equal what we hold.
            position = int(response.headers.get("Content-Range", "bytes 0-").split()[-1].partition("-")[0])
            for data in response.iter_raw():
                if not download.absorb(position, data):
                    raise download.changed(source)
                position += len(data)
                self.pause(0)
                if at_least and position >= at_least:
                    return
        if position < (source.size or 0):
            raise Transient("the body ended early")
        if position < download.held:
            raise download.changed(source)

    @contextmanager
    def _request(self, method: str, name: str, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
        own = {} if name.startswith("s3://") else {k: expand_variables(v) for k, v in self.settings.headers.items()}
        try:
            with httpx.Client(timeout=self.settings.retry.timeout_seconds) as client:
                request = client.build_request(method, url, headers={"Accept-Encoding": "identity"} | own | headers)
                origin = (request.url.scheme, request.url.netloc)
                for _ in range(20):
                    response = client.send(request, stream=True)
                    if response.next_request is None:
                        break
                    response.close()
                    request = response.next_request
                    if (request.url.scheme, request.url.netloc) != origin:
                        for header in own:  # httpx withholds only Authorization from another host.
                            request.headers.pop(header, None)
                yield response
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):
            # Their messages quote the URL or the header, secrets and all.
            raise ShardwiseError(f"{name}: the URL or one of ingest.headers is malformed.", kind="network") from None
        except httpx.TimeoutException:
            raise Transient(f"no answer for {self.settings.retry.timeout_seconds:g} s") from None
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                hint = "If the server is your own, point SSL_CERT_FILE at its authority's certificate."
                raise ShardwiseError(f"{name}: {error}", hint, kind="network") from None
            raise Transient(f"the connection failed ({error or type(error).__name__})") from None

    def _signed(self, address: str) -> str:
        """Turn an S3 address into an HTTP one, so that both kinds share one reader. Each try signs afresh."""
        if not address.startswith("s3://"):
            return address
        bucket, _, key = address.removeprefix("s3://").partition("/")
        return str(self._s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}))

    def _list_objects(self, pattern: str, url: str) -> list[Source]:
        client = self._s3
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, key = url.removeprefix("s3://").partition("/")
        prefix = key[: min(key.index(mark) if mark in key else len(key) for mark in "*?[")]
        try:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            objects = {entry["Key"]: entry for page in pages for entry in page.get("Contents", ())}
        except ClientError as error:
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"]["Code"]
            if status == 429 or status >= 500:
                raise Transient(f"HTTP {status} {code}") from None
            hint = "Check the bucket's name, and that your AWS credentials may list and read it."
            raise ShardwiseError(f"{pattern}: HTTP {status} {code}.", hint, kind="network") from None
        except BotoCoreError as error:
            raise Transient(f"the connection failed ({type(error).__name__})") from None
        folder = key.rstrip("/") + "/" if key else ""
        below = data_among([name.removeprefix(folder) for name in objects if name.startswith(folder)])
        keys = [key] if key in objects and not key.endswith("/") else [folder + name for name in below]
        keys = keys or [name for name in objects if fnmatchcase(name, key) and not name.endswith("/")]
        if not keys:
            raise ShardwiseError(f"No object matches {pattern}.", kind="no_files")
        # Variables stay unexpanded in the name, as far as the pattern spells it out.
        spelled = pattern[: min(pattern.index(mark) if mark in pattern else len(pattern) for mark in "*?[")]
        return [
            Source(spelled + name[len(prefix) :], f"s3://{bucket}/{name}", size, (size, etag), etag)
            for name, size, etag in ((name, objects[name]["Size"], objects[name]["ETag"]) for name in keys)
        ]

    @cached_property
    def _s3(self) -> Any:
        try:
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
        except ImportError:
            raise ShardwiseError("Reading S3 needs boto3.", "Install Shardwise's `s3` extra.", kind="install") from None
        session, timeout = boto3.Session(), self.settings.retry.timeout_seconds
        signature = "s3v4" if session.get_credentials() else UNSIGNED
        once = {"total_max_attempts": 1}
        config = Config(signature_version=signature, retries=once, connect_timeout=timeout, read_timeout=timeout)
        return session.client("s3", config=config)


def _source_from(name: str, url: str, response: httpx.Response) -> Source:
    if response.headers.get("Content-Encoding", "identity") != "identity" and not name.endswith((".gz", ".gzip")):
        message = f"{name}: the server sends it as {response.headers['Content-Encoding']}, though asked not to."
        raise ShardwiseError(message, "Download the file, or give it a name that ends in .gz.", kind="network")
    size, etag, modified = _total_size(response), response.headers.get("ETag"), response.headers.get("Last-Modified")
    # An ETag tells versions of one resource apart, but not `?day=1` from `?day=2`. A renewed signature is no change.
    address = httpx.URL(url)
    resource = [address.path, *(pair for pair in address.params.multi_items() if not _SIGNING.fullmatch(pair[0]))]
    version = etag if etag and not etag.startswith("W/") else [etag, modified]
    return Source(name, url, size, (size, fingerprint(version, resource)) if etag or modified else None, etag)


def _is_same_version(source: Source, response: httpx.Response) -> bool:
    if source.address.startswith("s3://"):
        return bool(response.headers.get("ETag") == source.etag)
    return source.stamp in (None, _source_from(source.name, source.address, response).stamp)


def _total_size(response: httpx.Response) -> int | None:
    total = response.headers.get("Content-Range", response.headers.get("Content-Length", "")).rpartition("/")[2]
    return int(total) if total.isdecimal() else None


def _refusal(name: str, response: httpx.Response) -> Exception:
    status = response.status_code
    cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}"
    if status in (408, 429) or status >= 500:
        return Transient(cause, min(_retry_after_seconds(response), _LONGEST_RETRY_AFTER_SECONDS))
    hint = "Check the credentials: in the URL, or in ingest.headers." if status in (401, 403) else "Check the address."
    return ShardwiseError(f"{name}: {cause}.", hint, kind="network")


def _retry_after_seconds(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "0").strip()
    try:
        return float(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0
