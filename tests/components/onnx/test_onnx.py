"""ONNX Runtime alone gives what `predict` gives."""

import re

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import shardwise
from shardwise.components.onnx import trees
from shardwise.flows.commands.export_model import export_model
from tests.support.project import TASKS, customers, linear


def run_graph(file, frame):
    onnx.checker.check_model(file)
    session, feed = onnxruntime.InferenceSession(file), {}
    for each in session.get_inputs():
        is_text = each.type == "tensor(string)"
        feed[each.name] = frame[each.name].fillna("").to_numpy(object) if is_text else frame[each.name].to_numpy(float)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))


def assert_same(found, expected):
    assert list(found) == expected.column_names
    for name, values in found.items():
        assert values.tolist() == pytest.approx(expected[name].to_pylist(), abs=1e-9), name


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("binary", {"calibrate": True, "threshold": "f1"}),
        ("binary", {"categories": "target", "params": {"sigmoid": 2, "zero_as_missing": True}}),
        ("binary", {"params": {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}}),
        ("multiclass", {"categories": "target"}),
        ("multiclass", {"categories": "top", "params": {"objective": "multiclassova", "min_data_per_group": 2}}),
        ("regression", {"quantiles": [0.1, 0.5], "params": {"reg_sqrt": True}}),
        ("regression", {"preset": "good", "rounds": 5}),
        ("ranking", {}),
    ],
)
def test_every_task_with_missing_values_and_unseen_categories(project, task, train):
    columns = TASKS[task] | {"features": ["age", "spend", "city", "customer"]}
    job, new = project.inline(task=task, columns=columns, train={"rounds": 10} | train), customers(500, 1).to_pandas()
    new.loc[:20, "city"], new.loc[21:40, "city"], new.loc[41:60, "age"], new.loc[61:80, "spend"] = (
        "Atlantis",
        None,
        None,
        0,
    )
    export_model(str(job.model), project.folder / "model.onnx")
    assert_same(run_graph("model.onnx", new), shardwise.load_model(job.model).predict(new))


@pytest.mark.slow
def test_times_to_the_second_derived_columns_and_an_exposure(project):
    seconds, years = 1_700_000_000 + np.arange(4_000) % 300, np.random.default_rng(0).uniform(0.1, 1, 4_000)
    table = linear(stamp=seconds.astype("datetime64[s]"), years=years, none=np.zeros(4_000))
    counts = np.random.default_rng(1).poisson(years * (1 + 9 * (seconds // 7 % 2)))
    project.write("d.parquet", table.set_column(2, "y", pa.array(counts)))
    setup = {"ingest": {"files": "d.parquet"}, "columns": {"label": "y", "exposure": "years"}}
    project.configure(**setup, transform={"derive": {"c": "a * b"}}, train={"params": {"objective": "poisson"}})
    shardwise.run("job.yaml")
    said = " ".join(project.cli("export-model", "1", "-o", "model.onnx").stdout.split())
    assert "held-out rows and 2,000 rows made up" in said
    assert "stamp double seconds since 1970, in UTC c double derived: a * b years double" in said
    frame = table.to_pandas().assign(stamp=seconds).eval("c = a * b")
    assert_same(run_graph("model.onnx", frame), shardwise.load_model(1).predict(table))


def test_a_feature_that_is_split_between_its_negative_values_and_zero(project):
    table = linear(change=lambda _, a, *__: a.round(), y=lambda _, a, *__: 10.0 * (a.round() < 0) + a)
    job = project.fit(table, columns={"label": "y", "features": "change"})
    assert f"{-trees._ZERO:.17g}" in (job.model / "model.txt").read_text()
    export_model(str(job.model), project.folder / "model.onnx")
    new = pa.table({"change": [-1, -2e-35, -trees._ZERO, -1e-40, 0, 1e-40, 1]})
    assert_same(run_graph("model.onnx", new.to_pandas()), shardwise.load_model(job.model).predict(new))


@pytest.mark.parametrize("file", ["d.csv", "d.parquet"])
def test_categories_that_are_times_or_numbers_are_spelled_as_it_says(project, file):
    place = np.arange(4_000) % 3
    months, rates = np.array(["2024-01", "2024-02", "2024-03"], "datetime64[D]")[place], np.array([0, 0.19, 1e-7])
    table = linear(month=months, rate=rates[np.arange(4_000) // 3 % 3], y=lambda _, a, *__: a + place)
    project.write(file, table := table.set_column(2, "y", pc.add(table["y"], pc.multiply(table["rate"], 20))))
    job = project.inline(ingest={"files": file}, columns={"label": "y", "categorical": ["month", "rate"]})
    inputs = export_model(str(job.model), project.folder / "model.onnx").inputs
    month, rate = (re.findall("'(.*?)'", each.note) for each in inputs[2:])
    new = table.slice(0, 9)
    as_told = {"month": np.sort(month)[place[:9]], "rate": np.repeat(sorted(rate), 3)}
    found = run_graph("model.onnx", new.to_pandas().assign(**as_told))
    assert_same(found, shardwise.load_model(job.model).predict(new))


def test_empty_text_that_is_a_category_has_another_spelling_than_missing(project):
    table = linear(kind=["", "x", None, "y"] * 1_000, y=lambda rng, a, *_: a + np.arange(4_000) % 4)
    project.write("d.parquet", table)
    job = project.inline(ingest={"files": "d.parquet"}, columns={"label": "y"})
    assert export_model(str(job.model), project.folder / "model.onnx").inputs[-1].note.endswith("missing is \\N")
    found = run_graph("model.onnx", table.to_pandas().fillna({"kind": "\\N"}))
    assert_same(found, shardwise.load_model(job.model).predict(table))


def test_a_graph_that_disagrees_is_not_written(project, monkeypatch):
    monkeypatch.setattr(trees, "_MISSING_GOES_LEFT", 0)
    with pytest.raises(shardwise.ShardwiseError, match="differs from the model's"):
        export_model(str(project.inline(task="regression").model), project.folder / "model.onnx")
    assert not (project.folder / "model.onnx").exists()
