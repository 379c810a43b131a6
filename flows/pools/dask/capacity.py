"""What a run can count on from each worker of a cluster."""

from collections.abc import Sequence
from contextlib import closing

from shardwise.config.sections.resources import ResourcesConfig
from shardwise.errors import ShardwiseError, spell_bytes
from shardwise.flows.pools.dask.admission import WorkerResources, resources_of
from shardwise.flows.pools.dask.connection import connect
from shardwise.flows.pools.interface import Capacity
from shardwise.flows.pools.machine import DEFAULT_SHARE, local_capacity

_WITHOUT_IT = "To plan without the cluster, set resources.workers and resources.memory."


def capacity_from(resources: ResourcesConfig, workers: Sequence[WorkerResources]) -> Capacity:
    """Every worker gets as many rows as the next, so the smallest counts."""
    if resources.dask == "local":
        return local_capacity(resources)
    memory_bytes = int(resources.memory or min(worker.memory_bytes for worker in workers))
    return Capacity(memory_bytes, min(worker.threads for worker in workers), len(workers))


def require_as_large(resources: ResourcesConfig, capacity: Capacity, address: str, worker: WorkerResources) -> None:
    """A worker that joins later is given as much to hold as those by which the budget was set."""
    is_measured = resources.dask != "local" and not resources.memory
    if is_measured and worker.memory_bytes < DEFAULT_SHARE * capacity.memory_bytes:
        has, budget = spell_bytes(worker.memory_bytes), spell_bytes(capacity.memory_bytes)
        message = f"The Dask worker {address} can give {has} of memory, and this attempt counts on {budget} of each."
        raise ShardwiseError(message, "Restart the run, to size it for the workers that are there.", kind="dask")


def survey(resources: ResourcesConfig) -> Capacity:
    """Look at the cluster as it is now, for `plan`."""
    try:
        with closing(connect(resources.dask or "")) as client:
            workers = [resources_of(client, address) for address in client.nthreads()]
    except ShardwiseError as error:
        raise ShardwiseError(error.message, f"{error.hint} {_WITHOUT_IT}", kind=error.kind) from None
    if not workers:
        raise ShardwiseError(f"The Dask scheduler at {resources.dask} has no worker.", _WITHOUT_IT, kind="dask")
    return capacity_from(resources, workers)._replace(dask_workers=resources.workers or len(workers))
