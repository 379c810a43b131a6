import gzip
import json
from datetime import date, datetime, timedelta

import lightgbm as lgb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise import ShardwiseError
from shardwise.components.predict.folder import FORMAT
from shardwise.components.predict.trained import Trained
from shardwise.flows.commands.predict import predict_to_file
from tests.support.project import FEATURES, TASKS, customers, linear, scores


@pytest.fixture
def model(project):
    transform = {"derive": {"big": "amount > 0", "decade": "age // 10"}, "filter": "importance > 1"}
    return project.inline(transform=transform, columns={"label": "big", "features": ["decade", "spend", "city"]}).model


def predict(project, model, *files, **options):
    return project.predict(model, *files, **options)[0]


def test_every_form_of_the_same_rows_gets_the_same_scores(project, model):
    rows = customers(200, seed=5).select(["city", "spend", "age"])
    expected = shardwise.load_model(model).predict(rows)
    assert expected.column_names == ["prediction", "probability"]
    in_pandas, in_polars = rows.to_pandas(), pl.from_arrow(rows)
    as_categories = [in_polars.cast({"city": kind}) for kind in (pl.Categorical, pl.Enum(in_polars["city"].unique()))]
    for frame in (in_pandas, in_polars, in_pandas.astype({"city": "category", "age": float}), *as_categories):
        assert shardwise.load_model(model).predict(frame) == expected
    text = project.write("a.csv", rows).read_text()
    project.write("a.parquet", rows)
    project.write("b.csv.gz", gzip.compress(text.replace(",", ";").replace(".", ",").encode()))
    project.write("a.jsonl", "\n".join(json.dumps({k: v for k, v in row.items() if v}) for row in rows.to_pylist()))
    assert predict(project, model, "a.csv", "a.parquet", "b.csv.gz", "a.jsonl") == pa.concat_tables([expected] * 4)
    assert shardwise.load_model(model).predict(rows.slice(0, 0)).schema == expected.schema


def test_rows_come_out_in_the_order_in_which_they_came_in(project, model):
    rows, names = customers(400, seed=5), [f"part-{number}.csv" for number in range(4)]
    for number, name in enumerate(names):
        project.write(name, rows.slice(100 * number, 100))
    assert predict(project, model, *names) == shardwise.load_model(model).predict(rows)


def test_a_row_scores_the_same_alone_and_with_an_unseen_category(project, model):
    project.write("one.csv", "id,age,spend,city\n007,30,,Atlantis\n")
    project.write("many.csv", "id,age,spend,city\n007,30,,Atlantis\n008,30,,\n009,70,9.5,York\n")
    alone, among = (predict(project, model, name, keep=["id"]).to_pylist() for name in ("one.csv", "many.csv"))
    assert alone[0] == among[0] == among[1] | {"id": "007"}


@pytest.mark.parametrize("values", [5, 32, 400])
def test_missing_rare_and_new_categories_score_as_nan_does_in_plain_lightgbm(project, values):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, values + 1, 12_000)
    kinds = pa.array(np.char.add("k", codes.astype(str)), mask=codes == values)
    rows = pa.table({"kind": kinds, "y": rng.normal(size=values + 1)[codes] + 3 * (codes == values)})
    folder = project.fit(rows, train={"categories": "top", "rounds": 20}).model
    trained = Trained(folder)
    known = trained.encoder.known_values(trained.spec.features[0]).to_pylist()
    given = [None, "new", *(f"k{code}" for code in range(values))]
    matrix = np.array([[known.index(kind) if kind in known else np.nan] for kind in given])

    ours = shardwise.load_model(folder).predict(pa.table({"kind": given}), explain=True)
    plain = lgb.Booster(model_file=folder / "model.txt")
    assert ours["prediction"].to_pylist() == plain.predict(matrix).tolist()
    assert ours["contribution_kind"].to_pylist() == plain.predict(matrix, pred_contrib=True)[:, 0].tolist()


def test_a_libsvm_file_that_never_uses_the_last_index(project):
    project.write("a.svm", "".join(f"{n % 2} 1:{n % 7} {'3:1' * (n % 2)}\n" for n in range(400)))
    model = project.inline(ingest={"files": "a.svm"}, columns={"label": "label"}).model
    project.write("short.svm", "0 1:2\n")
    assert predict(project, model, "short.svm").to_pylist() == predict(project, model, "a.svm").slice(2, 1).to_pylist()
    assert predict(project, model, "short.svm", keep=["f3"])["f3"].to_pylist() == [0]


@pytest.mark.parametrize(
    ("first", "row", "warning"),
    [
        (1, "0:3 1:1", "new.svm uses the index 0, which training never did, so it may count from 0"),
        (0, "1:3 2:1", "new.svm uses the index 2, which training never did, and never 0, so it may count from 1"),
        (1, "1:3 2:1 3:1", None),
        (0, "0:3 1:1 2:1", None),
        (0, "1:1", None),
    ],
)
def test_a_libsvm_file_that_counts_from_another_index_is_warned_of(project, first, row, warning):
    project.write("a.svm", "".join(f"{n % 2} {first}:{n % 7} {first + 1}:{n % 2}\n" for n in range(400)))
    model = project.inline(ingest={"files": "a.svm"}, columns={"label": "label"}).model
    project.write("new.svm", f"1 {row}\n")
    _, warnings = project.predict(model, "new.svm")
    assert [each.partition(" where the model")[0] for each in warnings] == ([warning] if warning else [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "age,spnd,city\n1,2,York\n", r"(?s)a.csv has no column 'spend'.*'spnd' for 'spend'"),
        ("a.csv", "age,spend,city\n1,2,York\n1,two,York\n", "a.csv, line 3, column 'spend': not a number"),
        ("a.csv", "age,spend,city\n1,2,York\n1,2\n3,4,Ely\n", "a.csv, line 3: expected 3 fields"),
        ("a.jsonl", '{"age": 1, "city": "York"}\n', "No row of a.jsonl has 'spend'"),
        ("a.svm", "1 1:30 2:9.5\n", "a.svm has no column 'age', 'city', 'spend'"),
    ],
)
def test_input_that_cannot_be_scored_leaves_the_output_as_it_was(project, model, name, content, message):
    project.write(name, content)
    project.write("more.csv", customers(10))
    project.write("out.parquet", pa.table({"old": [1]}))
    before = set(project.folder.iterdir())
    with pytest.raises(ShardwiseError, match=message):
        predict(project, model, "data.csv", "more.csv", name)  # By then, the first file's rows have been written.
    assert (pq.read_table("out.parquet").column_names, set(project.folder.iterdir())) == (["old"], before)


@pytest.mark.parametrize("task", TASKS)
def test_contributions_add_up_to_the_raw_score(project, task):
    folder = project.inline(task=task, train={"rounds": 5, "categories": "target"}).model
    explained = shardwise.load_model(folder).predict(customers(seed=1), explain=True)
    total = sum(explained[f"contribution_{name}"].to_numpy() for name in FEATURES) + explained["base_score"].to_numpy()
    if task == "multiclass":
        trained = shardwise.load_model(folder)._trained
        raw = trained.booster.predict(trained.encoder.encode(customers(seed=1)), raw_score=True)
        np.testing.assert_allclose(total, raw.max(1))
    else:
        np.testing.assert_allclose(1 / (1 + np.exp(-total)) if task == "binary" else total, scores(folder)[:, 0])


def test_each_contribution_has_the_name_of_its_own_feature(project):
    table = linear()  # The label is 2a + b.
    explained = shardwise.load_model(project.fit(table).model).predict(table, explain=True)
    for name in "ab":
        assert np.corrcoef(explained[f"contribution_{name}"], table[name])[0, 1] > 0.9


def test_the_folder_is_in_open_formats_and_knows_when_it_is_damaged_or_too_new(project, model):
    assert {path.suffix for path in model.rglob("*") if path.is_file()} == {".txt", ".json", ".md", ".parquet"}
    assert "hash, by row, seed 0" in (model / "README.md").read_text()
    spec = json.loads((model / "shardwise.json").read_text())
    for path in (model / "model.txt", model / "shardwise.json", *model.glob("tables/*")):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        with pytest.raises(ShardwiseError, match=f"{path.name} is missing or damaged"):
            shardwise.load_model(model)
        path.write_bytes(content)
    [table] = model.glob("tables/*")
    pq.write_table(pq.read_table(table).slice(1), table)
    with pytest.raises(ShardwiseError, match=f"{table.name} is missing or damaged"):
        shardwise.load_model(model)
    (model / "shardwise.json").write_text(json.dumps(spec | {"format": FORMAT + 1}))
    with pytest.raises(ShardwiseError, match="Upgrade Shardwise"):
        shardwise.load_model(model)


def test_a_hook_gets_a_column_that_a_rule_uses_too_and_needs_no_label(project):
    columns = ["_file", "_line", "left", "importance", "age"]
    project.write("hook.py", f"def f(table):\n    return table.select({columns}).append_column('years', table['age'])")
    setup = {"transform": {"python": "hook.py:f", "filter": "importance > 1"}, "validate": {"rules": "age > 0"}}
    model = project.inline(columns={"label": "left", "features": "years"}, **setup).model
    young, old = scores(model, pa.table({"age": [20, 75]}))
    assert old > young + 0.3
    with pytest.raises(ShardwiseError, match=r"hook\.py:f raised KeyError.*age"):
        scores(model, pa.table({"spend": [1.0]}))


def test_new_rows_are_read_in_the_training_files_notation_where_they_leave_doubt(project):
    project.write(
        "a.csv", "x;word;y\n" + "".join(f"{n}.000,5; w{n % 2};{n + 9 * (n % 2)}\n" for n in range(1, 10)) * 60
    )
    model = project.inline(ingest={"files": "a.csv"}, columns={"label": "y"}, train={"task": "regression"}).model
    project.write("new.csv", "x;word\n8.000;w1\n")
    expected = shardwise.load_model(model).predict(pa.table({"x": [8000], "word": ["w1"]}))
    assert predict(project, model, "new.csv") == expected
    assert shardwise.load_model(model).predict(pa.table({"x": ["8000.25"], "word": [" w1"]})) == expected
    assert shardwise.load_model(model).predict(pa.table({"x": [8], "word": ["w1"]})) != expected


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y"])
def test_a_date_that_could_be_either_is_read_as_in_training(project, form):
    days = [date(2024, 1, 1) + timedelta(days=number % 200) for number in range(4_000)]
    model = project.fit(pa.table({"day": [f"{day:{form}}" for day in days], "y": [d.month + 0.5 for d in days]})).model
    project.write("new.csv", f"id,day\n1,{date(2024, 6, 2):{form}}\n")
    assert predict(project, model, "new.csv", keep=["day"])["day"].to_pylist() == [datetime(2024, 6, 2)]


def test_a_model_s_own_table_is_never_overwritten(project, model):
    [table] = model.glob("tables/*")
    with pytest.raises(ShardwiseError, match=table.name):
        predict_to_file(str(model), ["data.csv"], table, (), {}, explain=False)
    assert pq.read_table(table).column_names == ["value"]


@pytest.mark.parametrize("output", ["data.csv", "here/data.csv"])
def test_an_input_is_never_overwritten(project, model, output):
    (project.folder / "here").symlink_to(project.folder)
    with pytest.raises(ShardwiseError, match="is one of the inputs"):
        predict_to_file(str(model), ["d*.csv"], project.folder / output, [], {}, explain=False)


def test_an_empty_record_is_scored_and_many_unseen_values_are_pointed_out(project, model, caplog):
    project.write("a.csv", "age,spend,city\n30,1,YORK\n,,\n\n40,2,York\n")
    predicted, [warning] = project.predict(model, "a.csv")
    assert (len(predicted), warning.partition(" has")[0]) == (3, "In 1 of 3 rows, 'city'")
    project.write("few.csv", "age,spend,city\n30,1,YORK\n" + "40,2,York\n" * 9)
    assert project.predict(model, "few.csv")[1] == []
    frame = pa.table({"age": [1, 2], "spend": [1, 2], "city": ["x", "y"]}).to_pandas().assign(junk=[1, "a"])
    assert len(shardwise.load_model(model).predict(frame)) == 2
    assert "In 2 of 2 rows, 'city'" in caplog.text


@pytest.mark.parametrize("change", ["file.truncate(100)", "file.write('AGE')"])
def test_a_file_that_changes_while_it_is_scored_gives_no_output(project, change):
    meddling = f"if os.path.exists('new.csv'):\n        with open('new.csv', 'r+') as file: {change}"
    project.write("hook.py", f"import os\ndef f(table):\n    {meddling}\n    return table\n")
    model = project.inline(transform={"python": "hook.py:f"}).model
    project.write("new.csv", customers(50))
    with pytest.raises(ShardwiseError, match=r"new\.csv changed while it was being read") as failure:
        predict(project, model, "new.csv")
    assert (failure.value.kind, list(project.folder.glob("*.parquet"))) == ("source_changed", [])


def test_a_change_of_the_file_is_blamed_for_the_error_that_it_causes(project):
    hook = """import os
def f(table):
    if os.path.exists("new.csv"):
        os.truncate("new.csv", 100)
        raise ValueError("half a row")
    return table
"""
    project.write("hook.py", hook)
    model = project.inline(transform={"python": "hook.py:f"}).model
    project.write("new.csv", customers(50))
    with pytest.raises(ShardwiseError, match=r"new\.csv changed while it was being read"):
        predict(project, model, "new.csv")


@pytest.mark.slow
def test_a_training_file_is_never_overwritten(project):
    shardwise.run(project.configure())
    before = (project.folder / "data.csv").read_bytes()
    project.write("new.csv", customers(10))
    assert "is one of the inputs" in project.cli("predict", 1, "new.csv", "-o", "data.csv", status=2).stderr
    assert (project.folder / "data.csv").read_bytes() == before


@pytest.mark.slow
def test_the_command_lets_a_hook_import_pandas(project):
    project.write("data.csv", customers(300))
    project.write("hook.py", "def f(table):\n    return table.append_column('twice', [table.to_pandas()['age'] * 2])")
    assert project.json("predict", project.inline(transform={"python": "hook.py:f"}).model, "data.csv", "-o", "p.csv")
    assert len((project.folder / "p.csv").read_text().splitlines()) == 301


def test_a_column_that_was_constant_in_training_is_not_needed(project):
    constants = {"zero": [0] * 4_000, "rate": [1.5] * 4_000, "is_new": [True] * 4_000, "region": ["EU"] * 4_000}
    table = linear(**constants, flag=lambda _, a, b, noise: pa.array(np.ones(4_000), mask=noise > 0))
    model = shardwise.load_model(project.fit(table).model)
    assert model.predict(table.drop_columns(list(constants))) == model.predict(table)
    with pytest.raises(shardwise.ShardwiseError, match="has no column 'flag'"):
        model.predict(table.drop_columns("flag"))
