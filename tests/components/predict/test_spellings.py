"""What training accepted, prediction accepts in any format and spelling, with the same scores."""

import gzip
import json
from datetime import date, datetime, timedelta
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise import ShardwiseError
from shardwise.components.predict.spellings import Spellings
from shardwise.components.tables import as_text
from shardwise.flows.commands.export_model import export_model
from shardwise.flows.commands.predict import predict_to_file
from tests.support.project import advice_in, linear

WORDS = ["red", "dark blue", "a,b", 'say "hi"', "semi;colon", "two\nlines", "Zoë", "x|y", "it's"]
CODES = ["007", "02134", "10001", "0.50", "A1"]
KINDS = {
    "count": lambda rng, rows: rng.integers(-50, 5_000, rows).tolist(),
    "id": lambda rng, rows: (2**60 + rng.integers(0, 5, rows)).tolist(),
    "amount": lambda rng, rows: rng.lognormal(3, 3, rows).round(2).tolist(),
    "flag": lambda rng, rows: (rng.random(rows) < 0.5).tolist(),
    "word": lambda rng, rows: rng.choice(WORDS, rows).tolist(),
    "code": lambda rng, rows: rng.choice(CODES, rows).tolist(),
    "when": lambda rng, rows: [datetime(2024, 1, 1) + timedelta(hours=int(n)) for n in rng.integers(0, 9_000, rows)],
}


def random_table(rng, kinds, rows):
    return pa.table({kind: pa.array(KINDS[kind](rng, rows), mask=rng.random(rows) < 0.15) for kind in kinds})


def label_for(table):
    """Every column matters, so a value that is misread changes a score."""
    return sum(column.rank("dense").fill_null(0).to_numpy() % 10 for column in pl.from_arrow(table))


def delimited(table, delimiter=",", ending="\n", decimal=".", quotes_all=False, null="", true="true"):
    def cell(value):
        if isinstance(value, bool):
            return true if value else {"true": "false", "TRUE": "FALSE"}[true]
        text = null if value is None else str(value)
        text = text.replace(".", decimal) if isinstance(value, float) else text
        needs_quotes = quotes_all or any(mark in text for mark in (delimiter, '"', "\n"))
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    lines = [table.column_names, *(row.values() for row in table.to_pylist())]
    return "".join(delimiter.join(map(cell, line)) + ending for line in lines)


def write_every_way(project, table):
    shuffled = table.select(table.column_names[::-1])
    objects = [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]
    contents = {
        "plain.csv": delimited(table),
        "shuffled.csv": delimited(shuffled).removesuffix("\n"),
        "excel.csv": "\ufeff" + delimited(table, ending="\r\n", true="TRUE"),
        "german.csv": delimited(table, delimiter=";", decimal=","),
        "quoted.csv": delimited(table, quotes_all=True),
        "database.tsv": delimited(table, delimiter="\t", null="\\N"),
        "packed.csv.gz": gzip.compress(delimited(table, delimiter="|").encode()),
        "nulls.jsonl": "".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()),
        "sparse.jsonl": "\r\n".join(json.dumps(row, default=datetime.isoformat, ensure_ascii=False) for row in objects),
        "typed.parquet": shuffled,
    }
    for name, content in contents.items():
        project.write(name, content)
    pl.from_arrow(table).write_ipc(project.folder / "typed.arrow")
    return [*contents, "typed.arrow"]


@pytest.mark.parametrize("seed", range(6))
def test_random_tables_get_the_same_score_for_each_row_from_every_source(project, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(list(KINDS))[: rng.integers(2, len(KINDS) + 1)].tolist()
    known = random_table(rng, kinds, 600)
    files = write_every_way(project, known.append_column("y", pa.array(label_for(known) + 0.5)))
    train = {"rounds": 10, "task": "regression", "params": {"min_data_in_leaf": 3, "min_data_per_group": 3}}
    folder = project.inline(ingest={"files": files[seed * 2]}, columns={"label": "y"}, train=train).model
    model = shardwise.load_model(folder)
    for rows in (3, 40):
        table = pa.concat_tables([known.drop_null().slice(0, 1), random_table(rng, kinds, 40).slice(0, rows - 1)])
        expected = model.predict(table)
        assert len(expected) == rows
        assert len(expected["prediction"].unique()) > 1
        in_polars = pl.from_arrow(table)
        frames = [in_polars, in_polars.cast({pl.String: pl.Categorical}), table.to_pandas(integer_object_nulls=True)]
        for frame in (*frames, in_polars.to_pandas(use_pyarrow_extension_array=True)):
            assert model.predict(frame) == expected
        for name in write_every_way(project, table):
            assert project.predict(folder, name)[0] == expected, name


def test_a_long_key_is_joined_as_in_training_whatever_is_kept(project, caplog):
    keys, places = 2**60 + 1 + np.arange(50), np.arange(4_000) % 50
    project.write("l.csv", pa.table({"k": keys, "v": np.arange(50.0)}))
    table = linear(k=keys[places], y=places + 0.5)
    model = shardwise.load_model(project.fit(table, transform={"join": [{"files": "l.csv", "keys": "k"}]}).model)
    assert model.predict(table, keep=["v"])["v"].to_pylist() == places.tolist()
    assert caplog.text == ""
    model.predict(linear(10, k=np.arange(10)))
    assert "The join on k finds no match for 10 of 10 rows" in caplog.text


def test_a_uuid_is_its_canonical_text_and_other_bytes_are_named(project):
    ids = [UUID(int=(index % 5 + 1) * (2**125 + 12_345)) for index in range(4_000)]
    as_text = linear(u=list(map(str, ids)), y=np.arange(4_000) % 5 + 0.5)
    as_uuids = as_text.set_column(3, "u", pa.array([each.bytes for each in ids], pa.uuid()))
    model = shardwise.load_model(project.fit(as_text).model)
    assert model.predict(as_uuids, keep=["u"]) == model.predict(as_text, keep=["u"])
    pq.write_table(as_uuids, "u.parquet")
    assert project.read("u.parquet").cells["u"] == as_text["u"].to_pylist()
    with pytest.raises(ShardwiseError, match="'u' cannot be read, since it has bytes that are not text"):
        model.predict(as_text.set_column(3, "u", pa.array([b"\xff"] * 4_000)))


@pytest.fixture
def coded(project):
    codes = ["other", "007", "7", "02134", "250.10", "True"]
    table = linear(code=np.resize(codes, 4_000), y=np.arange(4_000) % len(codes) * 10.5)
    return project.fit(table, columns={"label": "y", "features": "code"}).model


@pytest.mark.parametrize(("typed", "written"), [(2134, "02134"), (2134.0, "02134"), (250.1, "250.10"), (True, "True")])
def test_a_code_that_was_made_a_number_is_known_again(project, coded, caplog, typed, written):
    model = shardwise.load_model(coded)
    expected = model.predict(pa.table({"code": [written]}))
    assert model.predict(pa.table({"code": [typed]})) == expected != model.predict(pa.table({"code": ["unknown"]}))
    assert "lost its spelling" not in caplog.text


@pytest.mark.parametrize("words", [["t", "f"], ["Yes", "No"]])
def test_words_that_were_made_booleans_are_known_again(project, words):
    """PostgreSQL writes t and f to a CSV, and gives booleans to a query."""
    table = linear(paid=np.resize(words, 4_000), y=np.arange(4_000) % 2 * 10.5)
    model = shardwise.load_model(project.fit(table, columns={"label": "y", "features": "paid"}).model)
    expected = model.predict(pa.table({"paid": words}))
    assert model.predict(pa.table({"paid": [True, False]})) == expected
    assert [model.predict_one({"paid": truth}) for truth in (True, False)] == expected.to_pylist()


@pytest.mark.parametrize(("known", "restored"), [(["N", "True", "Y", "False"], "False"), (["M", "F"], "false")])
def test_a_boolean_is_not_taken_for_a_word_that_only_resembles_one(known, restored):
    assert Spellings.of(pa.array(known)).restore(as_text(pa.array([False]))).to_pylist() == [restored]


def test_a_category_that_was_made_a_time_is_known_again(project):
    times = {
        "2024-01-05": date(2024, 1, 5),
        "6 Jan 2024": date(2024, 1, 6),
        "2024-01-07T09:30": datetime(2024, 1, 7, 9, 30),
    }
    table = linear(batch=np.resize(["other", *times, "none yet"], 4_000), y=lambda rng, a, *_: a + np.arange(4_000) % 5)
    model, rest = shardwise.load_model(project.fit(table).model), {"a": 0, "b": 0}
    unseen = model.predict_one(rest | {"batch": "unknown"})
    for written, typed in times.items():
        expected = model.predict_one(rest | {"batch": written})
        assert model.predict_one(rest | {"batch": typed}) == expected != unseen
        assert model.predict(pl.DataFrame([rest | {"batch": typed}])).to_pylist() == [expected]
        assert model.predict([rest | {"batch": typed}, rest | {"batch": "other"}]).to_pylist()[0] == expected


def test_a_code_that_may_have_lost_its_zeros_is_pointed_out_at_any_share(project, coded, caplog):
    project.write("new.csv", "code\n2134\n" + "other\n" * 99)
    warning = project.predict(coded, "new.csv")[1][0]
    assert "'code' has 2134, which may be a training value that has lost its spelling" in warning
    shardwise.load_model(coded).predict(pa.table({"code": [7]}))
    assert "'code' has 7, which may be" in caplog.text


def test_a_key_that_was_a_number_and_now_has_leading_zeros_is_pointed_out(project):
    project.write("l.csv", "k,v\n" + "".join(f"{number:03},{number % 9}\n" for number in range(200)))
    table = linear(k=100 + np.arange(4_000) % 100)
    setup = {"transform": {"join": [{"files": "l.csv", "keys": "k"}]}, "columns": {"label": "y", "ignore": "k"}}
    project.write("new.csv", "a,b,k\n0,0,007\n" + "0,0,107\n" * 9)
    [warning] = project.predict(project.fit(table, **setup).model, "new.csv")[1]
    assert "'k' was a number in training, so it loses its leading zeros" in warning

    as_advised = project.fit(table, ingest={"files": "d.csv", "types": advice_in(warning)["ingest.types"]}, **setup)
    predicted, warnings = project.predict(as_advised.model, "new.csv", keep=["k", "v"])
    assert (predicted["k"][0].as_py(), predicted["v"][0].as_py(), warnings) == ("007", 7, [])

    as_declared = project.fit(table, ingest={"files": "d.csv", "types": {"k": "integer"}}, **setup)
    predicted, warnings = project.predict(as_declared.model, "new.csv", keep=["v"])
    assert (predicted["v"][0].as_py(), warnings) == (7, [])


def test_a_code_that_a_hook_reads_and_that_comes_as_a_number_is_pointed_out(project):
    hook = "import pyarrow.compute as pc\ndef f(t):\n"
    project.write("hook.py", hook + "    return t.append_column('area', pc.utf8_slice_codeunits(t['zip'], 0, 1))")
    table = linear(zip=np.resize(["02134", "21340"], 4_000))
    model = project.fit(table, transform={"python": "hook.py:f"}, columns={"label": "y", "ignore": "zip"}).model
    project.write("new.parquet", linear(10, zip=np.resize([2134, 21340], 10)))
    [warning] = project.predict(model, "new.parquet")[1]
    assert "'zip' was text in training, but is not now" in warning
    as_text = table.slice(0, 10).append_column("request", pa.array(range(10)))
    project.write("text.parquet", as_text)
    as_text.to_pandas().to_excel("text.xlsx", index=False)
    assert project.predict(model, "text.parquet", "text.xlsx", keep=["request"])[1] == []


def test_lines_above_the_table_are_not_left_unscored_in_silence(project, coded):
    project.write("new.csv", "Monthly report\n\ncode,n\n" + "other,1\n" * 5)
    assert project.predict(coded, "new.csv")[1] == [
        "new.csv: 1 line above the table got no prediction. If that is data, set ingest.skip_rows to 0."
    ]


@pytest.mark.parametrize(("typed", "written"), [(7, "7"), (2134, "02134")])
def test_a_pandas_column_may_mix_numbers_and_words(coded, typed, written):
    model, frame = shardwise.load_model(coded), pl.DataFrame({"code": [written, "other", None]})
    mixed = frame.to_pandas().assign(code=np.array([typed, "other", None], object))
    assert model.predict(mixed) == model.predict(frame)


def test_a_blank_line_in_a_file_of_one_column_is_pointed_out(project, coded):
    project.write("new.csv", "code\nother\n\nother\n\n")
    predicted, [warning] = project.predict(coded, "new.csv")
    assert (len(predicted), warning.partition(" got")[0]) == (2, "new.csv, line 3")


def test_text_that_was_padded_in_training_is_known_again_without_its_spaces(project):
    table = linear(store=np.resize(["A  ", "BB ", "CCC"], 4_000), y=lambda rng, a, *_: a + 5 * (np.arange(4_000) % 3))
    project.write("stores.parquet", table)
    job = project.inline(ingest={"files": "stores.parquet"}, columns={"label": "y"})
    model, rows = shardwise.load_model(job.model), table.slice(0, 30)
    expected = model.predict(rows)["prediction"].to_pylist()
    assert expected[1] - expected[0] > 2
    project.write("stores.csv", rows)
    predict_to_file(str(job.model), ["stores.csv"], project.folder / "scores.parquet", [], {}, explain=False)
    assert pq.read_table("scores.parquet")["prediction"].to_pylist() == expected
    assert model.predict_one(rows.to_pylist()[0] | {"store": "A"})["prediction"] == expected[0]
    [note] = [each.note for each in export_model(str(job.model), project.folder / "m.onnx").inputs if each.note]
    assert note.startswith("with its outer spaces")
