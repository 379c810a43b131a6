"""Errors that come back from a Dask worker."""

from dataclasses import replace

from shardwise.artifacts import DamagedArtifact
from shardwise.errors import ShardwiseError, is_full_disk
from shardwise.flows.pools.interface import WorkerDied


def on_dask_worker(error: Exception, address: str) -> Exception:
    """Say where it happened, if that matters."""
    if isinstance(error, WorkerDied):
        return replace(error, address=address)
    if isinstance(error, DamagedArtifact):
        error.message = f"{error.message.rstrip('.')}, says the Dask worker {address}."
    if is_full_disk(error):
        hint = "Free some space, or give `dask worker` another --local-directory. Nothing is lost."
        message = f"The Dask worker {address} has filled its own disk, or the one that holds the artifacts."
        return ShardwiseError(message, hint, kind="disk_full")
    if isinstance(error, OSError) and error.errno and error.filename:
        error.filename = f"{error.filename}, on the Dask worker {address}"
    return error
