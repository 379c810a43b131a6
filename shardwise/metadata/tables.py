"""The tables. Times are seconds since 1970. A change here needs a migration."""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

Json = dict[str, Any]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {Json: JSON, list[Any]: JSON, str: Text, float: Double}


class Identity(Base):
    """One row, which tells this database from any other."""

    __tablename__ = "identity"

    id: Mapped[str] = mapped_column(primary_key=True)


class Run(Base):
    """One resolved config."""

    __tablename__ = "runs"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(index=True)
    """Equal for configs that differ only in `resources` and `notify`."""
    name: Mapped[str]
    config_path: Mapped[str]
    config: Mapped[Json] = mapped_column(deferred=True)
    inputs: Mapped[Json] = mapped_column(default=dict, deferred=True)
    """Each source, lookup table and hook, and what it was when last read."""
    decisions: Mapped[Json] = mapped_column(default=dict, deferred=True)
    """Choices that depend on the machine, made once so that a restart gives the same model."""
    state: Mapped[str]
    attempt_id: Mapped[int] = mapped_column(default=0)
    """The latest attempt. While the state is `running`, it holds the lease."""
    created_at: Mapped[float]
    heartbeat_at: Mapped[float]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    rows: Mapped[Json] = mapped_column(default=dict)
    results: Mapped[Json | None] = mapped_column(deferred=True)
    """Of its newest model. Until there is one, of the folds that have ended."""
    tuning: Mapped[Json | None] = mapped_column(deferred=True)
    """How far the latest attempt's search has come."""


class _OfRun(Base):
    __abstract__ = True

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)


class Attempt(_OfRun):
    __tablename__ = "attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str]
    host: Mapped[str]
    process_table: Mapped[str]
    """Equal for processes that can see each other."""
    pid: Mapped[int]
    process_started: Mapped[float]
    started_at: Mapped[float]
    ended_at: Mapped[float | None]
    changes: Mapped[Json]
    """The settings that this attempt changed."""
    versions: Mapped[Json]


class Error(_OfRun):
    __tablename__ = "errors"

    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"), primary_key=True)
    failure: Mapped[Json]


class StageRow(Base):
    __tablename__ = "stages"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(default="pending")
    progress: Mapped[Json] = mapped_column(default=dict)
    fresh_since: Mapped[int] = mapped_column(default=0)
    """Checkpoints from attempts before this one do not count here. `restart --stage` sets it."""
    bad_rows: Mapped[list[Any]] = mapped_column(default=list, deferred=True)
    output: Mapped[str | None] = mapped_column(deferred=True)


class TrialRow(Base):
    """One fit of a run, as its latest attempt has seen it."""

    __tablename__ = "trials"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str]
    params: Mapped[Json]
    training: Mapped[Json]
    curve: Mapped[Json] = mapped_column(deferred=True)
    metrics: Mapped[Json]
    """Of the valid rows, or of a fold's own."""


class SearchTrialRow(Base):
    """One setting of a run's search, as its latest attempt has seen it. Each of its fits is a `TrialRow`."""

    __tablename__ = "search_trials"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    report: Mapped[Json]


class ModelRow(Base):
    """A model that a run has published. The run's metrics are those of its highest version."""

    __tablename__ = "models"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"))
    folder: Mapped[str]
    """Relative to the workspace."""
    output: Mapped[str] = mapped_column(deferred=True)
    """What the train stage left, from which the folder can be written again."""
    release: Mapped[Json | None]


class AliasMove(_OfRun):
    """An alias came to name a run's model. Its latest move says what it names now."""

    __tablename__ = "alias_moves"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    """The config's."""
    alias: Mapped[str]
    at: Mapped[float]
    action: Mapped[str]
    version: Mapped[int]
    reason: Mapped[str | None]


class Delivery(_OfRun):
    """Something that is to be sent about an attempt, once it has ended. The row goes when that is done."""

    __tablename__ = "deliveries"

    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"), primary_key=True)
    target: Mapped[str] = mapped_column(primary_key=True)
    endings: Mapped[list[Any]]
    """The states that the target is to hear of."""
    taken_at: Mapped[float | None]
    """When a process began to send it."""


class Checkpoint(Base):
    """A finished unit. Any run may reuse it."""

    __tablename__ = "checkpoints"

    fingerprint: Mapped[str] = mapped_column(primary_key=True)
    function: Mapped[str]
    result: Mapped[str]
    artifacts: Mapped[list[Any]]
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"))
    """What produced it: the attempt, and through it the config, the sources and the library versions."""
    seconds: Mapped[float]


class UnitRow(Base):
    """A run's use of a checkpoint."""

    __tablename__ = "units"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    fingerprint: Mapped[str] = mapped_column(primary_key=True)
    stage: Mapped[str]
    name: Mapped[str]
    attempt_id: Mapped[int]


class Scan(Base):
    """A source's parts and their checksums, remembered against its size, times and inode, or its ETag."""

    __tablename__ = "scans"

    key: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[str]


class Event(_OfRun):
    """A line of a run's log."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    kind: Mapped[str]
    message: Mapped[str]


class MemoryReading(_OfRun):
    __tablename__ = "memory_readings"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    used_bytes: Mapped[int] = mapped_column(BigInteger)
    budget_bytes: Mapped[int] = mapped_column(BigInteger)


class FindingRow(_OfRun):
    __tablename__ = "findings"

    id: Mapped[int] = mapped_column(primary_key=True)
    stage: Mapped[str]
    code: Mapped[str]
    column: Mapped[str | None]
    message: Mapped[str]


class Metric(_OfRun):
    __tablename__ = "metrics"

    id: Mapped[int] = mapped_column(primary_key=True)
    split: Mapped[str]
    name: Mapped[str]
    value: Mapped[float]
    baseline: Mapped[float]
