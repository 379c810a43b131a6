"""Aliases, each of which names one model at a time. A move is one new row, so it happens whole or not at all."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from shardwise.errors import UsageError, suggest
from shardwise.metadata.database import Database, clock
from shardwise.metadata.reports import find_run, local_time
from shardwise.metadata.tables import AliasMove
from shardwise.records import Record

Action = Literal["promote", "release", "rollback"]


class ModelId(NamedTuple):
    run: int
    version: int

    def __str__(self) -> str:
        return f"{self.run}.{self.version}"


class Move(Record):
    time: datetime
    action: Action
    run: int
    version: int
    reason: str | None

    @property
    def model(self) -> ModelId:
        return ModelId(self.run, self.version)


class Alias(Record):
    name: str
    alias: str
    run: int
    version: int
    history: list[Move]
    """The oldest move first."""

    def __str__(self) -> str:
        return f"{self.name}@{self.alias}"

    @property
    def model(self) -> ModelId:
        return self.history[-1].model

    @property
    def withdrawn(self) -> set[ModelId]:
        """The models that were rolled back, and not promoted again."""
        withdrawn = set()
        for earlier, move in pairwise(self.history):
            if move.action == "rollback":
                withdrawn.add(earlier.model)
            withdrawn.discard(move.model)
        return withdrawn

    @property
    def before(self) -> ModelId | None:
        """What a rollback would restore. A model that was rolled back is not returned to."""
        standing: list[ModelId] = []
        for move in self.history:
            if move.action == "rollback":
                standing.pop()
            else:
                standing.append(move.model)
        return standing[-2] if len(standing) > 1 else None


def read_aliases(database: Database) -> list[Alias]:
    return database.read(lambda session: list(aliases_in(session).values()))


def read_alias(database: Database, address: str) -> Alias:
    """`address` is NAME@ALIAS."""
    return database.read(lambda session: _find(session, address))


def promote(database: Database, model: ModelId, alias: str) -> Alias:
    def work(session: Session) -> Alias:
        name = find_run(session, model.run).name
        present = aliases_in(session).get(f"{name}@{alias}")
        if present is None or present.model != model:
            add_move(session, name, alias, "promote", model)
        return _find(session, f"{name}@{alias}")

    return database.write(work, alone=True)


def roll_back(database: Database, address: str) -> Alias:
    def work(session: Session) -> Alias:
        found = _find(session, address)
        if found.before is None:
            hint = f"It stays at {found.model}. To name any other: shardwise promote RUN --alias {found.alias}"
            raise UsageError(f"{found} has no earlier model to go back to.", hint)
        add_move(session, found.name, found.alias, "rollback", found.before)
        return _find(session, address)

    return database.write(work, alone=True)


def aliases_in(session: Session) -> dict[str, Alias]:
    """By NAME@ALIAS."""
    histories: dict[tuple[str, str], list[Move]] = defaultdict(list)
    for row in session.scalars(select(AliasMove).order_by(AliasMove.id)):
        move = {"action": row.action, "run": row.run_id, "version": row.version, "reason": row.reason}
        histories[row.name, row.alias].append(Move.model_validate(move | {"time": local_time(row.at)}))
    aliases = (
        Alias(name=name, alias=alias, run=moves[-1].run, version=moves[-1].version, history=moves)
        for (name, alias), moves in sorted(histories.items())
    )
    return {str(each): each for each in aliases}


def add_move(
    session: Session, name: str, alias: str, action: Action, model: ModelId, reason: str | None = None
) -> None:
    target = {"run_id": model.run, "version": model.version}
    session.add(AliasMove(name=name, alias=alias, at=clock(session), action=action, reason=reason, **target))


def _find(session: Session, address: str) -> Alias:
    aliases = aliases_in(session)
    if address not in aliases:
        hint = suggest(address, aliases) if aliases else "`shardwise promote RUN` makes one."
        raise UsageError(f"There is no alias {address!r}.", hint)
    return aliases[address]
