"""Intervals on generated rows, whose true metrics are known."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm

from shardwise.components.evaluate.pairing import paired_difference
from shardwise.figures import spell_figure

GROUPS, SIZE = 60, 20
GROUP = np.repeat(np.arange(GROUPS), SIZE)


def shared_noise(rng):
    """Standard normal, and mostly the group's own."""
    return 0.8 * rng.normal(size=GROUPS)[GROUP] + 0.6 * rng.normal(size=len(GROUP))


def errors(rng):
    return "regression", shared_noise(rng), np.zeros(len(GROUP))


def classes(rng):
    labels = (rng.random(GROUPS) < 0.4)[GROUP]
    return "binary", norm.cdf(labels + shared_noise(rng)), labels


def share_covered(scored, name, truth, make, tables=100, **rows):
    covered = 0
    for seed in range(tables):
        task, scores, labels = make(np.random.default_rng(seed))
        low, high = scored.measure(task, [name], scores, label=labels, seed=0, **rows).intervals[name]
        covered += low <= truth <= high
    return covered / tables


@pytest.mark.parametrize(
    ("name", "truth", "make"), [("mae", np.sqrt(2 / np.pi), errors), ("auc", norm.cdf(np.sqrt(0.5)), classes)]
)
def test_whole_groups_cover_the_truth_where_rows_would_not(scored, name, truth, make):
    assert 0.9 <= share_covered(scored, name, truth, make, block=GROUP) <= 0.99
    assert share_covered(scored, name, truth, make, tables=20) < 0.7


def test_spans_of_time_cover_the_truth_where_days_share_a_shock(scored):
    assert 0.9 <= share_covered(scored, "mae", np.sqrt(2 / np.pi), errors, time=GROUP * 86_400.0) <= 0.99


def test_a_few_rows_without_a_mistake_do_not_make_a_figure_certain(scored):
    labels = np.arange(20) % 2
    measured = scored.measure(
        "binary", ["accuracy", "log_loss"], labels / 2 + np.arange(20) / 50 + 0.05, label=labels, seed=0
    )
    assert (measured.metrics["accuracy"], list(measured.intervals)) == (1, ["log_loss"])


def test_nor_does_the_rounding_of_weights_give_a_perfect_ranking_an_interval(scored):
    labels, weights = np.arange(15) % 2, np.random.default_rng(0).random(15)
    scores = labels / 2 + np.arange(15) / 50
    measured = scored.measure("binary", ["auc", "average_precision"], scores, label=labels, weight=weights, seed=0)
    assert (measured.metrics["auc"], measured.intervals) == (pytest.approx(1), {})


def test_a_run_resamples_what_its_config_keeps_whole_however_it_is_sharded(project):
    rng = np.random.default_rng(0)
    x = rng.normal(size=len(GROUP))
    table = pa.table({"user": GROUP, "x": x, "y": x + 3 * shared_noise(rng)})
    setup = {"split": {"fractions": {"train": 0.4, "valid": 0.1, "test": 0.5}}}
    by_row = project.fit(table, columns={"label": "y", "features": ["x"]}, **setup).results
    by_user = project.fit(table, columns={"label": "y", "group": "user"}, **setup).results
    assert (by_row.resampled, by_user.resampled, list(by_user.intervals)) == ("rows", "groups", ["test"])
    assert np.ptp(by_user.intervals["test"]["mae"]) > 2 * np.ptp(by_row.intervals["test"]["mae"])
    sharded = project.fit(table, columns={"label": "y", "group": "user"}, shard={"size": "20KB"}, **setup)
    assert len(sharded.shards) > 1
    assert sharded.results.intervals["test"]["mae"] == pytest.approx(by_user.intervals["test"]["mae"])


def test_a_paired_difference_tells_apart_models_whose_own_intervals_overlap(scored):
    _, scores, labels = errors(np.random.default_rng(0))
    rows = {"label": labels, "block": GROUP, "seed": 0}
    worse, better = (scored.measure("regression", ["mae"], scores * scale, **rows) for scale in (1, 0.98))
    assert worse.intervals["mae"][0] < better.metrics["mae"]
    difference = paired_difference(better, worse, "mae")
    assert difference.low < difference.value == pytest.approx(-0.02 * worse.metrics["mae"])
    assert difference.high < 0

    for change in ({"label": labels + 1}, {"weight": GROUP + 1.0}, {"block": GROUP // 2}):
        assert paired_difference(scored.measure("regression", ["mae"], scores, **rows | change), worse, "mae") is None


@pytest.mark.parametrize(
    ("value", "interval", "text"),
    [
        (0.72184, (0.6702, 0.7781), "0.72 (0.67 to 0.78)"),
        (0.72184, (0.72061, 0.72309), "0.7218 (0.7206 to 0.7231)"),
        (51_234.5, (47_100.2, 55_900.9), "51,000 (47,000 to 56,000)"),
        (-0.0001, (-0.05, 0.05), "0.00 (-0.05 to 0.05)"),
    ],
)
def test_only_the_digits_that_the_interval_supports_are_printed(value, interval, text):
    assert spell_figure(value, interval) == text
