"""The examples, and public data sets whose right answers are known."""

import runpy
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise.flows.stages.outputs import ShardOutput, TrainOutput
from tests.support.project import ROOT, public

ADULT = ["age", "workclass", "fnlwgt", "education", "years", "marital", "occupation", "relationship", "race", "sex"]
ADULT += ["gain", "loss", "hours", "country", "income"]
PARKINSONS = {"label": "total_UPDRS", "ignore": "motor_UPDRS"}


@pytest.fixture
def examples(project):
    shutil.copytree(ROOT / "configs", "configs")
    runpy.run_path("configs/example_data.py")["main"](project.folder / "data")


def splits_of(table, column):
    return table.group_by(column).aggregate([("_split", "count_distinct")])["_split_count_distinct"].to_pylist()


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_flights(project):
    status = project.json("run", "configs/flights.yaml")
    rows = status["rows"]
    assert (rows["read"], rows["bad"], rows["filtered"]) == (336_776, 0, 9_430)
    assert rows["train"] + rows["valid"] + rows["test"] == 327_346
    assert status["metrics"]["test"]["auc"] >= 0.78 > status["baseline"]["test"]["auc"]
    assert [finding["code"] for finding in status["findings"]] == ["still_improving"]
    project.cli("export", "-o", "rows.parquet")
    assert splits_of(pq.read_table("rows.parquet"), "tailnum") == [1] * 4_037

    leaking = {"columns.features": ["arr_delay", "dep_delay", "carrier"], "validate.fail_on": "leak"}
    with pytest.raises(shardwise.RunFailed, match="'arr_delay' all but determines the label") as failure:
        shardwise.run("configs/flights.yaml", overrides=leaking)
    assert [(finding.code, finding.column) for finding in failure.value.status.findings] == [("leak", "arr_delay")]

    status = shardwise.run("configs/flights_by_time.yaml")
    assert status.metrics["test"]["auc"] > 0.62
    project.cli("export", "-o", "rows.parquet", "--split", "test")
    december = pq.read_table("rows.parquet")
    assert str(min(december["time_hour"].to_pylist())).startswith("2013-12-01")
    assert december["visib"].null_count < 0.05 * len(december)


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_ranking_example():
    status = shardwise.run("configs/ranking.yaml")
    assert status.metrics["test"]["ndcg@10"] > 0.9 > 0.7 > status.baseline["test"]["ndcg@10"]
    assert (status.headline, status.resampled, status.metrics["test"]["mrr"] > 0.95) == ("ndcg@5", "groups", True)


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_fraud_example():
    status = shardwise.run("configs/fraud.yaml")
    test = status.metrics["test"]
    assert (status.headline, status.findings) == ("average_precision", [])
    assert test["average_precision"] > 10 * status.baseline["test"]["average_precision"]
    assert status.metrics["folds"]["recall"] == pytest.approx(0.8, abs=0.02)
    assert status.intervals["test"]["recall"][0] < 0.8 < status.intervals["test"]["recall"][1]
    assert test["calibration_error"] < 0.005


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_claims_example():
    status = shardwise.run("configs/claims.yaml")
    assert (status.headline, status.findings) == ("poisson_deviance", [])
    assert status.metrics["test"]["poisson_deviance"] < status.baseline["test"]["poisson_deviance"]
    policy = pa.table({"driver_age": [50], "power": [150.0], "area": ["town"], "years_insured": [1]})
    assert shardwise.load_model(1).predict(policy)["prediction"].to_pylist() == pytest.approx([0.127], rel=0.2)


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_demand_example():
    status = shardwise.run("configs/demand.yaml")
    assert (status.headline, status.resampled, len(status.folds), status.findings) == (
        "pinball",
        "spans of time",
        3,
        [],
    )
    assert status.metrics["test"]["coverage"] == pytest.approx(0.8, abs=0.06)
    assert status.metrics["folds"]["pinball"] < 0.6 * status.baseline["folds"]["pinball"]


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_weekly_example(project):
    payments = csv.read_csv("data/payments.csv")
    for week, rows in enumerate([payments[:15_000], payments[15_000:]], start=1):
        project.write(f"data/weeks/{week}.csv", rows)
        status = shardwise.flows.pipeline("configs/weekly.yaml")
        assert (status.run, status.release.promoted) == (week, True)
    assert "no worse than the present model, 1.1" in status.release.reason
    assert shardwise.load_model("weekly@production").folder.name == "run-2.1"


def test_every_example_is_run_above():
    run = {"flights", "flights_by_time", "ranking", "fraud", "claims", "demand", "weekly"}
    assert {path.stem for path in (ROOT / "configs").glob("*.yaml")} == run


@pytest.mark.slow
def test_adult_with_its_given_test_file(project):
    project.configure(
        ingest={"files": str(public("adult")), "names": ADULT, "null_values": ["?"]},
        transform={"derive": {"income": "rtrim(income, '.')"}},
        columns={"label": "income"},
        split={"method": "given", "test": "_file LIKE '%.test'"},
        train={},
    )
    status = shardwise.run("job.yaml")
    assert (status.rows.train + status.rows.valid, status.rows.test, status.rows.bad) == (32_561, 16_281, 0)
    assert status.metrics["test"]["auc"] >= 0.92
    assert [finding.code for finding in status.findings] == ["skipped_lines"]


def test_the_fast_preset_comes_close_on_adult(project):
    setup = {
        "ingest": {"files": str(public("adult")), "names": ADULT, "null_values": ["?"]},
        "transform": {"derive": {"income": "rtrim(income, '.')"}},
        "columns": {"label": "income"},
        "split": {"method": "given", "test": "_file LIKE '%.test'"},
    }
    plain, fast = (project.inline(train={"preset": name}, **setup).metrics["auc"] for name in ("plain", "fast"))
    assert fast > plain - 0.005


def test_adult_by_row_raises_no_alarm(project):
    ingest = {"files": str(public("adult/adult.data")), "names": ADULT, "null_values": ["?"]}
    assert project.inline("split", ingest=ingest, columns={"label": "income"}).codes == set()


def test_a_file_without_header_or_known_ending(project):
    job = project.inline(
        ingest={"files": [str(public(f"binary/binary.{name}")) for name in ("train", "test")]},
        columns={"label": "column0"},
        split={"method": "given", "test": "_file LIKE '%.test'"},
        train={"rounds": 100, "early_stopping": 0},
    )
    assert job.metrics["auc"] == pytest.approx(0.832, abs=0.005)


def test_parkinsons_is_split_by_subject_or_warned_about(project):
    ingest = {"files": str(public("parkinsons"))}
    by_row = project.inline(ingest=ingest, columns=PARKINSONS, train={})
    assert ("ungrouped", "subject#") in by_row.codes
    by_subject = project.inline(ingest=ingest, columns=PARKINSONS | {"group": "subject#"}, train={})
    assert splits_of(by_subject.exported, "subject#") == [1] * 42
    assert by_subject.metrics["rmse"] > 3 * by_row.metrics["rmse"]


def test_wine_quality_as_multiclass(project):
    job = project.inline(ingest={"files": str(public("wine_quality"))}, columns={"label": "quality"}, train={})
    measured = job.output(TrainOutput).evaluation.splits["test"]
    assert (job.rows.read, job.output(TrainOutput).classes) == (6_497, tuple("3456789"))
    assert measured.metrics["accuracy"] > measured.baseline["accuracy"] + 0.1
    assert {code for code, _ in job.codes} == {"duplicates", "imbalance"}


RANKING = {"columns": {"label": "label", "query": "qid"}, "train": {"rounds": 50, "early_stopping": 0}}
PLAIN_LIGHTGBM = {"ndcg@1": 0.653, "ndcg@3": 0.616, "ndcg@5": 0.650, "ndcg@10": 0.729}


def test_lambdarank_matches_plain_lightgbm(project):
    files = [str(public(f"lambdarank/rank.{name}")) for name in ("train", "test")]
    split = {"method": "given", "test": "_file LIKE '%.test'"}
    job = project.inline(ingest={"files": files, "format": "libsvm"}, split=split, **RANKING)
    assert job.metrics == pytest.approx(PLAIN_LIGHTGBM, abs=0.005)


def test_lambdarank_interleaved_over_seven_files(project):
    rows, query = [], 0
    for name in ("train", "test"):
        lines = iter(public(f"lambdarank/rank.{name}").read_text().splitlines())
        for size in map(int, public(f"lambdarank/rank.{name}.query").read_text().split()):
            query += 1
            rows += [(place, next(lines).replace(" ", f" qid:{query} ", 1)) for place in range(size)]
    rows = [line for _, line in sorted(rows, key=lambda row: row[0])]
    for index, lines in enumerate(np.array_split(rows, 7)):
        project.write(f"part-{index}.svm", "\n".join(lines))
    split = {"method": "given", "test": f"qid > {query - 50}"}
    job = project.inline(ingest={"files": "*.svm"}, shard={"size": "1MB"}, split=split, **RANKING)
    assert len(job.output(ShardOutput).shards) > 3
    assert job.metrics["ndcg@10"] == pytest.approx(PLAIN_LIGHTGBM["ndcg@10"], abs=0.03)
    exported = job.exported.select(["qid", "_file", "_line"]).to_pylist()
    places = [(row["qid"], (row["_file"], row["_line"])) for row in exported]
    steps = list(zip(places, places[1:], strict=False))  # noqa: RUF007
    assert sum(before[0] != after[0] for before, after in steps) == query - 1
    assert all(before[1] < after[1] for before, after in steps if before[0] == after[0])


@pytest.mark.parametrize(
    ("name", "ingest", "columns"),
    [
        ("adult", {"names": ADULT, "null_values": ["?"]}, {"label": "sex"}),
        ("binary/binary.train", {}, {"label": "column0"}),
        ("parkinsons", {}, PARKINSONS),
        ("parkinsons", {}, PARKINSONS | {"group": "subject#"}),
        ("wine_quality", {}, {"label": "quality"}),
        ("lambdarank/rank.train", {"format": "libsvm"}, RANKING["columns"]),
    ],
)
def test_held_out_rows_have_not_drifted(project, caplog, name, ingest, columns):
    folder = name.partition("/")[0]
    shutil.copytree(public(folder), folder)  # A `.query` file's queries are named, and so split, by its path.
    job = project.inline(ingest={"files": name} | ingest, columns=columns, train={"rounds": 40})
    model, rows = shardwise.load_model(job.model), job.exported.to_pandas()
    for held_out in (rows[rows["_split"] == split] for split in ("valid", "test")):
        for some in (held_out, *(held_out.sample(50, random_state=seed) for seed in range(5))):
            model.predict(some)
    assert caplog.messages == []
