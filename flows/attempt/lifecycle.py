"""See one attempt through: watch over it while it runs, and record how it ended."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from shardwise.config.root import Config
from shardwise.errors import ShardwiseError
from shardwise.flows.attempt.attempt import Attempt
from shardwise.flows.attempt.diagnosis import describe_failure
from shardwise.flows.attempt.head_start import head_start
from shardwise.flows.attempt.prefect_server import NO_TELEMETRY, PrivateServer
from shardwise.flows.attempt.stop_signal import Stopped
from shardwise.flows.preview.checks import Preview
from shardwise.flows.workspace import Workspace
from shardwise.metadata.lease import Lease, LeaseLost
from shardwise.records import STAGES, Stage
from shardwise.reporting import Failure, State

_MEASURE_SECONDS = 0.1
# While LightGBM has every core, all of its threads wait for each tick. So a long attempt ticks more seldom.
_FIRST_TICK_SECONDS, _LAST_TICK_SECONDS = 0.5, 2
# Kept on disk while the attempt runs, so that on a full disk there is room to record the failure.
_RESERVE_BYTES = 1_000_000

Watcher = Callable[[int], None]
"""Called at least every two seconds with the run's number, from another thread."""


def run_attempt(
    config: Config,
    workspace: Workspace,
    lease: Lease,
    server: PrivateServer | None,
    stages: Sequence[Stage],
    preview: Preview,
    *,
    is_new_work: bool,
    watcher: Watcher | None,
) -> None:
    """Run the stages and release the lease. After Ctrl-C, raise KeyboardInterrupt once that is done."""
    attempt = Attempt(config, workspace, lease, [server.process.pid] if server else [])
    shutil.rmtree(attempt.store.scratch, ignore_errors=True)
    state: State = "completed" if stages[-1] == STAGES[-1] else "paused"
    failure: Failure | None = None
    with _catching_signals() as signals:
        try:
            with _monitoring(attempt, signals, watcher):
                attempt.store.scratch_file().write_bytes(bytes(_RESERVE_BYTES))
                attempt.prepare(preview, is_new_work=is_new_work)
                _run_flows(attempt, stages, server)
        except LeaseLost:
            raise
        except BaseException as error:
            if signals or isinstance(error, Stopped | KeyboardInterrupt):
                state = "cancelled"
            else:
                state, failure = (
                    "failed",
                    describe_failure(error, attempt.stage, workspace.root, attempt.budget.disk_bytes),
                )
        shutil.rmtree(attempt.store.scratch, ignore_errors=True)
        _record_end(attempt, state, failure)
    if signals and state == "cancelled":
        raise KeyboardInterrupt


def _run_flows(attempt: Attempt, stages: Sequence[Stage], server: PrivateServer | None) -> None:
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
    turns = attempt.turns(stages)
    # A user's own server is to see all of the work, with its times and its log.
    with head_start(attempt, turns) if server else nullcontext(turns) as in_order:
        from shardwise.flows.attempt.prefect_flows import run_pipeline

        run_pipeline(attempt, stages, in_order, server)


def _record_end(attempt: Attempt, state: State, failure: Failure | None) -> None:
    try:
        attempt.recorder.flush()
        if failure:
            attempt.lease.update_stage(attempt.stage, state="failed")
            paragraphs = [f"{attempt.stage} failed: {failure.message}", failure.hint, failure.details]
            attempt.lease.log("error", "\n".join(filter(None, paragraphs)))
        attempt.lease.log("end", f"Run {attempt.lease.run_id} {state}")
        attempt.lease.release(state, failure)
    except ShardwiseError as error:
        if failure is None or isinstance(error, LeaseLost):
            raise
        raise ShardwiseError(failure.message, failure.hint, kind=failure.kind) from None


@contextmanager
def _monitoring(attempt: Attempt, signals: list[int], watcher: Watcher | None) -> Iterator[None]:
    """Keep the lease, write progress, obey cancels and hold the memory budget, each without waiting for the others."""
    done, started = threading.Event(), time.monotonic()
    peak, recorded_at = 0, float("-inf")

    def measure() -> None:
        nonlocal peak
        peak = max(peak, attempt.measure_memory())
        if signals:
            attempt.stop()

    def tick() -> None:
        nonlocal peak, recorded_at
        if attempt.lease.beat():
            attempt.stop()
        attempt.recorder.flush()
        now = time.monotonic()
        # A week-long run keeps a reading every half minute; a short one, every second.
        interval = min(30, max(1, (now - started) / 200))
        if peak and now - recorded_at >= interval:
            attempt.lease.record_memory(peak, attempt.budget.bytes)
            peak, recorded_at = 0, now
        if watcher:
            watcher(attempt.lease.run_id)

    def tick_seconds() -> float:
        return min(_LAST_TICK_SECONDS, max(_FIRST_TICK_SECONDS, (time.monotonic() - started) / 20))

    def repeat(step: Callable[[], None], seconds: Callable[[], float]) -> None:
        try:
            while True:
                step()
                if done.wait(seconds()):
                    return
        except Exception as error:
            attempt.stop(error)

    threads = [
        threading.Thread(target=repeat, args=(measure, lambda: _MEASURE_SECONDS)),
        threading.Thread(target=repeat, args=(tick, tick_seconds)),
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        attempt.stop()
        done.set()
        for thread in threads:
            thread.join()


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and its kin, so that the attempt can end in order. Under `nohup`, a hang-up stays ignored."""
    received: list[int] = []
    before = {}
    with suppress(ValueError):  # Only the main thread may catch signals.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                before[number] = signal.signal(number, lambda caught, _: received.append(caught))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
