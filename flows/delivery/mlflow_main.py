"""The child process that talks to MLflow. Whatever it has logged before, it may log again."""

import json
import os
import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from shardwise.flows.pools.child_processes import die_with_parent
from shardwise.records import Record

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_KEY = "shardwise.run"
_LONGEST_VALUE = 6_000
_FLAVOR = {"loader_module": "shardwise.pyfunc", "data": "data", "python_version": platform.python_version()}


class Entry(Record):
    key: str
    """Tells our run from any other."""
    name: str
    experiment: str
    artifacts: str | None
    version: int
    milliseconds: int
    """A metric that is logged again with the same time adds no point."""
    params: dict[str, str]
    metrics: dict[str, float]
    curves: dict[str, list[float | None]]
    tags: dict[str, str]
    folder: Path


def log_entry(entry: Entry) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

    client = MlflowClient()
    run = _find_or_create(client, entry)
    points = [(name, value, entry.version) for name, value in entry.metrics.items()]
    for name, values in entry.curves.items():
        curve = _of_version(f"curve.{name}", entry.version)
        points += [(curve, value, step) for step, value in enumerate(values, start=1) if value is not None]
    client.log_batch(
        run.info.run_id,
        metrics=[Metric(_allowed(name), value, entry.milliseconds, step) for name, value, step in points],
        params=[Param(*pair) for pair in _new_params(entry, run.data.params).items()],
        tags=[RunTag(*pair) for pair in entry.tags.items()],
    )
    client.log_artifacts(run.info.run_id, str(entry.folder), "model/data")
    client.log_text(run.info.run_id, json.dumps({"flavors": {"python_function": _FLAVOR}}), "model/MLmodel")
    client.set_terminated(run.info.run_id)


def _find_or_create(client: "MlflowClient", entry: Entry) -> "Run":
    known = client.get_experiment_by_name(entry.experiment)
    experiment = known.experiment_id if known else client.create_experiment(entry.experiment, entry.artifacts)
    found = client.search_runs([experiment], f"tags.`{_KEY}` = '{entry.key}'")
    return found[0] if found else client.create_run(experiment, entry.milliseconds, {_KEY: entry.key}, entry.name)


def _new_params(entry: Entry, logged: Mapping[str, str]) -> dict[str, str]:
    """MLflow lets no parameter change, so a later version's other value gets a name of its own."""
    params = {_allowed(name): value[:_LONGEST_VALUE] for name, value in entry.params.items()}
    changed = {
        _of_version(name, entry.version): value for name, value in params.items() if logged.get(name, value) != value
    }
    return {name: value for name, value in (params | changed).items() if name not in logged}


def _of_version(name: str, version: int) -> str:
    return f"version_{version}.{name}" if version > 1 else name


def _allowed(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name.replace("@", "_at_"))[:250]


if __name__ == "__main__":
    die_with_parent()
    with os.fdopen(int(sys.argv[1]), "rb") as request:
        requested = Entry.model_validate_json(request.read())
    try:
        log_entry(requested)
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
