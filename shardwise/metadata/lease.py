"""All that a live attempt writes. Every write first checks that the attempt still holds its run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import delete, exists, literal_column, select, update
from sqlalchemy.orm import Session

from shardwise.artifacts import artifacts_in
from shardwise.errors import ShardwiseError
from shardwise.metadata.aliases import ModelId, add_move, aliases_in
from shardwise.metadata.database import Database, clock, upsert
from shardwise.metadata.finished import Finished
from shardwise.metadata.tables import (
    Attempt,
    Checkpoint,
    Error,
    Event,
    FindingRow,
    MemoryReading,
    Metric,
    ModelRow,
    Run,
    Scan,
    SearchTrialRow,
    StageRow,
    TrialRow,
    UnitRow,
)
from shardwise.records import Finding, Record, Stage
from shardwise.reporting import Failure, Release, Results, SearchTrial, State, Tuning

_Result = TypeVar("_Result")


class LeaseLost(ShardwiseError):
    def __init__(self, run_id: int) -> None:
        message = f"Another process has taken over run {run_id}, so this one has stopped."
        super().__init__(message, f"Watch it with `shardwise status {run_id}`.", kind="held")


class FinishedUnit(NamedTuple):
    name: str
    fingerprint: str
    function: str
    result: Record
    seconds: float
    stale: str | None = None
    """An earlier result that no longer counts."""


@dataclass(frozen=True)
class Lease:
    database: Database
    run_id: int
    attempt_id: int
    finished_before: Finished = field(default_factory=Finished, compare=False)

    def beat(self) -> bool:
        """Show that the attempt lives. Return whether it has been asked to stop."""
        return self._write(
            lambda session: bool(session.scalar(select(Run.cancel_requested).where(Run.id == self.run_id)))
        )

    def update_run(self, **values: Any) -> None:
        self._write(lambda session: session.execute(update(Run).where(Run.id == self.run_id).values(**values)))

    def update_stage(self, stage: Stage, **values: Any) -> None:
        self._write(lambda session: self._update_stage(session, stage, values))

    def start_trial(self, number: int, params: Mapping[str, Any]) -> None:
        row = {"run_id": self.run_id, "number": number, "state": "running", "params": dict(params)}
        self._write(lambda session: upsert(session, TrialRow, [row | {"training": {}, "curve": {}, "metrics": {}}]))

    def update_trial(self, number: int, **values: Any) -> None:
        trial = update(TrialRow).where(TrialRow.run_id == self.run_id, TrialRow.number == number)
        self._write(lambda session: session.execute(trial.values(**values)))

    def record_search(self, tuning: Tuning, trial: SearchTrial) -> None:
        def work(session: Session) -> None:
            row = {"run_id": self.run_id, "number": trial.number, "report": trial.model_dump()}
            upsert(session, SearchTrialRow, [row])
            session.execute(update(Run).where(Run.id == self.run_id).values(tuning=tuning.model_dump()))

        self._write(work)

    def log(self, kind: str, message: str) -> None:
        text = message.replace("\0", "\\0")  # PostgreSQL's text cannot hold it.
        self._write(lambda session: session.add(Event(run_id=self.run_id, at=clock(session), kind=kind, message=text)))

    def record_memory(self, used_bytes: int, budget_bytes: int) -> None:
        values = {"run_id": self.run_id, "used_bytes": used_bytes, "budget_bytes": budget_bytes}
        self._write(lambda session: session.add(MemoryReading(at=clock(session), **values)))

    def remember_scans(self, scans: Mapping[str, str]) -> None:
        rows = [{"key": key, "content": content} for key, content in scans.items()]
        self._write(lambda session: upsert(session, Scan, rows))

    def record_reuse(self, stage: Stage, units: Mapping[str, str]) -> None:
        """`units` maps fingerprints to names."""
        self._write(lambda session: self._record_use(session, stage, units))

    def checkpoint(self, stage: Stage, units: Sequence[FinishedUnit]) -> dict[str, str]:
        """Record the units, and return by fingerprint the results that stand: the first wins, unless it is stale."""
        rows = {unit.fingerprint: self._checkpoint_row(unit) for unit in units}
        is_the_same = Checkpoint.result == literal_column("excluded.result")
        standing = select(Checkpoint.fingerprint, Checkpoint.result).where(Checkpoint.fingerprint.in_(rows))

        def work(session: Session) -> dict[str, str]:
            for unit in units:
                if unit.stale:
                    is_stale = (Checkpoint.fingerprint == unit.fingerprint, Checkpoint.result == unit.stale)
                    session.execute(update(Checkpoint).where(*is_stale).values(rows[unit.fingerprint]))
            upsert(session, Checkpoint, list(rows.values()), where=is_the_same)
            self._record_use(session, stage, {unit.fingerprint: unit.name for unit in units})
            return {row.fingerprint: row.result for row in session.execute(standing)}

        return self._write(work)

    def record_findings(self, stage: Stage, findings: Sequence[Finding]) -> None:
        def work(session: Session) -> None:
            session.execute(delete(FindingRow).where(FindingRow.run_id == self.run_id, FindingRow.stage == stage))
            for each in findings:
                session.add(
                    FindingRow(
                        run_id=self.run_id, stage=stage, code=each.code, column=each.column, message=each.message
                    )
                )

        self._write(work)

    def record_first_results(self, results: Results) -> None:
        """Show them while the run goes on, unless it has a model, whose results stay."""
        has_model = exists().where(ModelRow.run_id == self.run_id)
        run = update(Run).where(Run.id == self.run_id, ~has_model)
        self._write(lambda session: session.execute(run.values(results=results.model_dump())))

    def record_model(
        self,
        version: int,
        folder: str,
        output: Record,
        metrics: Iterable[tuple[str, str, float, float]],
        results: Results,
    ) -> None:
        """Make it the run's model. Each metric is a split, a name, a value, and the value for a constant prediction."""
        model = {"version": version, "attempt_id": self.attempt_id, "folder": folder}
        rows = [dict(zip(("split", "name", "value", "baseline"), metric, strict=True)) for metric in metrics]

        def work(session: Session) -> None:
            upsert(session, ModelRow, [model | {"run_id": self.run_id, "output": output.model_dump_json()}])
            session.execute(delete(Metric).where(Metric.run_id == self.run_id))
            session.add_all(Metric(run_id=self.run_id, **row) for row in rows)
            session.execute(update(Run).where(Run.id == self.run_id).values(results=results.model_dump()))

        self._write(work)

    def record_release(self, version: int, release: Release, judged: ModelId | None) -> bool:
        """Record the verdict and act on it in one step, if the alias still names the model `judged` against."""
        model = ModelId(self.run_id, version)

        def work(session: Session) -> bool:
            name = session.get_one(Run, self.run_id).name
            present = aliases_in(session).get(f"{name}@{release.alias}")
            if (present and present.model) != judged:
                return False
            session.get_one(ModelRow, model).release = release.model_dump()
            if release.promoted and judged != model:
                add_move(session, name, release.alias, "release", model, release.reason)
            return True

        return self._write(work, alone=True)

    def move_model(self, version: int, folder: str) -> None:
        model = update(ModelRow).where(ModelRow.run_id == self.run_id, ModelRow.version == version)
        self._write(lambda session: session.execute(model.values(folder=folder)))

    def complete_stage(self, stage: Stage, output: Record) -> None:
        def work(session: Session) -> None:
            self._update_stage(session, stage, {"state": "completed", "output": output.model_dump_json()})
            outdated = (UnitRow.run_id == self.run_id, UnitRow.stage == stage, UnitRow.attempt_id != self.attempt_id)
            session.execute(delete(UnitRow).where(*outdated))

        self._write(work)

    def release(self, state: State, failure: Failure | None = None) -> None:
        def work(session: Session) -> None:
            session.execute(update(Run).where(Run.id == self.run_id).values(state=state))
            session.execute(
                update(Attempt).where(Attempt.id == self.attempt_id).values(state=state, ended_at=clock(session))
            )
            if state == "cancelled":
                self.finished_before.restore(session, self.run_id)
            for table in (StageRow, TrialRow):
                running = update(table).where(table.run_id == self.run_id, table.state == "running")
                session.execute(running.values(state=state))
            if failure:
                session.add(Error(run_id=self.run_id, attempt_id=self.attempt_id, failure=failure.model_dump()))

        self._write(work)

    def _checkpoint_row(self, unit: FinishedUnit) -> dict[str, Any]:
        return {
            "fingerprint": unit.fingerprint,
            "function": unit.function,
            "result": unit.result.model_dump_json(),
            "artifacts": [artifact.model_dump() for artifact in artifacts_in(unit.result.model_dump())],
            "attempt_id": self.attempt_id,
            "seconds": unit.seconds,
        }

    def _update_stage(self, session: Session, stage: Stage, values: Mapping[str, Any]) -> None:
        session.execute(update(StageRow).where(StageRow.run_id == self.run_id, StageRow.name == stage).values(**values))

    def _record_use(self, session: Session, stage: Stage, units: Mapping[str, str]) -> None:
        shared = {"run_id": self.run_id, "stage": stage, "attempt_id": self.attempt_id}
        upsert(session, UnitRow, [shared | {"fingerprint": key, "name": name} for key, name in units.items()])

    def _write(self, work: Callable[[Session], _Result], *, alone: bool = False) -> _Result:
        def guarded(session: Session) -> _Result:
            held = update(Run).where(Run.id == self.run_id, Run.attempt_id == self.attempt_id, Run.state == "running")
            if session.connection().execute(held.values(heartbeat_at=clock(session))).rowcount != 1:
                raise LeaseLost(self.run_id)
            return work(session)

        return self.database.write(guarded, alone=alone)
