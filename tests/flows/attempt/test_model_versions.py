"""A published model is never changed or lost."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import shardwise
from shardwise.artifacts import file_stamp
from shardwise.components.predict.folder import write_folder
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.project import TASKS, customers, scores

NEWEST = Path(".shardwise/models/run-1")


def stamps(folder):
    return {path: file_stamp(path) for path in Path(folder).rglob("*")}


@pytest.mark.slow
def test_each_kind_of_restart_adds_a_version_and_leaves_the_others_alone(project, caplog):
    project.configure()
    first = shardwise.run("job.yaml")
    untouched, first_scores = stamps(first.model), scores(1)

    changed = shardwise.restart(overrides={"train.rounds": 3})
    redone = shardwise.restart(stage="train")
    same = shardwise.restart(overrides={"resources.workers": 1})
    assert "last read its data" not in caplog.text
    project.write("data.csv", customers(seed=7))
    done = project.cli("restart")
    news = "Since run 1 last read its data: data.csv changed. It will train on the data as it is now."
    assert done.stderr.index(f"{news} Its model stays as version 1.3.") < done.stderr.index("resumes")

    statuses = [first, changed, redone, same, shardwise.status()]
    assert [Path(status.model).name for status in statuses] == ["run-1.1", "run-1.2", "run-1.3", "run-1.3", "run-1.4"]
    assert stamps(first.model) == untouched
    assert np.array_equal(scores("1.1"), first_scores)
    assert not np.array_equal(scores("1.4"), scores("1.3"))
    shutil.copytree(NEWEST, "copied", symlinks=True)
    assert not NEWEST.is_symlink()  # `cp -r` would copy a link, and not the model.
    for name in (1, "1", NEWEST, "copied"):
        assert np.array_equal(scores(name), scores("1.4"))
    assert "Run 1 has 1.4, 1.3, 1.2, 1.1" in project.cli("predict", "1.9", "data.csv", "-o", "a.csv", status=2).stderr


@pytest.mark.slow
def test_a_restart_that_fails_leaves_the_model_and_its_metrics_in_use(project):
    project.configure()
    before, expected = shardwise.run("job.yaml"), scores(1)
    with pytest.raises(shardwise.RunFailed) as failure:
        shardwise.restart(overrides={"validate.rules": "age > 70"})
    after = failure.value.status
    assert (after.model, after.version, after.metrics) == (before.model, 1, before.metrics)
    assert np.array_equal(scores(1), expected)
    assert "The model and metrics are those of 1.1" in project.cli("status").stdout
    assert "Its metrics are those of 1.1" in project.cli("compare", 1, 1).stdout


def test_a_loaded_model_needs_its_folder_no_more(project):
    project.write("cities.csv", "city,size\nLeeds,5\nYork,2\n")
    columns = TASKS["binary"] | {"features": ["age", "size"]}
    folder = project.inline(transform={"join": [{"files": "cities.csv", "keys": "city"}]}, columns=columns).model
    model, expected = shardwise.load_model(folder), shardwise.load_model(folder).predict(customers(50))
    shutil.rmtree(folder)
    assert model.predict(customers(50)) == expected


def test_whoever_loads_a_folder_while_it_changes_over_gets_one_whole_model(project):
    jobs = [project.inline(task=task, train={"rounds": 2, "categories": "target"}) for task in ("binary", "regression")]
    rows, folder, done = customers(5), jobs[0].model, threading.Event()
    expected = [shardwise.load_model(job.model).predict(rows) for job in jobs]

    def change_over():
        while not done.wait(0.005):
            jobs.reverse()
            write_folder(jobs[0].store, folder, jobs[0].output(TrainOutput).files)

    writer = threading.Thread(target=change_over)
    writer.start()
    try:
        found = {expected.index(shardwise.load_model(folder).predict(rows)) for _ in range(60)}
    finally:
        done.set()
        writer.join()
    assert found == {0, 1}
