"""Leases, checkpoints and migrations, on SQLite and on PostgreSQL."""

import json
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, insert, text, update
from sqlalchemy.exc import IntegrityError

import shardwise
from shardwise import ShardwiseError
from shardwise.metadata import database as database_module
from shardwise.metadata import liveness
from shardwise.metadata.claims import Request, claim_config
from shardwise.metadata.database import LEASE_SECONDS, REVISION, Database
from shardwise.metadata.lease import FinishedUnit, LeaseLost
from shardwise.metadata.reports import list_runs, read_attempts, read_curve, read_memory, read_status, read_trials
from shardwise.metadata.tables import Attempt, Base, Metric, Run
from shardwise.records import Finding
from tests.support.project import COMMAND, release_units, wait_for
from tests.support.servers import free_port

REQUEST = Request("job.yaml", {"name": "job"})


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    return (
        f"sqlite:///{tmp_path}/db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture
def database(url):
    database = Database(url)
    yield database
    database.close()


def test_the_migrations_build_exactly_the_tables(database):
    assert database.read(lambda s: compare_metadata(MigrationContext.configure(s.connection()), Base.metadata)) == []
    assert database.read(lambda session: session.scalar(text("SELECT version_num FROM alembic_version"))) == REVISION


def as_first_released(url, **run):
    """Make a database of revision 0001 that holds one run."""
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        config = AlembicConfig(attributes={"connection": connection})
        config.set_main_option("script_location", "shardwise.metadata:migrations")
        command.upgrade(config, "0001")
        (tables := MetaData()).reflect(connection)
        texts = dict.fromkeys(["key", "name", "config_path"], "job")
        documents = {"config": {"train": {"params": {"eta": 0.5}}}, "inputs": {}, "decisions": {}, "rows": {}}
        training = {"training": {"round": 2, "best_round": 1}, "curve": {"l2": [0.25, None]}}
        flags = {"id": 1, "attempt_id": 1, "created_at": 0, "cancel_requested": False}
        connection.execute(insert(tables.tables["runs"]), texts | documents | training | flags | run)
        process = {"host": "", "process_table": "", "pid": 1, "process_started": 0, "changes": {}, "versions": {}}
        connection.execute(insert(Attempt), process | {"id": 1, "run_id": 1, "state": run["state"], "started_at": 0})
        connection.execute(insert(Metric), {"run_id": 1, "split": "valid", "name": "rmse", "value": 0.5, "baseline": 1})
    engine.dispose()


def test_a_released_run_s_training_becomes_its_first_trial(url):
    as_first_released(url, state="completed", heartbeat_at=time.time())
    with closing(Database(url)) as database:
        [trial] = read_trials(database, 1)
        assert (trial.number, trial.state, trial.params, trial.metrics) == (0, "completed", {"eta": 0.5}, {"rmse": 0.5})
        assert (trial.training.best_round, read_curve(database, 1)) == (1, {"l2": [0.25, None]})
        with pytest.raises(IntegrityError):  # Foreign keys are checked again.
            database.write(lambda session: session.execute(update(Attempt).values(run_id=2)))


def test_the_tables_are_not_changed_under_an_older_release_s_live_run(url):
    as_first_released(url, state="running", heartbeat_at=time.time())
    with pytest.raises(ShardwiseError, match="an older Shardwise is using it for run 1"):
        Database(url)


def test_a_newer_database_is_refused(url, database):
    database.write(lambda session: session.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(ShardwiseError, match="newer Shardwise"):
        Database(url)


def test_of_many_claims_at_once_one_wins(database):
    def claim(_):
        try:
            return claim_config(database, REQUEST, {}, {}).run_id
        except ShardwiseError as error:
            return error.kind

    with ThreadPoolExecutor(8) as threads:
        assert sorted(map(str, threads.map(claim, range(8)))) == ["1", *["held"] * 7]


def test_a_silent_run_on_another_host_is_taken_over_and_can_write_no_more(database, monkeypatch):
    monkeypatch.setattr(liveness, "serving_since", lambda _: 0)  # The test's server has only just started.
    old = claim_config(database, REQUEST, {}, {})
    old.record_memory(95 * 2**30, 100 * 2**30)
    database.write(lambda session: session.execute(update(Attempt).values(process_table="elsewhere")))
    assert read_status(database, 1, Path()).state == "running"
    database.write(lambda session: session.execute(update(Run).values(heartbeat_at=time.time() - LEASE_SECONDS - 1)))
    assert "probably killed it for memory" in read_status(database, 1, Path()).error.hint
    assert ([run.state for run in list_runs(database)], len(read_memory(database, 1))) == (["crashed"], 1)

    assert claim_config(database, REQUEST, {}, {}).run_id == 1
    with pytest.raises(LeaseLost):
        old.log("note", "still here")
    assert [attempt.state for attempt in read_attempts(database, 1)] == ["crashed", "running"]


def test_silence_while_the_server_was_away_is_no_crash(postgres):
    database = Database(postgres.new_database())
    claim_config(database, REQUEST, {}, {})
    database.write(lambda session: session.execute(update(Attempt).values(process_table="elsewhere")))
    database.write(lambda session: session.execute(update(Run).values(heartbeat_at=time.time() - 3 * LEASE_SECONDS)))
    postgres.control("stop")
    postgres.control("start")
    assert read_status(database, 1, Path()).state == "running"
    database.close()


@pytest.mark.slow
def test_a_container_with_the_same_host_name_does_not_take_a_live_run_for_dead(project, url, database, monkeypatch):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("a process namespace cannot be made here")
    monkeypatch.setenv("SHARDWISE_DATABASE_URL", url)
    claim_config(database, REQUEST, {}, {})
    seen = subprocess.run([*container, COMMAND, "status", "--json"], capture_output=True, check=True)
    assert json.loads(seen.stdout)["state"] == "running"


@pytest.mark.slow
def test_a_metric_that_cannot_be_measured_leaves_gaps_in_the_curve(project, url, database, monkeypatch):
    monkeypatch.setenv("SHARDWISE_DATABASE_URL", url)
    train = {"rounds": 2, "params": {"metric": ["multi_logloss", "auc_mu"]}}
    split = {"method": "given", "valid": "age < 25 AND tier != 'top'", "test": "age > 75"}
    project.configure(columns={"label": "tier", "features": ["age"]}, split=split, train=train)
    shardwise.run("job.yaml")
    assert read_curve(database, 1)["auc_mu"] == [None, None]
    with pytest.raises(shardwise.RunFailed, match="cannot watch auc_mu: the valid rows lack a class"):
        shardwise.run("job.yaml", overrides={"train.params.metric": "auc_mu"})


def test_hosts_whose_clocks_differ_agree_on_who_lives(postgres, monkeypatch):
    database = Database(postgres.new_database())
    lease = claim_config(database, REQUEST, {}, {})
    database.write(lambda session: session.execute(update(Attempt).values(process_table="elsewhere")))
    now = time.time
    for skew in (-3600, 3600):
        monkeypatch.setattr(time, "time", lambda: now() + skew)  # noqa: B023
        assert read_status(database, 1, Path()).state == "running"
        lease.beat()
    database.close()


def test_a_host_that_stalls_inside_a_write_holds_up_no_other_and_then_tries_again(postgres, monkeypatch):
    monkeypatch.setattr(database_module, "_STALL_SECONDS", 1)
    database, order, locked = Database(postgres.new_database()), [], threading.Event()
    lease = claim_config(database, REQUEST, {}, {})

    def stall(session):
        session.execute(update(Run).values(name="renamed"))
        if not locked.is_set():
            locked.set()
            wait_for(lambda: order, seconds=20)

    with ThreadPoolExecutor(1) as thread:
        stalled = thread.submit(database.write, stall)
        locked.wait()
        order.append(lease.beat())
        stalled.result()
    assert read_status(database, 1, Path()).name == "renamed"
    database.close()


def test_a_reused_process_id_does_not_keep_a_run_alive(database):
    claim_config(database, REQUEST, {}, {})
    database.write(
        lambda session: session.execute(update(Attempt).values(process_started=Attempt.process_started - 60))
    )
    assert read_status(database, 1, Path()).state == "crashed"


def test_the_first_checkpoint_wins_unless_it_is_stale(database):
    lease = claim_config(database, REQUEST, {}, {})

    def standing(**messages_and_stale):
        units = [
            FinishedUnit("unit", key, "f", Finding(code="leak", message=message), 1, stale)
            for key, (message, stale) in messages_and_stale.items()
        ]
        return lease.checkpoint("ingest", units)

    first = standing(a=("first", None), b=("first", None))
    later = standing(a=("second", None), b=("second", first["b"]), c=("second", None))
    assert {key: json.loads(text)["message"] for key, text in later.items()} == {
        "a": "first",
        "b": "second",
        "c": "second",
    }
    assert standing(b=("third", first["b"])) == {"b": later["b"]}


def test_sqlite_is_in_wal_mode(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/db")
    assert database.read(lambda session: session.scalar(text("PRAGMA journal_mode"))) == "wal"
    database.close()


def test_a_run_rides_out_a_restart_of_postgres(project, postgres, monkeypatch):
    monkeypatch.setenv("SHARDWISE_DATABASE_URL", postgres.new_database())
    project.configure(shard={"size": "40KB"})
    process = project.start("run", "job.yaml", holding="split: .*")
    project.wait_until(lambda status: status.stages[0].done, process)
    postgres.control("stop")
    release_units()
    time.sleep(1)
    postgres.control("start")
    assert process.wait(120) == 0, project.output_of(process)
    assert shardwise.status().state == "completed"
    assert not (project.folder / ".shardwise" / "metadata.db").exists()


@pytest.mark.parametrize(
    "address", ["postgresql://me:s3cret@127.0.0.1:{port}/db", "s3cret", "mysql://me:s3cret@127.0.0.1/db"]
)
def test_a_wrong_address_is_reported_without_its_password(address):
    with pytest.raises(ShardwiseError, match=r"cannot be used|must look like") as error:
        Database(address.format(port=free_port()))
    assert "s3cret" not in str(error.value)
