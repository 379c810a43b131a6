"""What a run's stages had finished when an attempt began. Cancelled, the attempt puts back what it has not replaced."""

from dataclasses import dataclass, field
from typing import Self

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from shardwise.metadata.tables import FindingRow, Json, Run, StageRow
from shardwise.records import STAGES, Stage

_OF_A_STAGE = (StageRow.name, StageRow.state, StageRow.progress, StageRow.bad_rows, StageRow.output)
_OF_A_FINDING = (FindingRow.run_id, FindingRow.stage, FindingRow.code, FindingRow.column, FindingRow.message)


@dataclass(frozen=True)
class Finished:
    inputs: Json | None = None
    rows: Json = field(default_factory=dict)
    stages: list[Json] = field(default_factory=list)
    findings: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, session: Session, run: Run, redo_from: Stage | None) -> Self:
        kept = STAGES[: STAGES.index(redo_from)] if redo_from else STAGES
        stages = select(*_OF_A_STAGE).where(StageRow.run_id == run.id, StageRow.state == "completed")
        findings = select(*_OF_A_FINDING).where(FindingRow.run_id == run.id).order_by(FindingRow.id)
        return cls(
            run.inputs,
            run.rows,
            [dict(row) for row in session.execute(stages.where(StageRow.name.in_(kept))).mappings()],
            [dict(row) for row in session.execute(findings).mappings()],
        )

    def restore(self, session: Session, run_id: int) -> None:
        """Unless the data has changed: then it no longer describes the run."""
        run = session.get_one(Run, run_id)
        if not self.stages or run.inputs != self.inputs:
            return
        is_unfinished = (StageRow.run_id == run_id) & (StageRow.state != "completed")
        unfinished = session.scalars(select(StageRow.name).where(is_unfinished)).all()
        restored = [stage for stage in self.stages if stage["name"] in unfinished]
        for stage in restored:
            session.execute(update(StageRow).where(is_unfinished, StageRow.name == stage["name"]).values(**stage))
        if restored:
            run.rows = self.rows
        if findings := [finding for finding in self.findings if finding["stage"] in unfinished]:
            session.execute(delete(FindingRow).where(FindingRow.run_id == run_id, FindingRow.stage.in_(unfinished)))
            session.execute(insert(FindingRow), findings)
