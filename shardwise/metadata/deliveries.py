"""What is still to be sent. An attempt notes it as it begins, so that even its crash is told of."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from shardwise.metadata.database import Database, clock
from shardwise.metadata.lease import Lease
from shardwise.metadata.reports import AttemptReport, read_attempts
from shardwise.metadata.tables import Delivery, Event, Run


class Owed(NamedTuple):
    run: int
    attempt: AttemptReport
    target: str


def owe(lease: Lease, targets: Iterable[str]) -> None:
    rows = [{"run_id": lease.run_id, "attempt_id": lease.attempt_id, "target": target} for target in targets]
    lease.database.write(lambda session: session.add_all(Delivery(**row) for row in rows))


def read_owed(database: Database, name: str) -> list[Owed]:
    """Return it for the attempts that have ended, of all runs of that name, the oldest first."""
    of_name = select(Delivery).join(Run).where(Run.name == name).order_by(Delivery.attempt_id, Delivery.target)
    rows = database.read(lambda session: session.scalars(of_name).all())
    attempts = {each.id: each for run in {row.run_id for row in rows} for each in read_attempts(database, run)}
    owed = (Owed(row.run_id, attempts[row.attempt_id], row.target) for row in rows)
    return [each for each in owed if each.attempt.state != "running"]


def settle(database: Database, owed: Owed) -> None:
    row = delete(Delivery).where(Delivery.attempt_id == owed.attempt.id, Delivery.target == owed.target)
    database.write(lambda session: session.execute(row))


def log_warning(database: Database, run_id: int, message: str) -> None:
    def work(session: Session) -> None:
        session.add(Event(run_id=run_id, at=clock(session), kind="warning", message=message.replace("\0", "\\0")))

    database.write(work)
