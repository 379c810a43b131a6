"""What runs inside a Dask worker: for each attempt, the same pool of processes as on a single machine.

So a crash or the memory budget ends one of those and not the Dask worker, and a rank that spins can be killed.
"""

import shutil
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import Worker, get_worker, secede

from shardwise.flows.pools.interface import Capacity, PoolClosed, WorkerDied
from shardwise.flows.pools.local import LocalPool
from shardwise.flows.pools.worker_main import call_packed

_MEASURE_SECONDS = 0.1


@dataclass(frozen=True)
class AttemptSettings:
    """What an attempt asks of a Dask worker. Every call repeats them, so a worker needs no setting up."""

    run: str
    attempt: str
    generation: int
    """Raising it ends every process of the attempt, and bars the calls that were sent before."""
    capacity: Capacity
    run_user_code: bool
    silence_seconds: float
    """After this long without word, the attempt is taken for dead, and its processes are ended."""


class _AttemptPool:
    def __init__(self, settings: AttemptSettings, worker: Worker) -> None:
        self.settings, self.scratch = settings, Path(worker.local_directory, f"shardwise-{uuid4().hex}")
        self.workers, self.peak_bytes, self.heard_at = self._new_workers(), 0, time.monotonic()
        self._key = (worker.address, settings.attempt)
        _pools[self._key] = self
        threading.Thread(target=self._watch, daemon=True).start()

    def renew(self, settings: AttemptSettings) -> None:
        self.heard_at = time.monotonic()
        if settings.generation > self.settings.generation:
            self.workers.close()
            self.settings = settings
            self.workers = self._new_workers()

    def close(self) -> None:
        self.workers.close()
        _pools.pop(self._key, None)

    def _new_workers(self) -> LocalPool:
        return LocalPool(self.settings.capacity, self._scratch_file, run_user_code=self.settings.run_user_code)

    def _scratch_file(self) -> Path:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return self.scratch / uuid4().hex

    def _watch(self) -> None:
        while _pools.get(self._key) is self:
            self.peak_bytes = max(self.peak_bytes, self.workers.measure())
            time.sleep(_MEASURE_SECONDS)
            with _lock:
                if _pools.get(self._key) is self and time.monotonic() - self.heard_at > self.settings.silence_seconds:
                    self.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


_pools: dict[tuple[str, str], _AttemptPool] = {}
# A call may still be on its way when its attempt ends. It must not start processes that nobody will end.
_ended_attempts: set[str] = set()
_lock = threading.Lock()


def call(settings: AttemptSettings, packed: bytes) -> tuple[bool, Any]:
    """Return whether the call succeeded, and its packed result or its error. To Dask, every call succeeds."""
    # A rank waits for its peers. If it held one of Dask's threads meanwhile, two runs could block each other for ever.
    secede()
    try:
        with _lock:
            pool = _pool_for(settings, get_worker())
            if settings.generation < pool.settings.generation:
                raise PoolClosed
            workers = pool.workers
        workers.shrink(settings.capacity.processes)
        return True, workers.call(call_packed, {"packed": packed, "scratch": pool.scratch})
    except PoolClosed:
        return False, WorkerDied(None, "it had not heard from the run, and ended its processes")
    except Exception as error:
        return False, error.with_traceback(None)


def heartbeat(settings: AttemptSettings, dask_worker: Worker) -> int:
    """Hear that the attempt lives, and return the most memory that it has used here since the last report."""
    with _lock:
        pool = _pool_for(settings, dask_worker)
        peak_bytes, pool.peak_bytes = pool.peak_bytes, 0
        return peak_bytes


def end_attempt(attempt: str, dask_worker: Worker) -> None:
    with _lock:
        _ended_attempts.add(attempt)
        if pool := _pools.get((dask_worker.address, attempt)):
            pool.close()


def _pool_for(settings: AttemptSettings, worker: Worker) -> _AttemptPool:
    if settings.attempt in _ended_attempts:
        raise PoolClosed
    if (worker.address, settings.attempt) not in _pools:
        for other in list(_pools.values()):
            if other.settings.run == settings.run and other.settings.attempt != settings.attempt:
                other.close()  # Its process was killed, and this one needs the memory now.
    pool = _pools.get((worker.address, settings.attempt)) or _AttemptPool(settings, worker)
    pool.renew(settings)
    return pool
