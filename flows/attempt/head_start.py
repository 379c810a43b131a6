"""Begin the stages while Prefect starts, which takes seconds. Their flows then catch up."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

from shardwise.flows.attempt.attempt import Attempt, Turn
from shardwise.flows.attempt.executor import Submit


@contextmanager
def head_start(attempt: Attempt, turns: Iterator[Turn]) -> Iterator[Iterator[Turn]]:
    """Take turns in another thread until the flows catch up. Yield all the turns, for the flows to take."""
    begun: SimpleQueue[Turn | None] = SimpleQueue()

    def lead() -> None:
        try:
            for stage, run in turns:
                with ThreadPoolExecutor(attempt.pool.width + 1) as threads:
                    early = _EarlyStage(threads)
                    begun.put(Turn(stage, early.join))
                    early.run(run)
                if not early.is_ahead:
                    return
        finally:
            begun.put(None)

    def follow(leader: Future[None]) -> Iterator[Turn]:
        yield from iter(begun.get, None)
        leader.result()
        yield from turns

    with ThreadPoolExecutor(1) as thread:
        try:
            yield follow(thread.submit(lead))
        except BaseException:
            attempt.stop()
            raise


class _EarlyStage:
    """A stage that runs before its flow does."""

    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self._threads, self._lock = threads, threading.Lock()
        self._units: list[tuple[str, Future[Any]]] = []
        self._flow: tuple[Context, Submit] | None = None
        self._end: Future[None] = Future()

    @property
    def is_ahead(self) -> bool:
        """Whether it has completed, and its flow has yet to come."""
        return self._flow is None and self._end.exception() is None

    def run(self, run: Callable[[Submit], None]) -> None:
        try:
            run(self._submit)
        except BaseException as error:
            self._end.set_exception(error)
        else:
            self._end.set_result(None)

    def join(self, submit: Submit) -> None:
        """In the flow: give each unit that has begun a task that waits for it, and run the others as tasks."""
        with self._lock:
            self._flow = copy_context(), submit
            waits = [submit(name, future.result) for name, future in self._units]
        for wait in waits:
            with suppress(Exception):  # The stage hears of a unit's failure itself, and may bear it.
                wait()
        self._end.result()

    def _submit(self, name: str, work: Callable[[], Any]) -> Callable[[], Any]:
        with self._lock:
            if self._flow:
                context, submit = self._flow
                return context.run(submit, name, work)
            future = self._threads.submit(work)
            self._units.append((name, future))
            return future.result
