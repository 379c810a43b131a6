"""Runs side by side, and what is cleared of old ones."""

import re

import numpy as np
import pyarrow as pa
import pytest

import shardwise
from tests.support.project import customers, fresh

pytestmark = pytest.mark.slow


def test_compare_warns_only_if_the_test_rows_differ_and_gc_spares_what_is_kept(project, tmp_path_factory):
    project.configure()
    for overrides in ({}, {"shard.size": "100KB", "train.params.num_leaves": 5}, {"split.seed": 1}):
        shardwise.run("job.yaml", overrides=overrides)
    same = project.json("compare", 1, 2)
    assert (same["config"]["train.params.num_leaves"], same["data"], same["warnings"]) == ([None, 5], {}, [])
    assert same["metrics"]["test.auc"] == [shardwise.status(run).metrics["test"]["auc"] for run in (1, 2)]
    assert "tested on different rows" in project.cli("compare", 1, 3).stdout

    outside = tmp_path_factory.mktemp("outside")
    (outside / "precious").write_text("mine")
    project.write(".shardwise/scratch/run-1/draft", "abandoned")
    for link in ("scratch/run-2", "artifacts/v1/zz", f"artifacts/v1/{project.artifacts()[0].parent.name}/link"):
        (project.folder / ".shardwise" / link).symlink_to(outside)

    def stored():
        return sum(path.stat().st_size for path in project.artifacts() if path.is_file())

    before, planned = stored(), project.json("gc", "--keep", 1, "--dry-run")
    assert stored() == before
    assert project.json("gc", "--keep", 1)["bytes"] == planned["bytes"] == before - stored() + len("abandoned")
    assert (outside / "precious").exists()
    assert sum(fresh(shardwise.restart(3, overrides={"resources.workers": 1})).values()) == 0
    assert len(shardwise.load_model(1).predict(customers(30))) == 30
    refusal = project.cli("export", 2, "-o", "rows.csv", status=1).stderr
    assert "`shardwise restart RUN` rebuilds what is damaged, and what `shardwise gc` has removed" in refusal
    assert "`gc` has removed its work" in project.cli("verify", 2, status=1).stdout
    for path in project.artifacts("*.arrow"):
        path.write_bytes(bytes(path.stat().st_size))
    assert "damaged or missing" in project.cli("verify", 1, status=1).stdout


def test_compare_takes_a_file_that_was_only_touched_for_the_same_data(project):
    shardwise.run(project.configure(), to="split")
    for seed in (0, 1):
        project.write("data.csv", customers(seed=seed))
        shardwise.run("job.yaml", overrides={"train.rounds": 1 + seed}, to="split")
    assert project.json("compare", 1, 2)["data"] == {}
    assert "data.csv" in project.json("compare", 1, 3)["data"]


def test_compare_spells_a_gap_as_users_type_it(project):
    table = customers()
    project.write("data.csv", table.append_column("day", pa.array(np.datetime64("2020-01-01") + np.arange(len(table)))))
    project.configure(columns={"label": "left", "time": "day", "features": "age"}, split={"method": "time"})
    for gap in ("1w", "36 hours", "1.5s", 90):
        shardwise.run("job.yaml", overrides={"split.gap": gap}, to="ingest")
    assert re.search(r"split\.gap +7d +36h +1\.5s +90", project.cli("compare", 1, 2, 3, 4).stdout)


def test_compare_says_whether_a_run_is_clearly_better(project):
    project.configure(train={"rounds": 20, "params": {"num_leaves": 5}})
    for overrides in ({}, {"columns.features": ["city"]}, {"train.rounds": 21}, {"columns.weight": "importance"}):
        shardwise.run("job.yaml", overrides=overrides)
    found = project.json("compare", 1, 2, 3, 4)
    worse, alike, apart = found["verdicts"]
    assert worse.startswith("Run 2 is clearly worse than run 1: on the same test rows, auc differs by -0.")
    assert alike.startswith("Run 3 is not clearly better or worse than run 1")
    assert apart.startswith("Runs 1 and 4 were not measured on the same rows")
    values, (_, far, near, unpaired) = found["metrics"]["test.auc"], found["difference"]["test.auc"]
    assert (far["value"], unpaired) == (pytest.approx(values[1] - values[0]), None)
    low, high = found["intervals"]["test.auc"][0]
    assert near["high"] - near["low"] < (high - low) / 5
    assert worse in project.cli("compare", 1, 2).stdout


def test_a_failed_restart_s_split_is_not_taken_for_the_model_s(project):
    project.configure(train={"rounds": 3})
    shardwise.run("job.yaml")
    shardwise.run("job.yaml", overrides={"train.rounds": 4})
    assert project.cli("export", "-o", "rows.csv").stderr == ""
    with pytest.raises(shardwise.RunFailed):
        shardwise.restart(overrides={"split.seed": 9, "validate.fail_on": "still_improving"})
    assert "The model 2.1 may have had others" in project.cli("export", "-o", "rows.csv").stderr
    compared = project.cli("compare", 1, 2).stdout
    assert ("on the same test rows" in compared, "comparable" in compared) == (True, False)
