"""A run may fit many trials, each checkpointed as a lone one is."""

import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

import shardwise
from shardwise.flows.stages.train.fitting import fit_trial
from shardwise.flows.stages.train.trials import Trial
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_trials
from tests.support.project import scores

SECOND = {"num_leaves": 4, "learning_rate": 0.02, "bagging_fraction": 0.7, "bagging_freq": 1, "num_threads": 1}
TWO_TRIALS = f"""
import shardwise
from shardwise.flows.stages.train import stage
from shardwise.flows.stages.train.trials import Trial

first = Trial(0, {{"num_leaves": 9}}, rounds=20, patience=0, share=0.5)
second = Trial(1, {SECOND}, rounds=400, patience=0, share=0.5)
stage.trials_of = lambda *_: [first, second]
shardwise.run("job.yaml")
"""


def trials():
    with Workspace.current() as workspace:
        return read_trials(workspace.database, 1)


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

    with closing(sqlite3.connect(".shardwise/metadata.db")) as database:
        redone = "SELECT name FROM units JOIN checkpoints USING (fingerprint) WHERE checkpoints.attempt_id = 2"
        names = [name for (name,) in database.execute(redone)]
    assert [name for name in names if not name.startswith("trial 1: ")] == []
    assert {"trial 1: model", "trial 1: metrics"} <= set(names)
    assert not {"trial 1: bins", "trial 1: encoders 1"} & set(names)  # It shares those with the first.

    alone = project.inline(train={"rounds": 400, "early_stopping": 0, "params": SECOND})
    np.testing.assert_allclose(scores(1), scores(alone.model), rtol=0, atol=1e-9)
    assert shardwise.status().training == resumed.training


def test_a_trial_says_which_rows_train_and_which_are_watched(project):
    job = project.inline("split", task="regression")
    usual = Trial(0, {}, rounds=50, patience=3)
    swapped = fit_trial(job, replace(usual, trains_on=("valid",), watches=("train",)))
    refit = fit_trial(job, replace(usual, trains_on=("train", "valid"), watches=()))

    rows = job.exported.to_pandas()
    train, valid, test = (rows["amount"][rows["_split"] == name] for name in ("train", "valid", "test"))
    assert swapped.rounds == swapped.history.rounds - 3
    assert swapped.evaluation.splits["valid"].baseline["mae"] == pytest.approx((train - valid.mean()).abs().mean())
    assert (refit.rounds, refit.history.metrics, list(refit.evaluation.splits)) == (50, {}, ["test"])
    mean = np.concatenate([train, valid]).mean()
    assert refit.evaluation.splits["test"].baseline["mae"] == pytest.approx((test - mean).abs().mean())
