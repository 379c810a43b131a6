"""The pipeline as a flow that can be called from another, deployed and scheduled."""

from pathlib import Path
from typing import Any, cast

from prefect import flow, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Cancelled

from shardwise.flows.attempt.prefect_server import server_unless_own
from shardwise.flows.commands.run import Observer, run_config
from shardwise.reporting import RunFailed, RunStatus


class _Logger(Observer):
    def warn(self, message: str) -> None:
        get_run_logger().warning(message)

    def up_to_date(self, run: int) -> None:
        get_run_logger().info(f"Run {run} is up to date.")


@flow(name="shardwise", flow_run_name=lambda: Path(flow_run.parameters["config_path"]).name, persist_result=False)
def pipeline(config_path: str | Path, overrides: dict[str, Any] | None = None) -> RunStatus:
    """Run or resume the config. Prefect stores these arguments, so keep secrets in environment variables."""
    with server_unless_own() as server:
        status = run_config(Path(config_path), overrides, server, observer=_Logger())
    if status.state == "cancelled":  # Prefect takes this for the final state, and raises its data to the caller.
        return cast(RunStatus, Cancelled(message=f"Run {status.run} was cancelled.", data=RunFailed(status)))
    if status.state != "completed":
        raise RunFailed(status)
    return status
