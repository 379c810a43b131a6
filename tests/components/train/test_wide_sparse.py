"""LibSVM with more indices than could be columns trains, resumes and scores without a dense step."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import shardwise
from shardwise.errors import ShardwiseError
from shardwise.flows.commands.evaluate import evaluate_model
from shardwise.flows.commands.export_model import export_model
from shardwise.flows.stages.outputs import TrainOutput
from tests.support.dask_cluster import Cluster
from tests.support.inline import RecordingExecutor

TELLING = (7, 90_211, 10_000_000)
SETUP = {"ingest": {"files": "wide.svm"}, "columns": {"label": "label"}, "shard": {"size": "200KB"}}


def write_rows(project, name="wide.svm", rows=2_000, classes=2, query=False):
    """Three indices tell the label, fifty are common noise, and the rest are seen once. Return labels and entries."""
    rng, labels, entries = np.random.default_rng(0), [], []
    for _ in range(rows):
        row = {index: round(rng.normal(), 3) for index in TELLING if rng.random() < 0.6}
        labels.append(int(np.digitize(sum(row.values()) + rng.normal(0, 0.2), [0, 1][: classes - 1])))
        entries.append(row | dict.fromkeys([*rng.integers(100, 150, 2), *rng.integers(10**5, 10**7, 3)], 1))
    queries = [f"qid:{place // 10} " if query else "" for place in range(rows)]
    lines = (f"{label} {qid}{spell(row)}\n" for label, qid, row in zip(labels, queries, entries, strict=True))
    project.write(name, "".join(lines))
    return labels, entries


def spell(row):
    return " ".join(f"{index}:{value}" for index, value in sorted(row.items()))


def test_files_frames_and_a_plain_booster_agree_and_only_common_indices_are_features(project):
    _, entries = write_rows(project)
    job = project.inline(**SETUP)
    assert job.metrics["auc"] > 0.95
    assert job.codes == {("still_improving", None)}
    assert job.exported["index:value"].to_pylist() == list(map(spell, entries))

    project.write("again.csv", job.exported.select(["label", "index:value"]))
    assert project.inline(**SETUP | {"ingest": {"files": "again.csv"}}).metrics["auc"] > 0.95

    booster = lgb.Booster(model_file=job.model / "model.txt")
    known = [int(name[1:]) for name in booster.feature_name()[1:]]
    assert known == [7, *range(100, 150), 90_211, 10_000_000]
    matrix = sparse.csr_matrix([[0, *(row.get(index, 0) for index in known)] for row in entries])
    from_file, warnings = project.predict(job.model, "wide.svm")
    np.testing.assert_allclose(from_file["probability"], booster.predict(matrix), rtol=0, atol=1e-12)
    assert warnings == []

    model = shardwise.load_model(job.model)
    assert model.predict([{"index:value": spell(row)} for row in entries]) == from_file
    assert model.predict_one({"index:value": spell(entries[5])}) == from_file.slice(5, 1).to_pylist()[0]
    assert model.predict_one({"index:value": None}) == model.predict_one({"index:value": "555:1"})
    assert len(model.predict([], explain=True)) == 0
    assert evaluate_model(model, ["wide.svm"], None, {}).rows == 2_000
    for malformed in ("7=1", "7:one", "7:1 9", "-7:1", "7.5:1"):
        with pytest.raises(ShardwiseError, match="an entry that is not index:number"):
            model.predict_one({"index:value": malformed})
    with pytest.raises(ShardwiseError, match="ONNX's trees take dense rows"):
        export_model(str(job.model), project.folder / "model.onnx")


@pytest.mark.parametrize("classes", [2, 3])
def test_contributions_name_the_indices_and_add_up(project, classes):
    _, entries = write_rows(project, classes=classes)
    job = project.inline(**SETUP)
    assert set(list(job.output(TrainOutput).importance)[:3]) == {f"f{n}" for n in TELLING}
    rows = pa.table({"index:value": list(map(spell, entries[:50]))})
    explained = shardwise.load_model(job.model).predict(rows, explain=True)
    shares = [name for name in explained.column_names if name.startswith("contribution_")]
    assert {f"contribution_f{index}" for index in TELLING} <= set(shares)
    booster = lgb.Booster(model_file=job.model / "model.txt")
    matrix = [[0, *(row.get(int(name[1:]), 0) for name in booster.feature_name()[1:])] for row in entries[:50]]
    raw = booster.predict(np.array(matrix), raw_score=True).reshape(50, -1).max(axis=1)
    np.testing.assert_allclose(sum(explained[name].to_numpy() for name in [*shares, "base_score"]), raw, atol=1e-9)


def test_it_resumes_exactly_beside_a_category_and_in_folds(project):
    for shop in "ab":
        write_rows(project, f"shop={shop}/wide.svm", rows=600, query=True)
    setup = SETUP | {
        "ingest": {"files": "shop=*"},
        "columns": {"label": "label", "query": "qid"},
        "split": {"folds": 2},
    }
    train = {"rounds": 8, "early_stopping": 0}
    unbroken = project.inline(train=train, **setup)
    forgetful = partial(RecordingExecutor, forgetful=True)
    resumed = project.inline(train=train | {"checkpoint_seconds": 0}, executor=forgetful, **setup)
    assert unbroken.features == ["index:value", "shop"]
    assert len(resumed.stretches) == 24
    once, again = (project.predict(job.model, "shop=a/wide.svm")[0]["prediction"] for job in (unbroken, resumed))
    np.testing.assert_allclose(once, again, rtol=0, atol=1e-12)


def test_a_late_large_index_makes_all_parts_wide_and_bad_rows_keep_their_lines(project):
    text = "1 1:1 2:0.5\n0\n" * 300 + "1 5:1 5:2\n0 30000:1 # last\n"
    small, whole = (project.read("late.svm", text, size, bad_rows={"max": 1}) for size in ("1KB", "64MB"))
    assert small.cells == whole.cells
    assert whole.cells["index:value"][-3:] == ["1:1 2:0.5", "", "30000:1"]
    assert [(row["line"], row["reason"]) for row in small.bad_rows] == [(601, "an index occurs twice")]
    with pytest.raises(ShardwiseError, match="the entries stay together"):
        project.inline(ingest={"files": "late.svm", "bad_rows": {"max": 1}}, columns={"label": "label", "ignore": "f1"})


def test_a_model_of_columns_passes_over_an_index_that_it_cannot_know(project):
    project.write("a.svm", "".join(f"{n % 2} 1:{n % 2}\n" for n in range(400)))
    model = project.inline(ingest={"files": "a.svm"}, columns={"label": "label"}).model
    project.write("new.svm", "0 1:1 500000:1\n0 500000:1\n")
    assert project.predict(model, "new.svm")[0]["prediction"].to_pylist() == [1, 0]


def test_of_too_many_indices_the_commonest_are_taken_and_of_none_the_model_is_constant(project):
    write_rows(project)
    job = project.inline(train={"indices": 3}, **SETUP)
    assert lgb.Booster(model_file=job.model / "model.txt").feature_name()[1:] == [f"f{index}" for index in TELLING]
    assert any("53 are in 20 training rows or more" in note and "The 3 commonest" in note for note in job.notes)
    assert project.inline(train={"params": {"min_data_in_leaf": 1_500}}, **SETUP).metrics["auc"] == 0.5


@pytest.mark.cluster
def test_ranks_share_the_edges_of_sparse_rows(project):
    write_rows(project)
    with Cluster(project.folder / "dask") as cluster:
        project.configure(resources=cluster.resources(), **SETUP | {"shard": {"size": "100KB"}})
        assert project.json("plan", "job.yaml")["rows"] == pytest.approx(2_000, rel=0.1)
        status = shardwise.run("job.yaml")
    assert "Binning on 2 Dask workers" in project.cli("logs").stdout
    assert status.metrics["test"]["auc"] > 0.95
