"""What the commands and the dashboard read about runs."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from shardwise.errors import UsageError, spell_bytes
from shardwise.metadata.database import Database
from shardwise.metadata.liveness import has_crashed
from shardwise.metadata.tables import (
    Attempt,
    Error,
    Event,
    FindingRow,
    Json,
    MemoryReading,
    Metric,
    ModelRow,
    Run,
    SearchTrialRow,
    StageRow,
    TrialRow,
)
from shardwise.records import STAGES, Finding, Record, Stage
from shardwise.reporting import Failure, Release, RunStatus, SearchTrial, StageStatus, State, Training

# For a run of the first release, and one whose rows do not define its own headline.
_HEADLINES = ("auc", "ndcg@10", "rmse", "accuracy")
_Output = TypeVar("_Output", bound=Record)


class RunSummary(Record):
    run: int
    name: str
    state: State
    stage: Stage
    """The first that is not complete, or else the last."""
    fraction: float
    started: datetime
    seconds: float
    metric: str | None
    value: float | None


class AttemptReport(Record):
    id: int
    state: State
    host: str
    pid: int
    started: datetime
    seconds: float
    changes: dict[str, Any]
    versions: dict[str, str]
    error: Failure | None


class TrialReport(Record):
    number: int
    state: State
    params: dict[str, Any]
    training: Training
    metrics: dict[str, float | None]


class ModelVersion(Record):
    version: int
    attempt_id: int
    folder: str
    output: str
    release: Release | None


class ModelSummary(Record):
    run: int
    version: int
    name: str
    release: Release | None


class LogLine(Record):
    id: int
    time: datetime
    kind: str
    message: str


class Setup(NamedTuple):
    """What a run was asked to do, and with what."""

    run: int
    config_path: Path
    config: Json
    inputs: Json
    decisions: Json
    fresh_since: dict[str, int]


def find_run(session: Session, run_id: int | None) -> Run:
    latest = session.scalar(select(func.max(Run.id)))
    if latest is None:
        raise no_runs()
    wanted = latest if run_id is None else run_id
    run = session.get(Run, wanted) if 0 < wanted <= latest else None  # A huge number would overflow the column.
    if run is None:
        raise UsageError(f"There is no run {run_id}.", f"The latest is {latest}; `shardwise runs` lists them.")
    return run


def has_any_run(database: Database) -> bool:
    return database.read(lambda session: session.scalar(select(Run.id).limit(1))) is not None


def no_runs() -> UsageError:
    hint = "Start one with `shardwise run CONFIG`, or set SHARDWISE_WORKSPACE if yours are kept elsewhere."
    return UsageError("There are no runs in this workspace.", hint)


def read_status(database: Database, run_id: int | None, workspace: Path) -> RunStatus:
    def work(session: Session) -> RunStatus:
        run = find_run(session, run_id)
        attempt = session.get_one(Attempt, run.attempt_id)
        state = "crashed" if has_crashed(session, run, attempt) else run.state
        stages = {row.name: row for row in session.scalars(select(StageRow).where(StageRow.run_id == run.id))}
        metrics: dict[str, dict[str, dict[str, float]]] = {"value": defaultdict(dict), "baseline": defaultdict(dict)}
        for metric in session.scalars(select(Metric).where(Metric.run_id == run.id).order_by(Metric.id)):
            for kind, by_split in metrics.items():
                by_split[metric.split][metric.name] = getattr(metric, kind)
        findings = session.scalars(select(FindingRow).where(FindingRow.run_id == run.id).order_by(FindingRow.id))
        model = session.scalar(select(ModelRow).where(ModelRow.run_id == run.id).order_by(ModelRow.version.desc()))
        return RunStatus.model_validate(
            {
                **(run.results or {}),
                "tuning": run.tuning,
                "run": run.id,
                "name": run.name,
                "state": state,
                "stages": [_stage_status(stages[name], state) for name in STAGES],
                "rows": run.rows,
                "training": _of_latest_trial(session, run.id, TrialRow.training),
                "metrics": metrics["value"],
                "baseline": metrics["baseline"],
                "findings": [Finding.model_validate(finding, from_attributes=True) for finding in findings],
                "error": _failure(session, run, attempt, state),
                "model": str(workspace / model.folder) if model and (workspace / model.folder).is_dir() else None,
                "version": model.version if model else None,
                "release": model.release if model else None,
            }
        )

    return database.read(work)


def list_runs(database: Database) -> list[RunSummary]:
    """Return every run, the newest first."""

    def work(session: Session) -> list[RunSummary]:
        unfinished = select(StageRow.run_id, StageRow.name, StageRow.progress).where(StageRow.state != "completed")
        stages: dict[int, dict[str, float]] = defaultdict(dict)
        for run_id, name, progress in session.execute(unfinished):
            stages[run_id][name] = progress.get("fraction", 0)
        values = select(Metric.run_id, Metric.split, Metric.name, Metric.value)
        headlines: dict[int, str] = dict(session.execute(select(Run.id, Run.results["headline"].as_string())).all())
        metrics = {(run_id, split, name): value for run_id, split, name, value in session.execute(values)}
        worked = func.sum(func.coalesce(Attempt.ended_at, Run.heartbeat_at) - Attempt.started_at)
        seconds = dict(session.execute(select(Run.id, worked).join(Attempt).group_by(Run.id)).all())
        summaries = []
        for run, attempt in session.execute(select(Run, Attempt).join(Attempt, Attempt.id == Run.attempt_id)):
            stage = next((name for name in STAGES if name in stages[run.id]), STAGES[-1])
            names = [headlines[run.id], *_HEADLINES]
            keys = ((run.id, split, name) for split in ("test", "folds", "valid") for name in names)
            headline = next((key for key in keys if key in metrics), None)
            summary = {
                "run": run.id,
                "name": run.name,
                "state": "crashed" if has_crashed(session, run, attempt) else run.state,
                "stage": stage,
                "fraction": (STAGES.index(stage) + stages[run.id].get(stage, 1)) / len(STAGES),
                "started": local_time(run.created_at),
                "seconds": round(seconds[run.id], 1),
                "metric": f"{headline[1]} {headline[2]}" if headline else None,
                "value": metrics[headline] if headline else None,
            }
            summaries.append(RunSummary.model_validate(summary))
        return sorted(summaries, key=lambda summary: -summary.run)

    return database.read(work)


def read_setup(database: Database, run_id: int | None) -> Setup:
    def work(session: Session) -> Setup:
        run = find_run(session, run_id)
        fresh = session.execute(select(StageRow.name, StageRow.fresh_since).where(StageRow.run_id == run.id))
        return Setup(run.id, Path(run.config_path), run.config, run.inputs, run.decisions, dict(fresh.all()))

    return database.read(work)


def latest_run_of(database: Database, config_path: Path) -> int | None:
    return database.read(lambda s: s.scalar(select(func.max(Run.id)).where(Run.config_path == str(config_path))))


def latest_attempt_of(database: Database, config_path: Path) -> tuple[int, int]:
    """Return the id of the newest attempt at any run of the file, and that run."""
    attempts = select(Attempt.id, Run.id).join(Run, Run.id == Attempt.run_id).where(Run.config_path == str(config_path))
    found = database.read(lambda session: session.execute(attempts.order_by(Attempt.id.desc())).first())
    return (found[0], found[1]) if found else (0, 0)


def list_models(database: Database) -> list[ModelSummary]:
    """Return every run's models, the newest first."""
    columns = (ModelRow.run_id.label("run"), ModelRow.version, Run.name, ModelRow.release)
    models = (
        select(*columns).join(Run, Run.id == ModelRow.run_id).order_by(ModelRow.run_id.desc(), ModelRow.version.desc())
    )
    return database.read(lambda session: [ModelSummary(**row) for row in session.execute(models).mappings()])


def read_output(database: Database, run_id: int, stage: Stage, kind: type[_Output]) -> _Output | None:
    output = select(StageRow.output).where(StageRow.run_id == run_id, StageRow.name == stage)
    text = database.read(lambda session: session.scalar(output))
    return kind.model_validate_json(text) if text else None


def read_models(database: Database, run_id: int) -> list[ModelVersion]:
    """Return the run's models, the oldest first."""
    models = select(ModelRow).where(ModelRow.run_id == run_id).order_by(ModelRow.version)
    return database.read(
        lambda session: [ModelVersion.model_validate(row, from_attributes=True) for row in session.scalars(models)]
    )


def read_bad_row_batches(database: Database, run_id: int) -> list[Json]:
    batches = select(StageRow.name, StageRow.bad_rows).where(StageRow.run_id == run_id)
    by_stage = database.read(lambda session: dict(session.execute(batches).all()))
    return [batch for stage in STAGES for batch in by_stage[stage]]


def read_curve(database: Database, run_id: int) -> dict[str, list[float | None]]:
    return database.read(lambda session: _of_latest_trial(session, run_id, TrialRow.curve))


def read_trials(database: Database, run_id: int) -> list[TrialReport]:
    def work(session: Session) -> list[TrialReport]:
        run = find_run(session, run_id)
        crashed = has_crashed(session, run, session.get_one(Attempt, run.attempt_id))
        reports = []
        for trial in session.scalars(select(TrialRow).where(TrialRow.run_id == run.id).order_by(TrialRow.number)):
            report = TrialReport.model_validate(trial, from_attributes=True)
            is_cut_short = crashed and report.state == "running"
            reports.append(report.model_copy(update={"state": "crashed"}) if is_cut_short else report)
        return reports

    return database.read(work)


def read_search(database: Database, run_id: int) -> list[SearchTrial]:
    def work(session: Session) -> list[SearchTrial]:
        run = find_run(session, run_id)
        is_live = run.state == "running" and not has_crashed(session, run, session.get_one(Attempt, run.attempt_id))
        state = "running" if is_live else "interrupted"
        reports = select(SearchTrialRow.report).where(SearchTrialRow.run_id == run.id).order_by(SearchTrialRow.number)
        trials = map(SearchTrial.model_validate, session.scalars(reports))
        return [each.model_copy(update={"state": state}) if each.state == "running" else each for each in trials]

    return database.read(work)


def read_attempts(database: Database, run_id: int) -> list[AttemptReport]:
    def work(session: Session) -> list[AttemptReport]:
        run, reports = find_run(session, run_id), []
        for attempt in session.scalars(select(Attempt).where(Attempt.run_id == run_id).order_by(Attempt.id)):
            state = "crashed" if attempt.id == run.attempt_id and has_crashed(session, run, attempt) else attempt.state
            report = {name: getattr(attempt, name) for name in ("id", "host", "pid", "changes", "versions")} | {
                "state": state,
                "started": local_time(attempt.started_at),
                "seconds": (attempt.ended_at or run.heartbeat_at) - attempt.started_at,
                "error": _failure(session, run, attempt, state),
            }
            reports.append(AttemptReport.model_validate(report))
        return reports

    return database.read(work)


def read_log(
    database: Database, run_id: int, *, after: int = 0, last: int | None = None, kinds: Sequence[str] = ()
) -> list[LogLine]:
    lines = select(Event).where(Event.run_id == run_id, Event.id > after).order_by(Event.id.desc()).limit(last)
    events = database.read(
        lambda session: session.scalars(lines.where(Event.kind.in_(kinds)) if kinds else lines).all()
    )
    return [LogLine(id=e.id, time=local_time(e.at), kind=e.kind, message=e.message) for e in reversed(events)]


def read_memory(database: Database, run_id: int, points: int = 400) -> list[tuple[datetime, int, int]]:
    """Return the memory used and the budget over time, as the peak of each of a few hundred stretches."""
    stretch = func.ntile(points).over(order_by=MemoryReading.id).label("stretch")
    readings = select(MemoryReading, stretch).where(MemoryReading.run_id == run_id).subquery()
    peaks = select(*(func.max(readings.c[name]) for name in ("at", "used_bytes", "budget_bytes")))
    rows = database.read(lambda session: session.execute(peaks.group_by(readings.c.stretch)).all())
    return sorted((local_time(row[0]), row[1], row[2]) for row in rows)


def crash_report(session: Session, run: Run, attempt: Attempt) -> Failure:
    stage = session.scalar(select(StageRow.name).where(StageRow.run_id == run.id, StageRow.state == "running"))
    readings = select(MemoryReading).where(MemoryReading.run_id == run.id, MemoryReading.at >= attempt.started_at)
    last = session.scalar(readings.order_by(MemoryReading.id.desc()).limit(1))
    seen = f"{local_time(run.heartbeat_at):%Y-%m-%d %H:%M:%S %Z}"
    if last:
        seen += f", using {spell_bytes(last.used_bytes)} of a {spell_bytes(last.budget_bytes)} budget"
    message = f"Process {attempt.pid} on {attempt.host} vanished; it was last seen at {seen}."
    if last and last.used_bytes > 0.85 * last.budget_bytes:
        cause = "The system probably killed it for memory: lower resources.memory, or free some."
    else:
        cause = "It was probably killed, or its machine went down."
    failure = {"stage": stage, "unit": None, "kind": "crashed", "message": message}
    return Failure.model_validate(failure | {"hint": f"{cause} Finished work is kept."})


def _of_latest_trial(session: Session, run_id: int, column: InstrumentedAttribute[Json]) -> Json:
    """The trial that was begun last stands for the run: in the end, it is the one that gives the model."""
    latest = select(column).where(TrialRow.run_id == run_id).order_by(TrialRow.number.desc()).limit(1)
    return session.scalar(latest) or {}


def _failure(session: Session, run: Run, attempt: Attempt, state: str) -> Failure | None:
    if error := session.get(Error, attempt.id):
        return Failure.model_validate(error.failure)
    return crash_report(session, run, attempt) if state == "crashed" else None


def _stage_status(row: StageRow, run_state: str) -> StageStatus:
    state = run_state if row.state == "running" else row.state
    idle = {"units": 0, "done": 0, "reused": 0, "seconds": 0, "fraction": 0, "rows_per_second": None}
    left = row.progress.get("seconds_left") if state == "running" else None
    return StageStatus.model_validate(idle | row.progress | {"name": row.name, "state": state, "seconds_left": left})


def local_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()
