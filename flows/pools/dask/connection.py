"""Reach a Dask scheduler, or start a cluster on this machine that is gone when the run is."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from distributed import Client, LocalCluster
from distributed.versions import VersionMismatchWarning

from shardwise.errors import ShardwiseError
from shardwise.flows.pools.child_processes import die_with_parent, end_child, last_lines, start_child
from shardwise.flows.pools.interface import Capacity

_CONNECT_SECONDS = 10


def connect(address: str) -> Client:
    # Dask would print what we report in our own words, from whichever layer finds a connection broken.
    for layer in ("client", "batched", "core", "comm"):
        logging.getLogger(f"distributed.{layer}").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore", VersionMismatchWarning)
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="shardwise")
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        message = f"The Dask scheduler at {address} does not answer ({error})."
        raise ShardwiseError(
            message, "Start it with `dask scheduler`, or change resources.dask.", kind="dask"
        ) from None


@contextmanager
def local_cluster(capacity: Capacity, scratch: Path) -> Iterator[str]:
    """Yield its address. It has a process of its own, because Dask's would import the user's script again."""
    scratch.mkdir(parents=True, exist_ok=True)
    parent_end, child_end = Pipe()
    output = scratch / "dask-output"
    with child_end:
        arguments = [str(capacity.dask_workers), str(capacity.processes), str(scratch)]
        process = start_child(__name__, child_end.fileno(), output, os.environ, arguments)
    try:
        with parent_end:
            try:
                address: str = parent_end.recv()
            except EOFError:
                message = "The local Dask cluster did not start."
                raise ShardwiseError(message, "See its last output.", kind="dask", details=last_lines(output)) from None
        yield address
    finally:
        end_child(process)


def _serve(connection: Connection, workers: int, threads: int, scratch: str) -> None:
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        memory_limit=None,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=scratch,
    )
    connection.send(cluster.scheduler_address)
    threading.Event().wait()


if __name__ == "__main__":
    die_with_parent()
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
