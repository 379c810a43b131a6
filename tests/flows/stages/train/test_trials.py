"""A run may fit many trials, each checkpointed as a lone one is."""

from dataclasses import replace

import numpy as np
import pytest

import shardwise
from shardwise.flows.stages.train.evaluation import Models, evaluate
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.flows.stages.train.fitting import fit_trial
from shardwise.flows.stages.train.trials import Trial
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_trials
from shardwise.reporting import Results
from tests.support.project import hold_units, scores

PARAMS = {"num_leaves": 4, "learning_rate": 0.02, "bagging_fraction": 0.7, "bagging_freq": 1, "num_threads": 1}


def trials():
    with Workspace.current() as workspace:
        return read_trials(workspace.database, 1)


def test_a_trial_says_which_rows_train_and_which_are_watched(project):
    job = project.inline("split", task="regression")
    usual, fitter = Trial({}, rounds=50, patience=3), Fitter(job)

    def fit(**rows):
        fitted = fit_trial(job, fitter.prepare(replace(usual, **rows)))
        return fitted, evaluate(job, Models.of([fitted]), [], fitter.yardstick, Results()).evaluation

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
    "train": {"rounds": 150, "early_stopping": 0, "checkpoint_seconds": 0, "params": PARAMS},
}

LATE_IN_THE_THIRD_FOLD = "train: fold 2: boosting from round 140"


def is_in_third_fold(_):
    return any(each.number == 2 and each.training.checkpointed_round for each in trials())


def results(figures):
    return [(each.rows, each.rounds, each.metrics, each.intervals) for each in figures.folds]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2], ids=["in turn", "side by side"])
def test_a_kill_in_the_third_fold_loses_no_finished_fold(project, workers):
    project.configure(resources={"workers": workers}, **FOLDS)
    process = project.start("run", "job.yaml", holding=LATE_IN_THE_THIRD_FOLD)
    project.wait_until(is_in_third_fold, process)
    project.kill(process)
    before = trials()
    finished = [each.number for each in before if each.state == "completed"]
    assert before[2].state == "crashed"
    assert len(finished) >= 3 - workers
    measured = {each.fold for each in shardwise.status().folds or []}
    assert measured <= set(finished)
    assert len(measured) >= len(finished) - 1  # Side by side, either may have been killed before it was measured.

    status = shardwise.run("job.yaml")
    assert trials()[2].training.resumed_from_round >= before[2].training.checkpointed_round
    boosting_of_finished = tuple(f"fold {fold}: boost" for fold in finished)
    assert [name for name in project.units_run_by(attempt=2) if name.startswith(boosting_of_finished)] == []
    unbroken = project.inline(**FOLDS | {"train": FOLDS["train"] | {"checkpoint_seconds": 60}})
    assert results(status) == results(unbroken.results)
    np.testing.assert_allclose(scores(1), scores(unbroken.model), rtol=0, atol=1e-9)
    assert "standard deviation" in project.cli("status").stdout


@pytest.mark.slow
def test_folds_side_by_side_outlive_a_worker_and_stop_when_cancelled(project):
    project.configure(resources={"workers": 2}, **FOLDS)
    process = project.start("run", "job.yaml", holding="train: fold [01]: boosting from round 140")
    project.wait_until(lambda _: sum(each.training.checkpointed_round > 0 for each in trials()) > 1, process)
    max(process.children(), key=lambda child: sum(child.cpu_times()[:2])).kill()
    hold_units(LATE_IN_THE_THIRD_FOLD)
    project.wait_until(is_in_third_fold, process)
    assert project.json("cancel")["state"] == "cancelled"
    assert "Trying again, with 1 worker" in project.cli("logs").stdout
    unbroken = project.inline(**FOLDS | {"train": FOLDS["train"] | {"checkpoint_seconds": 60}})
    assert results(shardwise.restart(overrides={"train.checkpoint_seconds": 60})) == results(unbroken.results)
