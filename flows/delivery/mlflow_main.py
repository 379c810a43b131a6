"""The child process that talks to MLflow. Whatever it has logged before, it may log again."""

import json
import os
import platform
import re
import sys
from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING

from shardwise.flows.pools.child_processes import die_with_parent
from shardwise.records import Record

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

_KEY = "shardwise.run"
_LONGEST_VALUE = 6_000
_UNSET = "null"
_FLAVOR = {"loader_module": "shardwise.pyfunc", "data": "data", "python_version": platform.python_version()}


class Version(Record):
    number: int
    milliseconds: int
    """A metric that is logged again with the same time adds no point."""
    params: dict[str, str] | None
    """None if they are no longer known."""
    metrics: dict[str, float]
    curves: dict[str, list[float]]


class Entry(Record):
    key: str
    """Tells our run from any other."""
    name: str
    experiment: str
    artifacts: str | None
    versions: list[Version]
    """All of the run's, the oldest first, so that it does not matter which of them were delivered."""
    tags: dict[str, str]
    folder: Path
    """Like the tags, it is the newest version's."""


def log_entry(entry: Entry) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import Param, RunTag

    client = MlflowClient()
    run = _find_or_create(client, entry)
    logged = dict(run.data.params)
    for version in entry.versions:
        params = _new_params(version, logged)
        client.log_batch(run.info.run_id, _points(version), [Param(*pair) for pair in params.items()])
        logged |= params
    client.log_batch(run.info.run_id, tags=[RunTag(*pair) for pair in entry.tags.items()])
    client.log_artifacts(run.info.run_id, str(entry.folder), "model/data")
    client.log_text(run.info.run_id, json.dumps({"flavors": {"python_function": _FLAVOR}}), "model/MLmodel")
    client.set_terminated(run.info.run_id)


def _find_or_create(client: "MlflowClient", entry: Entry) -> "Run":
    known = client.get_experiment_by_name(entry.experiment)
    experiment = known.experiment_id if known else client.create_experiment(entry.experiment, entry.artifacts)
    found = client.search_runs([experiment], f"tags.`{_KEY}` = '{entry.key}'")
    if found:
        return found[0]
    return client.create_run(experiment, entry.versions[0].milliseconds, {_KEY: entry.key}, entry.name)


def _points(version: Version) -> list["Metric"]:
    from mlflow.entities import Metric

    points = [(name, value, version.number) for name, value in version.metrics.items()]
    for name, values in version.curves.items():
        curve = _of_version(f"curve.{name}", version.number)
        points += [(curve, value, step) for step, value in enumerate(values, start=1) if isfinite(value)]
    return [Metric(_allowed(name), value, version.milliseconds, step) for name, value, step in points]


def _new_params(version: Version, logged: Mapping[str, str]) -> dict[str, str]:
    """MLflow lets no parameter change, so what a version changes or unsets gets a name of its own."""
    if version.params is None:
        return {}
    params = {_allowed(name): value[:_LONGEST_VALUE] for name, value in version.params.items()}
    if before := _params_before(version.number, logged):
        now = dict.fromkeys(before, _UNSET) | params
        params = {_of_version(name, version.number): value for name, value in now.items() if value != before.get(name)}
    return {name: value for name, value in params.items() if name not in logged}


def _params_before(version: int, logged: Mapping[str, str]) -> dict[str, str]:
    params = {name: value for name, value in logged.items() if not name.startswith("version_")}
    for earlier in range(2, version):
        prefix = _of_version("", earlier)
        params |= {name.removeprefix(prefix): value for name, value in logged.items() if name.startswith(prefix)}
    return params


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
