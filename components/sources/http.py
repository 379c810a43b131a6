"""One HTTP request: whom it trusts, what it keeps to itself, and which of its failures may pass."""

import logging
import os
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from email.utils import parsedate_to_datetime

import httpx

from shardwise.components.sources.retry import Transient
from shardwise.errors import ShardwiseError

_LONGEST_RETRY_AFTER_SECONDS = 3600
_MOST_REDIRECTS = 20
_JUST_NOW = timedelta(seconds=5)
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# These log whole URLs, headers and signatures.
_TELLTALES = ("httpx", "httpcore.http11", "httpcore.proxy", "botocore.auth", "botocore.endpoint")

_holds_secrets = ContextVar("holds_secrets", default=False)


@contextmanager
def request(
    method: str, name: str, url: str, headers: Mapping[str, str], *, private: Mapping[str, str], timeout_seconds: float
) -> Iterator[httpx.Response]:
    """Yield the response with its body unread. `name` stands for the URL in messages."""
    try:
        with unlogged(), _client(name, url, timeout_seconds) as client:
            sent = client.build_request(method, url, headers={"Accept-Encoding": "identity", **private, **headers})
            origin = (sent.url.scheme, sent.url.netloc)
            for _ in range(_MOST_REDIRECTS):
                response = client.send(sent, stream=True)
                if response.next_request is None:
                    break
                response.close()
                sent = response.next_request
                if (sent.url.scheme, sent.url.netloc) != origin:
                    for header in private:  # httpx withholds only Authorization from another host.
                        sent.headers.pop(header, None)
            yield response
    except (httpx.InvalidURL, httpx.LocalProtocolError, httpx.UnsupportedProtocol, UnicodeError):
        # Their messages quote the URL or the header, secrets and all.
        raise ShardwiseError(f"{name}: the URL or one of ingest.headers is malformed.", kind="network") from None
    except httpx.TimeoutException:
        raise Transient(f"no answer for {timeout_seconds:g} s") from None
    except httpx.TransportError as error:
        raise connection_fault(name, error, str(error) or type(error).__name__) from None


@contextmanager
def unlogged() -> Iterator[None]:
    """Keep our requests out of the libraries' logs. The program's own requests are logged as before."""
    for name in _TELLTALES:
        logging.getLogger(name).addFilter(_is_harmless)
    token = _holds_secrets.set(True)
    try:
        yield
    finally:
        _holds_secrets.reset(token)


def certificate_bundle(name: str) -> str | None:
    """Return the file of the authorities to trust for this source, if the environment names one."""
    variables = ("AWS_CA_BUNDLE", *_BUNDLE_VARIABLES) if name.startswith("s3://") else _BUNDLE_VARIABLES
    variable = next(filter(os.environ.get, variables), None)
    if variable is None:
        return None
    try:
        ssl.create_default_context(cafile=os.environ[variable])
    except OSError as error:
        message = f"{variable} names {os.environ[variable]}, which cannot be read as certificates: {error.strerror}."
        raise ShardwiseError(message, "Point it at a PEM file, or unset it.", kind="network") from None
    return os.environ[variable]


def connection_fault(name: str, error: Exception, cause: str) -> Exception:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        hint = "If the server is your own, point SSL_CERT_FILE at its authority's certificate."
        reason = str(error).partition("[SSL: ")[2].replace("]", ":", 1).partition(" (_ssl")[0]
        return ShardwiseError(f"{name}: {reason}", hint, kind="network")
    return Transient(f"the connection failed ({cause})")


def refusal(name: str, response: httpx.Response) -> Exception:
    status = response.status_code
    cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}"
    if status in (408, 429) or status >= 500:
        return Transient(cause, min(_retry_after_seconds(response), _LONGEST_RETRY_AFTER_SECONDS))
    return ShardwiseError(f"{name}: {cause}.", _advice(name, response), kind="network")


def total_size(response: httpx.Response) -> int | None:
    total = response.headers.get("Content-Range", response.headers.get("Content-Length", "")).rpartition("/")[2]
    return int(total) if total.isdecimal() else None


def version_of(response: httpx.Response) -> object:
    """Return what tells this version of a file from its others, or None if nothing does."""
    etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
    if etag and not etag.startswith("W/"):
        return etag
    if (etag or modified) and not _is_modified_just_now(response):
        return [etag, modified]
    return None


def _is_modified_just_now(response: httpx.Response) -> bool:
    """A server that makes a file on demand may give the time of each answer."""
    try:
        now, modified = (parsedate_to_datetime(response.headers[name]) for name in ("Date", "Last-Modified"))
        return abs(now - modified) < _JUST_NOW
    except (KeyError, TypeError, ValueError):
        return False


def _advice(name: str, refused: httpx.Response) -> str:
    if refused.next_request:
        return f"The server has redirected {_MOST_REDIRECTS} times. Check the address, and whether it needs a login."
    if refused.status_code not in (401, 403):
        return "Check the address."
    if name.startswith("s3://"):
        return "Check that your AWS credentials may read the object, and that it is not archived in Glacier."
    return "Check the credentials: in the URL, or in ingest.headers."


def _client(name: str, url: str, timeout_seconds: float) -> httpx.Client:
    try:
        bundle = certificate_bundle(name)
        trusted = ssl.create_default_context(cafile=bundle) if bundle else httpx.create_ssl_context()
    except ShardwiseError:
        if url.lower().startswith("https"):
            raise
        trusted = httpx.create_ssl_context(trust_env=False)
    try:
        return httpx.Client(timeout=timeout_seconds, verify=trusted)
    except (ImportError, ValueError):
        message = f"{name}: a proxy in ALL_PROXY, HTTP_PROXY or HTTPS_PROXY cannot be used."
        hint = "For socks5://, install httpx[socks]. To do without a proxy, unset the variable."
        raise ShardwiseError(message, hint, kind="network") from None


def _is_harmless(_: logging.LogRecord) -> bool:
    return not _holds_secrets.get()


def _retry_after_seconds(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "0").strip()
    try:
        return float(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0
