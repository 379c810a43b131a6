"""Look up finished work, and forget what no run needs."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from shardwise.artifacts import Artifact, artifacts_in
from shardwise.metadata.database import Database
from shardwise.metadata.tables import Checkpoint, Scan, StageRow, UnitRow

_KEYS_A_QUERY = 500


class Found(NamedTuple):
    result: str
    artifacts: list[Artifact]
    attempt_id: int


class Use(NamedTuple):
    """What an artifact is to a run."""

    stage: str
    unit: str


def find_checkpoint(database: Database, fingerprint: str) -> Found | None:
    return find_checkpoints(database, [fingerprint]).get(fingerprint)


def find_checkpoints(database: Database, fingerprints: Collection[str]) -> dict[str, Found]:
    wanted = select(Checkpoint).where(Checkpoint.fingerprint.in_(fingerprints))
    rows = database.read(lambda session: session.scalars(wanted).all())
    return {row.fingerprint: Found(row.result, list(artifacts_in(row.artifacts)), row.attempt_id) for row in rows}


def find_scans(database: Database, keys: Sequence[str]) -> dict[str, str]:
    def work(session: Session) -> dict[str, str]:
        found: dict[str, str] = {}
        for start in range(0, len(keys), _KEYS_A_QUERY):
            wanted = Scan.key.in_(keys[start : start + _KEYS_A_QUERY])
            found |= {scan.key: scan.content for scan in session.scalars(select(Scan).where(wanted))}
        return found

    return database.read(work)


def artifacts_of(database: Database, run_id: int) -> dict[Artifact, Use]:
    def work(session: Session) -> dict[Artifact, Use]:
        stages = session.execute(select(StageRow.name, StageRow.output).where(StageRow.run_id == run_id))
        uses = {a: Use(name, "output") for name, output in stages for a in artifacts_in(json.loads(output or "null"))}
        units = select(UnitRow.stage, UnitRow.name, Checkpoint.artifacts).where(UnitRow.run_id == run_id)
        rows = session.execute(units.join(Checkpoint, Checkpoint.fingerprint == UnitRow.fingerprint))
        return uses | {artifact: Use(stage, name) for stage, name, found in rows for artifact in artifacts_in(found)}

    return database.read(work)


def has_work(database: Database, run_id: int) -> bool:
    claimed = select(UnitRow.name).where(UnitRow.run_id == run_id).limit(1)
    return database.read(lambda session: session.scalar(claimed)) is not None


def forget_work(database: Database, run_ids: Collection[int]) -> None:
    """Drop the runs' claims on artifacts, and the checkpoints that nothing claims any more. Their results stay."""

    def work(session: Session) -> None:
        session.execute(delete(UnitRow).where(UnitRow.run_id.in_(run_ids)))
        session.execute(delete(Checkpoint).where(Checkpoint.fingerprint.not_in(select(UnitRow.fingerprint))))

    database.write(work, alone=True)
