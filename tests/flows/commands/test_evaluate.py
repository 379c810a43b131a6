"""A model is judged on new files as its run judged it."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.metrics import roc_auc_score

import shardwise
from shardwise.components.evaluate import judging
from tests.support.project import TASKS, customers, linear, scores


def rows_of_test(job):
    rows = job.exported
    return rows.filter(pc.equal(rows["_split"], "test")).drop_columns(["_split", "_file", "_line"])


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("binary", {"calibrate": True, "threshold": "f1"}),
        ("multiclass", {}),
        ("regression", {"quantiles": [0.2, 0.8]}),
        ("ranking", {}),
    ],
)
def test_its_own_test_rows_give_the_runs_metrics_and_intervals_in_any_order(project, monkeypatch, task, train):
    monkeypatch.setattr(judging, "_BATCH_ROWS", 32)
    job = project.inline(task=task, columns=TASKS[task] | {"weight": "importance"}, train={"rounds": 10} | train)
    rows = rows_of_test(job)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    files = [project.write("one.csv", rows[:100]), project.write("two.parquet", rows[100:])]
    found, expected = shardwise.evaluate(job.model, files), job.measured["test"]
    assert (found.rows, found.findings, found.against) == (expected.rows, [], None)
    assert found.metrics == pytest.approx(expected.metrics, abs=1e-9)
    assert found.baseline == pytest.approx(expected.baseline, abs=1e-9)
    np.testing.assert_allclose(list(found.intervals.values()), list(expected.intervals.values()), rtol=1e-4)


def test_exposure_and_spans_of_time_are_the_runs(project):
    years = np.random.default_rng(1).uniform(0.2, 1, 4_000)
    table = linear(years=years, day=np.arange(4_000), y=lambda rng, a, *_: rng.poisson(np.exp(a) * years))
    setup = {"split": {"method": "time"}, "train": {"rounds": 10, "params": {"objective": "poisson"}}}
    job = project.fit(table, columns={"label": "y", "exposure": "years", "time": "day"}, **setup)
    found, expected = shardwise.evaluate(job.model, project.write("new.csv", rows_of_test(job))), job.measured["test"]
    assert found.metrics == pytest.approx(expected.metrics, abs=1e-9)
    assert found.intervals["poisson_deviance"] == pytest.approx(expected.intervals["poisson_deviance"], rel=1e-4)


def test_the_label_rule_the_filter_and_the_rules_apply_and_every_row_is_accounted_for(project):
    setup = {
        "transform": {"derive": {"high": "amount > 5"}, "filter": "city <> 'Ely'"},
        "validate": {"rules": ["importance < 10"]},
        "columns": {"label": "high", "features": ["age", "spend", "city"]},
    }
    job, new = project.inline(**setup), customers(1_000, seed=1).to_pandas().astype({"age": object})
    judged = new[3:].query("city != 'Ely'")
    new.loc[:2, "city"], new.loc[0, "amount"], new.loc[1, "age"], new.loc[2, "importance"] = "York", None, "old", 99
    found = shardwise.evaluate(job.model, project.write("new.csv", new.to_csv(index=False)))
    assert (found.rows, found.filtered, found.bad) == (len(judged), 997 - len(judged), 3)
    assert found.metrics["auc"] == pytest.approx(roc_auc_score(judged["amount"] > 5, scores(job.model, judged)))
    [finding] = found.findings
    assert finding.message.startswith("3 of 1,000 rows are bad and were set aside. The first: new.csv, line 3")


def test_against_gives_the_paired_difference_on_the_rows_that_both_can_read(project):
    weak = project.inline(columns={"label": "left", "features": ["city", "importance"]})
    strong, new = project.inline(), customers(seed=1).to_pandas().astype({"importance": object})
    new.loc[5, "importance"] = "high"
    file = project.write("new.csv", new.to_csv(index=False))
    found, new = shardwise.evaluate(strong.model, file, against=weak.model), new.drop(5)
    own, other = (roc_auc_score(new["left"], scores(job.model, new)) for job in (strong, weak))
    difference = found.difference["auc"]
    assert (found.rows, found.against["auc"], difference.value) == pytest.approx((2_999, other, own - other))
    assert 0 < difference.low < difference.value < difference.high
    assert "This model is clearly better than the other" in "\n".join(found.lines())
    assert "not clearly better" in shardwise.evaluate(strong.model, file, against=strong.model).verdict


def test_what_cannot_be_judged_is_refused_with_its_cause(project):
    job, new = project.inline(), customers(200, seed=1)
    with pytest.raises(shardwise.ShardwiseError, match=r"new\.csv has no column 'left'"):
        shardwise.evaluate(job.model, project.write("new.csv", new.drop_columns("left")))
    with pytest.raises(shardwise.ShardwiseError, match=r"(?s)None of the 200 rows.*a label other than 'no', 'yes'"):
        shardwise.evaluate(job.model, project.write("new.csv", new.to_pandas().assign(left="Y").to_csv()))
    with pytest.raises(
        shardwise.ShardwiseError, match="one is binary, for 'yes' against 'no', and the other regression"
    ):
        shardwise.evaluate(job.model, "new.csv", against=project.inline(task="regression").model)
    found = shardwise.evaluate(job.model, project.write("new.csv", new[:5]), against=job.model)
    assert (found.difference, found.findings[-1].code) == ({}, "few_test_rows")
    one_class = project.write("new.csv", new.filter(pc.equal(new["left"], "no")))
    assert "do not define auc" in shardwise.evaluate(job.model, one_class).findings[0].message


def test_a_label_of_whole_numbers_may_have_fractions_later(project):
    table = linear()
    job = project.fit(table.set_column(2, "y", pa.array((table["y"].to_numpy() * 100).astype(int))))
    assert shardwise.evaluate(job.model, project.write("new.csv", table)).rows == len(table)


def test_a_folder_that_does_not_say_how_it_was_judged_is_judged_plainly_and_says_so(project):
    job = project.inline()
    file, spec = project.write("new.csv", customers(seed=1)), json.loads((job.model / "shardwise.json").read_text())
    expected = shardwise.evaluate(job.model, file).metrics
    del spec["judging"]
    (job.model / "shardwise.json").write_text(json.dumps(spec))
    found = shardwise.evaluate(job.model, file)
    assert (found.metrics, found.baseline, found.findings[0].code) == (pytest.approx(expected), {}, "earlier_folder")


@pytest.mark.parametrize(("objective", "odd", "reason"), [("poisson", -1, "negative"), ("gamma", 0, "label of 0")])
def test_a_label_that_has_no_deviance_is_set_aside_and_does_not_cost_the_headline(project, objective, odd, reason):
    table = linear(400, y=lambda rng, a, *_: 1 + rng.poisson(np.exp(a)))
    job = project.fit(table, train={"task": "regression", "rounds": 5, "params": {"objective": objective}})
    spoiled = pa.concat_tables([table, pa.table({"a": [0.0], "b": [0.0], "y": [odd]})])
    clean, found = (shardwise.evaluate(job.model, [project.write("new.csv", rows)]) for rows in (table, spoiled))
    assert found.metrics[f"{objective}_deviance"] == clean.metrics[f"{objective}_deviance"]
    assert f"line 402, column 'y': {reason}" in found.findings[0].message
