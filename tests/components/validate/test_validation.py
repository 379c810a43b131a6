import numpy as np
import pyarrow as pa
import pytest

from shardwise import ShardwiseError
from shardwise.components.validate.profiles import QUANTILES, Profiles
from shardwise.flows.stages.outputs import ValidateOutput
from tests.support.project import TASKS, customers, linear


def test_missing_and_infinite_labels_are_bad_rows(project):
    project.write("a.csv", "x,price\n1,10.5\n2,\n3,inf\n4,12.0\n")
    job = project.inline("validate", ingest={"files": "a.csv", "bad_rows": {"max": 2}}, columns={"label": "price"})
    assert [tuple(row.values()) for row in job.bad_rows] == [
        ("a.csv", 3, None, "price", "missing label", "price=, x=2"),
        ("a.csv", 4, None, "price", "infinite label", "price=inf, x=3"),
    ]


def test_one_budget_covers_every_kind_of_bad_row_and_each_counts_once(project):
    rows = ["1,1,a,1,0", "2,1,a,1,1", "short", "3,,a,1,1", "4,-1,a,1,1", "5,1,,1,1", "6,1,a,,1", "-7,1,a,1,1"]
    rows += ["-8,1,a,1,", ",1,a,1,0"]
    project.write("a.csv", "\n".join(["x,w,g,t,y", *rows]))
    setup = {"columns": {"label": "y", "weight": "w", "group": "g", "time": "t"}, "validate": {"rules": "x > 0"}}
    with pytest.raises(ShardwiseError, match="7 bad rows in 10"):
        project.inline("validate", ingest={"files": "a.csv", "bad_rows": {"max": 6}}, **setup)
    job = project.inline("validate", ingest={"files": "a.csv", "bad_rows": {"max": 7}}, **setup)
    assert [row["reason"] for row in job.bad_rows][1:] == [
        *(
            "missing weight",
            "negative weight",
            "missing group",
            "missing time",
            "breaks the rule x > 0",
            "missing label",
        )
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transform": {"derive": {"left": "'yes'"}}}, "has a single value, 'yes'"),
        ({"columns": {"label": "tier"}, "train": {"task": "binary"}}, "A binary label has two values"),
        ({"transform": {"derive": {"left": "IF(age = 30, 'Yes', \"left\")"}}}, "has both"),
        ({"transform": {"derive": {"left": "IF(age = 30, 'tbd', age::TEXT)"}}}, "looks like numbers, but holds 'tbd'"),
        ({"train": {"params": {"monotone_constraints": [1]}}}, "a value for each of 3 features: age, spend, city"),
        ({"train": {"task": "regression"}}, "Regression needs numbers, but 'left' is text"),
        ({"columns": {"label": "left", "positive": "yess"}}, "Did you mean 'yes'"),
        ({"columns": {"label": "amount"}, "train": {"params": {"is_unbalance": True}}}, "but the task is regression"),
        ({"columns": {"label": "left", "weight": "city"}}, "columns.weight: 'city' is text"),
    ],
)
def test_a_label_or_role_that_cannot_serve_is_explained(project, settings, message):
    with pytest.raises(ShardwiseError, match=message):
        project.inline("validate", **settings)


def test_each_bar_of_a_column_of_integers_holds_as_many_of_them(project):
    job = project.fit(linear(7_200, months=np.arange(7_200) % 72), "validate")
    profiles = Profiles.model_validate_json(job.store.read_text(job.output(ValidateOutput).profiles))
    [months] = [profile for profile in profiles.columns if profile.name == "months"]
    assert months.bars == [300] * 24


def test_profiles_merged_over_many_shards_are_close_to_the_truth(project):
    project.write("data.csv", table := customers(30_000))
    job = project.inline("validate", shard={"size": "100KB"})
    profiles = {
        p.name: p
        for p in Profiles.model_validate_json(job.store.read_text(job.output(ValidateOutput).profiles)).columns
    }
    spend, values = profiles["spend"], table["spend"].drop_null().to_numpy()
    assert (spend.missing, spend.minimum, spend.maximum) == (table["spend"].null_count, values.min(), values.max())
    assert [(values <= point).mean() for point in spend.quantiles] == pytest.approx(QUANTILES, abs=0.01)
    assert sum(spend.bars) == len(values)
    assert profiles["customer"].distinct == pytest.approx(len(table["customer"].unique()), rel=0.06)
    assert dict(profiles["city"].commonest) == {
        c["values"]: c["counts"] for c in table["city"].value_counts().to_pylist()
    }
    assert profiles["age"].distinct == 62


@pytest.mark.parametrize("task", TASKS)
def test_healthy_data_has_no_findings(project, task):
    assert project.inline("split", task=task).codes == set()
    ungrouped = {"label": TASKS[task]["label"], "features": TASKS[task]["features"]}
    assert project.inline("split", columns=ungrouped).codes == set()


def test_each_unhealthy_column_gets_its_own_finding(project):
    rng, rows = np.random.default_rng(0), 6_000
    label = rng.random(rows) < 0.3
    table = {
        "y": label,
        "refund": np.where(label, rng.random(rows) + 1, 0),
        "row_id": np.arange(rows),
        "price": np.where(rng.random(rows) < 0.2, "on request", rng.integers(1, 99, rows).astype(str)),
        "street": np.char.add("s", rng.integers(0, 2_000, rows).astype(str)),
        "country": ["UK"] * rows,
        "fax": pa.array(rng.random(rows), mask=rng.random(rows) < 0.98),
        "fine": rng.random(rows),
    }
    project.write("a.csv", pa.table(table))
    job = project.inline("validate", ingest={"files": "a.csv"}, columns={"label": "y"}, train={"categories": "top"})
    assert job.codes == {
        ("leak", "refund"),
        ("id_feature", "row_id"),
        ("numeric_as_text", "price"),
        ("high_cardinality", "street"),
        ("constant", "country"),
        ("mostly_missing", "fax"),
    }


def test_rare_classes_copies_and_drift_are_noticed(project):
    rare = {"derive": {"left": "importance > 2.99"}}
    assert project.inline("validate", transform=rare).codes == {("imbalance", "left")}
    given = {"method": "given", "test": "age > 70"}
    assert ("drift", "age") in project.inline("split", split=given).codes
    project.write("data.csv", pa.concat_tables([customers(), customers().slice(0, 600)]))
    job = project.inline("split", columns={"label": "left", "features": "age"})
    assert job.codes == {("duplicates", None)}
