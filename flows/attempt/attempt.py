"""The work of a live attempt: it puts a job together, and takes it through the stages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from shardwise.config.root import Config
from shardwise.errors import ShardwiseError, counted, spell_bytes, spell_estimate, spell_seconds
from shardwise.flows.attempt.budget import RunBudget
from shardwise.flows.attempt.executor import LiveExecutor, Submit
from shardwise.flows.attempt.model_versions import publish_version
from shardwise.flows.attempt.recorder import Recorder
from shardwise.flows.attempt.release import release_model
from shardwise.flows.attempt.sources import LiveSources
from shardwise.flows.attempt.stop_signal import StopSignal
from shardwise.flows.pools.interface import Pool
from shardwise.flows.pools.local import LocalPool
from shardwise.flows.pools.machine import local_capacity
from shardwise.flows.preview.checks import Preview
from shardwise.flows.stages.inputs import describe_inputs, recorded_versions
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.stages.registry import STAGE_FUNCTIONS
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.workspace import Workspace
from shardwise.metadata.lease import Lease
from shardwise.metadata.reports import read_setup
from shardwise.records import STAGES, Finding, Stage

# The estimate of disk errs high, so a run is refused only if it is off by more than this factor.
_DISK_ESTIMATE_SLACK = 1.4


class Turn(NamedTuple):
    """A stage that is ready to run, once it is given a way to submit its units."""

    stage: Stage
    run: Callable[[Submit], None]


class Attempt:
    def __init__(self, config: Config, workspace: Workspace, lease: Lease, helpers: Sequence[int]) -> None:
        """`helpers` are the ids of other processes that count against the memory budget."""
        self.config, self.workspace, self.lease = config, workspace, lease
        self.store = workspace.store(lease.run_id)
        self.recorder, self.stop_signal = Recorder(lease), StopSignal()
        self.pool = self._new_pool(helpers)
        setup = read_setup(lease.database, lease.run_id)
        self.budget = RunBudget(config, lambda: self.pool.capacity, lease, setup.decisions, workspace.artifacts_disk)
        self._fresh_since = setup.fresh_since
        self._executor = LiveExecutor(lease, self.store, self.pool, self.budget, self.recorder, self.stop_signal)
        self._sources = LiveSources(config.folder, workspace, lease, self.recorder, self.stop_signal)
        if self._fresh_since["ingest"] != lease.attempt_id:
            self._sources.versions = recorded_versions(setup.inputs)
        self._job = Job(config, self.store, self._executor, self._sources, self.recorder)

    @property
    def stage(self) -> Stage:
        return self._job.stage

    def prepare(self, preview: Preview, *, is_new_work: bool) -> None:
        """Say, before any unit, what the run will need and cannot promise. Raise if it cannot work."""
        warnings = list(resume_warnings(self.config))
        for finding in warnings:
            self.recorder.log("warning", finding.message)
        self._fail_on(warnings)
        with self.stop_signal.explaining_closed_pool():
            self.pool.open()
        estimate = preview.shape
        if estimate:
            fit = self.budget.expect(estimate)
            self.pool.shrink(fit.workers)
            disk_bytes = self.budget.disk_bytes
            self.recorder.note(f"Expecting {self.budget.describe(fit)}, and {spell_bytes(disk_bytes)} of disk")
            for warning in self.budget.warnings(fit):
                self.recorder.log("warning", warning)
            if is_new_work:
                seconds = self.budget.seconds(estimate, fit, STAGES)
                self.recorder.note(f"It should take {spell_estimate(seconds, estimate.rounds)}")
                if preview.doubt:
                    self.recorder.note(preview.doubt)
                self.budget.require_disk(disk_bytes / _DISK_ESTIMATE_SLACK)
        self.pool.warm(estimate.shards if estimate else 1)

    def turns(self, stages: Sequence[Stage]) -> Iterator[Turn]:
        """Yield each stage once it is known how many machines it can count on. From then on, a failure is its own."""
        for stage in stages:
            self._job.stage = stage
            with self.stop_signal.explaining_closed_pool():
                self.pool.machines()
            yield Turn(stage, partial(self._run_stage, stage))

    def measure_memory(self) -> int:
        used_bytes = self.pool.measure()
        self.budget.peak_bytes = max(self.budget.peak_bytes, used_bytes)
        return used_bytes

    def stop(self, cause: BaseException | None = None) -> None:
        """Make every part of the attempt end soon. Safe from any thread."""
        self.stop_signal.set(cause)
        self.pool.close()

    def _run_stage(self, stage: Stage, submit: Submit) -> None:
        self._begin(stage, submit)
        with self.stop_signal.explaining_closed_pool():
            output = self._job.perform(stage, STAGE_FUNCTIONS[stage])
        self._fail_on(self._job.findings[stage])
        if isinstance(output, TrainOutput):
            self._publish(output)
        figures = self.recorder.progress.complete()
        self.lease.complete_stage(stage, output)
        if stage == "shard":
            self._sources.remove_downloads()
        reused = f" ({figures['reused']:,} reused)" if figures["reused"] else ""
        units = counted(figures["done"], "unit")
        self.recorder.log("stage", f"{stage}: done in {spell_seconds(figures['seconds'])}, {units}{reused}")

    def _begin(self, stage: Stage, submit: Submit) -> None:
        self.recorder.progress.begin(stage)
        self._executor.begin_stage(stage, submit, fresh_since=self._fresh_since[stage])
        self._sources.trusts_scans = self._fresh_since[stage] != self.lease.attempt_id
        self.lease.update_stage(stage, state="running")
        if stage == "ingest":
            self.lease.update_run(inputs=describe_inputs(self.config, self._sources.locate))

    def _publish(self, trained: TrainOutput) -> None:
        self.lease.beat()
        version = publish_version(self.workspace, self.lease, self.store, trained, self._fresh_since["train"])
        self.recorder.note(f"The model is version {self.lease.run_id}.{version}")
        if self.config.release:
            with self.stop_signal.explaining_closed_pool():
                release_model(self._job, self.config.release, self.workspace, self.lease)

    def _fail_on(self, findings: Sequence[Finding]) -> None:
        fatal = [finding for finding in findings if finding.code in self.config.validation.fail_on]
        if fatal:
            message = "\n".join(f"{finding.code}: {finding.message}" for finding in fatal)
            hint = f"This stops the run because validate.fail_on lists {fatal[0].code}."
            raise ShardwiseError(message, hint, kind="finding")

    def _new_pool(self, helpers: Sequence[int]) -> Pool:
        if self.config.resources.dask:
            from shardwise.flows.pools.dask.pool import DaskPool

            return DaskPool(self.config, self.store, self.lease.run_id, partial(self.recorder.log, "worker"))
        capacity, has_hook = local_capacity(self.config.resources), bool(self.config.transform.python)
        return LocalPool(capacity, self.store.scratch_file, run_user_code=has_hook, helpers=helpers)
