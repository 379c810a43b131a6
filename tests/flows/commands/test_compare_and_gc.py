"""Runs side by side, and what is cleared of old ones."""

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
    assert "`shardwise restart" in project.cli("export", 2, "-o", "rows.csv", status=1).stderr
