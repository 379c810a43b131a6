"""The one place that runs units and checkpoints them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from shardwise.artifacts import Artifact, Store
from shardwise.errors import counted
from shardwise.flows.attempt.budget import Budget
from shardwise.flows.attempt.diagnosis import worker_death
from shardwise.flows.attempt.stage_progress import Tracker
from shardwise.flows.pools.interface import Pool, PoolClosed, WorkerDied
from shardwise.flows.units.reuse import finished
from shardwise.flows.units.unit import Result, Unit
from shardwise.metadata.checkpoints import Found
from shardwise.metadata.lease import Lease
from shardwise.records import Stage

_TRIES = 3

Submit = Callable[[str, Callable[[], Any]], Callable[[], Any]]
"""Start a named piece of work in the background, and return a function that waits for its result."""


class StageRunner:
    """Runs the units of one stage of one attempt."""

    def __init__(
        self,
        stage: Stage,
        lease: Lease,
        store: Store,
        pool: Pool,
        budget: Budget,
        *,
        fresh_since: int,
        submit: Submit,
        check: Callable[[], None],
    ) -> None:
        self.stage, self.tracker = stage, Tracker()
        self._lease, self._store, self._pool, self._budget = lease, store, pool, budget
        self._fresh_since, self._submit, self._check = fresh_since, submit, check
        self._reused: dict[str, str] = {}
        self._promised: dict[str, Found] = {}
        self._lock = threading.Lock()

    def is_done(self, unit: Unit[Any]) -> bool:
        """A yes is final: the stage relies on it, and an artifact that goes afterwards is found when it is read."""
        found, is_done = finished(self._lease.database, self._store, unit, self._fresh_since)
        if found and is_done:
            self._promised[unit.fingerprint] = found
        return is_done

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        known = isinstance(units, Sized)
        self.tracker.units += len(units) if isinstance(units, Sized) else 0
        waiting: deque[Callable[[], Result]] = deque()
        for unit in units:
            self._check()
            self.tracker.units += not known
            waiting.append(self._start(unit))
            while len(waiting) > 2 * self._pool.width:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def flush(self, *, complete: bool = False) -> None:
        """Write the progress. Reused units are recorded here, in bulk."""
        with self._lock:
            reused, self._reused = self._reused, {}
            if reused:
                self._lease.record_reuse(self.stage, reused)
            self._lease.update_stage(self.stage, progress=self.tracker.snapshot(complete=complete))

    def _start(self, unit: Unit[Result]) -> Callable[[], Result]:
        found, is_done = self._promised.pop(unit.fingerprint, None), True
        if found is None:
            found, is_done = finished(self._lease.database, self._store, unit, self._fresh_since)
        if found is None or not is_done:
            if found and found.attempt_id >= self._fresh_since:
                self._lease.log("repair", f"Rebuilding {self.stage} ({unit.name}): its artifact is missing or damaged")
            return self._submit(unit.name, lambda: self._execute(unit, found))
        with self._lock:
            self._reused[unit.fingerprint] = unit.name
            self.tracker.finish(unit.share, unit.rows, reused=found.attempt_id != self._lease.attempt_id)
        return lambda: unit.decode(found.result)

    def _execute(self, unit: Unit[Result], stale: Found | None) -> Result:
        started = time.monotonic()
        try:
            result = self._call_until_it_lives(unit)
        except Exception as error:
            error.unit = unit.name  # type: ignore[attr-defined]
            raise
        finally:
            if isinstance(unit.scratch, Artifact):
                self._store.discard(unit.scratch)
            elif unit.scratch:
                unit.scratch.unlink(missing_ok=True)
        seconds, function = time.monotonic() - started, unit.function.__name__
        text = self._lease.checkpoint(
            self.stage, unit.name, unit.fingerprint, function, result, seconds, stale.result if stale else None
        )
        with self._lock:
            self.tracker.finish(unit.share, unit.rows, reused=False)
        return unit.decode(text)

    def _call_until_it_lives(self, unit: Unit[Result]) -> Result:
        arguments, tries = {"store": self._store, **unit.arguments, **unit.context}, 0
        while True:
            tries, limit = tries + 1, self._pool.limit  # Many units may die of one cause, which halves it only once.
            try:
                if unit.leads_workers:
                    return unit.function(**arguments)
                result: Result = self._pool.call(unit.function, arguments, apart=tries == _TRIES)
                return result
            except PoolClosed:
                self._check()
                raise
            except WorkerDied as death:
                error = worker_death(death, self.stage, unit.name, tries, self._budget.peak_bytes, self._budget.bytes)
                if tries >= _TRIES or death.was_alone:
                    raise error from None
                # Ours for the budget, or the system's for its own memory, which may also take a whole Dask worker.
                if death.signal_name == "SIGKILL" or (death.returncode is None and tries > 1):
                    self._pool.shrink(limit // 2)
                self._lease.log("worker", f"{error.message} Trying again{self._pace()}")

    def _pace(self) -> str:
        limit, capacity = self._pool.limit, self._pool.capacity
        if not capacity.dask_workers:
            return f", with {counted(limit, 'worker')}"
        return f", with {counted(limit, 'unit')} at a time on each" if limit < capacity.processes else ""
