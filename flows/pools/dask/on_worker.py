"""What runs inside a Dask worker: for each attempt, the same pool of processes as on a single machine.

So a crash or the memory budget ends one of those and not the Dask worker, and a rank that spins can be killed.
"""

import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import Worker, get_worker, secede

from shardwise.flows.pools.interface import Capacity, PoolClosed, WorkerDied
from shardwise.flows.pools.local import Workers
from shardwise.flows.pools.worker_main import call_packed

_MEASURE_SECONDS = 0.1


@dataclass(frozen=True)
class Terms:
    """What an attempt asks of a Dask worker. Every call repeats them, so a worker needs no setting up."""

    run: str
    attempt: str
    generation: int
    """Raising it ends every process of the attempt, and bars the calls that were sent before."""
    capacity: Capacity
    run_user_code: bool
    silence_seconds: float
    """After this long without word, the attempt is taken for dead, and its processes are ended."""


class _Tenant:
    def __init__(self, terms: Terms, worker: Worker) -> None:
        self.terms, self.scratch = terms, Path(worker.local_directory, f"shardwise-{uuid4().hex}")
        self.workers, self.peak_bytes, self.heard_at = self._new_workers(), 0, time.monotonic()
        self._key = (worker.address, terms.attempt)
        _tenants[self._key] = self
        threading.Thread(target=self._watch, daemon=True).start()

    def hear(self, terms: Terms) -> None:
        self.heard_at = time.monotonic()
        if terms.generation > self.terms.generation:
            self.workers.close()
            self.terms = terms
            self.workers = self._new_workers()

    def evict(self) -> None:
        self.workers.close()
        _tenants.pop(self._key, None)

    def _new_workers(self) -> Workers:
        return Workers(self.terms.capacity, self._scratch_file, run_user_code=self.terms.run_user_code)

    def _scratch_file(self) -> Path:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return self.scratch / uuid4().hex

    def _watch(self) -> None:
        while _tenants.get(self._key) is self:
            self.peak_bytes = max(self.peak_bytes, self.workers.measure())
            time.sleep(_MEASURE_SECONDS)
            with _lock:
                if _tenants.get(self._key) is self and time.monotonic() - self.heard_at > self.terms.silence_seconds:
                    self.evict()
        shutil.rmtree(self.scratch, ignore_errors=True)


_tenants: dict[tuple[str, str], _Tenant] = {}
_lock = threading.Lock()


def call(terms: Terms, packed: bytes) -> tuple[bool, Any]:
    """Return whether the call succeeded, and its packed result or its error. To Dask, every call succeeds."""
    # A rank waits for its peers. If it held one of Dask's threads meanwhile, two runs could block each other for ever.
    secede()
    try:
        with _lock:
            tenant = _tenant(terms, get_worker())
            if terms.generation < tenant.terms.generation:
                raise PoolClosed
            workers = tenant.workers
        workers.shrink(terms.capacity.processes)
        return True, workers.call(call_packed, {"packed": packed, "scratch": tenant.scratch})
    except PoolClosed:
        return False, WorkerDied(None, "it had not heard from the run, and ended its processes")
    except Exception as error:
        return False, error.with_traceback(None)


def report(terms: Terms, dask_worker: Worker) -> int:
    """Hear that the attempt lives, and return the most memory that it has used here since the last report."""
    with _lock:
        tenant = _tenant(terms, dask_worker)
        peak_bytes, tenant.peak_bytes = tenant.peak_bytes, 0
        return peak_bytes


def dismiss(attempt: str, dask_worker: Worker) -> None:
    with _lock, suppress(KeyError):
        _tenants[dask_worker.address, attempt].evict()


def _tenant(terms: Terms, worker: Worker) -> _Tenant:
    if (worker.address, terms.attempt) not in _tenants:
        for other in list(_tenants.values()):
            if other.terms.run == terms.run and other.terms.attempt != terms.attempt:
                other.evict()  # Its process was killed, and this one needs the memory now.
    tenant = _tenants.get((worker.address, terms.attempt)) or _Tenant(terms, worker)
    tenant.hear(terms)
    return tenant
