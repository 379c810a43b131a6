"""Connect Prefect's client: to the user's server as they have set it up, or to the private one and nothing else."""

import ssl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from prefect import get_client
from prefect.client import orchestration
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.settings import get_current_settings, temporary_settings

from shardwise.config.secrets import public_url
from shardwise.errors import ShardwiseError
from shardwise.flows.attempt.attempt import Attempt
from shardwise.flows.attempt.prefect_server import PrivateServer

# The groups of Prefect's settings that steer a client. A profile's are meant for the user's own server.
_CLIENT_SETTINGS = ("api", "client", "results", "tasks", "flows")


@contextmanager
def connected(attempt: Attempt, server: PrivateServer | None) -> Iterator[None]:
    if server is None:
        _require_reachable()
        yield
        return
    if unused := get_current_settings().api.url:
        attempt.recorder.note(
            f"The Prefect server in your profile, {public_url(unused)}, is not used. To use it, set PREFECT_API_URL"
        )
    while not server.is_ready:
        attempt.stop_signal.raise_if_set()
        time.sleep(0.02)
    # Nobody can look at this server, so it is sent neither logs nor events.
    settings: dict[Any, Any] = _default_settings() | {
        "api.url": server.url,
        "api.auth_string": server.login,
        "client.csrf_support_enabled": False,
        "client.server_version_check_enabled": False,
        "logging.to_api.enabled": False,
        "results.local_storage_path": server.home / "results",
    }
    EventsWorker.set_client_override(NullEventsClient)
    try:
        with temporary_settings(settings), _without_proxies(), _without_certificates():
            yield
    finally:
        EventsWorker.set_client_override(None)


def _default_settings() -> dict[str, Any]:
    current = get_current_settings()
    return {
        f"{group}.{name}": field.default
        for group in _CLIENT_SETTINGS
        for name, field in type(getattr(current, group)).model_fields.items()
        if field.default_factory is None
    }


@contextmanager
def _without_proxies() -> Iterator[None]:
    """httpx sets up every proxy of the environment, whatever NO_PROXY says, and fails on one that it cannot use.

    Prefect makes its clients itself, and has no setting for that.
    """
    with ExitStack() as stack:
        for name in ("PrefectHttpxSyncClient", "PrefectHttpxAsyncClient"):
            direct = partial(getattr(orchestration, name), trust_env=False)
            stack.enter_context(patch.object(orchestration, name, direct))
        yield


def _without_certificates() -> AbstractContextManager[object]:
    """Prefect makes a client for each task, and each would load all the certificates that plain HTTP never needs."""
    trusting_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stand_in = SimpleNamespace(**vars(ssl) | {"create_default_context": lambda **_: trusting_nobody})
    return patch.object(orchestration, "ssl", stand_in)


def _require_reachable() -> None:
    with temporary_settings({"client.max_retries": 1}), get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            message = (
                f"The Prefect server at {public_url(str(client.api_url))} does not answer ({type(error).__name__})."
            )
            raise ShardwiseError(message, "Start it, or unset PREFECT_API_URL to run without one.", kind="prefect")
