"""Reach a user's database, read-only, and tell the faults that may pass from the others."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError

from shardwise.components.sources.retry import Transient
from shardwise.config.secrets import expand_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError

# A failure to connect has no code. These say that the server is there, and has refused.
_REFUSED = re.compile(r"(?i)authentication|password|does not exist|pg_hba|denied|unknown database|invalid|unable to")
# PostgreSQL's codes: a lost connection, a conflict on a standby, too many clients, and a shutdown.
_PASSING_STATES = ("08", "40001", "53300", "57P0")
# And those for a statement that is not taken at all: wrong syntax or names, and what a subquery may not do.
_REFUSING_STATES = ("42", "0A")
# psycopg reads times in no others. The order of day and month, which a query's own dates may rely on, stays.
_USUAL_STYLES = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres"


@dataclass(frozen=True)
class Address:
    url: URL = field(repr=False)

    @classmethod
    def of(cls, settings: IngestConfig, folder: Path) -> "Address":
        assert settings.sql
        try:
            url = make_url(expand_url(settings.sql.url))
        except (ArgumentError, ValueError):  # The text may hold a password, so it is not repeated.
            hint = "Write it as postgresql://user@host/name or sqlite:///path."
            raise ShardwiseError("ingest.sql.url is no database URL.", hint, kind="config") from None
        if "@" in (url.host or ""):
            raise ShardwiseError("The password in ingest.sql.url must have @ written as %40.", kind="config")
        if url.get_backend_name() == "sqlite":
            return cls(_read_only_file(url, folder))
        if url.get_backend_name() in ("postgres", "postgresql"):
            return cls(_noticing_silence(url.set(drivername="postgresql+psycopg"), settings.retry.timeout_seconds))
        return cls(url)

    @property
    def identity(self) -> tuple[object, ...]:
        """Which database it is, and as whom it is read."""
        return self.url.host, self.url.port, self.url.database, self.url.username

    @property
    def is_postgres(self) -> bool:
        return self.url.get_backend_name() == "postgresql"

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Nothing is ever committed."""
        try:
            engine = create_engine(self.url, poolclass=NullPool)
        except (ImportError, NoSuchModuleError):
            raise self.lacks_driver() from None
        try:
            connection = engine.connect()
        except DBAPIError as error:
            raise connection_fault(error.orig) from None
        try:
            with connection:
                if self.is_postgres:
                    connection.execution_options(postgresql_readonly=True)
                    connection.exec_driver_sql(_USUAL_STYLES)
                yield connection
        except DBAPIError as error:
            if error.connection_invalidated or "database is locked" in str(error.orig):
                raise Transient(_first_line(error.orig)) from None
            raise query_fault(error.orig, getattr(error.orig, "sqlstate", None)) from None

    def lacks_driver(self) -> ShardwiseError:
        hint = "Install Shardwise's `postgres` extra." if self.is_postgres else "Install SQLAlchemy's driver for it."
        return ShardwiseError(f"There is no driver for {self.url.get_backend_name()}://.", hint, kind="install")


def connection_fault(error: object) -> Exception:
    cause = _first_line(error)
    if _REFUSED.search(cause):
        return ShardwiseError(f"The database cannot be opened: {cause}.", "Check ingest.sql.url.", kind="network")
    return Transient(cause)


def query_fault(error: object, state: str | None) -> Exception:
    if state and state.startswith(_PASSING_STATES):
        return Transient(_first_line(error))
    if state and not state.startswith(_REFUSING_STATES):
        return failure_among_rows(error)
    hint = "ingest.sql.query must be one SELECT, in the database's own SQL, with no parameters."
    return ShardwiseError(f"The database refuses the query: {_first_line(error)}.", hint, kind="query")


def failure_among_rows(error: object) -> ShardwiseError:
    cause, hint = _first_line(error), None
    if "statement timeout" in cause:
        hint = "Raise statement_timeout, or name an indexed column in ingest.sql.partition_by, for shorter queries."
    return ShardwiseError(f"The query failed in the database: {cause}.", hint, kind="query")


def _first_line(error: object) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split()).rstrip(".")


def _read_only_file(url: URL, folder: Path) -> URL:
    path = folder / Path(url.database or "").expanduser()
    if not path.is_file():
        hint = f"After sqlite:/// a path is relative to {folder}. An absolute one makes four slashes."
        raise ShardwiseError(f"There is no SQLite database {path}.", hint, kind="no_files")
    return url.set(database=f"file:{quote(str(path.absolute()))}", query={"mode": "ro", "uri": "true"})


def _noticing_silence(url: URL, timeout_seconds: float) -> URL:
    """A query may take hours. TCP's own probes tell a server that is busy from one that is gone."""
    seconds = max(2, round(timeout_seconds))
    usual = {"connect_timeout": seconds, "keepalives_idle": seconds // 2, "keepalives_interval": 1 + seconds // 10}
    usual |= {"keepalives_count": 5}
    return url.update_query_dict({name: str(value) for name, value in usual.items() if name not in url.query})
