"""A disk that fills is named, whichever write finds it full, and nothing is lost."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import text

import shardwise
from shardwise.flows.attempt.diagnosis import describe_failure
from shardwise.metadata import database
from tests.support.project import COMMAND, customers, fresh

pytestmark = pytest.mark.slow

# It stands for another program, which fills the disk after the check at the start.
FILLING_HOOK = """
import os, time

def f(table):
    if os.path.exists("fuse"):
        os.remove("fuse")
        os.system("cat /dev/zero > .shardwise/hog")
        time.sleep({seconds})
    return table
"""


def on_a_small_disk(project, script):
    """Run the script with a workspace of 40 MiB. Return the JSON documents that it leaves."""
    if subprocess.run(["sh", "-c", "unshare -rm mount -t tmpfs none ."], capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace, which cannot be made here")
    script = f"mkdir .shardwise && mount -t tmpfs -o size=40m none .shardwise\n{script}"
    subprocess.run(["unshare", "-rm", "sh", "-c", script, COMMAND], check=True, capture_output=True)
    return {path.stem: json.loads(path.read_text()) for path in project.folder.glob("*.json")}


@pytest.mark.parametrize("seconds", [0, 60], ids=["either finds it", "the database finds it"])
def test_a_full_disk_is_named_and_loses_nothing(project, seconds):
    project.write("data.csv", customers(20_000))
    project.write("hook.py", FILLING_HOOK.format(seconds=seconds))
    project.write("fuse", "")
    project.configure(transform={"python": "hook.py:f"})
    said = on_a_small_disk(
        project,
        """mount -o remount,size=3m .shardwise
        "$0" run job.yaml --json > refused.json
        mount -o remount,size=40m .shardwise
        "$0" restart --json > failed.json
        rm .shardwise/hog
        "$0" restart --json > resumed.json""",
    )
    refused, failed, resumed = (
        shardwise.RunStatus.model_validate(said[name]) for name in ("refused", "failed", "resumed")
    )
    assert (refused.error.kind, sum(fresh(refused).values())) == ("disk_full", 0)
    assert (failed.state, failed.error.kind, failed.error.stage) == ("failed", "disk_full", "shard")
    assert f"The disk that holds {project.folder / '.shardwise'} is full" in failed.error.message
    assert "needs about" in failed.error.message
    assert (resumed.state, fresh(resumed)["ingest"]) == ("completed", 0)


def test_gc_frees_a_disk_with_no_byte_left(project):
    project.configure()
    said = on_a_small_disk(
        project,
        """"$0" run job.yaml
        cat /dev/zero > .shardwise/hog
        "$0" status --json > status.json
        "$0" predict 1 data.csv -o .shardwise/out.csv 2> predict.txt
        TMPDIR=.shardwise "$0" gc --keep 0 --json > gc.json
        "$0" status --json > after.json""",
    )
    error = said["status"]["error"]
    assert (error["kind"], f"{project.folder}/.shardwise" in error["message"]) == ("disk_full", True)
    assert "is full" in (project.folder / "predict.txt").read_text()
    assert (said["gc"]["bytes"] > 100_000, said["after"]["state"]) == (True, "completed")


FILLING_BINS = """
import json, pathlib, lightgbm, numpy
from shardwise.components.train.datasets import save_dataset
from shardwise.flows.attempt.diagnosis import describe_failure

rows = numpy.random.default_rng(0).random((100_000, 10))
try:
    save_dataset(lightgbm.Dataset(rows, rows[:, 0]).construct(), pathlib.Path(".shardwise/bins"))
except Exception as error:
    failure = describe_failure(error, "train", pathlib.Path(".shardwise"), 0)
    pathlib.Path("failure.json").write_text(failure.model_dump_json())
"""


def test_a_disk_that_fills_while_bins_are_written_is_named(project):
    project.write("bins.py", FILLING_BINS)
    said = on_a_small_disk(project, f"head -c 40500K /dev/zero > .shardwise/hog; {sys.executable} bins.py")
    assert said["failure"]["kind"] == "disk_full"


@pytest.mark.parametrize(
    ("words", "kind"), [("could not extend file: No space left on device", "disk_full"), ("full of woe", "database")]
)
def test_the_workspace_is_not_blamed_for_the_disk_of_postgres(postgres, tmp_path, monkeypatch, words, kind):
    monkeypatch.setattr(database, "_OUTAGE_SECONDS", 0)
    fail = text(f"DO $$ BEGIN RAISE insufficient_resources USING MESSAGE = '{words}'; END $$")
    with closing(database.Database(postgres.new_database())) as server, pytest.raises(shardwise.ShardwiseError) as said:
        server.write(lambda session: session.execute(fail))
    failure = describe_failure(said.value, "shard", tmp_path, 1 << 20)
    assert failure.kind == kind
    assert failure.message.startswith("The metadata database (127.0.0.1/")
    assert failure.message.endswith(words)
