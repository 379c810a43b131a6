"""A run across hosts that have only S3, PostgreSQL and the scheduler in common, while their links are cut."""

import gzip
import json
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from shardwise.metadata.database import LEASE_SECONDS
from tests.support import hosts
from tests.support.dask_cluster import DASK
from tests.support.project import COMMAND, HELD_COMMAND, customers, found_below, hold_units, release_units, wait_for
from tests.support.servers import running_postgres

pytestmark = pytest.mark.cluster

FILES = 12
UPLOAD = """
import boto3, pathlib
s3 = boto3.client("s3")
s3.create_bucket(Bucket="data")
for path in pathlib.Path().glob("*.gz"):
    s3.upload_file(path, "data", f"days/{path.name}")
"""
# Dask gives a silent peer up after this long, in the place of 30 seconds.
DASK_SETTINGS = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s"}


@pytest.fixture
def network(project, lacking):
    if not hosts.can_be_made():
        lacking("network namespaces cannot be made")
    with hosts.Network(project.folder) as network:
        yield network


@pytest.fixture
def database(network, postgres_programs, monkeypatch):
    host = network.add("database")
    in_its_network = ["nsenter", f"--target={host.holder.pid}", "--net"]
    with running_postgres(postgres_programs, host=host.address, prefix=in_its_network) as server:
        monkeypatch.setenv("SHARDWISE_DATABASE_URL", f"{server.url}/postgres")
        yield host


def test_a_run_comes_through_cuts_with_a_local_run_s_shards_and_splits(project, network, database, monkeypatch):
    hub, head, *workers = network.hub, *map(network.add, ["head", "first", "second"])
    scheduler = f"tcp://{hub.address}:8786"
    settings = DASK_SETTINGS | {"AWS_ENDPOINT_URL": f"http://{hub.address}:9000", "AWS_DEFAULT_REGION": "us-east-1"}
    settings |= {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "SHARDWISE_ARTIFACTS_URL": "s3://data/work",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    hub.start(Path(sys.executable).with_name("moto_server"), "--host", hub.address, "--port", 9000)
    hub.start(DASK, "scheduler", "--host", hub.address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    for worker in workers:  # A worker that has lost its scheduler exits, and its host's supervisor starts another.
        options = ["--host", worker.address, "--nthreads", 1, "--no-nanny", "--local-directory", ".", "--no-dashboard"]
        worker.start(
            "sh", "-c", 'while true; do "$@"; done', "sh", DASK, "worker", scheduler, *options, without=["SHARD"]
        )
    for day in range(FILES):
        project.write(f"hub/{day}.csv.gz", gzip.compress(project.write("day.csv", customers(seed=day)).read_bytes()))
    wait_for(lambda: "Running on" in hub.output)
    hub.call(sys.executable, "-c", UPLOAD)
    setup = {"shard": {"size": "100KB"}, "train": {"rounds": 10**6, "early_stopping": 0, "checkpoint_seconds": 1}}
    resources = {"dask": scheduler, "workers": 2}
    project.configure("head/job.yaml", ingest={"files": "s3://data/days"}, resources=resources, **setup)
    hold_units(r"ingest: .*/9\.csv.*", head.own)
    run = head.start(*HELD_COMMAND, "run", "job.yaml")

    def when(condition):
        def check():
            assert run.poll() is None, head.output
            return condition()

        wait_for(check, seconds=180, pause=0.2)

    def cut_until_it_is_gone(worker):
        seen = len(head.output)
        network.cut(worker)
        when(lambda: f"{worker.address}:" in head.output[seen:] and "is gone" in head.output[seen:])
        network.restore(worker)

    def rounds():
        return json.loads(hub.call(COMMAND, "status", "--json"))["training"]["checkpointed_round"] or 0

    when(lambda: found_below(workers[0].own, "*.arrow"))
    assert "ingest: done" not in head.output
    cut_until_it_is_gone(workers[0])
    release_units(head.own)

    when(lambda: "Binning on 2 Dask workers" in head.output)
    when(rounds)
    cut_until_it_is_gone(workers[1])
    reached = rounds()
    when(lambda: rounds() > reached)

    network.cut(database)
    time.sleep(LEASE_SECONDS + 5)
    network.restore(database)
    reached = rounds()
    when(lambda: rounds() > reached)
    assert json.loads(hub.call(COMMAND, "status", "--json"))["state"] == "running"

    hub.call(COMMAND, "cancel")
    run.wait(60)
    done = json.loads(head.call(COMMAND, "restart", f"--set=train.rounds={rounds() + 5}", "--json"))
    assert (done["run"], done["state"]) == (1, "completed")
    assert "Sources that a worker cannot reach" not in head.output
    head.call(COMMAND, "export", "-o", "rows.parquet")
    local = project.inline("split", ingest={"files": "hub/*.gz"}, shard=setup["shard"])
    assert pq.read_table(head.own / "rows.parquet").drop_columns("_file") == local.exported.drop_columns("_file")
    assert pq.ParquetFile(head.own / "rows.parquet").num_row_groups == len(local.shards)
