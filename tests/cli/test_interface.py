"""The command line and the Python interface, as a user meets them."""

import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

import shardwise
from shardwise.records import STAGES
from tests.support.project import COMMAND, ROOT, without_server

pytestmark = pytest.mark.slow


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
    scored, exported = pq.read_table("scores.parquet"), csv.read_csv("test-rows.csv")
    assert (len(scored), scored.column_names[:2]) == (20_000, ["search", "prediction"])
    assert (len(exported), set(exported["_split"].to_pylist())) == (shardwise.status(2).rows.test, {"test"})


def test_a_user_s_file_shadows_no_module_in_a_worker(project):
    project.write("duckdb.py", "raise SystemExit('the wrong duckdb')")
    assert project.json("run", project.configure(), "--to", "ingest")["state"] == "paused"


def test_a_terminal_gets_a_bar_for_each_stage(project):
    # A speed and a time left are shown only if a stage is drawn between its first unit's end and its last.
    project.write("slow.py", "import time\n\ndef pause(table):\n    time.sleep(0.5)\n    return table\n")
    project.configure(transform={"python": "slow.py:pause"}, shard={"size": "25KB"}, resources={"workers": 1})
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
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen.decode())
    assert set(re.findall(r"(\w+) +━{10}", text)) == set(STAGES)
    assert all(word in text for word in ("rows/s", " left"))


def test_looking_at_an_empty_folder_says_how_to_start_and_creates_nothing(project):
    assert "shardwise run CONFIG" in project.cli("status", status=2).stderr
    assert project.json("runs") == []
    assert project.json("status", "abc", status=2)["error"]["kind"] == "usage"
    assert list(project.folder.iterdir()) == []
