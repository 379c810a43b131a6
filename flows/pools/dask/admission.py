"""Check that a Dask worker can do a run's units, before it is given any."""

import asyncio
import os
import platform
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import uuid4

from distributed import Client, Worker

from shardwise.artifacts import Artifact, DamagedArtifact, Store, checksum_file, file_stamp, unique_suffix
from shardwise.components.sources.files import locate
from shardwise.components.sources.names import compression_of
from shardwise.config.root import Config
from shardwise.config.secrets import is_url
from shardwise.config.sections.resources import ResourcesConfig
from shardwise.errors import ShardwiseError, listing
from shardwise.fingerprints import fingerprint
from shardwise.flows.pools.machine import DEFAULT_SHARE, memory_budget

_SECONDS = 120
_INSTALL = "Install the same Shardwise, Python and libraries on the scheduler, on every worker and here."


class WorkerResources(NamedTuple):
    threads: int
    memory_bytes: int


def resources_of(client: Client, address: str) -> WorkerResources:
    """Return what the worker has to give, once it is known to run the same code."""
    if isinstance(_ask(client, address, version, "shardwise"), Exception):
        raise ShardwiseError(f"Shardwise is not installed on the Dask worker {address}.", _INSTALL, kind="dask")
    local, remote = _versions(), _ask(client, address, _versions)
    if isinstance(remote, Exception):
        remote = {"shardwise": "of another release"}
    if differing := [f"{name} {v}, not {local.get(name)}" for name, v in remote.items() if v != local.get(name)]:
        raise ShardwiseError(f"The Dask worker {address} has {'; '.join(differing)}.", _INSTALL, kind="dask")
    return WorkerResources(*_ask(client, address, _own_resources))


def require_installed_on_scheduler(client: Client) -> None:
    try:
        client.run_on_scheduler(version, "shardwise")
    except ImportError:
        message = "Shardwise is not installed on the Dask scheduler, which has to unpack its tasks."
        raise ShardwiseError(message, _INSTALL, kind="dask") from None


def shared_files(config: Config) -> list[Path]:
    """Return the sources that workers must see. Any others can reach them through the store."""
    sources = locate(
        [pattern for pattern in config.all_files if not is_url(pattern)], config.folder, None, config.ingest.versions()
    )
    return [Path(source.address) for source in sources if not compression_of(source.name)]


def require_access(client: Client, address: str, store: Store, files: Sequence[Path]) -> None:
    """Pass a file each way through the store, and have the worker look at the sources."""
    sent = store.write_text(unique_suffix(), uuid4().hex)
    try:
        answer = _ask(client, address, _look, store, sent, files)
    finally:
        store.discard(sent)
    if isinstance(answer, Exception):
        cause = "it does not see what is written there" if isinstance(answer, DamagedArtifact) else str(answer)
        raise _no_store(address, store, cause.partition("\n")[0].rstrip("."))
    returned, seen = answer
    try:
        store.fetch(returned)
    except DamagedArtifact:
        raise _no_store(address, store, "what it writes there is not seen here") from None
    store.discard(returned)
    if unseen := [str(path) for path, stamp in zip(files, seen, strict=True) if stamp != _size_and_time(path)]:
        message = f"The Dask worker {address} cannot read {listing(unseen, 3)}, or has another size or time for it."
        raise ShardwiseError(message, "Mount the sources at the same path on every machine.", kind="dask")


def _no_store(address: str, store: Store, cause: str) -> ShardwiseError:
    hint = (
        "Set SHARDWISE_ARTIFACTS_URL to a folder that every machine mounts at the same path, or to s3://bucket/prefix. "
        "Workers use their own AWS settings."
    )
    message = f"The Dask worker {address} cannot use the artifacts at {store.place}: {cause}."
    return ShardwiseError(message, hint, kind="dask")


def _ask(client: Client, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return what the function returns on the worker, or what it raises there. Raise if the worker is gone."""
    answer = client.run(function, *arguments, workers=[address], on_error="return", callback_timeout=_SECONDS)[address]
    if isinstance(answer, Exception) and address not in client.nthreads():
        raise answer
    return answer


@cache
def _versions() -> dict[str, str]:
    # Two installs from git may have one version number, so the code itself is compared.
    folders = [Path(import_module(f"shardwise{name}").__path__[0]) for name in ("", ".components", ".flows")]
    code = fingerprint(sorted({checksum_file(path) for folder in folders for path in folder.rglob("*.py")}))
    libraries = {name: version(name) for name in ("lightgbm", "pyarrow", "duckdb", "numpy", "distributed")}
    python = ".".join(platform.python_version_tuple()[:2])
    return {"shardwise": f"{version('shardwise')} (code {code[:8]})", "Python": python, **libraries}


def _own_resources(dask_worker: Worker) -> WorkerResources:
    limit = dask_worker.memory_manager.memory_limit
    return WorkerResources(
        dask_worker.state.nthreads, int(DEFAULT_SHARE * limit) if limit else memory_budget(ResourcesConfig())
    )


async def _look(
    store: Store, sent: Artifact, files: Sequence[Path], dask_worker: Worker
) -> tuple[Artifact, list[object]]:
    def look() -> tuple[Artifact, list[object]]:
        with TemporaryDirectory(dir=dask_worker.local_directory) as scratch:
            worker_store = store.with_scratch(Path(scratch))
            worker_store.require_reachable()
            returned = worker_store.write_text(unique_suffix(), worker_store.read_text(sent))
        return returned, [_size_and_time(path) for path in files]

    return await asyncio.to_thread(look)  # The worker's event loop must not wait for a disk.


def _size_and_time(path: Path) -> object:
    return file_stamp(path)[:2] if os.access(path, os.R_OK) else None
