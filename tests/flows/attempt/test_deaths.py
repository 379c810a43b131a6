"""No silent death: each way to die has its own diagnosis, and a restart that works."""

import pytest

import shardwise
from tests.support.project import customers, fresh

pytestmark = pytest.mark.slow

HOOK = """
import ctypes, os, pathlib, signal, sys, time

def f(table):
    fuse = pathlib.Path("fuse")
    if fuse.exists() and (left := int(fuse.read_text())):
        fuse.write_text(str(left - 1))
        print("last words", file=sys.stderr)
        {death}
    return table
"""


def doomed(project, death, times, **settings):
    project.write("hook.py", HOOK.format(death=death))
    project.write("fuse", str(times))
    project.configure(transform={"python": "hook.py:f"}, **settings)


@pytest.mark.parametrize(
    ("death", "kind", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed", "was killed by SIGKILL, on try 3"),
        ("ctypes.string_at(0)", "native_crash", "crashed with SIGSEGV, on try 3"),
        ("hoard = b'x' * 1_500_000_000; time.sleep(60)", "memory", "went over the memory budget"),
    ],
)
def test_a_dead_worker_is_diagnosed(project, death, kind, words):
    doomed(project, death, 99, resources={"memory": "1200MB"})
    error = project.json("run", "job.yaml", status=1)["error"]
    assert (error["stage"], error["unit"], error["kind"]) == ("shard", "shard 1", kind)
    assert words in error["message"]
    assert "of a budget of 1.1 GiB" in error["message"]
    assert "last words" in error["details"]
    assert "train.sample" not in error["hint"], "A sample of the training rows would spare this stage nothing."
    project.write("fuse", "0")
    status = shardwise.restart(overrides={"resources.memory": "8GB"})
    assert (status.run, status.state, fresh(status)["ingest"]) == (1, "completed", 0)


def test_a_worker_lost_once_costs_one_unit_and_a_worker(project):
    doomed(project, "os.kill(os.getpid(), signal.SIGKILL)", 1, resources={"workers": 2})
    assert shardwise.run("job.yaml", to="shard").state == "paused"
    assert "killed by SIGKILL" in (log := project.cli("logs").stdout)
    assert "Trying again, with 1 worker" in log


def test_a_job_that_cannot_fit_is_refused_at_once(project):
    project.write("data.csv", customers(5_000))
    project.configure(
        columns={"label": "amount", "features": ["age", "spend"]}, shard={"size": "1MB"}, train={"rounds": 2}
    )
    status = project.json("run", "job.yaml", "--set", "resources.memory=300MB", status=1)
    assert (status["error"]["kind"], status["stages"][0]["done"]) == ("memory", 0)
    assert "training rows of 2 features, and the budget is" in status["error"]["message"]
