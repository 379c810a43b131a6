"""The user's day from end to end: init, the Python interface, compare, gc and the terminal."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise.flows.commands.init import write_config
from shardwise.flows.commands.plan import plan_run
from shardwise.ui.download import spreadsheet_csv
from tests.project import COMMAND, ROOT, customers, fresh, public, without_server


def test_the_tutorial_works_as_written(project):
    project.write("flows/__init__.py", "raise SystemExit('the user has a flows package too')")
    blocks = (ROOT / "docs" / "tutorial.md").read_text().split("```")[1::2]
    commands = [line for block in blocks if block.startswith("sh\n") for line in block.splitlines()[1:]]
    scripts = [block.removeprefix("python") for block in blocks if block.startswith("python")]
    assert (len(commands) >= 8, len(scripts)) == (True, 1)
    for command in commands:
        program, *arguments = shlex.split(command.replace("$SHARDWISE", str(ROOT)), comments=True)
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        elif arguments != ["ui"]:
            done = project.cli(*arguments)
            assert "\x1b" not in done.stdout + done.stderr
            assert arguments[0] != "run" or "train: done in" in done.stderr
    # A script without a `__main__` guard must not be run again by the workers.
    script = project.write("script.py", scripts[0] + 'print(shardwise.restart(overrides={"train.rounds": 2}).state)')
    done = subprocess.run([sys.executable, script], env=without_server(), capture_output=True, text=True)
    assert (done.stdout.count("auc"), done.stdout.split()[-1:], done.stderr) == (1, ["completed"], "")
    assert pq.read_metadata("scores.parquet").num_rows == 20_000


def init(project, data, label):
    text = write_config([str(data)], label, [], project.folder / "shardwise.yaml", {}, force=False)
    return text, shardwise.load_config("shardwise.yaml")


def test_init_finds_the_group_in_parkinsons_and_the_config_runs(project):
    text, config = init(project, public("parkinsons/parkinsons_updrs.data"), "total_UPDRS")
    assert (config.columns.group, config.train.task, config.split.method) == (("subject#",), "regression", "balanced")
    assert "# time: test_time" in text
    assert shardwise.run(config).state == "completed"


def test_init_points_out_ids_and_leaks_and_never_overwrites(project):
    table = customers().select(["age", "left", "amount"]).append_column("order id", [list(range(3_000))])
    text, config = init(project, project.write("my data.csv", table), "left")
    assert (config.columns.ignore, config.train.task) == (("order id",), "binary")
    assert "#   - amount  # A suspected leak" in text
    assert "csv, delimited by ','" in text
    assert (project.folder / text.splitlines()[0].partition("$schema=")[2]).exists()
    assert "pass --force" in project.cli("init", "my data.csv", "--label", "left", status=2).stderr
    assert "Did you mean 'left'" in project.cli("init", "my data.csv", "--label", "lft", "--force", status=2).stderr
    assert (project.folder / "shardwise.yaml").read_text() == text


def test_a_large_file_sorted_by_its_label_is_sized_and_gets_a_config_that_fits(project):
    path = project.write(
        "sorted.csv", customers(330_000).select(["tier", "age", "amount", "spend", "city", "customer"]).sort_by("tier")
    )
    text, config = init(project, path, "tier")
    assert (config.train.task, "# task:" in text) == (None, True)
    planned = plan_run(project.folder / "shardwise.yaml", {})
    assert (planned.rows, planned.warnings) == (pytest.approx(330_000, rel=0.05), [])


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


def test_a_terminal_gets_a_bar_for_each_stage(project):
    project.configure(train={"rounds": 600, "early_stopping": 0})
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [COMMAND, "run", "job.yaml"],
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    ):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # That is how a terminal says that the other end has closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
        os.close(ours)
    assert all(word in screen.decode() for word in ("━", "rows/s", " left", "validate"))


def test_looking_at_an_empty_folder_says_how_to_start_and_creates_nothing(project):
    assert "shardwise run CONFIG" in project.cli("status", status=2).stderr
    assert project.json("runs") == []
    assert project.json("status", "abc", status=2)["error"]["kind"] == "usage"
    assert list(project.folder.iterdir()) == []


def test_a_downloaded_cell_cannot_be_a_formula():
    text = spreadsheet_csv([pa.table({"text": ["=1+1", " @x", "-2", "plain", None], "line": [-1, 2, 3, 4, 5]})])
    assert text.decode().splitlines()[1:] == ['"\'=1+1",-1', '"\' @x",2', '"\'-2",3', '"plain",4', ",5"]
