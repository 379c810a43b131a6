"""The pipeline as a flow that can be called from another, deployed and scheduled."""

from pathlib import Path
from typing import Any

from prefect import flow

from shardwise.flows import launch
from shardwise.reporting import RunFailed, RunStatus


@flow(name="shardwise", persist_result=False)
def pipeline(config_path: str | Path, overrides: dict[str, Any] | None = None) -> RunStatus:
    """Run or resume the config. Prefect stores these arguments, so keep secrets in environment variables."""
    status = launch.run(Path(config_path), overrides)
    if status.state != "completed":
        raise RunFailed(status)
    return status
