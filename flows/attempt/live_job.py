"""The job of a real attempt: it runs units in workers, and records all that happens."""

import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from shardwise.artifacts import Artifact
from shardwise.components.bad_rows import BadRows
from shardwise.components.estimate import Fit, Shape
from shardwise.components.predict.folder import write_folder
from shardwise.components.sources.download import download_name
from shardwise.components.sources.files import Source, locate
from shardwise.components.sources.remote import Remote
from shardwise.components.train.history import Curve, History
from shardwise.config.root import Config
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError, counted, spell_bytes, spell_seconds
from shardwise.fingerprints import fingerprint
from shardwise.flows.attempt.budget import Budget, require_disk
from shardwise.flows.attempt.trial_progress import Rounds
from shardwise.flows.attempt.unit_runner import StageRunner, Submit
from shardwise.flows.pools.interface import Arguments, Machine, Pool, PoolClosed
from shardwise.flows.pools.local import Workers
from shardwise.flows.pools.machine import local_capacity
from shardwise.flows.stages.inputs import describe_inputs
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import Trained
from shardwise.flows.stages.registry import PLANS
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.units.unit import Result, Unit
from shardwise.flows.workspace import Workspace
from shardwise.metadata.checkpoints import find_scan
from shardwise.metadata.lease import Lease
from shardwise.metadata.reports import read_setup
from shardwise.records import Finding, Stage

_Value = TypeVar("_Value")


class Stopped(Exception):
    """The attempt was cancelled or interrupted."""


class LiveJob(Job):
    def __init__(self, config: Config, workspace: Workspace, lease: Lease, helpers: Sequence[int]) -> None:
        """`helpers` are the ids of other processes that count against the memory budget."""
        super().__init__(config, workspace.store(lease.run_id))
        self.workspace, self.lease, self.pool = workspace, lease, self._new_pool(lease.run_id, helpers)
        self.budget = Budget(config, lambda: self.pool.capacity)
        self.runner: StageRunner | None = None
        self.forward: Callable[[str], None] = lambda message: None
        """Also gets each line of the log."""
        self._setup = read_setup(lease.database, lease.run_id)
        self._stop = threading.Event()
        self._stop_cause: BaseException = Stopped()
        self._sources: dict[tuple[str, ...], list[Source]] = {}
        self._fetched: dict[Source, Path] = {}
        self._rounds: Rounds | None = None
        self._need = ""

    def prepare(self, estimate: Shape | None, *, is_new_work: bool) -> None:
        """Say, before any unit, what the run will need and cannot promise. Raise if it cannot work."""
        self.findings["train"] = list(resume_warnings(self.config))
        for finding in self.findings["train"]:
            self.log("warning", finding.message)
        self._stop_on_findings("train")
        with self._stopping():
            self.pool.open()
        if estimate:
            fit = self.budget.fit(estimate)
            self.pool.shrink(fit.workers)
            self.note(f"Expecting {self.budget.describe(fit)}, and {spell_bytes(self.budget.disk_bytes or 0)} of disk")
            if is_new_work:
                require_disk(self.workspace.artifacts_disk, (self.budget.disk_bytes or 0) / 1.4)  # It errs high.
        self.pool.warm(estimate.shards if estimate else 1)

    def take_stock(self) -> None:
        """Learn how many machines the next stage can count on."""
        with self._stopping():
            self.pool.machines()

    def run_stage(self, stage: Stage, submit: Submit) -> None:
        fresh_since = self._setup.fresh_since[stage]
        self.stage, self._rounds = stage, None
        self.runner = StageRunner(
            stage,
            self.lease,
            self.store,
            self.pool,
            self.budget,
            fresh_since=fresh_since,
            submit=submit,
            check=self.check,
        )
        self.lease.update_stage(stage, state="running")
        if stage == "ingest":
            self.lease.update_run(inputs=describe_inputs(self.config, self.locate))
        with self._stopping():
            output = self.perform(stage, PLANS[stage])
        self._stop_on_findings(stage)
        if isinstance(output, Trained):
            splits = output.evaluation.splits.items()
            self.lease.record_metrics((s, n, v, m.baseline[n]) for s, m in splits for n, v in m.metrics.items())
        runner, self.runner = self.runner, None
        runner.flush(complete=True)
        self.lease.complete_stage(stage, output)
        if stage == "shard":
            shutil.rmtree(self.workspace.downloads(self.lease.run_id), ignore_errors=True)
            self._fetched.clear()
        progress = runner.tracker.snapshot()
        units = counted(progress["done"], "unit") + (f" ({progress['reused']:,} reused)" if progress["reused"] else "")
        self.log("stage", f"{stage}: done in {spell_seconds(progress['seconds'])}, {units}")

    def flush(self) -> None:
        """Write the progress."""
        for part in (self._rounds, self.runner):
            if part:
                part.flush()

    def measure(self) -> int:
        used_bytes = self.pool.measure()
        self.budget.peak_bytes = max(self.budget.peak_bytes, used_bytes)
        return used_bytes

    def stop(self, cause: BaseException | None = None) -> None:
        """Make every part of the attempt end soon. Safe from any thread."""
        if not self._stop.is_set():
            self._stop_cause = cause or Stopped()
            self._stop.set()
        self.pool.close()

    def check(self) -> None:
        if self._stop.is_set():
            raise self._stop_cause

    def log(self, kind: str, message: str) -> None:
        self.lease.log(kind, message)
        self.forward(message)

    def note(self, message: str) -> None:
        self.log("note", message)

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        assert self.runner
        return self.runner.run(units)

    def machines(self) -> Sequence[Machine]:
        return self.pool.machines()

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        return self.pool.call_each(function, arguments)

    def is_done(self, unit: Unit[Any]) -> bool:
        assert self.runner
        return self.runner.is_done(unit)

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        if settings.files not in self._sources:
            found = self._interruptibly(lambda: locate(settings.files, self.config.folder, self._remote(settings)))
            self._sources[settings.files] = found
        return self._sources[settings.files]

    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        if source.is_remote and source not in self._fetched:
            self.note(f"Fetching {source.name}" + (f" ({spell_bytes(source.size)})" if source.size else ""))
            folder = self.workspace.downloads(self.lease.run_id)
            self.workspace.adopt_download(download_name(source), self.lease.run_id)
            self._fetched[source] = self._interruptibly(lambda: self._remote(settings).download(source, folder))
        return self._fetched.get(source) or Path(source.address)

    def recall_scan(self, key: str) -> str | None:
        return (
            find_scan(self.lease.database, key)
            if self._setup.fresh_since[self.stage] != self.lease.attempt_id
            else None
        )

    def remember_scan(self, key: str, content: str) -> None:
        self.lease.remember_scan(key, content)

    def fit(self, shape: Shape) -> Fit:
        layout = [shape.params.get(name) for name in ("force_col_wise", "force_row_wise")]
        key, memory = (
            fingerprint(shape.train_rows, shape.bins, layout, self.config.train.sample),
            self.config.resources.memory,
        )
        earlier = self._setup.decisions.get(key)
        fit = (
            self.budget.fit(shape, Fit(**earlier["fit"]), binding=earlier["memory"] == memory)
            if earlier
            else self.budget.fit(shape)
        )
        self._setup.decisions[key] = {"fit": fit._asdict(), "memory": memory}
        self.lease.update_run(decisions=self._setup.decisions)
        self.pool.shrink(fit.workers)
        if (need := f"Training needs {self.budget.describe(fit)}") != self._need:
            self._need = need
            self.note(need)
        return fit

    def make_room(self, disk_bytes: float) -> None:
        require_disk(self.workspace.artifacts_disk, disk_bytes)
        self.pool.free()

    def publish_model(self, files: Mapping[str, Artifact]) -> None:
        folder = self.workspace.model_folder(self.lease.run_id, self.lease.attempt_id)
        self.lease.beat()
        write_folder(self.store, folder, files)
        self.lease.update_run(model=str(folder.relative_to(self.workspace.root)))

    def find(self, findings: Iterable[Finding]) -> None:
        super().find(findings)
        self.lease.record_findings(self.stage, self.findings[self.stage])

    def count(self, **rows: int) -> None:
        super().count(**rows)
        self.lease.update_run(rows=self.rows.model_dump())

    def set_aside(self, batches: Sequence[BadRows]) -> None:
        self.lease.update_stage(self.stage, bad_rows=[batch.model_dump() for batch in batches])

    def boosting(self, curve: Curve) -> None:
        assert self._rounds
        self._rounds.grown(curve)

    def boosted(
        self, history: History, share_a_round: float, *, resumed_from: int, best_round: int | None = None
    ) -> None:
        assert self.runner
        rows = self.rows.train - self.rows.sampled_out
        self._rounds = self._rounds or Rounds(self.lease, self.runner.tracker, share_a_round, rows)
        self._rounds.checkpointed(history, resumed_from=resumed_from, best_round=best_round)

    def _new_pool(self, run_id: int, helpers: Sequence[int]) -> Pool:
        if self.is_distributed:
            from shardwise.flows.pools.dask.pool import DaskPool

            return DaskPool(self.config, self.store, run_id, lambda message: self.log("worker", message))
        capacity, has_hook = local_capacity(self.config.resources), bool(self.config.transform.python)
        return Workers(capacity, self.store.scratch_file, run_user_code=has_hook, helpers=helpers)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """A pool is closed under its caller only because the attempt has been stopped. Raise the reason."""
        try:
            yield
        except PoolClosed:
            self.check()
            raise

    def _stop_on_findings(self, stage: Stage) -> None:
        if fatal := [finding for finding in self.findings[stage] if finding.code in self.config.validation.fail_on]:
            message = "\n".join(f"{finding.code}: {finding.message}" for finding in fatal)
            hint = f"This stops the run because validate.fail_on lists {fatal[0].code}."
            raise ShardwiseError(message, hint, kind="finding")

    def _remote(self, settings: IngestConfig) -> Remote:
        def pause(seconds: float) -> None:
            self._stop.wait(seconds)
            self.check()

        return Remote(settings, on_retry=lambda message: self.log("retry", message), pause=pause)

    def _interruptibly(self, work: Callable[[], _Value]) -> _Value:
        """Wait for work that may hang on a silent socket, and walk away from it if the attempt is stopped."""
        future: Future[_Value] = Future()

        def call() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        while not wait([future], timeout=0.2).done:
            self.check()
        return future.result()
