"""What a run's stages had finished when an attempt began. Cancelled, the attempt puts back what it has not replaced."""

from dataclasses import dataclass, field
from typing import Any, Self

from sqlalchemy import Select, delete, insert, select, update
from sqlalchemy.orm import Session

from shardwise.metadata.tables import FindingRow, Json, Run, SearchTrialRow, StageRow, TrialRow
from shardwise.records import STAGES, Stage

_OF_A_STAGE = (StageRow.name, StageRow.state, StageRow.progress, StageRow.bad_rows, StageRow.output)
_OF_A_FINDING = (FindingRow.run_id, FindingRow.stage, FindingRow.code, FindingRow.column, FindingRow.message)


@dataclass(frozen=True)
class Finished:
    inputs: Json | None = None
    rows: Json = field(default_factory=dict)
    stages: list[Json] = field(default_factory=list)
    findings: list[Json] = field(default_factory=list)
    tuning: Json | None = None
    search: list[Json] = field(default_factory=list)
    last_trial: list[Json] = field(default_factory=list)
    """If there is one. Its curve stands for the run."""

    @classmethod
    def of(cls, session: Session, run: Run, redo_from: Stage | None) -> Self:
        kept = STAGES[: STAGES.index(redo_from)] if redo_from else STAGES
        stages = select(*_OF_A_STAGE).where(StageRow.run_id == run.id, StageRow.state == "completed")
        findings = select(*_OF_A_FINDING).where(FindingRow.run_id == run.id).order_by(FindingRow.id)
        search = select(SearchTrialRow.__table__).where(SearchTrialRow.run_id == run.id)
        trials = select(TrialRow.__table__).where(TrialRow.run_id == run.id, TrialRow.state == "completed")
        return cls(
            inputs=run.inputs,
            rows=run.rows,
            stages=_rows(session, stages.where(StageRow.name.in_(kept))),
            findings=_rows(session, findings),
            tuning=run.tuning,
            search=_rows(session, search),
            last_trial=_rows(session, trials.order_by(TrialRow.number.desc()).limit(1)),
        )

    def restore(self, session: Session, run_id: int) -> None:
        """Unless the data has changed: then it no longer describes the run."""
        run = session.get_one(Run, run_id)
        if run.inputs != self.inputs:
            return
        is_unfinished = (StageRow.run_id == run_id) & (StageRow.state != "completed")
        unfinished = session.scalars(select(StageRow.name).where(is_unfinished)).all()
        restored = [stage for stage in self.stages if stage["name"] in unfinished]
        for stage in restored:
            session.execute(update(StageRow).where(is_unfinished, StageRow.name == stage["name"]).values(**stage))
        if restored or not run.rows:
            run.rows = self.rows
        if findings := [finding for finding in self.findings if finding["stage"] in unfinished]:
            session.execute(delete(FindingRow).where(FindingRow.run_id == run_id, FindingRow.stage.in_(unfinished)))
            session.execute(insert(FindingRow), findings)
        if run.tuning is None and self.search:
            run.tuning = self.tuning
            session.execute(insert(SearchTrialRow), self.search)
        if (
            self.last_trial
            and session.scalar(select(TrialRow.number).where(TrialRow.run_id == run_id).limit(1)) is None
        ):
            session.execute(insert(TrialRow), self.last_trial)


def _rows(session: Session, statement: Select[*tuple[Any, ...]]) -> list[Json]:
    return [dict(row) for row in session.execute(statement).mappings()]
