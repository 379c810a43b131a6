"""A real Dask scheduler and workers on loopback, started as the manual says."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.inline import RecordingExecutor
from tests.support.project import descendants_running, is_alive, kill_with_descendants, wait_for
from tests.support.servers import free_port

DASK = str(Path(sys.executable).with_name("dask"))
_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class Cluster:
    def __init__(self, folder, workers=2):
        self.folder, self.port, self.workers, self._processes = folder, free_port(), [], []
        folder.mkdir(parents=True, exist_ok=True)
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.start_scheduler()
        for _ in range(workers):
            self.add_worker()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            kill_with_descendants(process)

    def start_scheduler(self):
        self.scheduler = self._start([DASK, "scheduler", "--port", str(self.port), *_LOOPBACK], {})

    def add_worker(self, *, nanny=False, memory="4GB", threads=1, prefix=(), **environment):
        options = ["--nthreads", str(threads), "--memory-limit", memory, "--local-directory", str(self.folder)]
        command = [*prefix, DASK, "worker", self.address, "--nanny" if nanny else "--no-nanny", *options, *_LOOPBACK]
        self.workers.append(self._start(command, environment))
        return self.workers[-1]

    def resources(self, **more):
        return {"dask": self.address, "workers": len(self.workers)} | more

    def unit_processes(self):
        """Those that Shardwise has started on the workers."""
        module = "shardwise.flows.pools.worker_main"
        return [process for worker in self.workers for process in descendants_running(worker, module)]

    def wait_until_idle(self, *others):
        wait_for(lambda: not self.unit_processes() and not any(map(is_alive, others)), seconds=20)

    def _start(self, command, environment):
        # Workers get nothing of Shardwise's or Prefect's: they must do without the database.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SHARDWISE", "PREFECT"))}
        with (self.folder / f"output-{len(self._processes)}.txt").open("w") as output:
            process = psutil.Popen(command, stdout=output, stderr=output, cwd=self.folder, env=inherited | environment)
        self._processes.append(process)
        return process


def assert_alike_within_noise(metrics, alone):
    """For a model whose rounds, or whose ranks, depend on when something was killed.

    On the customers table, at rounds 11 to 600, ranks and one machine differ by up to 0.004 in AUC and 0.006 in log
    loss. Accuracy is left out, since it jumps with each row.
    """
    assert metrics["auc"] == pytest.approx(alone["auc"], abs=0.01)
    assert metrics["log_loss"] == pytest.approx(alone["log_loss"], abs=0.015)


class OnRanks(RecordingExecutor):
    """Boosts on the cluster's workers, but does the other units in this process."""

    is_distributed = True

    def __init__(self, pool, store, forgetful=False):
        super().__init__(store, forgetful)
        self.pool = pool

    def machines(self):
        return self.pool.machines()

    def call_each(self, function, arguments):
        return self.pool.call_each(function, arguments)
