"""A preset fills in what the config leaves out."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import shardwise
from shardwise.config.training_plan import TableSize, plan_training
from tests.support.inline import RecordingExecutor
from tests.support.project import linear, scores


def plan_for(rows, split=None, **train):
    config = shardwise.Config(ingest={"files": "d.csv"}, columns={"label": "y"}, split=split or {}, train=train)
    return plan_training(config, "binary", TableSize(rows, rows // 8, rows), has_categories=False)


def test_without_a_preset_nothing_is_filled_in():
    plan = plan_for(10**8)
    assert (plan.params, plan.rounds, plan.counts_categories) == ({}, 300, True)


def test_fast_takes_fewer_rounds_of_more_rows():
    assert [plan_for(rows, preset="fast").rounds for rows in (10, 2_000_000, 10**9)] == [150, 60, 40]


def test_fast_counts_sampled_rows_and_makes_up_for_a_lower_rate():
    assert plan_for(10**8, preset="fast", sample={"fraction": 0.005}).rounds == 150
    assert [plan_for(10**8, preset="fast", params={"eta": rate}).rounds for rate in (0.7, 0.1, 0.01)] == [40, 140, 300]


def test_fast_does_not_mind_the_scale_of_the_weights(project):
    table = linear(w=np.full(4_000, 1e-3))
    assert project.fit(table, columns={"label": "y", "weight": "w"}, train={"preset": "fast"}).metrics["r2"] > 0.9


def test_a_key_that_is_given_wins_at_its_default_and_under_an_alias():
    plan = plan_for(10**9, preset="fast", rounds=300, params={"eta": 0.1})
    assert (plan.rounds, plan.params) == (
        300,
        {"eta": 0.1, "max_bin": 63, "feature_fraction": 0.5, "max_delta_step": 2},
    )


def test_fast_encodes_by_the_mean_alone_and_resumes_exactly(project):
    shops = np.random.default_rng(1).integers(0, 400, 4_000)
    table = linear(shop=np.char.add("s", shops.astype(str)), y=lambda rng, a, b, noise: a + shops % 7 + noise)
    train = {"preset": "fast", "rounds": 30}
    unbroken = project.fit(table, train=train)
    resumed = project.fit(
        table, executor=partial(RecordingExecutor, forgetful=True), train=train | {"checkpoint_seconds": 0}
    )
    assert "feature_names=a b shop\n" in (unbroken.model / "model.txt").read_text()
    assert (len(resumed.stretches), unbroken.metrics["r2"] > 0.6) == (3, True)
    np.testing.assert_allclose(scores(resumed.model, table), scores(unbroken.model, table), rtol=0, atol=1e-9)


def test_fast_does_not_overshoot_on_a_rare_class(project):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 60_000))
    table = pa.table({"a": a, "b": b, "y": rng.random(len(a)) < 1 / (1 + np.exp(7 - 1.5 * a))})
    fast, plain = (project.fit(table, train={"preset": name}).metrics for name in ("fast", "plain"))
    assert fast["log_loss"] < 1.05 * plain["log_loss"]


@pytest.mark.slow
def test_a_restart_can_take_up_a_preset_and_then_overrule_its_rounds(project):
    project.configure(train={"early_stopping": 0})
    assert shardwise.run("job.yaml").training.round == 300
    assert shardwise.restart(1, overrides={"train.preset": "fast"}).training.round == 150
    assert shardwise.restart(1, overrides={"train.preset": "plain"}).training.round == 300
    assert shardwise.run("job.yaml").run == 1
    assert shardwise.restart(1, overrides={"train.preset": "fast"}).training.round == 150
    assert shardwise.restart(1, overrides={"train.rounds": 300}).training.round == 300


def test_good_blends_the_folds_of_a_small_table_and_refits_on_a_large_one():
    small, large = plan_for(5_000, preset="good"), plan_for(10**7, preset="good")
    assert (small.search.trials, small.folds, small.final, small.fits) == (3, 5, "ensemble", 15)
    assert (large.folds, large.final, large.search.samples) == (0, "refit", [1 / 64, 1 / 16, 1 / 4])


@pytest.mark.parametrize(
    ("rows", "split"), [(50, {}), (5_000, {"method": "time"}), (5_000, {"method": "given", "valid": "a", "test": "b"})]
)
def test_no_preset_makes_folds_of_a_few_groups_or_in_the_place_of_chosen_valid_rows(rows, split):
    assert plan_for(rows, split, preset="best").folds == 0


def test_a_search_keeps_the_rate_that_suits_the_few_rounds_of_fast():
    plan = plan_for(10**7, preset="fast", tune={})
    assert (plan.rounds, plan.params["learning_rate"], "learning_rate" in plan.search.space) == (40, 0.35, False)


def test_a_search_is_sized_by_the_draws_that_lightgbm_copies_most_of():
    usual = plan_for(10**7, tune={}).largest_params
    assert (usual["num_leaves"], usual["feature_fraction"], usual["bagging_fraction"]) == (255, 0.6, 0.99)
    space = {"feature_fraction": [0.8, 0.9], "bagging_fraction": [0.3, 0.7, 1]}
    listed = plan_for(10**7, tune={"space": space}).largest_params
    assert (listed["feature_fraction"], listed["bagging_fraction"]) == (0.8, 0.7)


def test_given_keys_win_over_a_preset_that_searches():
    plan = plan_for(5_000, {"folds": 3}, preset="best", final="single", tune={"trials": 4}, params={"max_leaves": 7})
    assert (plan.folds, plan.final, plan.search.trials, plan.params["max_leaves"]) == (3, "single", 4, 7)
    assert all("num_leaves" not in each for each in (plan.search.space, *plan.search.known))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"num_leavs": [4, 8]}, "no such parameter"),
        ({"num_leaves": 8}, "should be a range such as"),
        ({"num_leaves": {"low": 9, "high": 4}}, "a `low` below its `high`"),
        ({"lambda_l1": {"low": 0, "high": 4, "log": True}}, "above 0"),
        ({"feature_fraction": {"low": 0.5, "high": 2}}, "feature_fraction"),
        ({"objective": ["l1", "l2"]}, "cannot be searched"),
        ({"eta": [0.1, 0.2]}, "is also in train.params"),
        ({"max_bin": {"low": 15, "high": 255}}, "takes a short list"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused_before_any_work(project, space, message):
    with pytest.raises(shardwise.ConfigError, match=f"train.tune.space.*{message}"):
        shardwise.load_config(project.configure(train={"params": {"learning_rate": 0.1}, "tune": {"space": space}}))
