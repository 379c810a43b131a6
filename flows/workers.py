"""A pool of worker processes, whose deaths are seen from outside and cost one unit each.

`multiprocessing` would import the user's script again in each worker, and hides which process ran what.
"""

import os
import signal
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from shardwise.flows.children import end_child, kill_child, last_lines, start_child

_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",  # Or each thread keeps the memory that it frees.
    "GOMP_SPINCOUNT": "5000",  # With the usual 300,000, two runs on the same cores spend their time spinning.
}


@dataclass
class WorkerDied(Exception):
    returncode: int
    output: str
    over_budget: bool
    was_alone: bool

    @property
    def signal_name(self) -> str | None:
        return signal.Signals(-self.returncode).name if -self.returncode in list(signal.Signals) else None


class PoolClosed(Exception):
    pass


class _Worker:
    def __init__(self, output: Path, lean: bool) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = start_child(
                "shardwise.flows.worker", theirs.fileno(), output, _ENVIRONMENT | dict(os.environ), ["lean"] * lean
            )
        self.output = output
        self.over_budget = self.was_alone = False

    def end(self) -> None:
        end_child(self.process)
        self.connection.close()
        self.output.unlink(missing_ok=True)


class Workers:
    def __init__(self, limit: int, scratch_file: Callable[[], Path], *, run_user_code: bool) -> None:
        self.limit = limit
        self._spawn: Callable[[], _Worker] = lambda: _Worker(scratch_file(), lean=not run_user_code)
        self._idle: list[_Worker] = []
        self._busy: list[_Worker] = []
        self._changed = threading.Condition()
        self._closed = False

    @property
    def pids(self) -> list[int]:
        with self._changed:
            return [worker.process.pid for worker in (*self._idle, *self._busy)]

    def warm(self, count: int) -> None:
        with self._changed:
            while not self._closed and len(self._idle) + len(self._busy) < min(count, self.limit):
                self._idle.insert(0, self._spawn())

    def call(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], on_progress: Callable[[Any], None]
    ) -> Any:
        """Run the function in the worker that was used last, which may still hold a booster. Safe from any thread."""
        worker, healthy = self._acquire(), False
        try:
            worker.connection.send((function, arguments))
            while (reply := worker.connection.recv())[0] == "progress":
                on_progress(reply[1])
            healthy = True
        except (EOFError, ConnectionError):
            if self._closed:
                raise PoolClosed from None
            returncode = worker.process.wait()
            raise WorkerDied(returncode, last_lines(worker.output), worker.over_budget, worker.was_alone) from None
        finally:
            self._release(worker, healthy)
        if reply[0] == "error":
            raise reply[1]
        return reply[1]

    def free(self, keep: int = 0) -> None:
        """End idle workers, all but the `keep` that were used last."""
        with self._changed:
            while len(self._idle) > keep:
                self._idle.pop(0).end()

    def shrink(self, limit: int) -> None:
        with self._changed:
            self.limit = max(1, min(self.limit, limit))
            self.free(keep=max(0, self.limit - len(self._busy)))

    def relieve(self, usage: Mapping[int, int]) -> None:
        """Get back under the memory budget: end the idle workers if there are any, else the largest."""
        with self._changed:
            if self._idle and self._busy:
                self.free()
            elif self._busy and not any(worker.over_budget for worker in self._busy):
                largest = max(self._busy, key=lambda worker: usage.get(worker.process.pid, 0))
                largest.over_budget, largest.was_alone = True, len(self._busy) == 1
                kill_child(largest.process)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.free()
            for worker in self._busy:
                kill_child(worker.process)
            self._changed.notify_all()

    def _acquire(self) -> _Worker:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or len(self._busy) < self.limit)
            if self._closed:
                raise PoolClosed
            self._busy.append(self._idle.pop() if self._idle else self._spawn())
            return self._busy[-1]

    def _release(self, worker: _Worker, healthy: bool) -> None:
        with self._changed:
            self._busy.remove(worker)
            if healthy and not worker.over_budget and not self._closed and len(self._idle + self._busy) < self.limit:
                self._idle.append(worker)
            else:
                worker.end()
            self._changed.notify_all()
