"""The published model may be a refit, or a blend that is joined into one."""

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pytest

import shardwise
from shardwise.components.train.blend import join_models
from tests.flows.stages.train.test_search import tuned
from tests.support.project import customers, linear, scores

FOREST = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}


def members_of(job):
    [unit] = [unit for unit in job.ran if unit.function is join_models and unit.name == "blend: model"]
    boosters = [lgb.Booster(model_str=job.store.read_text(model)) for model in unit.arguments["models"]]
    return boosters, unit.arguments["weights"]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "ranking"])
def test_the_joined_model_scores_the_blend_of_its_members_and_its_contributions_add_up(project, task):
    job = project.inline(task=task, split={"folds": 3}, train={"preset": "good", "rounds": 25})
    members, weights = members_of(job)
    assert (len(members), sum(weights)) == (3 * len(job.results.blend.weights), pytest.approx(1))
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(18, 80, 100), rng.lognormal(3, 1, 100), rng.integers(0, 8, 100)])
    rows[rng.random(rows.shape) < 0.1] = np.nan

    joined = lgb.Booster(model_file=job.model / "model.txt")
    for kind in ({"raw_score": True}, {"pred_contrib": True}):
        blend = sum(weight * member.predict(rows, **kind) for member, weight in zip(members, weights, strict=True))
        np.testing.assert_allclose(joined.predict(rows, **kind), blend, rtol=0, atol=1e-12)
    raw = joined.predict(rows, raw_score=True).reshape(len(rows), -1)
    np.testing.assert_allclose(joined.predict(rows, pred_contrib=True).reshape(*raw.shape, -1).sum(2), raw, atol=1e-12)


def test_a_blend_explains_its_predictions_and_reports_what_predict_gives(project):
    job = project.inline(task="regression", train={"preset": "good", "rounds": 25})
    test = pa.Table.from_pandas(job.exported.to_pandas().query("_split == 'test'"))
    predicted = shardwise.load_model(job.model).predict(test, explain=True).to_pandas()
    np.testing.assert_allclose(predicted.drop(columns="prediction").sum(axis=1), predicted["prediction"], atol=1e-9)
    assert job.metrics["mae"] == pytest.approx(np.abs(predicted["prediction"] - test["amount"].to_numpy()).mean())
    assert (list(job.measured), job.results.flattered) == (["folds", "test"], ["folds"])
    assert job.results.blend.slower >= 5


def test_forests_are_blended_by_their_means(project):
    job = project.fit(linear(), split={"folds": 3}, train={"rounds": 9, "final": "ensemble", "params": FOREST})
    members, _ = members_of(job)
    rows = np.random.default_rng(0).normal(size=(200, 2))
    expected = np.mean([member.predict(rows) for member in members], axis=0)
    np.testing.assert_allclose(scores(job.model, pa.table(list(rows.T), ["a", "b"]))[:, 0], expected, atol=1e-12)


def test_the_blend_gives_no_weight_to_a_trial_that_has_learned_nothing(project):
    tune = {"trials": 6, "space": {"min_gain_to_split": [0, 1e9], "num_leaves": {"low": 2, "high": 40}}}
    job = project.fit(linear(), train={"rounds": 60, "tune": tune, "final": "ensemble"})
    useless = {trial.number for trial in job.trials if trial.params["min_gain_to_split"]}
    assert useless
    assert useless.isdisjoint(job.results.blend.weights)
    assert job.measured["valid"].metrics["rmse"] <= job.results.tuning.best.score


def test_a_blend_is_no_worse_than_the_winner_where_few_rows_judge(project):
    table = linear(200, y=lambda rng, a, b, noise: a + 2 * noise > 3)
    train = {"preset": "good", "rounds": 30, "metric": "average_precision"}
    job = project.fit(table, train=train)
    assert job.measured["folds"].metrics["average_precision"] >= job.results.tuning.best.score - 1e-9


def test_a_blend_of_target_encoded_folds_predicts_as_well_as_they_do(project):
    shops = np.random.default_rng(1).integers(0, 400, 8_000)
    table = linear(8_000, shop=np.char.add("s", shops.astype(str)), y=lambda rng, a, b, noise: a + shops % 7 + noise)
    job = project.fit(table, split={"folds": 3}, train={"rounds": 60, "final": "ensemble"})
    assert job.metrics["rmse"] < 1.05 * job.measured["folds"].metrics["rmse"]
    assert job.metrics["r2"] > 0.7


def test_a_blend_of_folds_that_sampled_their_negatives_keeps_its_probabilities(project):
    rng = np.random.default_rng(1)
    shops = rng.integers(0, 800, 40_000)
    chances = 1 / (1 + np.exp(3.5 - rng.normal(size=800)[shops]))
    table = pa.table({"shop": np.char.add("s", shops.astype(str)), "y": rng.random(len(shops)) < chances})
    train = {"rounds": 40, "final": "ensemble", "sample": {"negatives": 0.05}}
    job = project.fit(table, split={"folds": 3}, train=train)
    assert scores(job.model, table).mean() == pytest.approx(chances.mean(), rel=0.4)


def test_quantiles_are_blended_too(project):
    job = project.fit(linear(), split={"folds": 2}, train=tuned(2, final="ensemble", rounds=80, quantiles=[0.1, 0.9]))
    assert job.metrics["coverage"] == pytest.approx(0.8, abs=0.07)


def test_backtests_choose_the_blend_but_its_models_have_the_latest_rows(project):
    days = np.arange(4_000)
    table = linear(day=days, y=lambda rng, a, b, noise: a + 5 * (days > 2_900) * (b > 0))
    setup = {
        "columns": {"label": "y", "time": "day", "features": ["a", "b", "day"]},
        "train": tuned(3, final="ensemble"),
    }
    job = project.fit(table, split={"method": "time", "folds": 2}, **setup)
    assert job.results.blend.models == len(job.results.blend.weights)
    assert job.metrics["r2"] > 0.7


def test_a_refit_trains_on_train_and_valid_for_more_rounds_in_proportion(project):
    project.write("data.csv", customers())
    setup = {"task": "regression", "split": {"fractions": {"train": 0.6, "valid": 0.3, "test": 0.1}}}
    single, refit = (project.inline(**setup, train={"final": final}) for final in ("single", "refit"))
    before, after = (lgb.Booster(model_file=job.model / "model.txt") for job in (single, refit))
    rows = single.rows.train + single.rows.valid
    assert after.dump_model(num_iteration=1)["tree_info"][0]["tree_structure"]["internal_count"] == rows
    assert after.num_trees() == round(before.num_trees() * rows / single.rows.train)
    assert refit.measured["valid"].metrics == single.measured["valid"].metrics
    assert refit.results.refit_from == before.num_trees()
