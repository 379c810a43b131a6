"""Connections, transactions and migrations."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, create_engine, event, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError, OperationalError
from sqlalchemy.orm import Session

from shardwise.errors import ShardwiseError, UsageError, is_full_disk
from shardwise.metadata.sqlite_failures import sqlite_failure
from shardwise.metadata.tables import Base, Identity, Run

# The newest migration. Knowing it here saves importing Alembic for every command.
REVISION = "0007"
# How long a run on another host may be silent before it counts as crashed.
LEASE_SECONDS = 30

_OUTAGE_SECONDS = 120
_LOCK_SECONDS = 60
_LOCK = 0x5348415244  # PostgreSQL's advisory locks are numbered.

# Left to the system's defaults, a connection to a host that has vanished waits for hours.
_NOTICE_SILENCE = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# A host that vanishes in the middle of a write must not keep its run locked against the next one.
_STALL_SECONDS = 10

# How SQLite begins each kind of transaction. To drop a column it makes the table anew, which foreign keys would forbid.
_READ = ("BEGIN",)
_WRITE = ("BEGIN IMMEDIATE",)
_MIGRATE = ("PRAGMA foreign_keys = OFF", *_WRITE)

_Result = TypeVar("_Result")


class Database:
    """Work is passed in as a function, so that it can be tried again when a server has been away."""

    def __init__(self, url: str, *, is_exclusive: bool = False) -> None:
        self._engine = _engine_for(url, is_exclusive)
        self._patience_seconds = 0.0  # A wrong address should fail at once.
        try:
            if self.read(_revision) != REVISION:
                self._transact(_migrate, _MIGRATE, alone=True)
                self._engine.dispose()  # That connection no longer checks foreign keys.
        except ShardwiseError:
            self.close()
            raise
        self._patience_seconds = _OUTAGE_SECONDS if self._engine.name != "sqlite" else 0

    def read(self, work: Callable[[Session], _Result]) -> _Result:
        return self._transact(work, _READ, alone=False)

    def write(self, work: Callable[[Session], _Result], *, alone: bool = False) -> _Result:
        """With `alone`, no other such transaction runs meanwhile. SQLite's writers are always alone."""
        return self._transact(work, _WRITE, alone=alone)

    @cached_property
    def id(self) -> str:
        return self.read(lambda session: session.scalars(select(Identity.id)).one())

    def close(self) -> None:
        self._engine.dispose()

    def _transact(self, work: Callable[[Session], _Result], sqlite_begin: Sequence[str], *, alone: bool) -> _Result:
        deadline = time.monotonic() + self._patience_seconds
        while True:
            try:
                engine = self._engine.execution_options(sqlite_begin=sqlite_begin)
                with Session(engine, expire_on_commit=False) as session, session.begin():
                    if sqlite_begin != _READ and engine.name == "postgresql":
                        session.execute(text(f"SET LOCAL idle_in_transaction_session_timeout = '{_STALL_SECONDS}s'"))
                    if alone and engine.name == "postgresql":
                        session.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _LOCK})
                    return work(session)
            except DBAPIError as error:
                is_outage = isinstance(error, OperationalError) or error.connection_invalidated
                if not is_outage and type(error.orig) is not sqlite3.DatabaseError:
                    raise
                if time.monotonic() >= deadline:
                    raise self._unusable(error) from None
            time.sleep(0.5)

    def _unusable(self, error: DBAPIError) -> ShardwiseError:
        url, cause = self._engine.url, str(error.orig).strip().partition("\n")[0]
        if self._engine.name == "sqlite":
            return sqlite_failure(Path(url.database or ""), cause)
        kind = "disk_full" if is_full_disk(error) else "database"
        place = f"{url.host or 'localhost'}/{url.database}"
        return ShardwiseError(f"The metadata database ({place}) cannot be used: {cause}", kind=kind)


def id_of_sqlite(path: Path) -> str | None:
    """Look into another workspace's database without upgrading it."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            [(found,)] = connection.execute(f"SELECT id FROM {Identity.__tablename__}")
    except sqlite3.Error:
        return None
    return str(found)


def clock(session: Session) -> float:
    """Return the database's time. Leases go by it, since the clocks of the hosts that share it may differ."""
    if session.get_bind().dialect.name != "postgresql":
        return time.time()
    if "now" not in session.info:
        session.info["now"] = float(session.scalars(text("SELECT extract(epoch FROM clock_timestamp())")).one())
    return float(session.info["now"])


def serving_since(session: Session) -> float:
    """Return when the database's server last started."""
    if session.get_bind().dialect.name != "postgresql":
        return 0
    return float(session.scalars(text("SELECT extract(epoch FROM pg_postmaster_start_time())")).one())


def upsert(session: Session, table: type[Base], rows: Sequence[dict[str, Any]], where: Any = None) -> None:
    """Insert the rows. One whose key is taken replaces the old row, if that meets the condition."""
    if session.get_bind().dialect.name == "postgresql":
        from sqlalchemy.dialects.postgresql import insert
    else:
        from sqlalchemy.dialects.sqlite import insert  # type: ignore[assignment]
    if rows:
        statement, key = insert(table), [column.name for column in inspect(table).primary_key]
        changes = {name: statement.excluded[name] for name in rows[0] if name not in key}
        session.connection().execute(statement.on_conflict_do_update(None, key, set_=changes, where=where), rows)


def _engine_for(address: str, is_exclusive: bool) -> Engine:
    try:
        url = make_url(address)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "postgresql":
            # In an outage, a wide run has hundreds of threads that wait for a connection. That must not time out.
            return create_engine(url, pool_pre_ping=True, pool_timeout=None, connect_args=_NOTICE_SILENCE)
        if url.get_backend_name() != "sqlite":
            raise NoSuchModuleError
    except (ArgumentError, ValueError):
        # The address may hold a password, so it is not repeated.
        raise UsageError(
            "SHARDWISE_DATABASE_URL must look like postgresql://user@host/name or sqlite:///path."
        ) from None
    except ImportError:
        raise ShardwiseError(
            "PostgreSQL needs psycopg.", "Install Shardwise's `postgres` extra.", kind="install"
        ) from None
    engine = create_engine(url, connect_args={"timeout": _LOCK_SECONDS, "isolation_level": None}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        if is_exclusive:  # SQLite then keeps its index of the log in memory, not in a file.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        _enter_wal_mode(connection)
        # A power cut may then lose the last checkpoints, whose units are done again, but never the database.
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        for statement in connection.get_execution_options()["sqlite_begin"]:
            connection.exec_driver_sql(statement)

    return engine


def _enter_wal_mode(connection: sqlite3.Connection) -> None:
    # When two processes create a database at once, this statement fails without waiting for the other.
    for tries_left in range(100, -1, -1):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(0.05)


def _revision(session: Session) -> str | None:
    if not inspect(session.connection()).has_table("alembic_version"):
        return None
    revision: str | None = session.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _migrate(session: Session) -> None:
    from alembic import command
    from alembic.config import Config

    revision = _revision(session)
    if revision and revision < REVISION:
        _require_no_live_run(session)
    if revision and revision > REVISION:
        message = "The metadata database was written by a newer Shardwise."
        raise ShardwiseError(message, "Upgrade Shardwise, or use another workspace.", kind="database")
    config = Config(attributes={"connection": session.connection()})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")


def _require_no_live_run(session: Session) -> None:
    """Changing the tables under an older release's run would end it, perhaps days in."""
    heard = select(Run.id).where(Run.state == "running", Run.heartbeat_at > clock(session) - LEASE_SECONDS)
    if run := session.scalar(heard.limit(1)):
        message = f"The metadata database must be upgraded, but an older Shardwise is using it for run {run}."
        hint = f"Let that run end, or stop it with Ctrl-C. If it has just been killed, wait {LEASE_SECONDS} seconds."
        raise ShardwiseError(message, hint, kind="held")
