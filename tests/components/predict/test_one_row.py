"""A mapping is scored as the same row of a file is, with the same messages."""

import logging
import subprocess
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwise
from shardwise.components.evaluate.profile import Profile
from shardwise.components.predict.warnings import Warnings
from tests.support.project import customers, linear


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("binary", {"calibrate": True, "threshold": "f1"}),
        ("multiclass", {"categories": "target"}),
        ("regression", {"quantiles": [0.1, 0.9]}),
        ("ranking", {}),
    ],
)
def test_file_frame_and_mappings_give_the_same_for_every_task(project, task, train):
    job, new = project.inline(task=task, train={"rounds": 10} | train), customers(60, seed=1).to_pylist()
    new[0]["city"], new[1]["city"], new[2]["age"] = "Atlantis", None, None
    table, model = pa.Table.from_pylist(new), shardwise.load_model(job.model)
    expected = project.predict(job.model, str(project.write("new.parquet", table)))[0].to_pylist()
    assert model.predict(table.to_pandas()).to_pylist() == expected
    assert model.predict(new).to_pylist() == expected
    assert [model._one_row.predict(row, Warnings(Profile())) for row in new] == expected
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(model.predict_one, new * 5)) == expected * 5


def of_every_kind(project):
    rng, rows = np.random.default_rng(0), 2_000
    shop, code, count, hours = (rng.integers(0, high, rows) for high in (300, 4, 9, 500))
    columns = {
        "shop": np.char.add("s", shop.astype(str)),
        "code": np.array(["007", "7a", "12", "x"])[code],
        "count": count,
        "size": count % 3,
        "open": hours % 2 == 0,
        "at": np.datetime64("2024-01-01T00:00:00") + hours * np.timedelta64(1, "h"),
        "years": rng.uniform(0.1, 1, rows),
    }
    signal = shop % 5 + code + count + hours / 100 + hours % 2 + hours // 24 % 7
    project.write("shops.csv", pa.table({"shop": [f"s{n}" for n in range(290)], "area": np.arange(290) % 5}))
    derive = {"day": 'dayofweek("at")', "big": "area > 2 AND count > 3", "pair": "code || size", "part": "count / 2"}
    return project.fit(
        linear(rows, **columns, y=lambda rng, a, b, noise: rng.poisson(np.exp(a / 4) * signal * columns["years"])),
        columns={"label": "y", "categorical": ["size"], "exposure": "years"},
        transform={"join": [{"files": "shops.csv", "keys": "shop"}], "derive": derive},
        train={"rounds": 30, "params": {"objective": "poisson", "min_data_in_leaf": 3}},
    )


ODD = [None, float("nan"), "", " ", "NA", "x", "7", 7, 7.0, 2.5, "2,5", True, "true", 2**63, float("inf"), [1]]
ODD += ["\ud800"]
ODD += [" s1", "s1\t", "\\N", -1, np.float64(1), np.int64(1), Decimal("1.5"), "2024-02-30", "03/01/2024", "2024-01-05"]
REGIONAL = ["2,5", "03/01/2024"]  # The notation of text is settled for a whole column.
DAYS = [date(2024, 1, 9), datetime(2024, 1, 9, 20)]
Code = Enum("Code", {"TWELVE": "12"}, type=str)
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=9))])
TIMES = st.datetimes(datetime(2023, 12, 1), datetime(2024, 2, 1), timezones=ZONES)
PLAIN_ROWS = st.fixed_dictionaries(
    {
        "a": st.floats(-3, 3),
        "b": st.integers(-3, 3),
        "shop": st.integers(0, 320).map("s{}".format),
        "code": st.sampled_from(["007", "7a", "12", "new"]),
        "count": st.integers(0, 9),
        "size": st.integers(0, 3),
        "open": st.booleans(),
        "at": TIMES | TIMES.map(datetime.isoformat) | st.dates(date(2024, 1, 1), date(2024, 2, 1)),
        "years": st.floats(0, 2),
    }
)


def test_any_row_gets_the_result_and_the_messages_of_the_general_way(project, caplog):
    model = shardwise.load_model(of_every_kind(project).model)
    caplog.set_level(logging.WARNING)

    def outcome(predict):
        caplog.clear()
        try:
            return predict(), caplog.messages
        except shardwise.ShardwiseError as error:
            return str(error)

    @given(PLAIN_ROWS, st.data())
    def check(row, data):
        model._one_row.predict(row, Warnings(Profile()))  # It raises unless it takes the quick way.
        row |= data.draw(st.dictionaries(st.sampled_from(list(row)), st.sampled_from(ODD), max_size=1))
        assert outcome(lambda: model.predict_one(row)) == outcome(lambda: model.predict([row]).to_pylist()[0])

    check()
    row = {"a": 1, "b": 1, "shop": "s1", "code": "12", "count": 1, "size": 1, "open": True, "years": 1}
    times = [date(2024, 1, 9), datetime(2024, 1, 9, 20), "2024-01-12", pd.NaT, "0001-01-01T00:00:00+02:00"]
    rows = [row | {"at": time, "a": a} for time, a in zip(times, [1, 2.5, "2", pd.NA, None], strict=True)]
    assert model.predict(rows).to_pylist() == list(map(model.predict_one, rows))
    assert "not a number" in outcome(lambda: model.predict([rows[1], rows[1] | {"a": True}]))


def test_a_value_is_read_alike_whatever_the_types_of_its_neighbours(project):
    model = shardwise.load_model(of_every_kind(project).model)
    usual = {"a": 1.0, "b": 1, "shop": "s1", "code": "12", "count": 1, "size": 1, "open": True, "years": 1.0}
    usual["at"] = "2024-01-12"
    for name in ("count", "code", "open", "at"):
        rows, alone = [], []
        for value in [usual[name], *ODD, np.True_, 12.0, Code.TWELVE, b"12", *(DAYS if name == "at" else ())]:
            with suppress(shardwise.ShardwiseError):
                if value not in REGIONAL:
                    alone.append(model.predict_one(usual | {name: value}))
                    rows.append(usual | {name: value})
        assert len({type(row[name]) for row in rows}) > 2
        assert model.predict(rows).to_pylist() == alone, name
        assert model.predict(pd.DataFrame(rows)).to_pylist() == alone, name


def test_what_is_read_from_a_mixed_column(project):
    days = np.datetime64("2024-01-01") + np.arange(4_000) % 9
    table = linear(at=days, batch=np.resize(["2024-01-09", "legacy"], 4_000))
    model = shardwise.load_model(project.fit(table, ingest={"files": "d.csv", "null_values": ["0"]}).model)
    usual = {"a": 1, "b": 1, "at": "2024-01-02", "batch": "legacy"}
    for name, values, read in [
        ("a", [1.234, "-1,5"], [1.234, -1.5]),
        ("a", [1.5, Decimal("2.5")], [1.5, 2.5]),
        ("a", ["1", Decimal("Infinity")], [1, np.inf]),
        ("at", DAYS, [datetime(2024, 1, 9), datetime(2024, 1, 9, 20)]),
        ("at", [DAYS[1], 0], [DAYS[1], None]),
        ("batch", ["legacy", DAYS[0]], ["legacy", "2024-01-09"]),
    ]:
        rows = [usual | {name: value} for value in values]
        assert model.predict(rows, keep=name)[name].to_pylist() == read
        assert model.predict(pd.DataFrame(rows, dtype=object), keep=name)[name].to_pylist() == read


def test_mappings_may_differ_in_their_keys_and_types_and_may_nest(project, caplog):
    lines = [f'{{"n": {n % 7}, "user": {{"age": {n % 5}}}, "y": {n % 7 + n % 5}.5}}\n' for n in range(300)]
    project.write("d.jsonl", "".join(lines))
    model = shardwise.load_model(project.inline(ingest={"files": "d.jsonl"}, columns={"label": "y"}).model)
    rows = [{"n": 3, "user": {"age": 1}}, {"n": "4", "user": {"age": "2"}, "note": object()}]
    rows.append({"user": OrderedDict(age=3)})
    expected = model.predict(pa.table({"n": [3, 4, None], "user.age": [1, 2, 3]}))
    assert model.predict(rows).equals(expected)
    [warning] = caplog.messages
    assert warning.startswith("The key 'n' is absent from 1 row, first from row 2")
    assert model.predict(pd.DataFrame(rows)).equals(expected)
    assert model.predict_one(rows[0]) == expected.to_pylist()[0]
    assert model.predict([]).schema == expected.schema
    with pytest.raises(shardwise.ShardwiseError, match="has no column 'n'"):
        model.predict_one(rows[2])
    with pytest.raises(shardwise.ShardwiseError, match="has no column 'n'"):
        model.predict([{"n": {"value": 3}, "user": {"age": 1}}])
    with pytest.raises(shardwise.ShardwiseError, match=r"Row 1 .* column 'n': not a number"):
        model.predict([rows[0], {"n": {"value": 3}, "user": {"age": 1}}])
    with pytest.raises(shardwise.ShardwiseError, match="use predict_one"):
        model.predict({"n": 3, "user.age": 1})


def test_a_frame_that_pandas_read_from_nested_json_scores_as_the_file_does(project):
    lines = [f'{{"user": {{"age": {n % 5}, "home": {{"zip": "0{n % 3}"}}}}, "y": {n % 15}.5}}\n' for n in range(300)]
    project.write("d.jsonl", "".join([*lines, '{"y": 1.5}\n']))
    folder = project.inline(ingest={"files": "d.jsonl"}, columns={"label": "y"}).model
    model, frame = shardwise.load_model(folder), pd.read_json("d.jsonl", lines=True)
    expected, _ = project.predict(folder, "d.jsonl")
    assert len(expected["prediction"].unique()) >= 15
    with_structs = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    for each in (frame, frame[["user"]], with_structs):
        assert model.predict(each)["prediction"] == expected["prediction"]
    assert len(model.predict(frame[:0])) == 0


@pytest.mark.slow
def test_a_folder_is_used_without_prefect_streamlit_or_sqlalchemy(project):
    program = """if True:
        import shardwise, sys
        model, row = shardwise.load_model(sys.argv[1]), {"age": 30, "spend": 9.5, "city": "Ely"}
        assert model.predict([row]).to_pylist() == [model.predict_one(row)]
        print(sorted({"prefect", "streamlit", "sqlalchemy"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", program, project.inline().model], text=True) == "[]\n"
