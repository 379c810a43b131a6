"""Read HTTP(S) and S3 sources through bad networks: each byte once, and never two versions of a file."""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import httpx

from shardwise.components.sources.download import Download, download_name
from shardwise.components.sources.files import Source
from shardwise.components.sources.http import refusal, request, total_size, version_of
from shardwise.components.sources.names import compression_of
from shardwise.components.sources.retry import Retries, Transient
from shardwise.components.sources.s3 import S3
from shardwise.config.secrets import expand_url, expand_variables, public_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import fingerprint

# The names in a query that say who may read a file, and not which file it is.
_SIGNATURE = re.compile(r"(?i)sig|.*signature")
_CREDENTIAL = re.compile(r"(?i)x-(amz|goog)-.*|(?!.*(page|next|continuation|cursor|sync)).*token")
# Without a signature beside them, these may mean anything, as in `?st=NY`.
_TERM_OF_SIGNATURE = re.compile(r"(?i)expires|policy|key-pair-id|awsaccesskeyid|s[etpvr]")

_ENDINGS = {"identity": "", "gzip": ".gz", "x-gzip": ".gz", "zstd": ".zst"}  # by Content-Encoding


@dataclass(frozen=True)
class Remote:
    settings: IngestConfig
    on_retry: Callable[[str], None] = lambda message: None
    pause: Callable[[float], None] = time.sleep
    """Also called with 0 between chunks. It may raise, to end the transfer."""

    def locate(self, pattern: str, version: int | None = None) -> list[Source]:
        name, url = public_url(pattern), expand_url(pattern)
        scheme = pattern.partition("://")[0].lower()
        if scheme == "s3":
            return self.retries.call(pattern, partial(self._s3.locate, pattern, url, version))
        if scheme not in ("http", "https"):
            raise ShardwiseError(f"{name}: cannot read {scheme}:// addresses.", "Use a path, http(s):// or s3://.")
        return [self.retries.call(name, partial(self._describe, name, url))]

    def download(self, source: Source, folder: Path, *, at_least: int | None = None) -> Path:
        """Fetch the source into the folder, carrying on from its last synced chunk. `at_least` asks for less."""
        download = Download(folder / download_name(source))
        with download.opened():
            if source.stamp is None:
                download.forget()  # Nothing can show that what we hold is still current.
            is_whole = download.held == source.size and (download.held or source.is_on_s3)
            if not is_whole and not (at_least and download.held >= at_least):
                self.retries.call(source.name, partial(self._fetch, source, download, at_least), lambda: download.held)
        return download.readable

    def _describe(self, name: str, url: str) -> Source:
        with suppress(Transient), self._request("HEAD", name, url, {}) as response:
            if response.is_success and total_size(response) != 0:
                return _source_from(name, url, response)
        # A signed URL is valid for one method only, and some servers know no HEAD, or answer it with no thought.
        with self._request("GET", name, url, {"Range": "bytes=0-0"}) as response:
            if not response.is_success and response.status_code != 416:
                raise refusal(name, response)
            return _source_from(name, url, response)

    def _fetch(self, source: Source, download: Download, at_least: int | None) -> None:
        headers = {}
        if source.stamp and (download.held or at_least):
            headers["Range"] = f"bytes={download.held}-{at_least - 1 if at_least else ''}"
        if source.etag and not source.etag.startswith("W/"):
            headers["If-Match"] = source.etag
        url = self._s3.signed(source.address) if source.is_on_s3 else source.address  # Each try signs afresh.
        with self._request("GET", source.name, url, headers) as response:
            size = total_size(response)
            if source.is_on_s3 and not response.is_success and self._s3.learn_region(source.address, response.headers):
                self._fetch(source, download, at_least)
                return
            if response.status_code == 416 and size == download.held:
                return
            if response.status_code in (412, 416):
                raise download.changed(source)
            if not response.is_success:
                raise refusal(source.name, response)
            if not _is_same_version(source, response, download.held):
                raise download.changed(source)
            download.note_compression(_ending_of(source.name, response))
            # A server that ignores Range starts at 0. What it repeats must equal what we hold.
            position = int(response.headers.get("Content-Range", "bytes 0-").split()[-1].partition("-")[0])
            for data in response.iter_raw():
                if not download.absorb(position, data):
                    raise download.changed(source)
                position += len(data)
                self.pause(0)
                if at_least and position >= at_least:
                    return
        if position < (size or source.size or 0):
            raise Transient("the body ended early")
        if position < download.held:
            raise download.changed(source)

    def _request(
        self, method: str, name: str, url: str, headers: dict[str, str]
    ) -> AbstractContextManager[httpx.Response]:
        own = {} if name.startswith("s3://") else {k: expand_variables(v) for k, v in self.settings.headers.items()}
        return request(method, name, url, headers, private=own, timeout_seconds=self.settings.retry.timeout_seconds)

    @property
    def retries(self) -> Retries:
        return Retries(self.settings.retry, self.on_retry, self.pause)

    @cached_property
    def _s3(self) -> S3:
        return S3(self.settings.retry.timeout_seconds)


def _ending_of(name: str, response: httpx.Response) -> str:
    """Return the file ending that stands for how the server has compressed the body, though asked not to."""
    encoding = response.headers.get("Content-Encoding", "identity").lower()
    if encoding not in _ENDINGS and not compression_of(name):
        message = f"{name}: the server sends it as {encoding}, which Shardwise cannot unpack."
        raise ShardwiseError(message, "Download the file, and read it from disk.", kind="network")
    return _ENDINGS.get(encoding, "")


def _source_from(name: str, url: str, response: httpx.Response) -> Source:
    size, version = total_size(response), version_of(response)
    stamp = (size, fingerprint(version, _resource(url))) if version else None
    return Source(name, url, size, stamp, response.headers.get("ETag"))


def _resource(url: str) -> list[object]:
    """An ETag tells versions of one resource apart, but not `?day=1` from `?day=2`. A new signature is no change."""
    address = httpx.URL(url)
    ignored = [_SIGNATURE, _CREDENTIAL]
    if any(map(_SIGNATURE.fullmatch, address.params)):
        ignored.append(_TERM_OF_SIGNATURE)
    signing = {name for pattern in ignored for name in address.params if pattern.fullmatch(name)}
    return [address.path, *((name, value) for name, value in address.params.multi_items() if name not in signing)]


def _is_same_version(source: Source, response: httpx.Response, held_bytes: int) -> bool:
    if source.is_on_s3:
        return bool(response.headers.get("ETag") == source.etag)
    if source.stamp is None:
        return True
    now = _source_from(source.name, source.address, response)
    # The length that HEAD gave may be wrong. It counts only where nothing else keeps two versions from being joined.
    needs_length = held_bytes and (source.etag is None or source.etag.startswith("W/"))
    return now.stamp is not None and now.stamp[1] == source.stamp[1] and (now.size == source.size or not needs_length)
