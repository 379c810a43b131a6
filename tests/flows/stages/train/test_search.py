"""A search's trials follow from the config and the data alone."""

import numpy as np
import pyarrow as pa
import pytest
from ruamel.yaml import YAML

import shardwise
from shardwise.components.train.bins import bin_examples
from shardwise.components.train.census import take_census
from shardwise.figures import describe_tuning
from tests.support.project import customers, linear, scores

SPACE = {"num_leaves": {"low": 2, "high": 64, "log": True}, "learning_rate": {"low": 0.05, "high": 0.4}}


def tuned(trials, **train):
    return {"rounds": 30, "tune": {"trials": trials, "space": SPACE}} | train


def untimed(trials):
    return [trial.model_dump(exclude={"seconds"}) for trial in trials]


@pytest.mark.parametrize(
    ("task", "metric", "best"),
    [("binary", "auc", max), ("multiclass", "log_loss", min), ("regression", "mae", min), ("ranking", "ndcg@3", max)],
)
def test_the_winner_is_the_best_on_the_valid_rows_and_is_published(project, task, metric, best):
    job = project.inline(task=task, train=tuned(5, metric=metric))
    winner = best((trial for trial in job.trials if trial.state == "completed"), key=lambda trial: trial.score)
    assert (job.results.tuning.done, job.results.tuning.best.number) == (5, winner.number)
    assert job.measured["valid"].metrics[metric] == pytest.approx(winner.score, abs=1e-12)
    assert job.results.flattered == ["valid"]
    assert sum(unit.function is bin_examples for unit in job.ran) == 1


def test_the_settings_that_it_prints_train_the_same_model_with_no_search(project):
    train = {"preset": "good", "rounds": 30, "final": "single", "tune": {"trials": 2}}
    searched = project.inline(train=train)
    _, *lines = describe_tuning(searched.results.tuning)
    pasted = project.inline(train=train | YAML(typ="safe").load("\n".join(lines))["train"])
    assert (pasted.trials, pasted.results.flattered) == ([], None)
    np.testing.assert_allclose(scores(pasted.model), scores(searched.model), rtol=0, atol=1e-12)


def test_more_trials_leave_the_earlier_ones_as_they_were(project):
    jobs = [project.inline(split={"folds": 2}, train=tuned(count)) for count in (8, 14)]
    shorter, longer = (job.trials for job in jobs)
    assert jobs[0].results.flattered == ["folds", "valid"]
    assert untimed(longer[:8]) == untimed(shorter)
    assert len({str(trial.params) for trial in longer}) == 14
    assert all(2 <= trial.params["num_leaves"] <= 64 for trial in longer)
    assert any("on the first fold" in trial.note for trial in longer if trial.state == "pruned")


def test_no_setting_is_tried_twice(project):
    space = {"num_leaves": {"low": 3, "high": 6}, "extra_trees": [True, False]}
    job = project.inline(train={"rounds": 3, "tune": {"trials": 14, "space": space}})
    assert len({str(trial.params) for trial in job.trials}) == job.results.tuning.trials == len(job.trials) == 8


def test_a_winner_that_cannot_be_resumed_is_not_boosted_again(project):
    job = project.inline(train=tuned(9, final="ensemble", params={"data_sample_strategy": "goss"}))
    assert max(job.results.blend.weights) >= 6
    assert len(job.stretches) == 9


def test_a_trial_that_gains_too_slowly_is_given_up(project):
    tune = {"trials": 10, "space": {"learning_rate": {"low": 0.0001, "high": 0.3, "log": True}}}
    job = project.fit(linear(), train={"rounds": 150, "tune": tune, "params": {"num_leaves": 4}})
    slow = [trial for trial in job.trials[6:] if trial.params["learning_rate"] < 0.002]
    assert slow
    assert {(trial.state, trial.score, trial.rounds) for trial in slow} == {("pruned", None, 50)}


@pytest.mark.parametrize(("task", "key"), [("regression", "customer"), ("ranking", "visit")])
def test_trials_begin_on_samples_of_whole_groups_and_the_best_get_all_rows(project, task, key):
    project.write("data.csv", customers(24_000))
    job = project.inline(task=task, train=tuned(6) | {"tune": {"trials": 6, "space": SPACE, "sample_rows": 1_000}})
    sizes = [job.executor.run_one(unit).rows for unit in job.ran if unit.function is take_census]
    assert sizes == pytest.approx([job.rows.train / 16, job.rows.train / 4, job.rows.train], rel=0.2)
    assert key != "visit" or [size % 10 for size in sizes] == [0, 0, 0]
    assert any("on a sample of" in trial.note for trial in job.trials if trial.state == "pruned")
    winner = job.results.tuning.best
    assert job.measured["valid"].metrics[job.results.tuning.metric] == pytest.approx(winner.score, abs=1e-12)


def test_seconds_decide_only_how_many_trials_there_are(project):
    hurried = project.inline(train=tuned(9) | {"tune": {"trials": 9, "space": SPACE, "seconds": 1e-6}})
    assert untimed(hurried.trials) == untimed(project.inline(train=tuned(2)).trials[:1])
    assert any("ends after 1 trial" in note for note in hurried.notes)


def test_a_trial_that_fails_is_recorded_and_the_search_goes_on(project):
    tune = {"trials": 6, "space": {"boosting": ["gbdt", "rf"], **SPACE}}  # A forest needs bagging.
    job = project.inline(train={"rounds": 10, "tune": tune})
    failed = [trial for trial in job.trials if trial.state == "failed"]
    assert {trial.params["boosting"] for trial in failed} == {"rf"}
    assert all("bagging" in trial.note for trial in failed)
    assert (job.results.tuning.done, job.results.tuning.best.params["boosting"]) == (6, "gbdt")


def test_a_search_in_which_all_trials_fail_says_why(project):
    with pytest.raises(shardwise.ShardwiseError, match=r"No trial has given a score\. Trial 0 failed: .*bagging"):
        project.inline(train={"tune": {"trials": 30, "space": {"boosting": ["rf"], **SPACE}}})


def test_flipping_every_test_label_changes_no_prediction(project):
    table = customers().to_pandas()
    is_test = table["visit"] % 5 == 0
    setup = {
        "columns": {"label": "left", "features": ["age", "spend", "city", "customer"]},
        "split": {"method": "given", "test": "visit % 5 = 0", "folds": 3},
        "train": tuned(7, final="ensemble", calibrate=True, threshold="f1"),
    }
    jobs = []
    for labels in (table["left"], table["left"].mask(is_test, table["left"].map({"yes": "no", "no": "yes"}))):
        project.write("data.csv", pa.Table.from_pandas(table.assign(left=labels)))
        jobs.append(project.inline(**setup))
    honest, flipped = jobs
    assert len(honest.results.blend.weights) > 1
    assert flipped.metrics["auc"] == pytest.approx(1 - honest.metrics["auc"])
    assert untimed(flipped.trials) == untimed(honest.trials)
    predictions = [shardwise.load_model(job.model).predict(customers(seed=1)) for job in jobs]
    assert predictions[0].equals(predictions[1])
