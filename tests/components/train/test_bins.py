"""However the bins are made, they are the ones that LightGBM would make from the whole matrix."""

import os
import subprocess
import sys
from collections import defaultdict
from functools import partial

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pytest

import shardwise
from shardwise.components.estimate import Shape
from shardwise.components.train import parameters
from shardwise.flows.pools.local import LocalPool
from tests.support.inline import RecordingExecutor
from tests.support.project import TASKS, customers, linear, scores


def binned_bytes(job):
    return sum(path.stat().st_size for path in job.store.root.rglob("*.bin"))


@pytest.mark.parametrize("sparse", [False, True])
def test_edges_come_from_the_rows_that_lightgbm_would_draw(project, monkeypatch, sparse):
    monkeypatch.setattr(Shape, "stores_sparsely", sparse)
    params = {"bin_construct_sample_cnt": 300, "data_random_seed": 7, "verbosity": -1}
    table = linear(gappy=lambda _, a, b, noise: pa.array((2 * a + b + noise).clip(min=0), mask=noise > 0.5))
    job = project.fit(table, shard={"size": "20KB"}, train={"rounds": 5, "early_stopping": 0, "params": params})
    rows = job.exported.to_pandas().query("_split == 'train'")
    features = rows[["a", "b", "gappy"]]
    plain = lgb.train(params, lgb.Dataset(features, rows["y"]), 5)
    np.testing.assert_allclose(scores(job.model, rows)[:, 0], plain.predict(features), atol=1e-9)


BINNING_ON_ONE_THREAD = """
import lightgbm, numpy as np, psutil
from shardwise.components.train.filling import append_rows, empty_from_sample
rows = np.random.default_rng(0).integers(0, 200, (5_000, 8)).astype(float)
before = psutil.Process().num_threads()
dataset = empty_from_sample(rows, len(rows), {"num_threads": 1, "verbosity": -1, "max_bin": 63}, categorical=[0])
append_rows(dataset, list(rows.T))
print(psutil.Process().num_threads() - before, "threads more")
"""


@pytest.mark.slow
def test_binning_keeps_to_its_threads_and_prints_nothing():
    """In a container, OpenMP counts all of the host's cores."""
    environment = os.environ | {"OMP_NUM_THREADS": "16"}
    printed = subprocess.check_output([sys.executable, "-c", BINNING_ON_ONE_THREAD], env=environment, text=True)
    assert printed == "0 threads more\n"


def test_sparse_columns_are_stored_sparsely(project):
    rng = np.random.default_rng(0)
    values = rng.random((20, 20_000)).round(1) * (rng.random((20, 20_000)) < 0.01)
    table = pa.table({f"x{index}": column for index, column in enumerate(values)} | {"y": values.sum(0)})
    half_a_byte_a_value = values.size / 2
    assert binned_bytes(project.fit(table, train={"rounds": 1})) < half_a_byte_a_value * 0.7


@pytest.mark.parametrize(("task", "categories"), [("multiclass", "target"), ("ranking", "top")])
def test_blocks_of_columns_give_the_model_that_one_block_does(project, monkeypatch, task, categories):
    project.write("data.csv", customers().append_column("constant", pa.repeat(1, 3_000)))
    setup = {
        "columns": TASKS[task] | {"features": ["constant", "city", "age", "spend"], "weight": "importance"},
        "shard": {"size": "80KB"},
        "train": {"rounds": 4, "categories": categories, "checkpoint_seconds": 0},
    }
    whole = project.inline(**setup)
    monkeypatch.setattr(parameters, "_VALUES_A_BLOCK", 3_000)
    in_blocks = project.inline(executor=partial(RecordingExecutor, forgetful=True), **setup)
    assert sum(unit.name.startswith("bins of features") for unit in in_blocks.ran) >= 4
    assert in_blocks.stretches[-1].watched() == pytest.approx(whole.stretches[-1].watched())
    np.testing.assert_allclose(scores(in_blocks.model, whole.table), scores(whole.model, whole.table), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("values_a_block", "is_renewed"), [(3_000, True), (10**9, False)])
def test_a_large_table_is_boosted_in_a_process_that_has_not_binned(project, monkeypatch, values_a_block, is_renewed):
    processes, call_on = defaultdict(set), LocalPool.call_on

    def noting_the_process(pool, worker, function, arguments):
        processes[function.__name__].add(worker.process.pid)
        return call_on(pool, worker, function, arguments)

    monkeypatch.setattr(LocalPool, "call_on", noting_the_process)
    monkeypatch.setattr(parameters, "_VALUES_A_BLOCK", values_a_block)
    assert shardwise.run(project.configure()).state == "completed"
    [booster] = processes["advance"]
    assert (booster not in processes["bin_examples"]) == is_renewed
