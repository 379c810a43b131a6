"""What is still to be sent. An attempt notes it as it begins, so that even its crash is told of."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, or_, select, update
from sqlalchemy.orm import Session

from shardwise.metadata.database import Database, clock
from shardwise.metadata.reports import AttemptReport, read_attempts
from shardwise.metadata.tables import Delivery, Event, Run

_TAKEN_SECONDS = 600
"""After that long, the process that took one is presumed dead."""


class Owed(NamedTuple):
    run: int
    attempt: AttemptReport
    target: str
    is_wanted: bool
    """Whether the target is to hear of such an ending."""


def read_owed(database: Database, name: str) -> list[Owed]:
    """Return it for the attempts that have ended, of all runs of that name, the oldest first."""
    of_name = select(Delivery).join(Run).where(Run.name == name).order_by(Delivery.attempt_id, Delivery.target)
    rows = database.read(lambda session: session.scalars(of_name).all())
    attempts = {each.id: each for run in {row.run_id for row in rows} for each in read_attempts(database, run)}
    ended = [(row, attempts[row.attempt_id]) for row in rows if attempts[row.attempt_id].state != "running"]
    return [Owed(row.run_id, attempt, row.target, attempt.state in row.endings) for row, attempt in ended]


def take(database: Database, owed: Owed) -> bool:
    """Return whether this process is to send it, and no other."""

    def work(session: Session) -> bool:
        now = clock(session)
        is_free = or_(Delivery.taken_at.is_(None), Delivery.taken_at < now - _TAKEN_SECONDS)
        return (
            session.connection().execute(update(Delivery).where(_is(owed), is_free).values(taken_at=now)).rowcount == 1
        )

    return database.write(work)


def put_back(database: Database, owed: Owed) -> None:
    database.write(lambda session: session.execute(update(Delivery).where(_is(owed)).values(taken_at=None)))


def settle(database: Database, owed: Owed) -> None:
    database.write(lambda session: session.execute(delete(Delivery).where(_is(owed))))


def log_warning(database: Database, run_id: int, message: str) -> None:
    def work(session: Session) -> None:
        session.add(Event(run_id=run_id, at=clock(session), kind="warning", message=message.replace("\0", "\\0")))

    database.write(work)


def _is(owed: Owed) -> ColumnElement[bool]:
    return (Delivery.attempt_id == owed.attempt.id) & (Delivery.target == owed.target)
