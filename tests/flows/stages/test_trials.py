"""A run may fit many trials, each checkpointed as a lone one is."""

import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

import shardwise
from shardwise.flows.stages.outputs import ValidateOutput
from shardwise.flows.stages.train.evaluation import Models, evaluate
from shardwise.flows.stages.train.fitting import fit_trial
from shardwise.flows.stages.train.preparing import fit_memory, prepare_trial
from shardwise.flows.stages.train.trials import Trial
from shardwise.flows.stages.train.yardstick import yardstick_for
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_trials
from tests.support.project import scores

SECOND = {"num_leaves": 4, "learning_rate": 0.02, "bagging_fraction": 0.7, "bagging_freq": 1, "num_threads": 1}
TWO_TRIALS = f"""
import shardwise
from shardwise.flows.stages.train import stage
from shardwise.flows.stages.train.trials import Trial

first = Trial(0, {{"num_leaves": 9}}, rounds=20, patience=0, share=0.5)
second = Trial(1, {SECOND}, rounds=400, patience=0, share=0.5, name="trial 1")
stage.trials_of = lambda *_: [first, second]
shardwise.run("job.yaml")
"""


def trials():
    with Workspace.current() as workspace:
        return read_trials(workspace.database, 1)


def redone():
    """The units that the second attempt ran."""
    with closing(sqlite3.connect(".shardwise/metadata.db")) as database:
        query = "SELECT name FROM units JOIN checkpoints USING (fingerprint) WHERE checkpoints.attempt_id = 2"
        return [name for (name,) in database.execute(query)]


@pytest.mark.slow
def test_a_run_killed_in_its_second_trial_reuses_the_first(project):
    project.configure(train={"checkpoint_seconds": 0})
    command = [sys.executable, project.write("two_trials.py", TWO_TRIALS)]
    process = psutil.Popen(command)
    project.wait_until(lambda status: status.training.checkpointed_round > 20)
    project.kill(process)
    first, second = trials()
    assert (first.state, first.training.resumed_from_round, second.state) == ("completed", 0, "crashed")

    assert psutil.Popen(command).wait() == 0
    reused, resumed = trials()
    assert (reused.state, reused.metrics, reused.training.resumed_from_round) == ("completed", first.metrics, 20)
    assert (resumed.state, resumed.params, resumed.training.round) == ("completed", SECOND, 400)
    assert 400 > resumed.training.resumed_from_round >= second.training.checkpointed_round

    names = redone()
    assert [name for name in names if not name.startswith("trial 1: ") and "metrics" not in name] == []
    assert {"trial 1: model", "trial 1: scores 1"} <= set(names)
    assert not {"trial 1: bins", "trial 1: encoders 1"} & set(names)  # It shares those with the first.

    alone = project.inline(train={"rounds": 400, "early_stopping": 0, "params": SECOND})
    np.testing.assert_allclose(scores(1), scores(alone.model), rtol=0, atol=1e-9)
    assert shardwise.status().training == resumed.training


def test_a_trial_says_which_rows_train_and_which_are_watched(project):
    job = project.inline("split", task="regression")
    usual = Trial(0, {}, rounds=50, patience=3)
    yardstick = yardstick_for(job.config, job.output(ValidateOutput))

    def fit(**rows):
        trial = replace(usual, **rows)
        fitted = fit_trial(job, prepare_trial(job, trial, fit_memory(job, trial)))
        return fitted, evaluate(job, Models.of([fitted]), [], yardstick).evaluation

    rows = job.exported.to_pandas()
    train, valid, test = (rows["amount"][rows["_split"] == name] for name in ("train", "valid", "test"))
    swapped, evaluation = fit(trains_on=("valid",), watches=("train",))
    assert swapped.rounds == swapped.history.rounds - 3
    assert evaluation.baseline["valid"]["mae"] == pytest.approx((train - valid.mean()).abs().mean())
    refit, evaluation = fit(trains_on=("train", "valid"), watches=())
    assert (refit.rounds, refit.history.metrics, list(evaluation.splits)) == (50, {}, ["test"])
    mean = np.concatenate([train, valid]).mean()
    assert evaluation.baseline["test"]["mae"] == pytest.approx((test - mean).abs().mean())


FOLDS = {
    "split": {"folds": 4},
    "train": {"rounds": 150, "early_stopping": 0, "checkpoint_seconds": 0, "params": SECOND},
}


def is_in_third_fold(_):
    return any(each.number == 2 and each.training.checkpointed_round for each in trials())


def results(figures):
    return [(each.rows, each.rounds, each.metrics, each.intervals) for each in figures.folds]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2], ids=["in turn", "side by side"])
def test_a_kill_in_the_third_fold_loses_no_finished_fold(project, workers):
    project.configure(resources={"workers": workers}, **FOLDS)
    process = project.start("run", "job.yaml")
    project.wait_until(is_in_third_fold, process)
    project.kill(process)
    before = trials()
    finished = [each.number for each in before if each.state == "completed"]
    assert before[2].state == "crashed"
    assert len(finished) >= 3 - workers
    assert [each.fold for each in shardwise.status().folds or []] in (finished, finished[:-1])

    status = shardwise.run("job.yaml")
    assert trials()[2].training.resumed_from_round >= before[2].training.checkpointed_round
    assert [name for name in redone() if name.startswith(tuple(f"fold {fold}: boost" for fold in finished))] == []
    unbroken = project.inline(**FOLDS | {"train": FOLDS["train"] | {"checkpoint_seconds": 60}})
    assert results(status) == results(unbroken.results)
    np.testing.assert_allclose(scores(1), scores(unbroken.model), rtol=0, atol=1e-9)
    assert "standard deviation" in project.cli("status").stdout


@pytest.mark.slow
def test_folds_side_by_side_outlive_a_worker_and_stop_when_cancelled(project):
    project.configure(resources={"workers": 2}, **FOLDS)
    process = project.start("run", "job.yaml")
    project.wait_until(lambda _: sum(each.training.checkpointed_round > 0 for each in trials()) > 1, process)
    max(process.children(), key=lambda child: sum(child.cpu_times()[:2])).kill()
    project.wait_until(is_in_third_fold, process)
    assert project.json("cancel")["state"] == "cancelled"
    assert "Trying again, with 1 worker" in project.cli("logs").stdout
    unbroken = project.inline(**FOLDS | {"train": FOLDS["train"] | {"checkpoint_seconds": 60}})
    assert results(shardwise.restart()) == results(unbroken.results)
