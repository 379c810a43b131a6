from dataclasses import replace

import pytest

from shardwise.components.estimate import Column, Shape, disk, fit_budget, peak_memory
from shardwise.components.train.across_ranks import needs_common_start
from shardwise.config.training_plan import Search, TrainingPlan

SHAPE = Shape(
    rounds=300,
    counts_categories=True,
    parts=16,
    rows=4e7,
    train_rows=3.2e7,
    valid_rows=4e6,
    columns=40,
    features=[Column(1_000, False)] * 38,
    classes=1,
    weighted=False,
    target_encoded=False,
    shards=160,
    shard_bytes=64e6,
    stored_bytes=6e9,
    params={},
)


def test_a_budget_is_met_by_fewer_workers_then_by_columns_and_only_if_asked_by_rows():
    fits = [fit_budget(SHAPE, int(gigabytes * 1e9), 32, may_sample=False) for gigabytes in (64, 6, 4, 2)]
    assert [(fit.workers == 32, fit.column_wise, fit.fraction) for fit in fits] == [
        *((True, False, 1), (False, False, 1), (False, True, 1), (False, True, 1))
    ]
    assert fits[-1].peak_bytes > 2e9
    sampled = fit_budget(SHAPE, int(2e9), 32, may_sample=True)
    assert sampled.peak_bytes <= 2e9 < 1.2 * peak_memory(SHAPE.sampled(sampled.fraction * 1.1), 1, True)


@pytest.mark.parametrize(
    ("task", "dask_workers", "bytes_a_row"), [("regression", 2, 8), ("regression", 0, 0), ("binary", 2, 0)]
)
def test_ranks_of_a_regression_hold_starting_scores_from_the_first_round(task, dask_workers, bytes_a_row):
    usual = replace(SHAPE, dask_workers=dask_workers)
    shape = replace(usual, needs_common_start=needs_common_start({}, task))
    added = peak_memory(shape, 1, column_wise=True) - peak_memory(usual, 1, column_wise=True)
    assert added / (shape.held.train_rows + shape.held.valid_rows) == pytest.approx(bytes_a_row)


def test_a_trial_that_has_a_worker_to_itself_needs_no_common_start():
    plan = TrainingPlan(search=Search(trials=20, seconds=None, metric="rmse", space={}, known=[], samples=[]))
    alone = replace(SHAPE, plan=plan, dask_workers=1)
    budget = int(peak_memory(alone, 1, column_wise=True)) + 1
    assert fit_budget(
        replace(alone, dask_workers=4, needs_common_start=True), budget, 1, may_sample=False
    ).is_one_a_worker


def test_the_disk_of_a_search_counts_its_trees():
    """Twenty trials on flights left 368 MB, of which 315 were trees."""
    plan = TrainingPlan(search=Search(trials=20, seconds=None, metric="auc", space={}, known=[], samples=[]))
    sizes = {"rows": 327_346, "train_rows": 233_782, "valid_rows": 47_000, "shards": 1, "stored_bytes": 25e6}
    flights = replace(SHAPE, **sizes, columns=21, features=[Column(1_000, False)] * 9)
    assert disk(replace(flights, plan=plan, rounds=1_000, params={"num_leaves": 255})) == pytest.approx(368e6, rel=0.25)


@pytest.mark.parametrize(
    ("params", "column_wise", "measured_bytes"),
    [
        ({"feature_fraction": 0.5}, False, 19),
        ({"feature_fraction": 0.5}, True, 0),
        ({"bagging_fraction": 0.8, "bagging_freq": 1}, False, 41),
        ({"bagging_fraction": 0.5, "bagging_freq": 1}, False, 84),
        ({"bagging_fraction": 0.8, "bagging_freq": 5}, False, 130),
        ({"bagging_fraction": 0.8, "bagging_freq": 5}, True, 69),
        ({"bagging_fraction": 0.8, "bagging_freq": 1, "feature_fraction": 0.5}, False, 61),
    ],
)
def test_it_counts_lightgbm_s_copies_of_drawn_rows_and_features(params, column_wise, measured_bytes):
    """The bytes are what each of 3 million rows of 38 features added to LightGBM's peak."""
    added = peak_memory(replace(SHAPE, params=params), 1, column_wise) - peak_memory(SHAPE, 1, column_wise)
    assert added / SHAPE.train_rows == pytest.approx(measured_bytes, abs=3)
