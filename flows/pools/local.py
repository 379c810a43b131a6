"""A machine's worker processes, whose deaths are seen from outside and cost one unit each.

`multiprocessing` would import the user's script again in each worker, and hides which process ran what.
"""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from shardwise.flows.pools.child_processes import end_child, kill_child, last_lines, start_child
from shardwise.flows.pools.interface import Arguments, Capacity, LendingPool, Machine, PoolClosed, WorkerDied
from shardwise.flows.pools.machine import cores, memory_of

_MAIN = "shardwise.flows.pools.worker_main"
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",  # Or each thread keeps the memory that it frees.
    "MIMALLOC_PURGE_DELAY": "100",  # Arrow would keep what it frees for a second, in which a part piles up 60 MB more.
    # Beside another job, each of a tree's hundreds of waits spins this long in vain. Less slows a run that is alone.
    "GOMP_SPINCOUNT": "1000",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Boosting reads its rows in no order, which huge pages make quicker.
}
# What our process holds beyond this is not ours: it may be a notebook, or a Dask worker with other clients.
_OWN_BYTES = 300_000_000


class Worker:
    def __init__(self, output: Path, lean: bool) -> None:
        self.connection, child_end = Pipe()
        threads = {"OMP_NUM_THREADS": str(cores())}  # In a container, OpenMP would count all of the host's cores.
        environment = _ENVIRONMENT | threads | dict(os.environ)
        arguments = ["lean"] if lean else []
        with child_end:
            self.process = start_child(_MAIN, child_end.fileno(), output, environment, arguments)
        self.output = output
        self.over_budget = self.was_alone = False
        self.is_healthy = True

    def end(self) -> None:
        end_child(self.process)
        self.connection.close()
        self.output.unlink(missing_ok=True)


class LocalPool(LendingPool[Worker]):
    def __init__(
        self, capacity: Capacity, scratch_file: Callable[[], Path], *, run_user_code: bool, helpers: Sequence[int] = ()
    ) -> None:
        """`helpers` are the ids of other processes that count against the budget."""
        self.limit, self._capacity, self._helpers = capacity.processes, capacity, helpers
        self._spawn: Callable[[], Worker] = lambda: Worker(scratch_file(), lean=not run_user_code)
        self._foreign_bytes = max(0, memory_of([os.getpid()])[os.getpid()] - _OWN_BYTES)
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []
        self._changed = threading.Condition()
        self._closed = False

    @property
    def capacity(self) -> Capacity:
        return self._capacity

    @property
    def most_lent(self) -> int:
        return self.limit

    def warm(self, count: int) -> None:
        with self._changed:
            while not self._closed and len(self._idle) + len(self._busy) < min(count, self.limit):
                self._idle.insert(0, self._spawn())

    def call(self, function: Callable[..., Any], arguments: Arguments, *, isolated: bool = False) -> Any:
        worker = self.acquire()
        try:
            return self.call_on(worker, function, arguments)
        finally:
            self.release(worker)

    def call_on(self, worker: Worker, function: Callable[..., Any], arguments: Arguments) -> Any:
        worker.is_healthy = False
        try:
            worker.connection.send((function, arguments))
            succeeded, outcome = worker.connection.recv()
        except (EOFError, ConnectionError):
            if self._closed:
                raise PoolClosed from None
            returncode = worker.process.wait()
            raise WorkerDied(returncode, last_lines(worker.output), worker.over_budget, worker.was_alone) from None
        worker.is_healthy = True
        if not succeeded:
            raise outcome
        return outcome

    def machines(self) -> Sequence[Machine]:
        return [Machine(cores())]

    def machine_of(self, worker: Worker, lent: int) -> Machine:
        return Machine(max(1, cores() // lent))

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        [only] = arguments.values()
        return [self.call(function, only)]

    def measure(self) -> int:
        with self._changed:
            pids = [worker.process.pid for worker in (*self._idle, *self._busy)]
        usage = memory_of([os.getpid(), *self._helpers, *pids])
        used = sum(usage.values()) - self._foreign_bytes
        if used > self._capacity.memory_bytes:
            self._get_under_budget(usage)
        return used

    def shrink(self, limit: int) -> None:
        with self._changed:
            self.limit = max(1, min(self.limit, limit))
            self._end_idle(keep=max(0, self.limit - len(self._busy)))

    def release_memory(self, needed: int = 1) -> None:
        self._end_idle(keep=needed)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._end_idle()
            for worker in self._busy:
                kill_child(worker.process)
            self._changed.notify_all()

    def _get_under_budget(self, usage: Mapping[int, int]) -> None:
        """Get back under the memory budget: end the idle workers if there are any, else the largest."""
        with self._changed:
            if self._idle and self._busy:
                self._end_idle()
            elif self._busy and not any(worker.over_budget for worker in self._busy):
                largest = max(self._busy, key=lambda worker: usage.get(worker.process.pid, 0))
                largest.over_budget, largest.was_alone = True, len(self._busy) == 1
                kill_child(largest.process)

    def _end_idle(self, keep: int = 0) -> None:
        """Those that are kept are the ones that were used last."""
        with self._changed:
            while len(self._idle) > keep:
                self._idle.pop(0).end()

    def acquire(self) -> Worker:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or len(self._busy) < self.limit)
            if self._closed:
                raise PoolClosed
            self._busy.append(self._idle.pop() if self._idle else self._spawn())
            return self._busy[-1]

    def release(self, worker: Worker) -> None:
        with self._changed:
            self._busy.remove(worker)
            is_fit = worker.is_healthy and not worker.over_budget
            if is_fit and not self._closed and len(self._idle + self._busy) < self.limit:
                self._idle.append(worker)
            else:
                worker.end()
            self._changed.notify_all()
