"""The executor of a live attempt: the one place that runs units in workers and checkpoints them."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from copy import copy
from functools import partial
from itertools import groupby, islice
from typing import Any

from shardwise.artifacts import Store
from shardwise.components.estimate import Fit, Shape
from shardwise.components.memory import trim_heaps
from shardwise.components.sources.retry import Retries
from shardwise.errors import counted, listing
from shardwise.flows.attempt.budget import RunBudget
from shardwise.flows.attempt.diagnosis import worker_death
from shardwise.flows.attempt.recorder import Recorder
from shardwise.flows.attempt.stop_signal import StopSignal
from shardwise.flows.pools.interface import Arguments, LendingPool, Machine, Pool, WorkerDied
from shardwise.flows.pools.lane import Lane
from shardwise.flows.units.executor import Executor, Outcome
from shardwise.flows.units.reuse import reusable
from shardwise.flows.units.unit import Result, Unit
from shardwise.metadata.checkpoints import Found, find_checkpoint, find_checkpoints
from shardwise.metadata.lease import FinishedUnit, Lease
from shardwise.records import Stage

_TRIES = 3
_TINY_UNITS_A_TASK = 64

Submit = Callable[[str, Callable[[], Any]], Callable[[], Any]]
"""Start a named piece of work in the background, and return a function that waits for its result."""


class LiveExecutor(Executor):
    def __init__(
        self, lease: Lease, store: Store, pool: Pool, budget: RunBudget, recorder: Recorder, stop: StopSignal
    ) -> None:
        self.is_distributed = pool.is_distributed
        self._lease, self._store, self._pool, self._budget = lease, store, pool, budget
        self._recorder, self._progress, self._stop = recorder, recorder.progress, stop
        self._need, self._side_by_side = "", 1

    def begin_stage(self, stage: Stage, submit: Submit, *, fresh_since: int) -> None:
        """Checkpoints from attempts before `fresh_since` will not count."""
        self._stage, self._submit, self._fresh_since = stage, submit, fresh_since
        self._promised: dict[str, Found] = {}

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        if isinstance(units, Sized):
            self._progress.expect(len(units))
        waiting: deque[Callable[[], list[Result]]] = deque()
        for batch in _batches(units):
            self.raise_if_stopped()
            if not isinstance(units, Sized):
                self._progress.expect(len(batch))
            waiting.append(self._start(batch))
            while len(waiting) > 2 * self._pool.width:
                wait_for_oldest = waiting.popleft()
                yield from wait_for_oldest()
        for wait_for_results in waiting:
            yield from wait_for_results()

    def is_done(self, unit: Unit[Any]) -> bool:
        """A yes is final: the stage relies on it, and an artifact that goes afterwards is found when it is read."""
        found = find_checkpoint(self._lease.database, unit.fingerprint)
        if found and reusable(found, self._store, self._fresh_since):
            self._promised[unit.fingerprint] = found
            return True
        return False

    def machines(self) -> Sequence[Machine]:
        return self._pool.machines()

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        return self._pool.call_each(function, arguments)

    def fit(self, shape: Shape) -> Fit:
        fit = self._budget.decide(shape)
        self._pool.shrink(fit.workers)
        self._pool.warm(fit.side_by_side)
        self._side_by_side = fit.side_by_side
        need = f"Training needs {self._budget.describe(fit)}"
        if need != self._need:
            self._need = need
            self._recorder.note(need)
            for warning in self._budget.warnings(fit):
                self._recorder.log("warning", warning)
        return fit

    def side_by_side(self, tasks: Sequence[Callable[[Executor], Outcome]], lanes: int) -> list[Outcome]:
        """The first failure ends the other tasks at their next step."""
        assert isinstance(self._pool, LendingPool), "A lane has no lanes of its own."
        lanes = min(lanes, len(tasks), self._pool.most_lent)
        if lanes <= 1:
            return super().side_by_side(tasks, lanes)
        by_task = [Lane(self._pool, lanes) for _ in tasks]
        with ThreadPoolExecutor(lanes) as threads:
            calls = [partial(self._do_in_lane, task, lane) for task, lane in zip(tasks, by_task, strict=True)]
            futures = [threads.submit(partial(copy_context().run, call)) for call in calls]
            try:
                for future in as_completed(futures):
                    future.result()
            finally:
                for future, lane in zip(futures, by_task, strict=True):
                    future.cancel()
                    lane.close()
        return [future.result() for future in futures]

    def prepare_large_unit(self, disk_bytes: float = 0) -> None:
        self._budget.require_disk(disk_bytes)
        self._pool.release_memory(needed=self._side_by_side)
        trim_heaps()

    def renew_workers(self) -> None:
        self._pool.release_memory(needed=0)
        trim_heaps()

    def raise_if_stopped(self) -> None:
        self._stop.raise_if_set()

    def _do_in_lane(self, task: Callable[[Executor], Outcome], lane: Lane[Any]) -> Outcome:
        def submit_and_wait(name: str, work: Callable[[], Any]) -> Callable[[], Any]:
            results = self._submit(name, work)()
            return lambda: results

        executor = copy(self)
        executor._pool, executor._submit = lane, submit_and_wait
        try:
            return task(executor)
        finally:
            lane.give_back_worker()

    def _start(self, batch: Sequence[Unit[Result]]) -> Callable[[], list[Result]]:
        """Return a function that waits for the units' results. Those that must run share one task."""
        found = find_checkpoints(self._lease.database, [unit.fingerprint for unit in batch])
        reused: dict[int, Result] = {}
        for place, unit in enumerate(batch):
            promised = self._promised.pop(unit.fingerprint, None)
            checkpoint = promised or found.get(unit.fingerprint)
            if checkpoint and (promised or reusable(checkpoint, self._store, self._fresh_since)):
                self._progress.unit_found(unit, from_earlier_attempt=checkpoint.attempt_id != self._lease.attempt_id)
                reused[place] = unit.decode(checkpoint.result)
            elif checkpoint and checkpoint.attempt_id >= self._fresh_since:
                self._lease.log("repair", f"Rebuilding {self._stage} ({unit.name}): its artifact is missing or damaged")
        pending = [unit for place, unit in enumerate(batch) if place not in reused]

        def results() -> list[Result]:
            fresh = iter(self._execute(pending, found))
            return [reused[place] if place in reused else next(fresh) for place in range(len(batch))]

        return self._submit(listing((unit.name for unit in pending), 1), results) if pending else results

    def _execute(self, units: Sequence[Unit[Result]], found: Mapping[str, Found]) -> list[Result]:
        """They are checkpointed together: all of them, or those before one that fails. What was `found` is stale."""
        results: list[Result] = []
        finished: list[FinishedUnit] = []
        try:
            for unit in units:
                started = time.monotonic()
                results.append(self._perform(unit))
                if unit.is_checkpointed:
                    finished.append(_finished(unit, results[-1], time.monotonic() - started, found))
        finally:
            standing = self._lease.checkpoint(self._stage, finished) if finished else {}
            for unit in units[: len(results)]:
                self._progress.unit_ran(unit)
        return [
            unit.decode(standing[unit.fingerprint]) if unit.is_checkpointed else result
            for unit, result in zip(units, results, strict=True)
        ]

    def _perform(self, unit: Unit[Result]) -> Result:
        try:
            return self._call_through_outages(unit)
        except Exception as error:
            error.unit = unit.name  # type: ignore[attr-defined]
            raise
        finally:
            if unit.scratch:
                unit.scratch.unlink(missing_ok=True)

    def _call_through_outages(self, unit: Unit[Result]) -> Result:
        if unit.retry is None:
            return self._call_through_deaths(unit)
        retries = Retries(unit.retry, partial(self._recorder.log, "retry"), self._stop.sleep)
        return retries.call(unit.name, partial(self._call_through_deaths, unit))

    def _call_through_deaths(self, unit: Unit[Result]) -> Result:
        tries = 0
        while True:
            tries += 1
            limit = self._pool.limit  # Many units may die of one cause, which is to halve it only once.
            try:
                with self._stop.explaining_closed_pool():
                    return self._call(unit, is_last_try=tries == _TRIES)
            except WorkerDied as death:
                error = worker_death(death, self._stage, unit.name, tries, self._budget.peak_bytes, self._budget.bytes)
                if tries >= _TRIES or death.was_alone:
                    raise error from None
                # Ours for the budget, or the system's for its own memory, which may also take a whole Dask worker.
                if death.signal_name == "SIGKILL" or (death.returncode is None and tries > 1):
                    self._pool.shrink(limit // 2)
                self._lease.log("worker", f"{error.message} Trying again{self._describe_limit()}")

    def _call(self, unit: Unit[Result], *, is_last_try: bool) -> Result:
        arguments = {"store": self._store, **unit.arguments, **unit.context}
        if unit.leads_workers:
            return unit.function(**arguments)
        result: Result = self._pool.call(unit.function, arguments, isolated=is_last_try)
        return result

    def _describe_limit(self) -> str:
        limit, capacity = self._pool.limit, self._pool.capacity
        if not capacity.dask_workers:
            return f", with {counted(limit, 'worker')}"
        return f", with {counted(limit, 'unit')} at a time on each" if limit < capacity.processes else ""


def _finished(unit: Unit[Result], result: Result, seconds: float, found: Mapping[str, Found]) -> FinishedUnit:
    stale = found[unit.fingerprint].result if unit.fingerprint in found else None
    return FinishedUnit(unit.name, unit.fingerprint, unit.function.__name__, result, seconds, stale)


def _batches(units: Iterable[Unit[Result]]) -> Iterator[list[Unit[Result]]]:
    """Yield each unit by itself, but tiny neighbours together."""
    for is_tiny, neighbours in groupby(units, key=lambda unit: unit.is_tiny):
        while batch := list(islice(neighbours, _TINY_UNITS_A_TASK if is_tiny else 1)):
            yield batch
