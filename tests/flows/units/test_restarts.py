"""Finished work is never done twice, and stale work is never reused."""

import gzip
import json
import os
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import shardwise
from shardwise.flows.commands.plan import plan_run
from shardwise.records import STAGES
from tests.support.project import (
    TASKS,
    customers,
    descendants_running,
    fresh,
    is_alive,
    scores,
    stage,
    wait_for,
    without_server,
)

pytestmark = pytest.mark.slow

SMALL_SHARDS = {"size": "70KB"}
SLOW = {"rounds": 10**6, "early_stopping": 0, "checkpoint_seconds": 0.2, "params": {"learning_rate": 0.001}}


def checkpoints():
    """Count them by stage, without the half second by which a status may lag."""
    with suppress(sqlite3.Error), closing(sqlite3.connect("file:.shardwise/metadata.db?mode=ro", uri=True)) as database:
        return dict(database.execute("SELECT stage, count(*) FROM units GROUP BY stage"))
    return {}


def reasons(config="job.yaml", **overrides):
    return {each.name: each.reason for each in plan_run(Path(config), overrides).stages}


def test_a_run_killed_in_each_stage_ends_with_the_model_of_an_unbroken_run(project):
    project.write("data.csv", customers(5_000))
    settings = {"shard": {"size": "16KB"}, "transform": {"derive": {"age": "age + 1"}}, "resources": {"workers": 1}}
    project.configure(**settings)
    late_units = ("data.csv from line 4,902", "shard 17", "review", "proof", "profile")
    for name, late_unit in zip(STAGES, late_units, strict=True):
        process = project.start("run", "job.yaml", holding=f"{name}: {late_unit}")
        wait_for(lambda: checkpoints().get(name, 0) >= 2)  # noqa: B023
        project.kill(process)
        status = shardwise.status()
        assert (status.run, status.state, status.error.kind) == (1, "crashed", "crashed")
        assert stage(status, name).state == "crashed"
        finished = checkpoints()
    assert project.json("status")["state"] == "crashed"

    result = project.json("run", "job.yaml")
    assert (result["run"], result["state"]) == (1, "completed")
    assert all(each["reused"] >= finished[each["name"]] > 0 for each in result["stages"])
    np.testing.assert_array_equal(scores(1), scores(project.inline(**settings).model))


@pytest.mark.parametrize("task", TASKS)
def test_boosting_killed_twice_resumes_exactly(project, task):
    params = {"bagging_fraction": 0.7, "bagging_freq": 2, "feature_fraction": 0.7, "num_threads": 1}
    params |= {"learning_rate": 0.02, "num_leaves": 7}
    train = {"rounds": 300, "early_stopping": 150, "params": params}
    project.configure(task=task, train=train | {"checkpoint_seconds": 0})
    reached = 0
    for at_the_latest in (70, 140):
        process = project.start("run", "job.yaml", holding=f"train: boosting from round {at_the_latest}")
        project.wait_until(lambda s: s.state == "running" and s.training.checkpointed_round >= reached + 20, process)  # noqa: B023
        project.kill(process)
        assert shardwise.status().training.resumed_from_round >= reached
        reached = shardwise.status().training.checkpointed_round

    status = shardwise.run("job.yaml", overrides={"resources.workers": 1})
    assert status.training.round > status.training.resumed_from_round >= reached
    np.testing.assert_allclose(scores(1), scores(project.inline(task=task, train=train).model), rtol=0, atol=1e-9)


def test_only_what_a_change_affects_runs_again(project):
    for month in range(1, 13):
        project.write(f"month-{month}.csv", customers(300, seed=month))
    project.configure(ingest={"files": "month-*.csv"})
    assert set(reasons().values()) >= {"not run yet"}
    first = shardwise.run("job.yaml")
    assert shardwise.run("job.yaml") == first
    assert set(reasons().values()) == {"up to date"}

    rate = {"train.params.learning_rate": 0.05}
    assert reasons(**rate) == dict.fromkeys(STAGES, "up to date") | {"train": "learning_rate changed"}
    status = shardwise.run("job.yaml", overrides=rate)
    assert status.run == 2
    assert fresh(status) == {"ingest": 0, "shard": 0, "validate": 0, "split": 0, "train": 6}
    assert stage(status, "train").reused == 3  # the census, the encoders and the bins

    status = shardwise.run("job.yaml", overrides={"split.seed": 1})
    assert [name for name, count in fresh(status).items() if count] == ["split", "train"]

    project.write("month-13.csv", customers(300, seed=13))
    assert reasons()["ingest"] == "month-13.csv added"
    status = shardwise.run("job.yaml")
    assert (status.run, fresh(status)["ingest"], status.rows.read) == (4, 1, 3_900)
    splits = []
    for run in (1, 4):
        project.cli("export", run, "-o", "rows.csv")
        rows = project.read("rows.csv").cells
        splits.append(
            set(zip(rows["customer"], np.loadtxt("rows.csv", str, delimiter=",", skiprows=1)[:, -1], strict=True))
        )
    assert splits[0] <= splits[1]


def test_plan_names_a_removed_file_though_ingest_has_nothing_to_do(project):
    for month in range(3):
        project.write(f"month-{month}.csv", customers(300, month))
    shardwise.run(project.configure(ingest={"files": "month-*.csv"}))
    (project.folder / "month-1.csv").unlink()
    assert list(reasons().values())[:3] == ["up to date", "month-1.csv removed", "follows shard"]


def test_more_rounds_carry_on_from_the_finished_model(project):
    train = {"early_stopping": 0, "params": {"feature_fraction": 0.7}}
    project.configure(train=train | {"rounds": 25})
    shardwise.run("job.yaml")
    status = shardwise.run("job.yaml", overrides={"train.rounds": 50})
    assert (status.training.resumed_from_round, status.training.round) == (20, 50)
    np.testing.assert_allclose(scores(2), scores(project.inline(train=train | {"rounds": 50}).model), rtol=0, atol=1e-9)
    shardwise.run("job.yaml", overrides={"train.rounds": 13})
    np.testing.assert_allclose(scores(3), scores(project.inline(train=train | {"rounds": 13}).model), rtol=0, atol=1e-9)


def test_a_mended_source_is_read_again_even_with_its_size_and_time_put_back(project):
    path = project.write("data.csv", customers())
    good, times = path.read_bytes(), path.stat()
    path.write_bytes(good[:-6] + b"\xff" + good[-5:])
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    project.configure(shard=SMALL_SHARDS)
    failed = project.cli("run", "job.yaml", status=1)
    assert "data.csv, line 3001" in failed.stderr
    assert "shardwise restart 1 --set ingest.bad_rows.max=1" in failed.stderr

    path.write_bytes(good)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    status = shardwise.restart()
    assert (status.run, status.rows.bad, status.rows.read, fresh(status)["ingest"]) == (1, 0, 3_000, 1)

    before = scores(1)
    redone = project.json("restart", "--stage", "split")
    assert [each["name"] for each in redone["stages"] if each["reused"] < each["done"]] == ["split", "train"]
    assert all(each["reused"] == each["done"] for each in redone["stages"][:3])
    np.testing.assert_array_equal(scores(1), before)


def test_raising_the_budget_parses_nothing_again(project):
    project.write("data.csv", project.write("data.csv", customers()).read_bytes() + b"cut,short\n")
    project.configure(ingest={"files": "data.csv"})
    with pytest.raises(shardwise.RunFailed, match="expected 10 fields, found 2") as failure:
        shardwise.run("job.yaml")
    assert failure.value.status.error.fix == {"ingest.bad_rows.max": 1}
    [row] = project.json("bad-rows")
    assert (row["file"], row["line"], row["text"]) == ("data.csv", 3002, "cut,short")

    project.configure(ingest={"files": "data.csv"}, split={"seed": 5})
    done = project.cli("restart", "--set", "ingest.bad_rows.max=1", "--json")
    assert "job.yaml differs from run 1's config in split.seed" in done.stderr
    assert "ingest:\n  bad_rows:\n    max: 1" in done.stderr
    status = shardwise.RunStatus.model_validate_json(done.stdout)
    assert (status.run, status.rows.bad, fresh(status)["ingest"]) == (1, 1, 0)

    project.configure(ingest={"files": "data.csv", "bad_rows": {"max": 1}})
    assert shardwise.run("job.yaml") == status


def test_a_compressed_source_resumes_without_parsing_finished_parts(project):
    whole = gzip.compress(project.write("plain.csv", customers(60_000)).read_bytes())
    project.write("data.csv.gz", whole[:-1000])
    project.configure(ingest={"files": "data.csv.gz"}, shard={"size": "300KB"})
    with pytest.raises(shardwise.RunFailed, match=r"data\.csv\.gz is truncated") as failure:
        shardwise.run("job.yaml", to="ingest")
    done = stage(failure.value.status, "ingest").done
    project.write("data.csv.gz", whole)
    status = shardwise.run("job.yaml", to="ingest")
    assert (status.state, status.rows.read) == ("paused", 60_000)
    assert stage(status, "ingest").reused >= done > 0


def test_a_damaged_shard_is_rebuilt_alone(project):
    project.configure(shard={"size": "60KB"})
    shardwise.run("job.yaml", to="shard")
    victim = project.artifacts("*.arrow")[0]
    victim.write_bytes(victim.read_bytes()[::-1])
    status = shardwise.run("job.yaml")
    assert fresh(status)["ingest"] == 1
    log = project.cli("logs").stdout
    assert f"{victim.name} does not match its checksum" in log
    assert "Rebuilding ingest (data.csv from line" in log

    assert "all intact" in project.cli("verify").stdout
    victim.write_bytes(victim.read_bytes()[::-1])
    assert [each["stage"] for each in project.json("verify", status=1)["damaged"]] == ["ingest"]
    status = shardwise.run("job.yaml")
    assert (status.run, sum(fresh(status).values())) == (1, 1)


def test_editing_the_hook_or_a_lookup_table_reruns_what_depends_on_it(project):
    project.write("cities.csv", "city,size\nLeeds,3\nYork,2\n")
    hook = "def more(table):\n    return table.append_column('twice', table['{}'])\n"
    project.write("hook.py", hook.format("age"))
    project.configure(transform={"join": [{"files": "cities.csv", "keys": "city"}], "python": "hook.py:more"})
    shardwise.run("job.yaml", to="shard")
    for name, content in {"hook.py": hook.format("spend"), "cities.csv": "city,size\nLeeds,4\nYork,2\n"}.items():
        project.write(name, content)
        assert reasons()["shard"] == f"{name} changed"
        ran = fresh(shardwise.run("job.yaml", to="shard"))
        assert (ran["ingest"], ran["shard"]) == (0, 2 if name == "hook.py" else 4)


def test_one_config_has_one_holder_and_other_configs_run_beside_it(project):
    project.configure(train=SLOW | {"params": {"num_threads": 1, "learning_rate": 0.001}})
    project.configure("other.yaml", task="regression")
    holder = project.start("run", "job.yaml")
    project.wait_until(lambda status: status.state == "running", holder)
    assert f"Run 1 is already running: process {holder.pid} on " in project.cli("run", "job.yaml", status=1).stderr
    assert shardwise.run("other.yaml").run == 2
    assert project.json("gc", "--keep", "0")["kept_runs"] == [1]
    assert [(each["run"], each["state"]) for each in project.json("runs")] == [(2, "completed"), (1, "running")]

    assert "Run 1 is cancelled" in project.cli("cancel", "1").stdout
    assert holder.wait(20) == 1
    assert "To resume: shardwise restart 1" in project.output_of(holder)
    assert "all intact" in project.cli("verify", "1").stdout
    assert "is not running" in project.cli("cancel", "1", status=1).stderr


@pytest.mark.parametrize(("number", "state"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "crashed")])
def test_the_private_server_and_the_workers_never_outlive_the_command(project, tmp_path_factory, number, state):
    project.configure(train=SLOW)
    temporary = tmp_path_factory.mktemp("temporary")
    environment = without_server() | {"TMPDIR": str(temporary)}
    process = project.start("run", "job.yaml", env=environment, start_new_session=True)
    project.wait_until(lambda status: status.training.round > 0, process)
    children = process.children(recursive=True)
    [server] = descendants_running(process, "shardwise.flows.attempt.prefect_server")
    assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
    if number == signal.SIGKILL:
        project.kill(process)
    else:
        os.killpg(process.pid, number)
        assert process.wait(30) == 130
    assert not any(map(is_alive, children))
    assert list(temporary.iterdir()) == []
    assert shardwise.status().state == state
    assert "Traceback" not in project.output_of(process)


def test_commands_that_run_no_unit_import_neither_prefect_nor_lightgbm(project):
    project.configure(train={"rounds": 5, "params": {"num_leaves": 7}})
    shardwise.run("job.yaml")
    for arguments in (["status"], ["runs"], ["run", "job.yaml"], ["plan", "job.yaml", "--set", "split.seed=1"]):
        done = project.cli(*arguments, "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
        assert "sqlalchemy" in imported
        assert not imported & {"prefect", "lightgbm", "alembic"}
        assert json.loads(done.stdout)
    # Arrow imports pandas, for a second, as soon as it makes an array of Python's values.
    assert " pandas\n" not in project.cli("plan", "job.yaml", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr


def test_tiny_files_share_a_task_and_are_still_reused_one_by_one(project):
    for index in range(40):
        project.write(f"parts/{index}.csv", f"x,y\n{index},1\n{index},0\n")
    project.configure(ingest={"files": "parts"}, columns={"label": "y"})
    assert fresh(shardwise.run("job.yaml", to="ingest"))["ingest"] == 40
    project.write("parts/17.csv", "x,y\n1,1\n2,0\n3,0\n")
    status = shardwise.run("job.yaml", to="ingest")
    assert (fresh(status)["ingest"], status.stages[0].reused, status.rows.read) == (1, 39, 81)


def test_the_tiny_files_before_one_that_fails_are_kept(project):
    for index in range(10):
        project.write(f"parts/{index}.svm", f"1 1:{index}\n0 2:1\n")
    project.write("parts/7.svm", "1 99999999:1\n")
    project.configure(ingest={"files": "parts"}, columns={"label": "label"})
    assert "parts/7.svm" in project.json("run", "job.yaml", "--to=ingest", status=1)["error"]["unit"]
    project.write("parts/7.svm", "1 1:1\n")
    assert fresh(shardwise.run("job.yaml", to="ingest"))["ingest"] == 3
