"""Runs are logged to MLflow's own store, once each."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import shardwise
from tests.support.project import TASKS, customers
from tests.support.servers import free_port

pytestmark = pytest.mark.slow

# In a process of its own, as a user's would be.
READ_BACK = """
import json, mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlflow.db")
client, found = mlflow.MlflowClient(), []
for run in client.search_runs([client.get_experiment_by_name("job").experiment_id], order_by=["start_time"]):
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    points = {name: len(client.get_metric_history(run.info.run_id, name)) for name in run.data.metrics}
    predicted = model.predict(pandas.read_parquet("new.parquet").sort_values("age")).sort_index().to_dict("list")
    found.append(run.data.to_dictionary() | {"points": points, "predicted": predicted, "status": run.info.status})
json.dump(found, open("found.json", "w"))
"""
RELEASE = {"mlflow": {"uri": "sqlite:///mlflow.db"}}


def logged(project):
    project.write("new.parquet", customers(50, seed=1))
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    subprocess.run([sys.executable, "-c", READ_BACK], env=environment, check=True)
    return json.loads((project.folder / "found.json").read_text())


def predicted(model):
    return shardwise.load_model(model).predict(customers(50, seed=1)).to_pydict()


def test_every_task_is_logged_with_a_model_that_mlflow_loads(project):
    statuses = []
    for task in TASKS:
        project.configure(task=task, release=RELEASE, train={"rounds": 5})
        statuses.append(shardwise.run("job.yaml"))
    runs = logged(project)
    assert [run["predicted"] for run in runs] == [predicted(status.run) for status in statuses]
    ranking = runs[-1]
    assert ranking["metrics"]["test.ndcg_at_10"] == statuses[-1].metrics["test"]["ndcg@10"]
    assert (ranking["params"]["columns.query"], ranking["status"]) == ("visit", "FINISHED")
    assert (runs[0]["points"]["curve.binary_logloss"], runs[0]["tags"]["shardwise.release.promoted"]) == (5, "True")


def test_a_server_that_is_away_is_a_warning_and_restarts_make_no_second_run(project, monkeypatch):
    monkeypatch.setenv("TRACKING", f"http://user:s3cret@127.0.0.1:{free_port()}")
    project.configure(release={"mlflow": {"uri": "${TRACKING}"}})
    said = project.cli("run", "job.yaml").stderr
    assert "Run 1 could not be reported to release.mlflow" in said
    assert "s3cret" not in said

    monkeypatch.setenv("TRACKING", "sqlite:///mlflow.db")
    assert "could not" not in project.cli("run", "job.yaml").stderr
    assert (project.folder / "mlflow.db").exists()
    status = shardwise.restart(overrides={"train.rounds": 3})
    [run] = logged(project)
    assert (run["params"]["train.rounds"], run["params"]["version_2.train.rounds"]) == ("20", "3")
    assert (run["metrics"]["test.auc"], run["points"]["test.auc"]) == (status.metrics["test"]["auc"], 2)
    np.testing.assert_array_equal(run["predicted"]["probability"], predicted("1.2")["probability"])


def test_a_late_delivery_logs_each_version_as_it_was_made(project, monkeypatch):
    monkeypatch.delenv("TRACKING", raising=False)
    project.configure(release={"mlflow": {"uri": "${TRACKING}"}}, train={"rounds": 5}, evaluate={"segments": "city"})
    shardwise.run("job.yaml")
    shardwise.restart(overrides={"train.rounds": 3, "evaluate.segments": []})
    shardwise.restart(overrides={"train.rounds": 5, "train.params.num_leaves": 4})
    failing = {"train.rounds": 7, "validate.fail_on": "still_improving"}
    with pytest.raises(shardwise.RunFailed):
        shardwise.restart(overrides=failing)

    monkeypatch.setenv("TRACKING", "sqlite:///mlflow.db")
    with pytest.raises(shardwise.RunFailed):
        shardwise.restart()
    [run] = logged(project)
    assert (run["params"]["train.rounds"], run["params"]["evaluate.segments"]) == ("5", '["city"]')
    assert {name: value for name, value in run["params"].items() if name.startswith("version_")} == {
        "version_2.train.rounds": "3",
        "version_2.evaluate.segments": "null",
        "version_3.train.rounds": "5",
        "version_3.train.params.num_leaves": "4",
    }
    curves = ("curve.binary_logloss", "version_2.curve.binary_logloss", "version_3.curve.binary_logloss")
    assert [run["points"][name] for name in ("test.auc", *curves)] == [3, 5, 3, 5]
