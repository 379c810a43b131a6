"""Metrics for each value, range or period of a column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from shardwise.figures import result_tables
from shardwise.reporting import Figures, Results
from tests.support.project import TASKS, linear, scores

ROWS = 4_000
HALF = {"fractions": {"train": 0.4, "valid": 0.1, "test": 0.5}}


def test_each_kind_of_column_is_cut_up_and_measured_exactly(project):
    table = linear(
        shop=lambda rng, *_: pa.array(np.char.add("s", rng.zipf(1.3, ROWS).astype(str)), mask=rng.random(ROWS) < 0.1),
        floor=lambda rng, *_: rng.choice([10, 2, 1], ROWS),
        day=lambda rng, *_: np.datetime64("2025-01-01") + rng.integers(0, 180, ROWS),
        w=lambda rng, *_: rng.uniform(0.1, 3, ROWS),
    )
    job = project.fit(
        table,
        columns={"label": "y", "features": ["a", "b"], "weight": "w"},
        shard={"size": "150KB"},
        split=HALF,
        evaluate={"segments": ["shop", "floor", "day", "a"]},
    )
    test = job.exported.filter(pc.field("_split") == "test")
    rows, segments = test.to_pandas(), job.results.segments
    errors = abs(rows["y"] - scores(job.model, test)[:, 0])
    assert len(job.shards) > 1
    assert [sum(each.rows for each in found.values()) for found in segments.values()] == [len(rows)] * 4

    shops, ranges = list(segments["shop"]), list(segments["a"])
    assert (len(shops), shops[:2], shops[-2:]) == (22, ["s1", "s2"], ["(other)", "(missing)"])
    assert list(segments["floor"]) == ["1", "2", "10"]
    assert list(segments["day"]) == [f"2025-0{month}" for month in range(1, 7)]
    assert [each.rows for each in segments["a"].values()] == pytest.approx([len(rows) / 5] * 5, abs=2)
    meant = {
        ("shop", "s2"): rows["shop"] == "s2",
        ("shop", "(missing)"): rows["shop"].isna(),
        ("shop", "(other)"): rows["shop"].notna() & ~rows["shop"].isin(shops),
        ("floor", "10"): rows["floor"] == 10,
        ("day", "2025-03"): rows["day"].dt.month == 3,
        ("a", ranges[0]): rows["a"] <= float(ranges[0].removeprefix("up to ")) + 1e-12,
    }
    for (column, name), chosen in meant.items():
        mae = np.average(errors[chosen], weights=rows["w"][chosen])
        assert (segments[column][name].rows, segments[column][name].metrics["mae"]) == (
            chosen.sum(),
            pytest.approx(mae),
        )


def test_only_a_segment_that_the_model_fails_is_a_finding(project):
    region = np.resize([*["north", "south"] * 6, "isles"], ROWS)
    table = linear(region=region, y=lambda _, a, b, noise: np.where(region == "isles", -a, a) + 0.3 * noise)
    job = project.fit(table, columns={"label": "y", "features": ["a"]}, split=HALF, evaluate={"segments": ["region"]})
    message = job.finding("weak_segment").message
    assert ["'isles'" in message, "north" in message, "south" in message] == [True, False, False]


def test_a_segment_of_few_days_has_no_interval_but_may_be_weak(project):
    day = np.arange(ROWS) // 100
    region = np.where((day >= 38) & (np.arange(ROWS) % 2 == 0), "isles", "north")
    table = linear(day=day, region=region, y=lambda _, a, b, noise: np.where(region == "isles", -a, a) + 0.3 * noise)
    columns = {"label": "y", "features": ["a"], "time": "day"}
    job = project.fit(table, columns=columns, split=HALF | {"method": "time"}, evaluate={"segments": ["region"]})
    assert "'isles'" in job.finding("weak_segment").message
    assert {name: bool(each.intervals) for name, each in job.results.segments["region"].items()} == {
        "north": True,
        "isles": False,
    }


def test_no_backtest_counts_in_a_segment_without_its_fitted_threshold(project):
    table = linear(day=np.arange(ROWS), shop=np.full(ROWS, "only"), y=lambda _, a, b, noise: a + noise > 1)
    job = project.fit(
        table,
        columns={"label": "y", "features": ["a"], "time": "day"},
        split={"method": "time", "folds": 2, "fractions": {"train": 1, "valid": 0, "test": 0}},
        train={"rounds": 10, "threshold": {"recall": 0.9}},
        evaluate={"segments": ["shop"]},
    )
    assert job.results.segments["shop"]["only"].metrics["recall"] == job.measured["folds"].metrics["recall"] > 0.8


def test_a_query_is_in_one_segment(project):
    job = project.inline(columns=TASKS["ranking"], evaluate={"segments": ["city"]}, train={"rounds": 3})
    segments = job.results.segments["city"].values()
    assert {each.rows % 10 for each in segments} == {0}
    mean = np.average([each.metrics["ndcg@3"] for each in segments], weights=[each.rows for each in segments])
    assert mean == pytest.approx(job.metrics["ndcg@3"])


def test_a_number_that_is_mostly_at_its_highest_still_has_ranges(project):
    table = linear(charge=lambda _, a, *__: np.minimum(100, 150 + 40 * a).round())
    segments = project.fit(table, split=HALF, evaluate={"segments": ["charge"]}).results.segments["charge"]
    assert list(segments) == ["up to 99", "over 99"]


def test_a_segment_of_one_class_is_not_weak(project):
    region = np.resize([*["north"] * 9, "isles"], ROWS)
    table = linear(region=region, y=lambda _, a, b, noise: (a + 0.3 * noise > 0.8) & (region == "north"))
    job = project.fit(table, columns={"label": "y", "features": ["a"]}, split=HALF, evaluate={"segments": ["region"]})
    assert job.results.segments["region"]["isles"].metrics["log_loss"] > job.measured["test"].baseline["log_loss"] / 2
    assert ("weak_segment", "region") not in job.codes


def test_a_segment_without_an_interval_says_so():
    segments = {
        "large": Figures(rows=900, metrics={"auc": 0.81}, intervals={"auc": (0.75, 0.87)}),
        "tiny": Figures(rows=6, metrics={"auc": 1}),
        "of one class": Figures(rows=6, metrics={}),
    }
    [table] = result_tables({}, {}, Results(headline="auc", segments={"shop": segments}))
    assert [row[2] for row in table.rows[1:]] == ["0.81 (0.75 to 0.87)", "1.0000 (no interval)", "not defined"]
