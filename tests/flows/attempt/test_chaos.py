"""Kills at random moments, and damaged artifacts, until the run completes. `make chaos` runs 200 seeds."""

import json
import multiprocessing
import os
import random
import sqlite3
import time
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
import psutil
import pytest

import shardwise
from shardwise.artifacts import Artifact
from tests.support.project import TASKS, customers, is_alive, scores, wait_for

pytestmark = pytest.mark.slow

FROM_TREES = ("boost", "assemble_model", "score_shard", "measure_rows")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--chaos-seeds")))


def _attempt(folder, environment):
    os.chdir(folder)
    os.environ.update(environment)
    with suppress(shardwise.RunFailed):
        shardwise.run("job.yaml")


@pytest.fixture(scope="module")
def processes():
    # Forking from a process that has imported everything spends the test's time on the work, not on starting.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["shardwise.flows.attempt.prefect_flows", "shardwise.flows.preview.checks", "alembic.command", __name__]
    )
    return context


def _progress():
    with suppress(shardwise.ShardwiseError):
        status = shardwise.status()
        return sum(stage.done - stage.reused for stage in status.stages) if status.state == "running" else 0
    return 0


class Checkpoint(NamedTuple):
    function: str
    attempt: int
    files: set[str]
    is_used: bool


def _checkpoints():
    found = "SELECT fingerprint, function, attempt_id, artifacts, fingerprint IN (SELECT fingerprint FROM units)"
    with closing(sqlite3.connect(".shardwise/metadata.db")) as database:
        rows = database.execute(f"{found} FROM checkpoints").fetchall()
    return {
        fingerprint: Checkpoint(function, attempt, {Artifact(**each).name for each in json.loads(artifacts)}, is_used)
        for fingerprint, function, attempt, artifacts, is_used in rows
    }


def _assert_reused(finished, damaged):
    """Each unit whose files were left alone was done once, and the completed run is made of those very results."""
    final = _checkpoints()
    # Trees that were boosted again may differ in their last digit, and what follows from them is then new work.
    lost_trees = any(each.function == "boost" and each.files & damaged for each in finished.values())
    for fingerprint, first in finished.items():
        if not first.files & damaged:
            assert final[fingerprint].attempt == first.attempt, f"{first.function} was done twice"
            assert final[fingerprint].is_used or (lost_trees and first.function in FROM_TREES), first.function


def test_no_amount_of_bad_luck_changes_the_model(project, processes, seed):
    rng = random.Random(seed)
    task = rng.choice(list(TASKS))
    table = customers(2_000, seed)
    project.write("data.csv", table.take(np.random.default_rng(seed).permutation(len(table))))
    params = {"bagging_fraction": 0.7, "bagging_freq": 1, "feature_fraction": 0.7, "num_leaves": 7, "num_threads": 1}
    settings = {
        "transform": {"derive": {"age": "age + 1"}},
        "shard": {"size": "80KB"},
        "train": {"rounds": 30, "checkpoint_seconds": 0, "params": params, "categories": rng.choice(["top", "target"])},
        "resources": {"workers": rng.choice([1, 1, 2])},
    }
    unbroken = project.inline(task=task, **settings)
    project.configure(task=task, **settings)

    finished, damaged = {}, set()
    for _ in range(rng.choice([1, 1, 2, 3])):
        attempt = processes.Process(target=_attempt, args=(project.folder, dict(os.environ)))
        attempt.start()
        process, units = psutil.Process(attempt.pid), rng.randrange(1, len(unbroken.ran))
        wait_for(lambda: not attempt.is_alive() or _progress() >= units, pause=0.2)  # noqa: B023
        time.sleep(rng.random() / 2)
        children = []
        with suppress(psutil.NoSuchProcess):
            children = process.children()
            if children and rng.random() < 0.3:
                rng.choice(children).kill()
                time.sleep(rng.random())
                children += process.children()
        attempt.kill()
        attempt.join()
        wait_for(lambda: not any(map(is_alive, children)))  # noqa: B023
        assert shardwise.status().state in ("crashed", "completed"), shardwise.status().error
        finished = _checkpoints() | finished
        for path in rng.sample(project.artifacts(), min(len(project.artifacts()), rng.randint(0, 3))):
            damaged.add(path.name)
            data = bytearray(path.read_bytes())
            data[rng.randrange(len(data))] ^= 0xFF
            rng.choice([path.unlink, lambda: path.write_bytes(data), lambda: path.write_bytes(data[:-1])])()  # noqa: B023

    status = shardwise.run("job.yaml")
    assert (status.run, status.state) == (1, "completed")
    assert status.rows == unbroken.rows
    assert finished
    _assert_reused(finished, damaged)
    np.testing.assert_allclose(scores(1), scores(unbroken.model), rtol=0, atol=1e-9)
