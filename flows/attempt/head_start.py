"""Begin the stages while Prefect starts, which takes seconds. Their flows then catch up."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

from shardwise.artifacts import DamagedArtifact
from shardwise.flows.attempt.attempt import Attempt, Turn
from shardwise.flows.attempt.executor import Submit
from shardwise.flows.attempt.stop_signal import Stopped


@contextmanager
def head_start(attempt: Attempt, turns: Iterator[Turn]) -> Iterator[Iterator[Turn]]:
    """Take turns in another thread until the flows catch up. Yield all the turns, for the flows to take.

    If the flows fail before that, and the work has already ended, the work's own outcome stands.
    """
    leader = _Leader(attempt, turns)
    with ThreadPoolExecutor(1) as thread:
        leading = thread.submit(leader.lead)

        def follow() -> Iterator[Turn]:
            yield from iter(leader.begun.get, None)
            leading.result()  # From here on, the remaining turns are this thread's.
            yield from turns

        try:
            yield follow()
        except BaseException:
            attempt.stop()
            thread.shutdown()
            if leader.failure:
                raise leader.failure from leader.failure.__cause__
            if not leader.has_completed_all:
                raise


class _Leader:
    def __init__(self, attempt: Attempt, turns: Iterator[Turn]) -> None:
        self._attempt, self._turns = attempt, turns
        self.begun: SimpleQueue[Turn | None] = SimpleQueue()
        """The turns that it has taken, and then None."""
        self.failure: BaseException | None = None
        self.has_completed_all = False

    def lead(self) -> None:
        try:
            self.has_completed_all = all(self._stays_ahead(turn) for turn in self._turns)
        finally:
            self.begun.put(None)

    def _stays_ahead(self, turn: Turn) -> bool:
        """Run the stage, and tell whether it completed before its flow came."""
        with ThreadPoolExecutor(self._attempt.pool.width + 1) as threads:
            stage = _EarlyStage(threads)
            self.begun.put(Turn(turn.stage, stage.join))
            try:
                turn.run(stage.submit)
            except BaseException as error:
                if not isinstance(error, DamagedArtifact | Stopped):
                    self.failure = error
                    self._attempt.stop()  # Or its other units would go on, in their workers or waiting to try again.
                stage.end.set_exception(error)
                return False
        stage.end.set_result(None)
        return not stage.has_flow


class _EarlyStage:
    """A stage that runs before its flow does."""

    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self.end: Future[None] = Future()
        self._threads, self._lock = threads, threading.Lock()
        self._units: list[tuple[str, Future[Any]]] = []
        self._flow: tuple[Context, Submit] | None = None

    @property
    def has_flow(self) -> bool:
        with self._lock:
            return self._flow is not None

    def submit(self, name: str, work: Callable[[], Any]) -> Callable[[], Any]:
        with self._lock:
            if self._flow:
                context, submit_task = self._flow
                return context.run(submit_task, name, work)
            future = self._threads.submit(work)
            self._units.append((name, future))
            return future.result

    def join(self, submit_task: Submit) -> None:
        """In the flow: give each unit that has begun a task that waits for it, and run the others as tasks."""
        with self._lock:
            self._flow = copy_context(), submit_task
            waits = [submit_task(name, future.result) for name, future in self._units]
        for wait in waits:
            with suppress(Exception):  # The stage hears of a unit's failure itself, and may bear it.
                wait()
        self.end.result()
