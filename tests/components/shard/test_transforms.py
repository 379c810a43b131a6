import numpy as np
import pytest

from shardwise import ShardwiseError
from shardwise.components import sql
from shardwise.flows.stages.outputs import ValidateOutput
from tests.support.project import linear

JOIN = {"join": [{"files": "cities.csv", "keys": "city"}]}


def test_derive_and_filter_work_in_order_and_count_their_rows(project):
    derive = {"age": "age // 10", "old": "AGE >= 6", "born": "DATE '2024-01-01' - INTERVAL (age) YEAR"}
    job = project.inline("validate", transform={"derive": derive, "filter": "spend > 10"}, columns={"label": "old"})
    source = project.read("data.csv").table.to_pylist()
    kept = [row for row in source if (row["spend"] or 0) > 10]
    assert job.shards[0]["old"].to_pylist() == [row["age"] >= 60 for row in kept]
    assert job.rows.filtered == len(source) - len(kept)
    assert "age" not in job.output(ValidateOutput).features  # The label is derived from it.


@pytest.mark.slow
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
        (
            {"derive": {"x": "city::INT"}},
            r"transform\.derive\.x \(city::INT\) failed at data.csv, line 2: Conversion Error",
        ),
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


@pytest.mark.parametrize(
    "expression",
    [
        "date_part('year', age(TIMESTAMP '2020-01-01'))",
        "epoch(ago(INTERVAL 1 DAY))",
        "epoch(current_localtimestamp())",
        "hour(current_localtime())",
        "txid_current()",
    ],
)
def test_an_expression_that_follows_the_clock_is_refused(expression):
    with pytest.raises(ValueError, match="must depend on its row alone"):
        sql.check_expression(expression)
    sql.check_expression("age(DATE '2025-01-01', born)")


def test_every_function_that_duckdb_calls_volatile_is_refused():
    with sql.connect() as connection:
        volatile = connection.sql("SELECT DISTINCT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
        names = {name for (name,) in volatile.fetchall()} - {"error"}
    assert len(names) > 10
    for name in names:
        with pytest.raises(ValueError, match="must depend on its row alone"):
            sql.check_expression(f"{name}(x)")


def test_the_row_on_which_an_expression_fails_is_named(project):
    numbers = np.arange(4_000)
    numbers[2_500] = 4_000_000_000
    with pytest.raises(ShardwiseError, match=r"(?s)failed at d\.csv, line 2502: .*Overflow.*n::DOUBLE \* n"):
        project.fit(linear(n=numbers), "shard", transform={"derive": {"square": "n * n"}})
    job = project.fit(linear(n=numbers), "shard", transform={"derive": {"square": "n::DOUBLE * n"}})
    assert job.shards[0]["square"][2_500].as_py() == 1.6e19


def test_a_lookup_table_s_bad_rows_are_not_counted_as_the_data_s(project):
    project.write("l.csv", "k,v\n" + "".join(f"{key},x\n" for key in range(1_500)))
    ingest = {"files": "d.csv", "types": {"v": "float"}}
    join = {"join": [{"files": "l.csv", "keys": "k"}]}
    job = project.fit(linear(k=np.arange(4_000) % 50), "ingest", ingest=ingest, transform=join)
    with pytest.raises(ShardwiseError, match="A lookup table has bad rows"):
        job.go_through(["shard"])
    assert (job.rows.read, job.rows.bad) == (4_000, 0)
