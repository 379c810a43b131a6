"""Whole runs on Dask: the same results as on one machine, whatever dies."""

import gzip
import os
import runpy
import shutil
import signal
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pyarrow.csv as csv
import pytest
from distributed import Client, Future

import shardwise
from shardwise.artifacts import Store
from shardwise.flows.pools.dask import pool
from shardwise.flows.pools.interface import WorkerDied
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_output
from tests.support.dask_cluster import Cluster, assert_alike_within_noise
from tests.support.project import (
    ROOT,
    customers,
    descendants_running,
    found_below,
    fresh,
    is_alive,
    release_units,
    stage,
    wait_for,
)
from tests.support.servers import MoodyServer, free_port

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

LONG = {"rounds": 10**6, "early_stopping": 0, "checkpoint_seconds": 0.3, "params": {"learning_rate": 0.01}}


@pytest.fixture
def cluster(project):
    with Cluster(project.folder / "dask") as cluster:
        yield cluster


def shards_and_splits(run):
    with Workspace.current() as workspace:
        return [
            read_output(workspace.database, run, *output) for output in (("shard", ShardOutput), ("split", SplitOutput))
        ]


def log_of(project):
    return "\n".join(line["message"] for line in project.json("logs"))


def boosting(project, process, beyond=0):
    return project.wait_until(lambda s: s.state == "running" and s.training.checkpointed_round > beyond, process)


def test_folds_and_a_threshold_come_out_as_on_one_machine(project, cluster):
    setup = {
        "shard": {"size": "100KB"},
        "split": {"folds": 3},
        "train": {"rounds": 20, "threshold": "f1", "calibrate": True, "params": {"num_leaves": 5}},
        "evaluate": {"segments": ["city"]},
    }
    project.configure(resources=cluster.resources(), **setup)
    spread, alone = shardwise.run("job.yaml"), project.inline(**setup)
    assert "Binning on 2 Dask workers" in log_of(project)
    for there, here in zip(spread.folds, alone.results.folds, strict=True):
        assert (there.rows, there.metrics["auc"]) == (here.rows, pytest.approx(here.metrics["auc"], abs=0.01))
    assert spread.segments["city"].keys() == alone.results.segments["city"].keys()
    assert spread.metrics["folds"]["f1"] == pytest.approx(alone.measured["folds"].metrics["f1"], abs=0.02)


def test_flights_give_the_same_shards_and_splits_and_the_same_auc_sorted_or_not(project, cluster, monkeypatch):
    shutil.copytree(ROOT / "configs", "configs")
    runpy.run_path("configs/example_data.py")["main"](project.folder / "data")
    with zipfile.ZipFile("data/flights.csv.zip") as archive, archive.open(archive.namelist()[0]) as file:
        project.write("data/sorted.csv", csv.read_csv(file).sort_by("sched_dep_time"))
    settings = {"shard.size": "17MB", "train.rounds": 100}
    alone = shardwise.run("configs/flights.yaml", overrides=settings)
    expected = shards_and_splits(1)

    monkeypatch.setenv("SHARDWISE_WORKSPACE", "on-dask")
    settings |= {"resources": cluster.resources()}
    spread = shardwise.run("configs/flights.yaml", overrides=settings)
    assert (shards_and_splits(1), spread.rows) == (expected, alone.rows)
    by_range = shardwise.run("configs/flights.yaml", overrides=settings | {"ingest.files": "../data/sorted.csv"})
    assert "Binning on 2 Dask workers" in log_of(project)
    for status in (spread, by_range):
        assert status.metrics["test"]["auc"] == pytest.approx(alone.metrics["test"]["auc"], abs=0.003)
    cluster.wait_until_idle()


def test_every_kind_of_source_reaches_the_workers_and_leaves_nothing_in_the_store(project, cluster, monkeypatch):
    text = project.write("plain.csv", customers(900)).read_bytes()
    project.write("packed.csv.gz", gzip.compress(text + b"bad,row\n"))
    with zipfile.ZipFile("two.zip", "w") as archive:
        for seed in (1, 2):
            archive.write(project.write(f"{seed}.parquet", customers(900, seed)), f"{seed}.parquet")
    server = MoodyServer(text)
    files = ["plain.csv", "packed.csv.gz", "two.zip", "1.parquet", server.url]
    project.write("hook.py", "def f(table):\n    return table.append_column('again', table['age'])")
    project.configure(
        task="ranking",
        ingest={"files": files, "bad_rows": {"max": 1}},
        transform={"python": "hook.py:f"},
        shard={"size": "40KB"},
    )
    shardwise.run("job.yaml", to="split")
    expected, names = (shards_and_splits(1), project.json("bad-rows")), [path.name for path in project.artifacts()]

    monkeypatch.setenv("SHARDWISE_WORKSPACE", "on-dask")
    monkeypatch.setenv("SHARDWISE_ARTIFACTS_URL", str(shared := project.folder / "shared"))
    shardwise.run("job.yaml", overrides={"resources": cluster.resources()}, to="split")
    server.go_away()
    assert (shards_and_splits(1), project.json("bad-rows")) == expected
    assert [path.name for path in sorted(shared.glob("*/v1/*/*"))] == names
    wait_for(lambda: not found_below(cluster.folder, "shardwise-*"), seconds=20)


def test_a_source_that_the_workers_cannot_reach_is_read_by_the_run(project, bucket):
    bucket.upload_file(project.write("data.csv", customers()), "data", "data.csv")
    with Cluster(project.folder / "elsewhere", workers=0) as elsewhere:
        elsewhere.add_worker(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")
        project.configure(ingest={"files": "s3://data/data.csv"}, resources=elsewhere.resources())
        assert shardwise.run("job.yaml", to="ingest").rows.read == 3_000
    assert "Sources that a worker cannot reach are read here" in project.cli("logs").stdout


def test_a_worker_killed_during_ingest_costs_only_its_unit(project, cluster):
    project.write("data.csv", customers(12_000))
    project.configure(shard={"size": "8KB"}, resources=cluster.resources())
    process = project.start("run", "job.yaml", "--to", "ingest", holding=r"ingest: data.csv from line [6-9],\d+")
    project.wait_until(lambda status: status.stages[0].done >= 4, process)
    orphans = cluster.workers[0].children()
    cluster.workers[0].suspend()
    release_units()
    time.sleep(2)  # If it was between two units, it is given the next.
    cluster.workers[0].kill()
    assert process.wait() == 0, project.output_of(process)
    status = shardwise.status()
    assert (status.state, status.rows.read) == ("paused", 12_000)
    log = log_of(project)
    assert (log.count("is gone"), log.count("on ingest (data.csv from line"), log.count("was lost")) == (1, 1, 1)
    cluster.wait_until_idle(*orphans)
    status = shardwise.run("job.yaml", overrides={"resources.workers": 1}, to="shard")
    assert (status.run, stage(status, "shard").state, fresh(status)["ingest"]) == (1, "completed", 0)


def test_boosting_outlives_a_rank_and_then_a_worker_and_nothing_is_left_spinning(project, cluster):
    project.write("data.csv", customers(20_000))
    project.configure(shard={"size": "300KB"}, train=LONG, resources=cluster.resources())
    process = project.start("run", "job.yaml")

    reached = boosting(project, process).training.checkpointed_round
    first_ranks = cluster.unit_processes()
    assert len(first_ranks) == 2
    first_ranks[1].kill()
    wait_for(lambda: not is_alive(first_ranks[0]), seconds=20)

    boosting(project, process, beyond=max(reached, shardwise.status().training.checkpointed_round))
    ranks = cluster.unit_processes()
    cluster.workers[0].kill()
    wait_for(lambda: not any(map(is_alive, ranks)), seconds=20)
    wait_for(lambda: "Binning on 1 Dask worker" in project.output_of(process))
    boosting(project, process, beyond=shardwise.status().training.checkpointed_round)
    rounds = project.json("cancel")["training"]["checkpointed_round"] + 5
    cluster.wait_until_idle(process)

    log = log_of(project)
    assert (log.count("Binning on 2"), log.count("Binning on 1 Dask worker")) == (2, 1)
    assert "killed by SIGKILL" in log
    assert "was lost" in log
    status = shardwise.restart(overrides={"train.rounds": rounds, "resources.workers": 1})
    assert (status.state, status.training.round) == ("completed", rounds)
    unbroken = project.inline(shard={"size": "300KB"}, train=LONG | {"rounds": rounds})
    assert_alike_within_noise(status.metrics["test"], unbroken.metrics)


def test_a_run_moves_between_the_cluster_and_one_machine_without_losing_a_round(project, cluster):
    project.configure(shard={"size": "60KB"}, train=LONG, resources=cluster.resources())
    process = project.start("run", "job.yaml")
    reached = boosting(project, process).training.checkpointed_round
    left_behind = cluster.unit_processes()
    project.kill(process)

    process = project.start("run", "job.yaml")
    status = project.wait_until(lambda s: s.state == "running" and s.training.resumed_from_round >= reached, process)
    assert not any(map(is_alive, left_behind))
    reached = boosting(project, process, beyond=status.training.checkpointed_round).training.checkpointed_round
    assert project.json("cancel")["state"] == "cancelled"
    cluster.wait_until_idle(process)

    reached = shardwise.status().training.checkpointed_round
    status = shardwise.restart(overrides={"resources.dask": None, "train.rounds": reached + 5})
    assert (status.training.resumed_from_round, status.training.round) == (reached, reached + 5)


def test_a_run_waits_for_a_scheduler_that_comes_back(project, cluster):
    project.configure(shard={"size": "60KB"}, train=LONG, resources=cluster.resources())
    process = project.start("run", "job.yaml")
    boosting(project, process)
    ranks = cluster.unit_processes()
    cluster.scheduler.kill()
    wait_for(lambda: "is away" in project.output_of(process))
    cluster.start_scheduler()
    cluster.add_worker()
    wait_for(lambda: "is back" in project.output_of(process))
    cluster.add_worker()
    wait_for(lambda: project.output_of(process).count("Binning on 2") == 2)
    boosting(project, process, beyond=shardwise.status().training.checkpointed_round)
    assert not any(map(is_alive, ranks))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert "Traceback" not in project.output_of(process)


HOOK = """
import os, pathlib, signal, time

def f(table):
    with pathlib.Path({fuse!r}).open("a") as tries:
        tries.write("x")
    {death}
    time.sleep(60)
"""


KILLER = """
import pathlib, psutil, time

def f(table):
    if table["age"][0].as_py() == 999:
        with pathlib.Path({fuse!r}).open("a") as tries:
            tries.write("x")
        parent = psutil.Process().parent()
        if psutil.Process({test}) in parent.parents():  # An orphan's parent is none of this test's.
            parent.kill()
        time.sleep(60)
    time.sleep(1)
    return table
"""


def test_a_unit_that_kills_dask_workers_is_tried_three_times_and_named_and_not_those_that_die_with_it(project):
    for number in range(1, 4):
        table = customers(500, number)
        project.write(f"data/{number}.csv", table.set_column(2, "age", [[999] * 500]) if number == 3 else table)
    project.write("hook.py", KILLER.format(fuse=str(project.folder / "tries"), test=os.getpid()))
    with Cluster(project.folder / "dask", workers=0) as cluster:
        cluster.add_worker(nanny=True, threads=8)
        sections = {"ingest": {"files": "data"}, "shard": {"size": "40KB"}, "transform": {"python": "hook.py:f"}}
        project.configure(resources=cluster.resources(), **sections)
        error = project.json("run", "job.yaml", status=1)["error"]
        cluster.wait_until_idle()
    assert (error["stage"], error["unit"], error["kind"]) == ("shard", "shard 3", "killed")
    assert "was lost, on try 3" in error["message"]
    assert Path("tries").read_text() == "xxx"
    assert "(shard 1) was lost" in log_of(project)


def test_a_worker_that_joins_is_taken_into_boosting_unless_it_is_too_small(project):
    with Cluster(project.folder / "dask", workers=1) as cluster:
        project.configure(shard={"size": "60KB"}, train=LONG, resources={"dask": cluster.address})
        process = project.start("run", "job.yaml")
        boosting(project, process)
        cluster.add_worker(memory="1GB")
        wait_for(lambda: "counts on 3.4 GiB of each" in project.output_of(process))
        cluster.add_worker()
        wait_for(lambda: "Binning on 2 Dask workers" in project.output_of(process))
        boosting(project, process, beyond=shardwise.status().training.checkpointed_round)
        assert project.json("cancel")["state"] == "cancelled"
    assert log_of(project).count("Binning on") == 2


def test_a_call_that_waits_holds_up_no_other_run_on_its_worker(project):
    os.mkfifo(meeting := project.folder / "meeting")
    with Cluster(project.folder / "dask", workers=1) as cluster, Workspace.current() as workspace:
        config = shardwise.load_config(project.configure(resources=cluster.resources()))
        first, second = (pool.DaskPool(config, workspace.store(), run, print) for run in (1, 2))
        with ThreadPoolExecutor(2) as threads, closing(first), closing(second):
            first.open()
            second.open()
            heard = threads.submit(first.call, Path.read_text, {"self": meeting})
            threads.submit(second.call, Path.write_text, {"self": meeting, "data": "hello"})
            assert heard.result(timeout=60) == "hello"


def test_a_worker_that_dies_with_its_result_unfetched_is_not_waited_for(project, monkeypatch):
    with Cluster(project.folder / "dask", workers=1) as cluster, Workspace.current() as workspace:
        config, fetch = shardwise.load_config(project.configure(resources=cluster.resources())), Future.result

        def fetch_too_late(future, timeout):
            cluster.workers[0].kill()
            cluster.workers[0].wait()
            return fetch(future, timeout)

        with closing(pool.DaskPool(config, workspace.store(), 1, print)) as workers:
            workers.open()
            monkeypatch.setattr(Future, "result", fetch_too_late)
            with pytest.raises(WorkerDied) as caught:
                workers.call(os.getpid, {})
    assert caught.value.output == ""  # No timeout: the membership saw it go.


def test_a_call_that_reaches_a_worker_after_its_attempt_has_ended_starts_no_process(project, monkeypatch):
    with Cluster(project.folder / "dask", workers=1) as cluster, Workspace.current() as workspace:
        config = shardwise.load_config(project.configure(resources=cluster.resources()))
        submit, sent = Client.submit, []

        def record(client, *call, **options):
            sent.append(call)
            return submit(client, *call, **options)

        monkeypatch.setattr(Client, "submit", record)
        with closing(pool.DaskPool(config, workspace.store(), 1, print)) as workers:
            workers.open()
            workers.call(os.getpid, {})
        with Client(cluster.address, set_as_default=False) as client:
            succeeded, _ = submit(client, *sent[0]).result()
        assert not succeeded
        assert cluster.unit_processes() == []


def test_an_artifact_that_only_a_worker_cannot_see_is_kept(project, cluster, monkeypatch):
    project.configure(resources=cluster.resources())
    shardwise.run("job.yaml", to="shard")
    unmounted = Store(project.folder / "unmounted", project.folder / "scratch")
    call = pool.DaskPool.call
    monkeypatch.setattr(pool.DaskPool, "call", lambda self, f, given, **_: call(self, f, given | {"store": unmounted}))
    with pytest.raises(shardwise.RunFailed, match=r"is missing, says the Dask worker tcp.*\nIt is whole as seen"):
        shardwise.run("job.yaml")
    assert "Rebuilding" not in log_of(project)
    assert project.json("verify")["damaged"] == []


def test_a_crash_or_the_budget_ends_a_unit_and_spares_the_dask_workers(project, cluster):
    deaths = {"native_crash": "import ctypes; ctypes.string_at(0)", "memory": "hoard = b'x' * 1_000_000_000"}
    for kind, death in deaths.items():
        project.write("hook.py", HOOK.format(fuse=os.devnull, death=death))
        project.configure(transform={"python": "hook.py:f"}, resources=cluster.resources(memory="800MB"))
        with pytest.raises(shardwise.RunFailed, match=r"The worker at tcp://127.0.0.1:\d+ on shard") as failure:
            shardwise.run("job.yaml")
        assert failure.value.kind == kind
    assert all(map(is_alive, cluster.workers))


def test_workers_end_the_processes_of_a_run_that_has_gone_silent(project, cluster, monkeypatch):
    monkeypatch.setattr(pool, "SILENCE_SECONDS", 3)
    config = shardwise.load_config(project.configure(resources=cluster.resources()))
    with Workspace.current() as workspace:
        dask = pool.DaskPool(config, workspace.store(), 1, print)
        dask.open()
        rank = psutil.Process(dask.call(os.getpid, {}))
        dask._closed.set()  # It says no goodbye, like one that was killed.
        cluster.wait_until_idle(rank)
        dask.close()


def test_a_worker_that_cannot_do_the_units_stops_the_run_before_any(project, monkeypatch):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("hiding a folder from a worker needs a mount namespace, which cannot be made here")
    project.write("data/a.csv", customers())
    project.write("other/lightgbm-3.0.dist-info/METADATA", "Name: lightgbm\nVersion: 3.0\n")
    (project.folder / ".shardwise").mkdir()

    def hiding(name):
        return {"prefix": ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0"; exec "$@"', project.folder / name]}

    faults = {
        r"has lightgbm 3.0, not 4": {"PYTHONPATH": str(project.folder / "other")},
        r"cannot use the artifacts at .*\n.*SHARDWISE_ARTIFACTS_URL": hiding(".shardwise"),
        r"cannot read .*data/a.csv": hiding("data"),
    }
    for words, fault in faults.items():
        with Cluster(project.folder / "dask", workers=0) as cluster:
            cluster.add_worker(**fault)
            project.configure(ingest={"files": "data"}, resources=cluster.resources())
            with pytest.raises(shardwise.RunFailed, match=words) as failure:
                shardwise.run("job.yaml")
        assert (failure.value.kind, stage(failure.value.status, "ingest").done) == ("dask", 0)


def test_an_absent_scheduler_or_an_empty_cluster_is_named(project, monkeypatch):
    project.configure(resources={"dask": f"127.0.0.1:{free_port()}"})
    assert "does not answer" in project.json("run", "job.yaml", status=1)["error"]["message"]
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 1)
    with Cluster(project.folder / "dask", workers=0) as cluster, pytest.raises(shardwise.RunFailed, match="no worker"):
        shardwise.restart(overrides={"resources.dask": cluster.address})


def test_plan_gives_the_memory_of_a_worker_with_or_without_the_cluster(project, cluster):
    project.write("data.csv", customers(200_000))
    project.configure(shard={"size": "1MB"}, resources=cluster.resources())
    wait_for(lambda: project.json("plan", "job.yaml", "--set", "resources.workers=null")["dask_workers"] == 2)
    assert "on each of 2 Dask workers, of a budget of 3.4 GiB" in project.cli("plan", "job.yaml").stdout
    unborn = ["--set", f"resources={{dask: '127.0.0.1:{free_port()}', workers: 16, memory: 64GB}}"]
    planned = project.json("plan", "job.yaml", *unborn)
    assert (planned["dask_workers"], planned["memory_budget_bytes"]) == (16, 64 * 10**9)


def test_a_local_cluster_listens_on_loopback_and_dies_with_the_command(project):
    project.configure(shard={"size": "60KB"}, train=LONG, resources={"dask": "local", "workers": 2})
    process = project.start("run", "job.yaml")
    boosting(project, process)
    sockets = [each for child in process.children(recursive=True) for each in child.net_connections()]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    project.kill(process)
    status = shardwise.restart(overrides={"train.rounds": shardwise.status().training.checkpointed_round + 5})
    assert status.state == "completed"
    assert not descendants_running(psutil.Process(), "shardwise.flows.pools.dask.connection")
