"""Scoring names the columns that have moved, and is quiet on rows like the training rows."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest

import shardwise
from shardwise.flows.commands.predict import predict_to_file
from tests.support.project import customers, linear, scores


def findings(project, job, table):
    project.write("new.parquet", table if isinstance(table, pa.Table) else pa.Table.from_pandas(table))
    return predict_to_file(str(job.model), ["new.parquet"], project.folder / "out.csv", [], {}, explain=False).findings


def named(project, job, table):
    return [finding.column for finding in findings(project, job, table)]


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "ranking"])
def test_like_rows_raise_nothing_however_many(project, caplog, task):
    model = shardwise.load_model(project.inline(task=task).model)
    for seed, rows in enumerate([50] * 40 + [500, 100_000], start=1):
        model.predict(customers(rows, seed))
    assert caplog.messages == []


def test_shifted_values_and_missing_ones_are_named_with_their_figures(project):
    job, new = project.inline(), customers(2_000, seed=1).to_pandas()
    age, moved_scores = findings(project, job, new.assign(age=new["age"] + 15))
    assert (age.code, age.column, moved_scores.column) == ("drift", "age", None)
    share, edge = (word.rstrip("%,") for word in (age.message.split()[3], age.message.split()[9]))
    assert int(share) == round(100 * (new["age"] + 15 > float(edge)).mean())
    [spend] = findings(project, job, new.assign(spend=new["spend"].where(new.index % 4 > 0)))[:1]
    assert "'spend' has moved: 29% of the rows are missing, against 6% in training" in spend.message
    [city] = findings(project, job, new.assign(city=new["city"].where(new.index % 2 > 0, "York")))[:1]
    assert "'city' has moved: 58% of the rows are 'York', against 15%" in city.message
    assert named(project, job, new.assign(age=new["age"] + 40).head(50))[0] == "age"


@pytest.mark.parametrize(
    ("start", "step", "edge"), [(20_240_101, 1, r"202401\d\d"), (51.5, 1e-4, r"51\.50\d+"), (0, 0, "0")]
)
def test_the_edge_that_it_names_has_the_digits_that_matter(project, start, step, edge):
    days = np.arange(4_000) % 28
    values = start + step * days if step else np.where(days < 14, -days, -0.0)
    table = linear(x=values, y=lambda _, a, *__: a + values / values.std())
    [moved, *_] = findings(project, project.fit(table), table.filter(values >= np.quantile(values, 0.7)))
    assert re.search(f"are (above|at least) {edge}, against", moved.message)


def test_a_guess_at_why_values_are_missing_does_not_hide_that_all_are(project, caplog):
    table = linear(region=np.resize(["EU", "NA", "AP"], 4_000), y=lambda _, a, *__: a + np.arange(4_000) % 3)
    shardwise.load_model(project.fit(table).model).predict(table.to_pandas().assign(region=None))
    assert re.search(r"(?s)keep_default_na.*'region' has moved: 100% of the rows are missing", caplog.text)


def test_values_where_training_had_none_are_named_as_that(project):
    table = linear(shop=np.resize(["a", "b", "c", None], 4_000), y=lambda rng, a, *_: a + np.arange(4_000) % 4)
    shop = findings(project, project.fit(table), table.drop_null())[0]
    assert shop.message.startswith("'shop' has moved: 100% of the rows have a value, against 7")


def test_a_move_counts_for_as_much_as_the_model_uses_the_column(project):
    table = linear(idle=lambda rng, *_: rng.normal(size=4_000))
    job, new = project.fit(table), table.to_pandas()
    assert named(project, job, new.assign(idle=new["idle"] + 0.5)) == []
    assert named(project, job, new.assign(b=new["b"] + 0.6, a=new["a"] - 0.5))[:2] == ["a", "b"]


def test_times_move_on_in_silence_but_do_not_go_missing(project):
    days = np.datetime64("2024-01-01") + np.arange(4_000) // 20
    table = linear(day=days, y=lambda rng, a, b, noise: 3 * a + np.sin(np.arange(4_000) / 300))
    job = project.fit(table, transform={"derive": {"month": "month(day)"}})
    later = table.set_column(table.schema.get_field_index("day"), "day", pa.array(np.full(4_000, days[-1] + 90)))
    assert [name for name in named(project, job, later) if name] == []
    assert "day" in named(project, job, table.to_pandas().assign(day=None))


def test_a_few_whole_groups_are_no_drift(project):
    person = np.arange(6_000) // 150
    heights = np.random.default_rng(0).normal(size=40)[person]
    table = linear(6_000, person=person, height=heights, y=lambda rng, a, b, noise: a + 2 * heights)
    job = project.fit(table, columns={"label": "y", "group": "person"})
    assert [named(project, job, table.slice(start, 450)) for start in range(0, 6_000, 1_000)] == [[]] * 6
    assert named(project, job, table.to_pandas().eval("a = a + 1"))[0] == "a"


def test_a_join_is_named_only_if_it_misses_more_than_in_training(project):
    project.write("shops.csv", pa.table({"shop": np.arange(60), "area": np.arange(60) % 5}))
    table = linear(shop=np.arange(4_000) % 100, y=lambda rng, a, b, noise: a + np.arange(4_000) % 5)
    setup = {
        "transform": {"join": [{"files": "shops.csv", "keys": "shop"}]},
        "columns": {"label": "y", "ignore": "shop"},
    }
    job = project.fit(table, **setup)
    assert named(project, job, table) == []
    join = findings(project, job, table.to_pandas().eval("shop = shop + 40"))[0]
    assert "no match for 3,200 of 4,000 rows, against 40% in training" in join.message


def test_a_folder_without_a_profile_scores_the_same_and_says_nothing(project):
    job, new = project.inline(), customers(seed=1).to_pandas().eval("age = age + 30")
    before, spec = scores(job.model, new), json.loads((job.model / "shardwise.json").read_text())
    del spec["profile"]
    (job.model / "shardwise.json").write_text(json.dumps(spec))
    assert (named(project, job, new), spec["format"]) == ([], 1)
    np.testing.assert_array_equal(scores(job.model, new), before)
