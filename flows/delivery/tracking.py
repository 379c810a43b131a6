"""Log a run to MLflow. That is done in a child process, so that MLflow's imports and settings stay out of this one."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardwise.config.changes import flatten
from shardwise.config.secrets import expand_url
from shardwise.config.sections.release import MlflowConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.delivery.mlflow_main import Entry, Version
from shardwise.flows.pools.child_processes import end_child, last_lines, start_child
from shardwise.flows.published import open_published
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.database import Database
from shardwise.metadata.reports import read_attempts, read_models, read_setup
from shardwise.reporting import Tuning

_NOT_OF_THE_MODEL = ("resources", "notify")
_SQLITE = "sqlite:///"
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
# By itself, MLflow waits four minutes for a server that is away, and two for each answer of a silent one.
_SHORT_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def log_to_mlflow(settings: MlflowConfig, folder: Path, workspace: Workspace, run: int) -> None:
    """A SQLite file is relative to `folder`, and has the models beside it."""
    uri, artifacts = expand_url(settings.uri), None
    if uri.startswith(_SQLITE):
        file = folder / uri.removeprefix(_SQLITE)
        uri, artifacts = f"{_SQLITE}{file}", str(file.with_name("mlruns"))
    environment = _SHORT_PATIENCE | dict(os.environ) | _NO_TELEMETRY | {"MLFLOW_TRACKING_URI": uri}
    with TemporaryDirectory(prefix=".", dir=workspace.root) as scratch:
        request, output = Path(scratch, "entry.json"), Path(scratch, "output")
        request.write_text(_entry(workspace, run, settings.experiment, artifacts).model_dump_json())
        with request.open("rb") as file_of_entry:
            child = start_child("shardwise.flows.delivery.mlflow_main", file_of_entry.fileno(), output, environment)
        try:
            if child.wait():
                cause = re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", last_lines(output, 1))  # No login, and no query.
                raise ShardwiseError(cause[:500], kind="mlflow")
        finally:
            end_child(child)


def _entry(workspace: Workspace, run: int, experiment: str | None, artifacts: str | None) -> Entry:
    status, newest = workspace.status(run), open_published(workspace, run, None)
    tags = {"shardwise.model": str(newest.id)}
    if status.release:
        tags |= {f"shardwise.release.{name}": str(value) for name, value in status.release}
    return Entry(
        key=f"{workspace.database.id}/{run}",
        name=f"{status.name} {run}",
        experiment=experiment or status.name,
        artifacts=artifacts,
        versions=list(_versions(workspace.database, run)),
        tags=tags,
        folder=newest.folder,
    )


def _versions(database: Database, run: int) -> Iterator[Version]:
    attempts = read_attempts(database, run)
    started = {attempt.id: attempt.started for attempt in attempts}
    for model in read_models(database, run):
        trained = TrainOutput.model_validate_json(model.output)
        config = trained.config
        if config is None and model.attempt_id == max(started):  # No later attempt has changed the run's own.
            config = read_setup(database, run).config
        yield Version(
            number=model.version,
            milliseconds=int(started[model.attempt_id].timestamp() * 1000),
            params=_params(config, trained.evaluation.results.tuning) if config else None,
            metrics=flatten(trained.evaluation.metrics),
            curves=trained.curve,
        )


def _params(config: Mapping[str, Any], tuning: Tuning | None) -> dict[str, str]:
    own = {key: part for key, part in config.items() if key not in _NOT_OF_THE_MODEL}
    settings = flatten(own | {"tuned": tuning.best.params if tuning and tuning.best else {}})
    return {key: _as_text(value) for key, value in settings.items() if value not in (None, [])}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
