"""The functions of the Python interface. Each imports what it needs, so that a service that only scores stays light."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwise.errors import UsageError
from shardwise.records import Stage
from shardwise.reporting import RunFailed, RunStatus

if TYPE_CHECKING:
    from shardwise.components.predict.model import Model
    from shardwise.config.root import Config
    from shardwise.flows.commands.evaluate import Evaluated
    from shardwise.metadata.aliases import Alias


def run(
    config: "str | PathLike[str] | Config", *, overrides: Mapping[str, Any] | None = None, to: Stage | None = None
) -> RunStatus:
    """Run a config, or resume it, or find it up to date. Raise `RunFailed` if it fails or is cancelled.

    `overrides` maps dotted keys to values, as in `{"train.rounds": 500}`. `to` names the last stage to run.
    """
    from shardwise.config.document import Document
    from shardwise.config.root import Config
    from shardwise.flows.attempt.prefect_server import server_unless_own
    from shardwise.flows.commands.run import LoggingObserver, run_config

    source = Document(config.model_dump(mode="json"), config.origin) if isinstance(config, Config) else Path(config)
    with server_unless_own() as server:
        return _unless_failed(run_config(source, overrides, server, to, LoggingObserver()))


def restart(
    run: int | None = None, *, stage: Stage | None = None, overrides: Mapping[str, Any] | None = None
) -> RunStatus:
    """Carry a run on from where it stopped, with its stored config. `stage` redoes that stage and those after it."""
    from shardwise.flows.attempt.prefect_server import server_unless_own
    from shardwise.flows.commands.run import LoggingObserver, restart_run

    with server_unless_own() as server:
        return _unless_failed(restart_run(run, stage, overrides, server, LoggingObserver()))


def status(run: int | None = None) -> RunStatus:
    """Report on a run, by default the latest."""
    from shardwise.flows.workspace import Workspace

    with Workspace.current() as workspace:
        return workspace.status(run)


def load_model(run_or_folder: int | str | PathLike[str]) -> "Model":
    """Load a run's newest model, a version such as "3.1", a NAME@ALIAS, or a folder, which needs no workspace."""
    from shardwise.flows.commands.load_model import load_model

    return load_model(run_or_folder)


def evaluate(
    model: "Model | int | str | PathLike[str]",
    data: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    against: "Model | int | str | PathLike[str] | None" = None,
) -> "Evaluated":
    """Judge a model on labelled files, as its run judged it. `against` scores another on the same rows."""
    from shardwise.flows.commands.evaluate import evaluate_model

    files = [data] if isinstance(data, str | PathLike) else data
    if not isinstance(files, Sequence) or not all(isinstance(file, str | PathLike) for file in files):
        raise UsageError("evaluate takes the paths or URLs of files.", "Write a frame to a Parquet file first.")
    return evaluate_model(model, [fspath(file) for file in files], against, {})


def promote(run: int | str, *, alias: str = "production") -> "Alias":
    """Have an alias name a run's newest model, a version such as "3.1", or the model of another NAME@ALIAS."""
    from shardwise.flows.commands.promote import promote_model

    return promote_model(run, alias)


def _unless_failed(outcome: RunStatus) -> RunStatus:
    if outcome.state not in ("completed", "paused"):
        raise RunFailed(outcome)
    return outcome
