"""What a run can count on from each worker of a cluster."""

from collections.abc import Sequence
from contextlib import closing

from shardwise.config.models import ResourcesConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.cluster.admission import Offer, offer_of
from shardwise.flows.cluster.connection import connect
from shardwise.flows.machine import local_capacity
from shardwise.flows.pool import Capacity

_WITHOUT_IT = "To plan without the cluster, set resources.workers and resources.memory."


def capacity_from(resources: ResourcesConfig, offers: Sequence[Offer]) -> Capacity:
    """Every worker gets as many rows as the next, so the smallest counts."""
    if resources.dask == "local":
        return local_capacity(resources)
    memory_bytes = int(resources.memory or min(offer.memory_bytes for offer in offers))
    return Capacity(memory_bytes, min(offer.threads for offer in offers), len(offers))


def survey(resources: ResourcesConfig) -> Capacity:
    """Look at the cluster as it is now, for `plan`."""
    try:
        with closing(connect(resources.dask or "")) as client:
            offers = [offer_of(client, address) for address in client.nthreads()]
    except ShardwiseError as error:
        raise ShardwiseError(error.message, f"{error.hint} {_WITHOUT_IT}", kind=error.kind) from None
    if not offers:
        raise ShardwiseError(f"The Dask scheduler at {resources.dask} has no worker.", _WITHOUT_IT, kind="dask")
    return capacity_from(resources, offers)._replace(dask_workers=resources.workers or len(offers))
