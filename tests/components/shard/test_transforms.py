import pytest

from shardwise import ShardwiseError
from shardwise.flows.stages.outputs import ValidateOutput

JOIN = {"join": [{"files": "cities.csv", "keys": "city"}]}


def test_derive_and_filter_work_in_order_and_count_their_rows(project):
    derive = {"age": "age // 10", "old": "AGE >= 6", "born": "DATE '2024-01-01' - INTERVAL (age) YEAR"}
    job = project.inline("validate", transform={"derive": derive, "filter": "spend > 10"}, columns={"label": "old"})
    source = project.read("data.csv").table.to_pylist()
    kept = [row for row in source if (row["spend"] or 0) > 10]
    assert job.shards[0]["old"].to_pylist() == [row["age"] >= 60 for row in kept]
    assert job.rows.filtered == len(source) - len(kept)
    assert "age" not in job.output(ValidateOutput).features  # The label is derived from it.


def test_times_in_sql_are_utc_whatever_the_machine_s_zone(project, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    project.write("a.csv", "moment,y\n2024-01-01T23:30:00-02:00,1\n")
    derive = {"hour": "hour(moment)", "zoned": "hour(moment::TIMESTAMPTZ)"}
    project.configure(ingest={"files": "a.csv"}, transform={"derive": derive}, columns={"label": "y"})
    project.cli("run", "job.yaml", "--to", "shard")
    project.cli("export", "-o", "rows.csv")
    assert project.read("rows.csv").table.select(["hour", "zoned"]).to_pylist() == [{"hour": 1, "zoned": 1}]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"derive": {"x": "city::INT"}}, r"transform\.derive\.x \(city::INT\) failed: Conversion Error"),
        ({"derive": {"x": "avg(age)"}}, "cannot aggregate"),
        ({"derive": {"x": "[age]"}}, "which is not text, a number"),
        ({"derive": {"x": "hash(age)"}}, "gives integers beyond 64 bits"),
        ({"derive": {"Age": "1", "x": '"Age" - "age"'}}, "differ only in letter case"),
        ({"filter": "age"}, "where true or false is needed"),
        ({"filter": "age > 200"}, "leaves none of the 3,000 rows"),
    ],
)
def test_a_failing_expression_is_named(project, transform, message):
    with pytest.raises(ShardwiseError, match=message):
        project.inline("shard", transform=transform)


def test_a_join_keeps_every_row_and_reports_the_unmatched(project):
    project.write("cities.csv", "city;river\nYork;Ouse\nLeeds;Aire\n;None\n")
    job = project.inline("shard", transform=JOIN)
    rivers = {"York": "Ouse", "Leeds": "Aire"}
    assert job.shards[0]["river"].to_pylist() == [rivers.get(city) for city in job.table["city"].to_pylist()]
    assert f"no match for {job.shards[0]['river'].null_count:,} of 3,000 rows" in job.findings["shard"][0].message


def test_a_join_that_would_multiply_rows_is_refused(project):
    project.write("cities.csv", "city,river\nYork,Ouse\nLeeds,Aire\nYork,Foss\n")
    with pytest.raises(ShardwiseError, match=r"city = York more than once \(cities.csv line 2 and cities.csv line 4"):
        project.inline("shard", transform=JOIN)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return 1 / 0",
            r"(?s)hook.py:f raised ZeroDivisionError at line 2.*from data.csv line 2 to data.csv line 3001",
        ),
        ("return table.slice(1)", "given 3,000 rows and returned 2,999"),
        ("return table.sort_by('age')", "changed the order"),
        ("return table.to_pydict()", "returned dict, not an Arrow table"),
        ("return (", "raised SyntaxError"),
    ],
)
def test_a_hook_must_return_its_rows_in_order(project, body, message):
    project.write("hook.py", f"def f(table):\n    {body}\n")
    with pytest.raises(ShardwiseError, match=message):
        project.inline("shard", transform={"python": "hook.py:f"})
