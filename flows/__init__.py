"""Put the work in order, as Prefect flows. `pipeline` is public, for use in your own flows and deployments."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwise.flows.deployable import pipeline

__all__ = ["pipeline"]


def __getattr__(name: str) -> Any:
    # Importing Prefect takes over a second, which commands that run no unit must not pay.
    if name != "pipeline":
        raise AttributeError(name)
    from shardwise.flows.deployable import pipeline

    return pipeline
