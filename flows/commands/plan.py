"""`plan`: what a run would do and why, found by going through the stages without running a unit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from shardwise.components.estimate import Fit, Shape
from shardwise.components.sources.files import Source
from shardwise.config.changes import changed_settings, stage_of
from shardwise.config.document import read_document
from shardwise.config.loading import examine
from shardwise.config.root import Config
from shardwise.config.sections.ingest import IngestConfig
from shardwise.config.sections.resources import ResourcesConfig
from shardwise.config.training_plan import TrainingPlan
from shardwise.errors import ShardwiseError, listing
from shardwise.figures import spell_limit
from shardwise.flows.attempt.budget import Budget
from shardwise.flows.commands.run import is_up_to_date, request_for
from shardwise.flows.delivery.outbox import require_libraries
from shardwise.flows.pools.interface import Capacity
from shardwise.flows.pools.machine import free_disk, local_capacity
from shardwise.flows.preview.checks import preview
from shardwise.flows.stages.inputs import Inputs, changed_inputs, current_inputs, locate_now, recorded_versions
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.registry import STAGE_FUNCTIONS
from shardwise.flows.stages.sources import Sources
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.units.executor import InlineExecutor
from shardwise.flows.units.reuse import reusable
from shardwise.flows.units.unit import Result, Unit
from shardwise.flows.workspace import Workspace
from shardwise.metadata.checkpoints import find_checkpoint, find_scans
from shardwise.metadata.claims import latest_run
from shardwise.metadata.reports import Setup, latest_run_of, read_setup
from shardwise.records import STAGES, Record, Stage


class StagePlan(Record):
    name: Stage
    action: Literal["reuse", "run"]
    reason: str


class Plan(Record):
    stages: list[StagePlan]
    rows: int | None = None
    peak_memory_bytes: int | None = None
    memory_budget_bytes: int
    disk_bytes: int | None = None
    free_disk_bytes: int | None
    workers: int | None = None
    dask_workers: int | None = None
    """With Dask, `workers` and the memory are for each of these."""
    sample_fraction: float | None = None
    watched_fraction: float | None = None
    """Of the valid rows, while boosting."""
    seconds: int | None = None
    """For the stages that would run, if none of their work is reused and boosting goes through all `rounds`."""
    rounds: int | None = None
    fits: int | None = None
    """The most that training takes."""
    training: TrainingPlan | None = None
    release: str | None = None
    """What the model must do to be promoted."""
    warnings: list[str]


class _Pending(Exception):
    """There is work to do here, and what follows depends on it."""


class _Checkpoints(InlineExecutor):
    """Gives the results of finished units, and runs none."""

    def __init__(self, workspace: Workspace, config: Config, budget: Budget) -> None:
        super().__init__(workspace.store())
        self.is_distributed = config.resources.dask is not None
        self.fresh_since = 0
        self.shape: Shape | None = None
        """The data's exact shape, if the stages get as far as training."""
        self._workspace, self._budget = workspace, budget

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        for unit in units:
            result = self._result(unit)
            if result is None:
                raise _Pending
            yield unit.decode(result)

    def is_done(self, unit: Unit[Any]) -> bool:
        return self._result(unit) is not None

    def fit(self, shape: Shape) -> Fit:
        self.shape = shape
        fit, _ = _expected_fit(self._budget, shape)
        return fit

    def _result(self, unit: Unit[Any]) -> str | None:
        found = find_checkpoint(self._workspace.database, unit.fingerprint) if self._workspace.exists else None
        return found.result if found and reusable(found, self.store, self.fresh_since) else None


class _RememberedScans(Sources):
    """Lists the sources, and reads none."""

    def __init__(self, workspace: Workspace, config: Config, resumed: Setup | None) -> None:
        self._workspace, self._config = workspace, config
        self._versions = recorded_versions(resumed.inputs) if resumed else {}
        self.run = resumed.run if resumed else None

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        return locate_now(self._config, settings, self._versions)

    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        raise _Pending

    def recall_scans(self, keys: Sequence[str]) -> Mapping[str, str]:
        return find_scans(self._workspace.database, keys) if self._workspace.exists else {}


class _DryRun(NamedTuple):
    finished_stages: int
    shape: Shape | None
    warnings: list[str]


def plan_run(config_path: Path, overrides: Mapping[str, Any] | None) -> Plan:
    config, problems = examine(read_document(config_path).overridden(overrides))
    if problems:
        preview(config, problems, thorough=True)
    capacity = _capacity(config.resources)
    with Workspace.current() as workspace:
        own, last = _earlier_runs(workspace, config)
        resumed = own if own and workspace.status(own.run).state != "completed" else None
        budget = Budget(config, lambda: capacity, resumed.decisions if resumed else None)
        finished_stages, shape, warnings = dry_run(config, workspace, budget, own, resumed, STAGES)
        inputs = current_inputs(config)
        if own and is_up_to_date(workspace, own.run, inputs, STAGES):
            finished_stages = len(STAGES)  # `run` leaves a finished run alone, whatever code it was made with.
        free = free_disk(workspace.artifacts_disk) if workspace.artifacts_disk else None
    if shape is None:
        seen = preview(config, [], thorough=True)
        shape = seen.shape
        if seen.obstacle and not warnings:
            warnings.append(f"Judging by the start of the data, the run would fail. {seen.obstacle}")
        if seen.doubt:
            warnings.append(seen.doubt)
    warnings += [finding.message for finding in resume_warnings(config)]
    try:
        require_libraries(config)
    except ShardwiseError as error:
        warnings.append(str(error))
    sizes: dict[str, Any] = {}
    if shape:
        fit, misgivings = _expected_fit(budget, shape)
        warnings += misgivings
        sizes = _sizes(budget, shape, fit, pending=STAGES[finished_stages:])
    unfinished = "not finished" if last else "not run yet"
    return Plan(
        stages=list(stage_plans(config, last, inputs or {}, finished_stages, unfinished)),
        memory_budget_bytes=budget.bytes,
        free_disk_bytes=free,
        dask_workers=capacity.dask_workers or None,
        release=describe_promotion(config),
        warnings=warnings,
        **sizes,
    )


def _sizes(budget: Budget, shape: Shape, fit: Fit, pending: Sequence[Stage]) -> dict[str, Any]:
    """Return the fields of a plan that need the data's shape."""
    return {
        "rows": round(shape.rows),
        "peak_memory_bytes": fit.peak_bytes,
        "disk_bytes": budget.disk(shape, fit),
        "workers": fit.workers,
        "sample_fraction": fit.fraction,
        "watched_fraction": fit.watched_fraction,
        "seconds": round(budget.seconds(shape, fit, pending)) if pending else None,
        "rounds": shape.rounds if pending else None,
        "fits": shape.plan.fits,
        "training": shape.plan,
    }


def _expected_fit(budget: Budget, shape: Shape) -> tuple[Fit, list[str]]:
    """Return how the run would fit its memory, and any warnings. A refusal is one of them."""
    try:
        fit = budget.fit_as_decided(shape)
    except ShardwiseError as refusal:
        return budget.best_fit(shape), [str(refusal)]
    return fit, list(budget.warnings(fit))


def describe_promotion(config: Config) -> str | None:
    if not config.release:
        return None
    conditions = [f"test {name} is {spell_limit(name, limit)}" for name, limit in config.release.require.items()]
    if config.release.beat:
        conditions.append("it is no worse than the present one")
    promotion = f"The model becomes {config.name}@{config.release.alias}"
    return f"{promotion} if {', and '.join(conditions)}." if conditions else f"{promotion}."


def _earlier_runs(workspace: Workspace, config: Config) -> tuple[Setup | None, Setup | None]:
    """Return the run of this very config, and the one to compare with: that, or else the file's latest."""
    if not workspace.exists:
        return None, None
    database = workspace.database
    if own := latest_run(database, request_for(config)):
        setup = read_setup(database, own)
        return setup, setup
    last = latest_run_of(database, config.origin.path)
    return None, read_setup(database, last) if last else None


def dry_run(
    config: Config,
    workspace: Workspace,
    budget: Budget,
    own: Setup | None,
    resumed: Setup | None,
    stages: Sequence[Stage],
) -> _DryRun:
    executor = _Checkpoints(workspace, config, budget)
    job = Job(config, executor.store, executor, _RememberedScans(workspace, config, resumed))
    for position, stage in enumerate(stages):
        executor.fresh_since = own.fresh_since[stage] if own else 0
        try:
            job.perform(stage, STAGE_FUNCTIONS[stage])
        except _Pending:
            return _DryRun(position, executor.shape, [])
        except ShardwiseError as error:
            # The preview reports absent files, with their lines in the config.
            warnings = [] if error.kind == "no_files" else [f"{stage} would fail: {error}"]
            return _DryRun(position, executor.shape, warnings)
    return _DryRun(len(stages), executor.shape, [])


def stage_plans(
    config: Config, last: Setup | None, inputs: Inputs, first: int, unfinished: str, *, queries_again: bool = True
) -> Iterator[StagePlan]:
    changed = changed_settings(last.config, request_for(config).config) if last else {}
    for position, stage in enumerate(STAGES):
        if position < first:
            yield StagePlan(name=stage, action="reuse", reason="up to date")
            continue
        # A setting or a removed file that left an earlier stage nothing to do is why this one runs.
        concerned = STAGES[: position + 1] if position == first else (stage,)
        reasons = [reason for each in concerned for reason in changed_inputs(last.inputs, inputs, each)] if last else []
        keys = [key.removeprefix(f"{stage}.").removeprefix("params.") for key in changed if stage_of(key) in concerned]
        if last and config.ingest.sql and stage == "ingest" and queries_again:
            reasons.append("the database may have changed; unchanged rows will cost no further work")
        if keys:
            reasons.append(f"{listing(keys)} changed")
        usual = f"follows {STAGES[position - 1]}" if position > first else unfinished
        yield StagePlan(name=stage, action="run", reason="; ".join(reasons) or usual)


def _capacity(resources: ResourcesConfig) -> Capacity:
    if resources.dask in (None, "local"):
        return local_capacity(resources)
    if resources.memory and resources.workers:  # A cluster can be sized before it is started.
        return Capacity(int(resources.memory), 1, resources.workers)
    from shardwise.flows.pools.dask.capacity import survey

    return survey(resources)
