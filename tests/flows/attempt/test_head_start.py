"""Work begins before the private Prefect server is up, and ends as it would have without that head start."""

import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import shardwise
from tests.support.project import HELD_HOOK, descendants_running, fresh, is_alive, stage, wait_for, without_server

pytestmark = pytest.mark.slow

FAILS_IN_THE_FIRST_SHARD = """
def fail(table):
    if table["visit"][0].as_py() > 0:
        return hold(table)
    while not pathlib.Path("held").exists():
        time.sleep(0.05)
    raise ValueError("no such price")
"""


def flows_known_to(server):
    """Its database is in the folder that it is given."""
    uri = Path(server.cmdline()[-1], "prefect.db").as_uri()
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as database:
        return {name for (name,) in database.execute("SELECT name FROM flow")}
    return set()


def start_with_a_frozen_server(project):
    process = project.start("run", "job.yaml", env=without_server())
    [server] = wait_for(lambda: descendants_running(process, "shardwise.flows.attempt.prefect_server"))
    server.suspend()
    return process, server


def interrupt(victim, process, server):
    if victim == "run":
        process.send_signal(signal.SIGINT)
    else:
        server.kill()


def test_stages_run_ahead_of_their_flows_and_may_bear_a_failed_unit(project):
    space = {"boosting": ["gbdt", "rf"], "num_leaves": {"low": 2, "high": 64}}  # A forest needs bagging.
    project.configure(train={"rounds": 5, "tune": {"trials": 6, "space": space}})
    process, server = start_with_a_frozen_server(project)
    project.wait_until(lambda status: stage(status, "train").state == "completed", process)
    server.resume()
    assert process.wait(60) == 0
    assert {trial["state"] for trial in project.json("trials")} == {"completed", "failed"}
    assert project.output_of(process).count("ingest: done") == 1


def test_a_flow_takes_over_a_stage_that_is_under_way(project):
    project.write("hook.py", HELD_HOOK)
    project.configure(transform={"python": "hook.py:hold"}, shard={"size": "10KB"})
    process, server = start_with_a_frozen_server(project)
    wait_for((project.folder / "held").exists)
    server.resume()
    wait_for(lambda: flows_known_to(server) >= {"shardwise-ingest", "shardwise-shard"})
    project.write("go", "")
    assert process.wait(60) == 0
    status = shardwise.status()
    assert fresh(status)["shard"] == stage(status, "shard").units > 10


@pytest.mark.parametrize("then", ["resume", "kill"])
def test_a_failure_ends_the_other_units_and_is_reported_whatever_becomes_of_the_server(project, then):
    project.write("hook.py", HELD_HOOK + FAILS_IN_THE_FIRST_SHARD)
    project.configure(transform={"python": "hook.py:fail"}, shard={"size": "100KB"}, resources={"workers": 2})
    process, server = start_with_a_frozen_server(project)
    wait_for((project.folder / "held").exists)
    wait_for(lambda: not descendants_running(process, "shardwise.flows.pools.worker_main"))
    getattr(server, then)()
    assert process.wait(60) == 1
    status = shardwise.status()
    assert "no such price" in status.error.message
    assert [each.state for each in status.stages] == ["completed", "failed", "pending", "pending", "pending"]


def test_a_failure_does_not_wait_for_a_unit_that_is_sleeping(project):
    project.write("hook.py", "def fail(table):\n    raise ValueError('no such price')")
    project.configure(transform={"python": "hook.py:fail"}, shard={"size": "100KB"})
    process = project.start("run", "job.yaml", env=without_server(), holding="shard: shard 2")
    assert process.wait(60) == 1
    assert "no such price" in shardwise.status().error.message


@pytest.mark.parametrize("victim", ["run", "server"])
def test_a_run_whose_work_is_done_completes_whatever_stops_its_flows(project, victim):
    project.configure(release={"alias": "production"})
    process, server = start_with_a_frozen_server(project)
    project.wait_until(lambda status: stage(status, "train").state == "completed", process)
    interrupt(victim, process, server)
    assert process.wait(60) == 0
    status = shardwise.status()
    assert ({each.state for each in (status, *status.stages)}, status.release.promoted) == ({"completed"}, True)


@pytest.mark.parametrize(("victim", "state"), [("run", "cancelled"), ("server", "failed")])
def test_work_that_is_ahead_ends_with_the_run(project, victim, state):
    project.write("hook.py", HELD_HOOK)
    project.configure(transform={"python": "hook.py:hold"})
    process, server = start_with_a_frozen_server(project)
    wait_for((project.folder / "held").exists)
    children = process.children(recursive=True)
    interrupt(victim, process, server)
    process.wait(60)
    assert shardwise.status().state == state
    assert not any(map(is_alive, children))
    assert ("The private Prefect server stopped" in project.output_of(process)) == (victim == "server")
    assert "Traceback" not in project.output_of(process)
