"""Estimates of time follow the work, and threads change no model."""

from dataclasses import replace

import numpy as np
import pytest

from shardwise import load_config
from shardwise.components import duration
from shardwise.components.duration import training_seconds, useful_threads
from shardwise.components.estimate import Column, Fit, Shape
from shardwise.errors import spell_estimate
from shardwise.flows.commands.plan import plan_run
from shardwise.flows.pools.interface import Machine
from shardwise.flows.preview.checks import preview
from tests.components.train.test_wide_sparse import SETUP, write_rows
from tests.support.inline import RecordingExecutor
from tests.support.project import scores

FIT = Fit(workers=2, column_wise=False, fraction=1, peak_bytes=0)
SHAPE = Shape(
    rows=2e8,
    train_rows=1.6e8,
    valid_rows=2e7,
    columns=40,
    features=[Column(1_000, is_category=False)] * 38,
    classes=1,
    weighted=False,
    target_encoded=False,
    shards=800,
    shard_bytes=64e6,
    stored_bytes=3e10,
    params={},
    rounds=10,
    counts_categories=True,
    parts=800,
)


class TwoCores(RecordingExecutor):
    def machines(self):
        return [Machine(threads=2)]


def test_binning_is_much_of_a_short_fit_and_little_of_a_long_one():
    short, long = (training_seconds(replace(SHAPE, rounds=rounds), FIT, cores=2).shares for rounds in (10, 1_000))
    assert short.bins > 0.3 > 0.03 > long.bins


def test_the_one_shard_of_a_small_table_is_scored_on_every_core():
    shape = replace(SHAPE, shards=1, rounds=1_000)
    one, eight = (training_seconds(shape, FIT, cores).scoring for cores in (1, 8))
    assert eight < one / 4


def test_column_wise_histograms_are_slower_only_on_a_narrow_table():
    def slowdown(features):
        shape = replace(SHAPE, features=SHAPE.features[:1] * features)
        by_column, by_row = (training_seconds(shape, FIT._replace(column_wise=way), 2) for way in (True, False))
        return by_column.boosting / by_row.boosting

    assert slowdown(40) > slowdown(500) == 1


def test_a_small_sparse_file_is_timed_by_its_likely_indices_and_sized_by_the_most_that_it_can_have(project):
    write_rows(project)
    shape = preview(load_config(project.configure(**SETUP)), [], thorough=True).shape
    common = 53
    assert common / 2 < shape.sparse.likely_indices < 2 * common < shape.sparse.indices
    at_most = replace(shape, sparse=shape.sparse._replace(likely_indices=shape.sparse.indices))
    assert training_seconds(shape, FIT, 2).boosting < training_seconds(at_most, FIT, 2).boosting


def test_ranking_takes_longer_than_regression_on_the_same_rows(project):
    path, long = project.configure(task="ranking"), {"train.rounds": 100_000}
    assert (
        plan_run(path, long).seconds
        > plan_run(path, long | {"columns.query": None, "train.task": "regression"}).seconds
    )


def test_a_round_gets_cheaper_as_the_model_converges():
    def seconds_a_round(rounds, rate):
        shape = replace(SHAPE, rounds=rounds, params={"learning_rate": rate})
        return training_seconds(shape, FIT, cores=2).boosting / rounds

    assert seconds_a_round(5_000, 0.1) < 0.7 * seconds_a_round(100, 0.1)
    assert seconds_a_round(5_000, 0.001) == pytest.approx(seconds_a_round(100, 0.1))


def test_plan_s_time_grows_with_the_rounds(project):
    path = project.configure()
    few, many = (plan_run(path, {"train.rounds": rounds}) for rounds in (10, 100_000))
    assert (few.rounds, many.rounds) == (10, 100_000)
    assert duration.START_SECONDS <= few.seconds < many.seconds / 5


@pytest.mark.parametrize(
    ("seconds", "words"), [(3, "5 seconds"), (16, "15 seconds"), (200, "3 minutes"), (36_000, "10 hours")]
)
def test_a_rough_time_is_rounded_without_doubling_a_short_one(seconds, words):
    assert spell_estimate(seconds, rounds=10).startswith(f"roughly {words},")


def test_a_small_table_takes_one_thread_and_a_large_one_every_core():
    assert [useful_threads(values, cores=8) for values in (20_000 * 16, 3e6, 1e9)] == [1, 3, 8]


def test_the_number_of_threads_changes_no_prediction(project, monkeypatch):
    one = project.inline(executor=TwoCores, task="multiclass")
    monkeypatch.setattr(duration, "_VALUES_A_THREAD", 1)
    two = project.inline(executor=TwoCores, task="multiclass")
    for threads, job in enumerate((one, two), start=1):
        assert f"[num_threads: {threads}]" in job.store.read_text(job.stretches[0].trees)
    np.testing.assert_allclose(scores(one.model), scores(two.model), rtol=0, atol=1e-12)


def test_the_labels_count_once_in_memory_and_once_a_block_on_disk():
    assert (SHAPE.binned_bytes, SHAPE.saved_bins_bytes) == (1.8e8 * (38 + 4), 1.8e8 * (38 + 12 * 4))
