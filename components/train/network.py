"""Find the ports on which ranks will talk, and try them first: where LightGBM cannot connect, it waits for hours."""

import socket
from collections.abc import Sequence
from typing import NamedTuple

from shardwise.components.train.parameters import Parameters
from shardwise.errors import ShardwiseError

NETWORK_PARAMS = ("tree_learner", "pre_partition", "num_machines", "machines", "local_listen_port")
_CONNECT_SECONDS = 10

_reserved: list[socket.socket] = []


class Endpoint(NamedTuple):
    host: str
    port: int


def reserve_port(host: str) -> Endpoint:
    """Listen on a free port, until LightGBM is ready to."""
    release_port()
    try:
        _reserved.append(socket.create_server((host, 0), backlog=socket.SOMAXCONN))
    except OSError as error:
        message = f"A rank cannot listen at {host}, its Dask worker's address: {error.strerror}."
        raise ShardwiseError(message, "LightGBM needs each worker to have an IPv4 address.", kind="dask") from None
    return Endpoint(*_reserved[0].getsockname())


def unreachable(peers: Sequence[Endpoint]) -> str | None:
    """Name the first peer that does not answer, and why."""
    for peer in peers:
        try:
            socket.create_connection(peer, _CONNECT_SECONDS).close()
        except OSError as error:
            return f"{peer.host}, port {peer.port} ({error.strerror or error})"
    return None


def release_port() -> None:
    while _reserved:
        _reserved.pop().close()


def network_parameters(endpoints: Sequence[Endpoint], rank: int) -> Parameters:
    # Without `rank=`, LightGBM looks for itself among the addresses of the machine's interfaces.
    machines = ",".join([*(f"{host}:{port}" for host, port in endpoints), f"rank={rank}"])
    return dict(zip(NETWORK_PARAMS, ("data", True, len(endpoints), machines, endpoints[rank].port), strict=True))
