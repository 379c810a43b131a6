"""Log a run to MLflow. That is done in a child process, so that MLflow's imports and settings stay out of this one."""

import json
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwise.config.changes import flatten
from shardwise.config.secrets import expand_url
from shardwise.config.sections.release import MlflowConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.delivery.mlflow_main import Entry
from shardwise.flows.pools.child_processes import end_child, last_lines, start_child
from shardwise.flows.published import open_published
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_attempts, read_curve, read_models, read_setup

_NOT_OF_THE_MODEL = ("resources", "notify")
_SQLITE = "sqlite:///"
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
# By itself, MLflow waits four minutes for a server that is away.
_SHORT_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}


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
    database, status, model = workspace.database, workspace.status(run), open_published(workspace, run, None)
    made_by = read_models(database, run)[-1].attempt_id
    [attempt] = [each for each in read_attempts(database, run) if each.id == made_by]
    config = {key: part for key, part in read_setup(database, run).config.items() if key not in _NOT_OF_THE_MODEL}
    tuned = status.tuning.best.params if status.tuning and status.tuning.best else {}
    settings = flatten(config | {"tuned": tuned})
    tags = {"shardwise.model": str(model.id)}
    if status.release:
        tags |= {f"shardwise.release.{name}": str(value) for name, value in status.release}
    return Entry(
        key=f"{database.id}/{run}",
        name=f"{status.name} {run}",
        experiment=experiment or status.name,
        artifacts=artifacts,
        version=model.id.version,
        milliseconds=int(attempt.started.timestamp() * 1000),
        params={key: _as_text(value) for key, value in settings.items() if value not in (None, [])},
        metrics=flatten(status.metrics),
        curves=read_curve(database, run),
        tags=tags,
        folder=model.folder,
    )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
