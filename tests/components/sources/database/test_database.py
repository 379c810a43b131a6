"""A query gives the rows that a file would, whatever the server's mood, and is read once a run."""

import json
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine

import shardwise
from shardwise.components.sources.database.ranges import ranges_between
from shardwise.errors import ShardwiseError
from shardwise.flows.commands.init import write_config
from shardwise.flows.commands.plan import plan_run
from tests.support.project import FEATURES, customers, fresh, scores, stage, wait_for


class Database:
    def __init__(self, url):
        self.url, self.name = url, url.rpartition("/")[2]

    def execute(self, *statements):
        if self.url.startswith("sqlite"):
            with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
                return [connection.execute(each).fetchall() for each in statements][-1]
        with psycopg.connect(self.url, autocommit=True) as connection:
            last = [connection.execute(each) for each in statements][-1]
            return last.fetchall() if last.description else None

    def fill(self, table, name="orders"):
        engine = create_engine(self.url.replace("postgresql:", "postgresql+psycopg:"))
        table.to_pandas().to_sql(name, engine, index=False, if_exists="replace")
        engine.dispose()

    def ingest(self, query="SELECT * FROM orders", key=None, **more):
        return {"sql": {"url": self.url, "query": query, "partition_by": key}, **more}


@pytest.fixture
def sqlite(project):
    return Database("sqlite:///shop.db")


@pytest.fixture
def warehouse(project, postgres):
    return Database(postgres.new_database())


@pytest.fixture(params=["sqlite", pytest.param("warehouse", marks=pytest.mark.slow)])
def database(request):
    return request.getfixturevalue(request.param)


def orders(rows=600):
    return customers(rows).add_column(0, "id", [np.arange(rows) * 3])


def read(project, database, size="64MB", to="ingest", **ingest):
    return project.inline(to, ingest=database.ingest(**ingest), shard={"size": size})


def without_places(table):
    return table.drop_columns(["_file", "_line"])


def test_a_file_a_database_a_delta_table_and_a_workbook_give_the_same_rows_and_split(project, database):
    table = orders().append_column("placed", pa.array(np.datetime64("2024-01-01T10:00", "us") + np.arange(600) * 10**9))
    table = table.append_column("zip", pa.array(["00123", "90210", None] * 200))
    project.write("orders.csv", table)
    write_deltalake("lake", table)
    book = openpyxl.Workbook()
    for row in [table.column_names, *zip(*table.to_pydict().values(), strict=True)]:
        book.active.append(row)
    book.save("orders.xlsx")
    database.fill(table.take(np.random.default_rng(0).permutation(len(table))))

    expected = without_places(project.inline("split", ingest={"files": "orders.csv"}).exported)
    for ingest in (database.ingest(), database.ingest(key="id"), {"files": "lake"}, {"files": "orders.xlsx"}):
        assert without_places(project.inline("split", ingest=ingest, shard={"size": "20KB"}).exported) == expected


@pytest.mark.parametrize("key", ["id", "spend", "city", "it's a :key%", "placed"])
def test_ranges_of_any_key_hold_every_row_once_and_give_the_same_splits(project, database, key):
    names = pa.array(np.char.add("O'Brien/%s; --", (np.arange(600) % 50).astype(str)), mask=np.arange(600) % 7 == 0)
    placed = pa.array(np.datetime64("2024-01-01", "us") + np.arange(600) // 2 * 10**10)
    database.fill(orders().append_column("name", names).append_column("placed", placed))
    query = """SELECT *, name AS "it's a :key%" FROM orders WHERE city NOT LIKE '%:x%'; -- all of them"""
    columns = {"label": "left", "features": FEATURES}
    cut, whole = (
        project.inline("split", ingest=database.ingest(query, key), columns=columns, shard={"size": size}).exported
        for size in ("15KB", "64MB")
    )
    assert len(cut["_file"].unique()) > len(whole["_file"].unique()) + 3
    assert sorted(cut["id"].to_pylist()) == orders()["id"].to_pylist()
    assert without_places(cut) == without_places(whole)


def splits_by_id(project, database, query="SELECT * FROM orders", key="id", size="10KB"):
    setup = {"ingest": database.ingest(query, key), "columns": {"label": "left"}, "shard": {"size": size}}
    rows = project.inline("split", **setup).exported
    return set(zip(rows["id"].to_pylist(), rows["_split"].to_pylist(), strict=True))


@pytest.mark.slow
def test_a_table_has_the_same_split_in_either_database(project, sqlite, warehouse):
    for database in (sqlite, warehouse):
        database.fill(orders())
    assert splits_by_id(project, sqlite) == splits_by_id(project, warehouse)


@pytest.mark.parametrize("key", ["CAST(id AS TEXT)", "id + 0.0", "CASE WHEN id = 0 THEN 'none' ELSE id END"])
def test_a_key_draws_the_same_split_whichever_type_it_comes_in(project, sqlite, key):
    sqlite.fill(orders())
    as_other_type = splits_by_id(project, sqlite, f"SELECT *, {key} AS k FROM orders", "k", size="64MB")
    assert {number for number, _ in as_other_type ^ splits_by_id(project, sqlite)} <= {0}


def test_a_row_keeps_its_split_while_others_come_and_go(project, database):
    database.fill(orders())
    before = splits_by_id(project, database)
    database.execute("DELETE FROM orders WHERE id % 10 = 0", "UPDATE orders SET age = age + 1")
    after = splits_by_id(project, database)
    assert len(after) == 540
    assert after < before


def test_a_label_in_the_first_column_does_not_decide_the_split(project, sqlite):
    sqlite.fill(orders())
    first, second = (
        project.inline("split", ingest=sqlite.ingest(f"SELECT {y} AS y, id FROM orders"), columns={"label": "y"})
        for y in ("amount", "-amount")
    )
    assert first.exported.select(["id", "_split"]) == second.exported.select(["id", "_split"])


@given(st.one_of(*(st.lists(kind) for kind in (st.integers(), st.floats(allow_nan=False), st.dates(), st.datetimes()))))
def test_each_bound_lies_between_two_marks(marks):
    marks = sorted(set(marks))
    *ranges, nulls = ranges_between("key", marks)
    parse = {date: date.fromisoformat, datetime: datetime.fromisoformat, float: float}
    bounds = [each.low for each in ranges[1:]]
    assert (ranges[0].low, ranges[-1].high, nulls.is_null) == (None, None, True)
    assert bounds == [each.high for each in ranges[:-1]]
    for before, bound, mark in zip(marks, bounds, marks[1:], strict=False):
        assert before < (parse[type(mark)](bound) if isinstance(bound, str) else bound) <= mark


def test_decimals_zones_and_postgres_s_other_types_survive(project, warehouse):
    values = {
        "price": ("1234567.89::numeric(12, 2)", 1234567.89),
        "account": ("123456789012345678901234::numeric", "123456789012345678901234"),
        "exact": ("0.12345678901234567890123::numeric", "0.12345678901234567890123"),
        "rate": ("0.1::real", 0.1),
        "fee": ("'1234.50'::money", 1234.5),
        "at": ("'2024-03-31 03:30:00.000001+02'::timestamptz", datetime(2024, 3, 31, 1, 30, 0, 1)),
        "day": ("'2024-02-29'::date", datetime(2024, 2, 29)),
        "until": ("'infinity'::timestamp", None),
        "wait": ("'1 day 2 seconds'::interval", 86_402),
        "code": ("'12345'::text", "12345"),
        "padded": ("'ab'::char(5)", "ab"),
        "uuid": ("'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        "network": ("'192.0.2.7'::inet", "192.0.2.7/32"),
        "address": ("host('192.0.2.7'::inet)", "192.0.2.7"),
        "document": ("""'{"a": 1}'::json""", '{"a": 1}'),
        "paid": ("true", True),
        "nothing": ("NULL::integer", None),
    }
    warehouse.execute(f"ALTER DATABASE {warehouse.name} SET TimeZone = 'Asia/Tokyo'")
    query = "SELECT " + ", ".join(f'{sql} AS "{name}"' for name, (sql, _) in values.items())
    cells = read(project, warehouse, query=query, types={"exact": "text"}).cells
    assert cells == {name: [value] for name, (_, value) in values.items()}


def test_times_with_a_zone_can_be_the_key(project, warehouse):
    others = ", ".join(f"0 AS c{n}" for n in range(25))  # So a range has two rows, also where the clocks go back.
    hours = "generate_series('2024-10-27 00:05+00'::timestamptz, '2024-10-27 02:05+00', '5 min')"
    warehouse.execute(f"ALTER DATABASE {warehouse.name} SET TimeZone = 'Europe/Berlin'")
    job = read(project, warehouse, "1KB", query=f"SELECT at, {others} FROM {hours} AS at", key="at")
    start = datetime(2024, 10, 27, 0, 5)
    assert job.cells["at"] == [start + timedelta(minutes=5 * step) for step in range(25)]
    assert len(job.table["_file"].unique()) > 10


@pytest.mark.parametrize("key", ["timestamptz '02/01/2024' + n * interval '1 day'", "n * interval '1 day'"])
def test_a_key_is_read_in_whatever_style_the_server_writes_times(project, warehouse, key):
    query = f"SELECT {key} AS at, n FROM generate_series(1, 200) AS n"
    warehouse.execute(f"ALTER DATABASE {warehouse.name} SET DateStyle = 'ISO, DMY'")
    expected = read(project, warehouse, "1KB", query=query, key="at").table
    for style in ("DateStyle = 'SQL, DMY'", "IntervalStyle = iso_8601"):
        warehouse.execute(f"ALTER DATABASE {warehouse.name} SET {style}")
    assert read(project, warehouse, "1KB", query=query, key="at").table == expected


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_a_key_may_be_infinite(project, warehouse, kind):
    at = "CASE WHEN n <= 70 THEN '-infinity' WHEN n > 230 THEN 'infinity' ELSE date '2024-01-01' + n END"
    query = f"SELECT ({at})::{kind} AS at, n FROM generate_series(1, 300) AS n"
    job = read(project, warehouse, "1KB", query=query, key="at")
    assert (job.cells["n"], job.cells["at"].count(None)) == (list(range(1, 301)), 140)
    assert len(job.table["_file"].unique()) > 1


def test_a_table_of_a_thousand_converted_columns_is_read(project, warehouse):
    query = "SELECT " + ", ".join(f"n::real AS r{n}" for n in range(1_000)) + " FROM generate_series(1, 3) AS n"
    assert read(project, warehouse, query=query).cells["r999"] == [1, 2, 3]


def test_a_stray_value_in_sqlite_is_a_bad_row_with_its_place(project, sqlite):
    sqlite.fill(orders())
    sqlite.execute("UPDATE orders SET age = 'old' WHERE id = 1029")
    with pytest.raises(ShardwiseError, match=r"query\.id from 1024 below \d+, line 2, column 'age': not an integer"):
        read(project, sqlite, "10KB", key="id")
    job = read(project, sqlite, "10KB", key="id", bad_rows={"max": 1})
    assert len(job.table) == 599
    assert job.bad_rows[0]["text"].startswith("age=old, id=1029, ")


@pytest.mark.parametrize(
    ("query", "key", "message"),
    [
        ("SELECT * FROM order_lines", None, "refuses the query: .*order_lines"),
        ("SELECT * FROM orders", "ID", "no such column.\nDid you mean 'id'"),
        ("SELECT * FROM orders WHERE id < 0", "id", "The query gives no rows"),
        ("DELETE FROM orders RETURNING *", None, "must be one SELECT"),
        ("SELECT 1; DELETE FROM orders", None, "must be one SELECT"),
    ],
)
def test_a_wrong_query_is_named_at_once_and_changes_nothing(project, database, query, key, message):
    database.fill(orders())
    with pytest.raises(ShardwiseError, match=message):
        read(project, database, query=query, key=key)
    assert database.execute("SELECT count(*) FROM orders") == [(600,)]


def test_postgres_is_only_read_and_a_failure_among_the_rows_is_not_retried(project, warehouse):
    warehouse.execute("CREATE SEQUENCE tickets")
    for query, message in {
        "SELECT nextval('tickets') AS ticket": "read-only transaction",
        "SELECT 1 / (90000 - n) AS share FROM generate_series(1, 100000) AS n": r"failed .*: division by zero\.$",
        "SELECT 1 AS a, 2 AS a": "two columns named 'a'",
    }.items():
        with pytest.raises(ShardwiseError, match=message):
            read(project, warehouse, query=query)
    with pytest.raises(ShardwiseError, match=r"cannot be opened: .*does not exist") as raised:
        read(project, Database(warehouse.url + "x"))
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("key", [None, "n"])
def test_a_query_that_takes_too_long_is_not_called_wrong(project, warehouse, key):
    warehouse.execute(f"ALTER DATABASE {warehouse.name} SET statement_timeout = '1s'")
    with pytest.raises(ShardwiseError, match=r"failed in the database: .*\nRaise statement_timeout"):
        read(project, warehouse, query="SELECT 1 AS n FROM pg_sleep(60)", key=key)


@pytest.mark.parametrize(
    ("ingest", "message"),
    [
        ({"sql": {"url": "sqlite:///absent.db", "query": "SELECT 1"}}, "There is no SQLite database"),
        ({"sql": {"url": "me:s3cret@host", "query": "SELECT 1"}}, "ingest.sql.url: must look like"),
        ({"sql": {"url": "postgresql://host:port", "query": "SELECT 1"}}, "ingest.sql.url is no database URL"),
        ({"sql": {"url": "abacus://host", "query": "SELECT 1"}}, "There is no driver for abacus://"),
        ({"sql": {"url": "${NO_SUCH_URL}", "query": "SELECT 1"}}, "that environment variable is not set"),
        ({"sql": {"url": "sqlite:///a.db", "query": "SELECT 1"}, "files": "a.csv"}, "does not go with ingest.sql"),
        ({"sql": {"url": "sqlite:///a.db"}}, "ingest.sql.query: is required"),
    ],
)
def test_a_wrong_setting_is_named(project, ingest, message):
    with pytest.raises(ShardwiseError, match=message):
        project.inline("ingest", ingest=ingest)
    assert not list(project.folder.glob("*.db"))


def test_plan_sizes_a_query_or_names_its_fault_before_there_is_a_workspace(project, sqlite):
    sqlite.fill(orders())
    project.configure(ingest=sqlite.ingest(key="id"))
    planned = plan_run(project.folder / "job.yaml", {})
    assert (planned.rows, planned.warnings) == (600, [])
    [warning] = plan_run(project.folder / "job.yaml", {"ingest.sql.query": "SELECT * FROM gone"}).warnings
    assert "no such table: gone" in warning


def test_init_writes_a_config_for_a_query_and_predict_reads_one(project, sqlite):
    sqlite.fill(orders())
    given = {"ingest.sql.url": sqlite.url, "ingest.sql.query": "SELECT id, age, spend, city, amount FROM orders"}
    text = write_config([], "amount", [], project.folder / "new.yaml", given, force=False)
    assert "Written from a look at all 600 rows" in text
    assert shardwise.load_config("new.yaml").ingest.sql.query == given["ingest.sql.query"]

    job = project.inline(ingest=sqlite.ingest(key="id"))
    expected = scores(job.model, orders())[:, 0]
    backwards = given | {"ingest.sql.query": "SELECT age, spend, city, id FROM orders ORDER BY id DESC"}
    predicted, warnings = project.predict(job.model, **backwards)
    np.testing.assert_array_equal(predicted["probability"], expected[::-1])
    assert warnings == []
    by_range, _ = project.predict(job.model, **backwards, **{"ingest.sql.partition_by": "id"})
    assert by_range.select(["id", "probability"]) == pa.table(
        {"id": orders()["id"].cast(by_range["id"].type), "probability": expected}
    )


@pytest.mark.slow
def test_a_new_run_reads_again_and_unchanged_ranges_reuse_all_later_work(project, sqlite):
    sqlite.fill(orders().slice(0, 0))
    project.configure(ingest=sqlite.ingest(key="id"), shard={"size": "120KB"}, train={"rounds": 2})
    with pytest.raises(shardwise.RunFailed, match="The query gives no rows"):
        shardwise.run("job.yaml")
    sqlite.fill(orders(3_000))
    assert project.json("plan", "job.yaml")["rows"] == 3_000
    first = shardwise.run("job.yaml")
    assert "the database may have changed" in project.json("plan", "job.yaml")["stages"][0]["reason"]
    same = shardwise.run("job.yaml")
    assert (same.run, same.metrics) == (3, first.metrics)
    assert not [name for name in project.units_run_by(attempt=3) if "query" not in name or "from line" in name]

    sqlite.execute("DELETE FROM orders WHERE id = 30")
    changed = shardwise.run("job.yaml")
    assert changed.rows.read == 2_999
    assert len([name for name in project.units_run_by(attempt=4) if "from line" in name]) == 1
    assert fresh(changed)["validate"] == 2 < stage(changed, "validate").done  # one shard, and the review


def test_a_server_that_stops_in_a_read_costs_no_row_and_no_finished_range(project, postgres, warehouse):
    rows = orders(12_000)
    warehouse.fill(rows)
    # The last third waits for a lock, which the server forgets when it stops.
    warehouse.execute(
        "CREATE FUNCTION gate(id bigint) RETURNS integer LANGUAGE plpgsql STABLE AS $$BEGIN "
        "IF id >= 24000 THEN PERFORM pg_advisory_lock_shared(1); END IF; RETURN 1; END$$"
    )
    retry = {"wait_seconds": 0.2, "max_wait_seconds": 1, "attempts": 100}
    project.configure(
        ingest=warehouse.ingest("SELECT *, gate(id) FROM orders", "id", retry=retry), shard={"size": "300KB"}
    )
    with closing(psycopg.connect(warehouse.url, autocommit=True)) as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        process = project.start("run", "job.yaml", "--to=ingest")
        wait_for(lambda: warehouse.execute("SELECT count(*) FROM pg_locks WHERE NOT granted") != [(0,)])
        warehouse.execute("UPDATE orders SET age = 0 WHERE id = 0")  # It would show if its range were read again.
        postgres.control("stop")
    try:
        wait_for(lambda: "try 3 of 100" in project.cli("logs").stdout)
    finally:
        postgres.control("start")
    assert process.wait(120) == 0, project.output_of(process)

    assert shardwise.run("job.yaml", to="split").run == 1
    assert not [name for name in project.units_run_by(attempt=2) if "query" in name]
    project.cli("export", "-o", "rows.parquet")
    assert pq.read_table("rows.parquet", columns=["id", "age"]) == rows.select(["id", "age"])
    assert "s3cret" not in json.dumps(project.json("status")) + project.cli("logs").stdout
    assert b"s3cret" not in b"".join(path.read_bytes() for path in project.folder.glob(".shardwise/metadata.db*"))


def test_sigterm_does_not_wait_for_the_next_try(project, warehouse):
    hanging_up = "SELECT pg_terminate_backend(pg_backend_pid()) AS gone"
    project.configure(ingest=warehouse.ingest(hanging_up, retry={"wait_seconds": 3_600, "max_wait_seconds": 3_600}))
    process = project.start("run", "job.yaml")
    wait_for(lambda: "try 2 of" in project.output_of(process))
    process.terminate()
    assert process.wait(60) == 130
    assert shardwise.status().state == "cancelled"
    assert "Traceback" not in project.output_of(process)


def test_a_number_that_sqlite_holds_as_text_follows_the_notation(project, sqlite):
    sqlite.execute(
        "CREATE TABLE orders (id, written, mixed)",
        "INSERT INTO orders VALUES (1, '250', '2.500'), (2, '2.500', 2.125)",
    )
    regional = read(project, sqlite, decimal=",", thousands=".").cells
    assert (regional["written"], regional["mixed"]) == ([250, 2_500], [2_500, 2.125])
    assert read(project, sqlite).cells["written"] == [250, 2.5]


def test_a_key_such_as_1_234_gives_the_same_split_as_text_and_as_a_number(project, sqlite):
    numbers = (1_001 + 2 * np.arange(600)) / 1_000
    splits = []
    for keys in (numbers, [f"{number:.3f}" for number in numbers]):
        sqlite.fill(orders().append_column("key", pa.array(keys)))
        job = project.inline("split", ingest=sqlite.ingest(key="key"), columns={"label": "left"})
        splits.append(job.exported.sort_by("id")["_split"])
    assert splits[0] == splits[1]
