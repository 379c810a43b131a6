"""A run is not led astray by what else is on the machine."""

import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

import shardwise
from shardwise import ShardwiseError
from shardwise.flows.pools.local import LocalPool
from shardwise.metadata import database
from tests.support.project import customers, fresh, linear, without_server
from tests.support.servers import MoodyServer

pytestmark = pytest.mark.slow

PROFILE = """active = "mine"
[profiles.mine]
PREFECT_RESULTS_DEFAULT_STORAGE_BLOCK = "local-file-system/team"
PREFECT_API_URL = "http://127.0.0.1:1/api"
"""


def test_a_private_server_heeds_neither_proxies_nor_prefect_s_settings(project):
    project.configure()
    project.write("home/profiles.toml", PROFILE)
    project.write("prefect.toml", '[server.api]\nbase_path = "/other"\n')
    environment = {name: value for name, value in without_server().items() if name.lower() != "no_proxy"}
    environment |= {"PREFECT_HOME": "home", "ALL_PROXY": "socks5://127.0.0.1:1", "HTTP_PROXY": "http://127.0.0.1:1"}
    done = project.cli("run", "job.yaml", "--to", "ingest", env=environment)
    assert "The Prefect server in your profile, http://127.0.0.1:1/api, is not used" in done.stderr


def test_a_run_that_gives_up_on_a_server_leaves_nothing_of_prefect_s(project):
    server = MoodyServer(b"")
    server.head_status, server.moods = 503, [503] * 99
    project.configure(ingest={"files": server.url, "retry": {"attempts": 3, "wait_seconds": 0.01}})
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    done = project.cli("run", "job.yaml", status=1, env=environment | {"PREFECT_HOME": "home"})
    server.go_away()
    assert done.stderr.splitlines()[-1] == "To resume: shardwise restart 1"
    assert list(project.folder.glob("home/*")) == []


def test_a_copied_project_restarts_on_its_own_data(project, monkeypatch):
    project.write("original/data.csv", customers())
    project.configure("original/jobs/job.yaml", ingest={"files": "../data.csv"})
    monkeypatch.chdir("original")
    shardwise.run("jobs/job.yaml")
    shutil.copytree(".", "../copy")
    project.write("copy/data.csv", customers(2_000))
    monkeypatch.chdir("../copy")
    assert f"It now reads from {project.folder / 'copy/jobs'}" in project.cli("restart").stderr
    assert shardwise.status().rows.read == 2_000
    assert shardwise.run("jobs/job.yaml").run == 1


def test_predict_spares_what_the_model_was_made_from(project):
    project.configure()
    folder = shardwise.run("job.yaml").model
    shutil.copytree(folder, "shipped")
    project.write("new.csv", customers(10))
    table = next(project.folder.glob("shipped/tables/*"))
    for model, output in (("1", "data.csv"), ("shipped", "data.csv"), ("shipped", table)):
        assert "would be lost" in project.cli("predict", model, "new.csv", "-o", output, status=2).stderr
    project.write("old-scores.csv", "prediction\n")
    project.cli("predict", "1", "new.csv", "-o", "old-scores.csv")


def test_an_upgrade_of_duckdb_redoes_what_it_evaluated(project):
    project.write("d.csv", linear())
    sections = {"transform": {"derive": {"h": "hash(a) % 10"}}, "split": {"method": "given", "test": "hash(b) % 9 = 0"}}
    project.configure(ingest={"files": "d.csv"}, columns={"label": "y"}, **sections)
    shardwise.run("job.yaml")
    project.write("site/duckdb-9.9.dist-info/METADATA", f"Name: duckdb\nVersion: {version('duckdb')}.1\n")
    upgraded = os.environ | {"PYTHONPATH": str(project.folder / "site")}
    status = shardwise.RunStatus(**project.json("run", "job.yaml", env=upgraded))
    assert fresh(status) == {"ingest": 1, "shard": 1, "validate": 1, "split": 1, "train": 0}


def test_a_failure_between_two_stages_is_the_later_one_s(project, monkeypatch):
    machines = LocalPool.machines

    def lost_after_ingest(pool):
        if shardwise.status().stages[0].state == "completed":
            raise ShardwiseError("No worker is left.")
        return machines(pool)

    monkeypatch.setattr(LocalPool, "machines", lost_after_ingest)
    with pytest.raises(shardwise.RunFailed) as failure:
        shardwise.run(project.configure())
    status = failure.value.status
    assert ([stage.state for stage in status.stages[:2]], status.error.stage) == (["completed", "failed"], "shard")


def test_a_suspended_process_that_holds_the_database_is_named(project, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_SECONDS", 0.2)
    shardwise.run(project.configure(), to="ingest")
    hold = "import os, signal, sqlite3; held = sqlite3.connect('.shardwise/metadata.db');"
    hold += "held.execute('BEGIN IMMEDIATE'); os.kill(os.getpid(), signal.SIGSTOP)"
    with subprocess.Popen([sys.executable, "-c", hold]) as holder:
        os.waitpid(holder.pid, os.WUNTRACED)
        try:
            with pytest.raises(ShardwiseError, match=f"(?s)locked by process {holder.pid} .*suspended.*kill -CONT"):
                shardwise.restart()
        finally:
            holder.send_signal(signal.SIGCONT)
    assert shardwise.restart().state == "completed"
