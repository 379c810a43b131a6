"""Begin an attempt, and ask one to end. The database settles who gets a run."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import psutil
from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from shardwise.errors import ShardwiseError
from shardwise.fingerprints import fingerprint
from shardwise.metadata.database import Database, clock
from shardwise.metadata.finished import Finished
from shardwise.metadata.lease import Lease
from shardwise.metadata.liveness import has_crashed, process_table, start_time
from shardwise.metadata.reports import crash_report, find_run
from shardwise.metadata.tables import (
    Attempt,
    Delivery,
    Error,
    Event,
    FindingRow,
    Json,
    ModelRow,
    Run,
    SearchTrialRow,
    StageRow,
    TrialRow,
)
from shardwise.records import STAGES, Stage

_FAULTS_OF_DATA = ("bad_rows", "no_rows", "data", "ambiguous", "finding", "split", "torn_query")


@dataclass(frozen=True)
class Request:
    """A config that is to be run, as it is stored: without secrets."""

    config_path: str
    config: Json
    is_portable: bool = False
    """It names no local file, so it is the same run from whatever folder."""
    deliveries: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By target, the endings that it is to hear of."""
    keeps_its_rows: bool = False
    """A run reads its source once, so it would never see the data mended."""

    @property
    def key(self) -> str:
        settings = {key: value for key, value in self.config.items() if key not in ("resources", "notify")}
        return fingerprint(None if self.is_portable else self.config_path, settings)


def latest_run(database: Database, request: Request) -> int | None:
    run = database.read(lambda session: _latest(session, request))
    return run.id if run else None


def require_free(database: Database, run_id: int) -> None:
    database.read(lambda session: _require_free(session, find_run(session, run_id)))


def claim_config(database: Database, request: Request, inputs: Json | None, versions: Json) -> Lease:
    """Take up the config's latest run, or a new one if that is finished and its inputs have changed since."""

    def work(session: Session) -> Lease:
        run = _latest(session, request)
        if run is None or (run.state == "completed" and run.inputs != inputs) or _is_stuck(session, run, request):
            now = clock(session)
            run = Run(**_identity(request), state="pending", created_at=now, heartbeat_at=now)
            session.add(run)
            session.flush()
            session.add_all(StageRow(run_id=run.id, name=stage) for stage in STAGES)
        return _begin(database, session, run, request, {}, versions, None)

    return database.write(work, alone=True)


def claim_run(
    database: Database,
    run_id: int,
    request: Request,
    changes: Mapping[str, Any],
    versions: Json,
    *,
    redo_from: Stage | None,
    after_attempt: int | None,
) -> Lease:
    """`after_attempt` makes the claim hold only if no other attempt has begun since that one."""

    def work(session: Session) -> Lease:
        run = find_run(session, run_id)
        if after_attempt not in (None, run.attempt_id):
            raise ShardwiseError(f"Run {run_id} has been restarted already.", kind="held")
        return _begin(database, session, run, request, dict(changes), versions, redo_from)

    return database.write(work, alone=True)


def request_cancel(database: Database, run_id: int) -> bool:
    """Ask the run to stop. Return False if it is not running."""

    def work(session: Session) -> bool:
        run = find_run(session, run_id)
        holder = session.get_one(Attempt, run.attempt_id)
        run.cancel_requested = run.state == "running" and not has_crashed(session, run, holder)
        return run.cancel_requested

    return database.write(work)


def _identity(request: Request) -> dict[str, Any]:
    return {
        "key": request.key,
        "name": request.config["name"],
        "config_path": request.config_path,
        "config": request.config,
    }


def _latest(session: Session, request: Request) -> Run | None:
    return session.scalar(select(Run).where(Run.key == request.key).order_by(Run.id.desc()).limit(1))


def _is_stuck(session: Session, run: Run, request: Request) -> bool:
    error = session.get(Error, run.attempt_id) if request.keeps_its_rows and run.state == "failed" else None
    return error is not None and error.failure["kind"] in _FAULTS_OF_DATA


def _require_free(session: Session, run: Run) -> None:
    if run.state != "running":
        return
    holder = session.get_one(Attempt, run.attempt_id)
    if not has_crashed(session, run, holder):
        since = f"{datetime.fromtimestamp(holder.started_at):%Y-%m-%d %H:%M:%S}"
        message = f"Run {run.id} is already running: process {holder.pid} on {holder.host} has held it since {since}."
        hint = f"Watch it with `shardwise status {run.id}`, or stop it with `shardwise cancel {run.id}`."
        raise ShardwiseError(message, hint, kind="held")


def _begin(
    database: Database,
    session: Session,
    run: Run,
    request: Request,
    changes: Json,
    versions: Json,
    redo_from: Stage | None,
) -> Lease:
    _require_free(session, run)
    if run.state == "running":
        crashed = session.get_one(Attempt, run.attempt_id)
        failure = crash_report(session, run, crashed)
        crashed.state, crashed.ended_at = "crashed", run.heartbeat_at
        session.add(Error(run_id=run.id, attempt_id=crashed.id, failure=failure.model_dump()))
        session.add(Event(run_id=run.id, at=run.heartbeat_at, kind="error", message=failure.message))
    process, now = psutil.Process(), clock(session)
    attempt = Attempt(
        run_id=run.id,
        state="running",
        host=socket.gethostname(),
        process_table=process_table(),
        pid=process.pid,
        process_started=start_time(process),
        started_at=now,
        changes=changes,
        versions=versions,
    )
    session.add(attempt)
    session.flush()
    for target, endings in request.deliveries.items():
        session.add(Delivery(run_id=run.id, attempt_id=attempt.id, target=target, endings=list(endings)))
    is_first = run.state == "pending"
    finished = Finished.of(session, run, redo_from) if run.key == request.key else Finished()
    fresh = {"state": "running", "attempt_id": attempt.id, "heartbeat_at": now, "cancel_requested": False}
    session.execute(update(Run).where(Run.id == run.id).values(**_identity(request), **fresh, rows={}, tuning=None))
    stages = update(StageRow).where(StageRow.run_id == run.id)
    session.execute(stages.values(state="pending", progress={}, bad_rows=[], output=None))
    if redo_from:
        session.execute(
            stages.where(StageRow.name.in_(STAGES[STAGES.index(redo_from) :])).values(fresh_since=attempt.id)
        )
    for table in (FindingRow, TrialRow, SearchTrialRow):
        session.execute(delete(table).where(table.run_id == run.id))
    has_model = exists().where(ModelRow.run_id == run.id)
    session.execute(update(Run).where(Run.id == run.id, ~has_model).values(results=None))
    if is_first:
        verb = "starts"
    elif redo_from:
        verb = f"is redone from {redo_from}"
    else:
        verb = "resumes"
    session.add(Event(run_id=run.id, at=now, kind="attempt", message=f"Run {run.id} ({request.config['name']}) {verb}"))
    return Lease(database, run.id, attempt.id, finished)
