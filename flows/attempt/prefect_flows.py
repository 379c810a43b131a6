"""The Prefect side of an attempt: a flow for the pipeline, a subflow a stage, a task a unit."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.states import Cancelled
from prefect.task_runners import ThreadPoolTaskRunner

from shardwise.artifacts import DamagedArtifact
from shardwise.errors import ShardwiseError
from shardwise.flows.attempt.attempt import Attempt, Turn
from shardwise.flows.attempt.prefect_client import connected
from shardwise.flows.attempt.prefect_server import PrivateServer
from shardwise.flows.attempt.stop_signal import Stopped
from shardwise.records import Stage

_REPAIRS = 3
_REBUILT = "It was rebuilt each time. Check the disk, and what else writes to the workspace."
_INTACT = "It is whole as seen from here. Check that worker's disk, and its mount of the artifacts."


class _Opaque:
    """Prefect walks and hashes the collections and models that tasks take and return. It leaves this alone."""

    def __init__(self, value: Any) -> None:
        self.value = value


def run_pipeline(
    attempt: Attempt, stages: Sequence[Stage], turns: Iterator[Turn], server: PrivateServer | None
) -> None:
    """`turns` are those of the first way through the stages."""
    pipeline = partial(_run_stages, attempt, stages, turns)
    context = FlowRunContext.get()
    if context and context.flow and context.flow.name == "shardwise":
        pipeline()
    elif context:
        _as_flow("shardwise", attempt, pipeline)
    else:
        with connected(attempt, server), _quiet_console():
            _as_flow("shardwise", attempt, pipeline)


def _run_stages(attempt: Attempt, stages: Sequence[Stage], turns: Iterator[Turn]) -> None:
    """When an artifact turns out damaged, drop it and start over: every unit but its own is then reused."""
    repairs: Counter[str] = Counter()
    while True:
        try:
            for stage, run in turns:
                _as_flow(f"shardwise-{stage}", attempt, partial(run, _submit))
            return
        except DamagedArtifact as damage:
            repairs[damage.artifact.name] += 1
            is_intact = attempt.store.is_intact(damage.artifact)
            if repairs[damage.artifact.name] > _REPAIRS:
                raise ShardwiseError(damage.message, _INTACT if is_intact else _REBUILT, kind=damage.kind) from None
            if is_intact:
                attempt.recorder.log("repair", f"{damage.message} It is whole as seen from here, and is kept.")
            else:
                attempt.recorder.log("repair", damage.message)
                attempt.store.discard(damage.artifact)
            turns = attempt.turns(stages)


def _as_flow(name: str, attempt: Attempt, work: Callable[[], None]) -> None:
    def body() -> Any:
        outer, attempt.recorder.forward = attempt.recorder.forward, _run_logger()
        try:
            return work()
        except Stopped:
            return Cancelled(message="The run was cancelled.")
        except DamagedArtifact:
            raise
        except BaseException:
            attempt.stop()  # Prefect waits for running tasks. It also takes SIGTERM from us, and raises it here.
            raise
        finally:
            attempt.recorder.forward = outer

    run_name = f"{attempt.config.name} #{attempt.lease.run_id} {name.partition('-')[2]}".strip()
    run_name = run_name.replace("{", "{{").replace("}", "}}")  # Prefect takes it for a template.
    runner: Any = ThreadPoolTaskRunner(max_workers=attempt.pool.width + 1)
    # No result is stored. Without a place for them, Prefect would ask its server for one.
    results: dict[str, Any] = {"persist_result": False, "result_storage": attempt.store.scratch}
    as_flow = flow(name=name, flow_run_name=run_name, task_runner=runner, retries=0, **results)
    state = as_flow(body)(return_state=True)
    if state.is_cancelled():
        raise Stopped
    # Left to itself, this returns a coroutine wherever an event loop runs, as in a notebook, and the error is lost.
    state.result(_sync=True)


def _run_logger() -> Callable[[str], None]:
    """Another thread would log with the user's own settings, for which Prefect may start a server."""
    logger, context = get_run_logger(), copy_context()
    return lambda message: context.copy().run(logger.info, message)


@task(name="unit", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False, retries=0)
def _unit_task(name: str, work: _Opaque) -> Any:
    try:
        return _Opaque(work.value())
    except Stopped:
        return Cancelled(message="The run was cancelled.")


def _submit(name: str, work: Callable[[], Any]) -> Callable[[], Any]:
    future = _unit_task.submit(name, _Opaque(work))

    def result() -> Any:
        future.wait()
        if future.state.is_cancelled():
            raise Stopped
        return future.result().value

    return result


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Failures are reported once, in our own words. Prefect's server still gets its logs."""
    loggers = [logging.getLogger(name) for name in ("", "prefect")]
    handlers = [h for logger in loggers for h in logger.handlers if isinstance(h, PrefectConsoleHandler)]

    def is_not_prefects(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    for handler in handlers:
        handler.addFilter(is_not_prefects)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_not_prefects)
