"""A search is killed, resumed and extended, in real processes."""

import numpy as np
import pytest

import shardwise
from tests.flows.stages.train.test_search import SPACE, tuned, untimed
from tests.support.dask_cluster import Cluster
from tests.support.project import scores

pytestmark = pytest.mark.slow


def listed(project):
    return [{key: value for key, value in trial.items() if key != "seconds"} for trial in project.json("trials")]


def has_done(trials):
    return lambda status: status.state == "running" and status.tuning and status.tuning.done >= trials


def test_a_search_killed_twice_and_resumed_on_other_workers_is_the_same(project):
    setup = {"split": {"folds": 3}, "train": {"rounds": 40, "tune": {"trials": 14}, "final": "ensemble"}}
    project.configure(**setup | {"train": setup["train"] | {"checkpoint_seconds": 0}})
    for workers, done, late_trial in ((2, 2, 7), (1, 8, 13)):
        late_unit = f"train: fold 0, trial {late_trial}: boosting.*"
        process = project.start("run", "job.yaml", f"--set=resources.workers={workers}", holding=late_unit)
        project.wait_until(has_done(done), process)
        project.kill(process)
        assert shardwise.status().tuning.done < 14
        assert "running" not in {trial["state"] for trial in listed(project)}
    status = shardwise.run("job.yaml", overrides={"resources.workers": 3})

    unbroken = project.inline(**setup)
    assert (status.run, status.tuning, status.blend) == (1, unbroken.results.tuning, unbroken.results.blend)
    assert listed(project) == untimed(unbroken.trials)
    np.testing.assert_allclose(scores(1), scores(unbroken.model), rtol=0, atol=1e-9)


def test_going_from_ten_trials_to_fifteen_runs_five(project):
    project.configure(task="ranking", train=tuned(10))
    assert project.json("plan", "job.yaml")["fits"] == 10
    shardwise.run("job.yaml")
    first = project.json("trials")
    output = project.cli("run", "job.yaml", "--set=train.tune.trials=15").stdout
    boosted = {name.split(":")[0] for name in project.units_run_by(attempt=2) if "boosting" in name}
    assert boosted == {f"trial {number}" for number in range(10, 15)}
    assert project.json("trials")[:10] == first
    assert "15 of 15 trials done" in output
    assert "valid (flattering)" in output
    table = project.cli("trials").stdout.splitlines()
    assert table[0].split() == ["trial", "state", "ndcg@10", "rounds", "time", *sorted(SPACE)]
    assert table[1 + shardwise.status().tuning.best.number].split()[1] == "best"


def test_a_restart_remembers_the_time_that_the_search_has_had_and_its_failures(project):
    tune = {"trials": 1_000, "seconds": 2, "space": {"boosting": ["gbdt", "rf"], **SPACE}}
    project.configure(train={"rounds": 10, "tune": tune})
    shardwise.run("job.yaml")
    first = project.json("trials")
    shardwise.restart(overrides={"evaluate.metrics": ["brier"]})
    assert project.json("trials") == first
    assert [name for name in project.units_run_by(attempt=2) if name.startswith("trial")] == []


@pytest.mark.cluster
def test_trials_run_side_by_side_on_dask_and_come_out_as_on_one_machine(project):
    setup = {"task": "ranking", "shard": {"size": "100KB"}, "train": tuned(8, final="ensemble")}
    with Cluster(project.folder / "dask") as cluster:
        project.configure(resources=cluster.resources(), **setup)
        shardwise.run("job.yaml")
        cluster.wait_until_idle()
    alone = project.inline(**setup)
    assert listed(project) == untimed(alone.trials)
    np.testing.assert_allclose(scores(1), scores(alone.model), rtol=0, atol=1e-9)
