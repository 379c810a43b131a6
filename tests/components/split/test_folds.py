"""Folds and backtests: whole groups, and no label in reach of the model that it judges."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pytest
import sklearn.metrics as sk

from shardwise import ShardwiseError
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.tables import read_table
from shardwise.flows.stages.outputs import SplitOutput, TrainOutput
from shardwise.flows.stages.train import evaluation, examples, stage
from tests.support.inline import RecordingExecutor
from tests.support.project import TASKS, linear, scores

ALL_TRAIN = {"train": 1, "valid": 0, "test": 0}
ROWS = 2_000


def clicks(flipped=False):
    """The shop, of which there are too many for LightGBM's own categories, bears on the label."""
    rng = np.random.default_rng(0)
    shop, a = rng.integers(0, 300, ROWS), rng.normal(size=ROWS)
    labels = a + rng.normal(size=300)[shop] + rng.normal(size=ROWS) > 0
    columns = {"user": rng.integers(0, 400, ROWS), "hour": np.arange(ROWS) // 5, "a": a}
    return pa.table(columns | {"shop": np.char.add("s", shop.astype(str)), "y": labels ^ flipped})


@pytest.fixture
def fold_models(monkeypatch):
    """The trees of each fold, for each run so far."""
    runs = []

    def evaluate(job, final, folds, *others):
        runs.append([models.main.forest.artifact for models in folds])
        return evaluation.evaluate(job, final, folds, *others)

    monkeypatch.setattr(stage, "evaluate", evaluate)
    return runs


@pytest.mark.parametrize(("task", "key"), [("binary", "customer"), ("ranking", "visit")])
@pytest.mark.parametrize("method", ["hash", "balanced"])
def test_groups_are_whole_and_the_test_rows_are_in_no_fold(project, task, key, method):
    job = project.inline("split", task, split={"folds": 4, "method": method}, shard={"size": "100KB"})
    rows = job.exported.to_pandas()
    assert rows["_fold"].isna().equals(rows["_split"] == "test")
    folded = rows.dropna(subset="_fold")
    assert set(folded.groupby(key)["_fold"].nunique()) == {1}
    assert f"None of the {folded[key].nunique():,} groups ({key}) is in two folds" in job.notes
    shares = folded["_fold"].value_counts(normalize=True).sort_index()
    assert shares.to_dict() == pytest.approx(dict.fromkeys(range(4), 0.25), abs=0.01 if method == "balanced" else 0.06)


def test_each_fold_watches_other_rows_so_that_every_row_trains(project):
    job = project.fit(linear(), "split", split={"folds": 5})
    [file] = job.output(SplitOutput).folds.files
    table = read_table(job.store, file).to_pandas().query("fold >= 0")
    parts = table[[f"split {fold}" for fold in range(5)]].to_numpy()
    assert ((parts == VALID).sum(1).max(), (parts == TRAIN).sum(1).min()) == (1, 3)
    assert (parts == VALID).sum() / (parts <= VALID).sum() == pytest.approx(1 / 9, abs=0.02)


def test_each_fold_is_plain_lightgbm_on_the_others(project):
    # On a few whole numbers, the bins are the same whichever rows they are made from.
    table = linear(ROWS, a=lambda _, a, *__: a.round().clip(-2, 2), b=lambda _, a, b, noise: b.round().clip(-2, 2))
    job = project.fit(table, split={"folds": 3}, train={"rounds": 15, "early_stopping": 0})
    rows, expected = job.exported.to_pandas().dropna(subset="_fold"), []
    for fold in range(3):
        own, others = rows[rows["_fold"] == fold], rows[rows["_fold"] != fold]
        booster = lgb.train({"verbosity": -1, "num_threads": 1}, lgb.Dataset(others[["a", "b"]], others["y"]), 15)
        expected.append(sk.root_mean_squared_error(own["y"], booster.predict(own[["a", "b"]])))
    assert [fold.metrics["rmse"] for fold in job.results.folds] == pytest.approx(expected)
    assert job.measured["folds"].metrics["rmse"] == pytest.approx(np.mean(expected))
    assert job.results.fold_spread["rmse"] == pytest.approx(np.std(expected, ddof=1))


@pytest.mark.parametrize("method", ["hash", "time"])
def test_flipping_the_labels_of_a_fold_or_of_the_test_rows_changes_no_prediction_of_theirs(
    project, fold_models, method
):
    setup = {
        "columns": {"label": "y", "group": "user", "time": "hour", "features": ["a", "shop"]},
        "split": {"folds": 3, "method": method},
        "train": {"rounds": 30, "early_stopping": 3, "categories": "target", "threshold": "f1", "calibrate": True},
    }
    job = project.fit(clicks(), **setup)
    rows = job.exported.sort_by("_line").to_pandas()

    flipped = project.fit(clicks((rows["_split"] == "test").to_numpy()), **setup)
    assert flipped.metrics["auc"] == pytest.approx(1 - job.metrics["auc"])
    assert project.predict(flipped.model, "d.csv")[0] == project.predict(job.model, "d.csv")[0]

    flipped = project.fit(clicks((rows["_fold"] == 1).to_numpy()), **setup)
    assert fold_models[2][1] == fold_models[0][1]
    assert fold_models[2][2] != fold_models[0][2]
    assert flipped.results.folds[1].metrics["auc"] == pytest.approx(1 - job.results.folds[1].metrics["auc"])


def test_a_backtest_is_judged_by_no_decision_from_later_rows(project):
    setup = {
        "columns": {"label": "y", "time": "hour", "features": ["a"]},
        "split": {"folds": 3, "method": "time"},
        "train": {"rounds": 10, "threshold": "f1", "calibrate": True},
    }
    job = project.fit(clicks(), **setup)
    is_last = (job.exported.sort_by("_line").to_pandas()["_fold"] == 2).to_numpy()
    assert project.fit(clicks(is_last), **setup).results.folds[:2] == job.results.folds[:2]
    assert ["f1" in fold.metrics for fold in job.results.folds] == [False, True, True]


@pytest.mark.parametrize("categories", ["target", "top"])
def test_random_ids_gain_nothing(project, categories):
    rng = np.random.default_rng(0)
    table = pa.table({"id": np.char.add("u", rng.integers(0, 200, ROWS).astype(str)), "y": rng.random(ROWS) < 0.5})
    train = {"rounds": 20, "early_stopping": 0, "categories": categories, "params": {"min_data_per_group": 1}}
    job = project.fit(table, split={"folds": 4, "fractions": ALL_TRAIN}, train=train)
    low, high = job.results.intervals["folds"]["auc"]
    assert 0.44 < low < 0.5 < high < 0.56
    assert ("no_better_than_constant", None) in job.codes


def test_a_backtest_trains_on_what_came_before_it_less_the_gap(project):
    columns = {"label": "y", "time": "hour", "features": ["a"]}
    job = project.fit(clicks(), "split", columns=columns, split={"method": "time", "folds": 3, "gap": 10})
    rows, earlier = job.exported.to_pandas(), -1
    for fold, sizes in enumerate(job.output(SplitOutput).folds.rows):
        own = rows["hour"][rows["_fold"] == fold]
        assert earlier < own.min() <= own.max() < rows["hour"][rows["_split"] == "test"].min()
        assert sizes["train"] + sizes["valid"] == (rows["hour"] < own.min() - 10).sum()
        assert sizes["test"] == len(own) == pytest.approx((job.rows.train + job.rows.valid) / 4, abs=5)
        earlier = own.max()


def test_with_no_valid_or_test_rows_the_folds_judge_and_choose_the_rounds(project):
    job = project.fit(linear(600), split={"folds": 3, "fractions": ALL_TRAIN}, train={}, evaluate={"segments": ["a"]})
    assert (list(job.measured), job.measured["folds"].rows, job.codes) == (["folds"], 600, set())
    assert job.output(TrainOutput).rounds == np.median([fold.rounds for fold in job.results.folds]) < 300
    assert sum(each.rows for each in job.results.segments["a"].values()) == 600


def test_folds_share_the_bins_leave_the_model_as_it_was_and_resume_exactly(project):
    train = {"rounds": 6, "params": {"bagging_fraction": 0.8, "bagging_freq": 1}}
    alone, folded = project.inline(train=train), project.inline(train=train, split={"folds": 3})
    np.testing.assert_array_equal(scores(folded.model), scores(alone.model))
    bins = {unit.fingerprint for unit in folded.ran if unit.name.startswith("fold") and unit.name.endswith("bins")}
    assert len(bins) == 1

    train = {"rounds": 4, "checkpoint_seconds": 0}
    unbroken = project.inline(train=train, split={"folds": 2})
    resumed = project.inline(executor=partial(RecordingExecutor, forgetful=True), train=train, split={"folds": 2})
    assert resumed.measured["folds"].metrics == pytest.approx(unbroken.measured["folds"].metrics, abs=1e-9)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "ranking"])
def test_folds_on_shared_bins_learn_what_those_on_their_own_do(project, monkeypatch, task):
    setup = {"task": task, "columns": TASKS[task] | {"weight": "importance"}, "split": {"folds": 2}}
    shared = project.inline(**setup).measured["folds"]
    monkeypatch.setattr(examples, "folds_share_bins", lambda job: False)
    assert shared.metrics == pytest.approx(project.inline(**setup).measured["folds"].metrics, rel=0.03)
    assert any(map(shared.is_clearly_better_than_constant, shared.metrics))


def test_more_folds_than_groups_is_an_error_that_says_what_to_do(project):
    table = linear(user=np.arange(4_000) % 6)
    with pytest.raises(ShardwiseError, match=r"Fold \d+ has no rows") as failure:
        project.fit(table, columns={"label": "y", "group": "user"}, split={"method": "balanced", "folds": 10})
    assert "Lower split.folds" in failure.value.hint
