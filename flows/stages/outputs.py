"""What each stage leaves for the next ones, and for `export` and the dashboard. These are stored with the run."""

from typing import Any

from shardwise.artifacts import Artifact
from shardwise.components.bad_rows import BadRows
from shardwise.components.entries import ENTRIES, EntryCounts
from shardwise.components.evaluate.measured import Evaluation
from shardwise.components.ingest.notation import Notation
from shardwise.components.ingest.totals import TotalRow
from shardwise.components.shard.build import Piece, Shard
from shardwise.components.shard.transform import Transforms
from shardwise.components.split.assign import AssignedShard
from shardwise.components.split.proof import Proof
from shardwise.components.validate.target import Target
from shardwise.records import ColumnType, Finding, Record, Split


class IngestOutput(Record):
    files: list[str]
    layout: str
    """The first file's format, in words."""
    has_types: bool = False
    """Whether that format has types of its own."""
    columns: dict[str, ColumnType]
    notation: Notation
    pieces: list[Piece]
    bad: list[BadRows]
    rows_read: int
    row_names: tuple[str, ...] = ()
    """Columns that only number or name the rows."""
    total_rows: tuple[TotalRow, ...] = ()
    entries: EntryCounts | None = None
    """Of wide sparse rows."""

    def holds_entries(self, column: str) -> bool:
        return self.entries is not None and column == ENTRIES


class ShardOutput(Record):
    columns: dict[str, ColumnType]
    transforms: Transforms
    shards: list[Shard]
    unmatched: tuple[float, ...] = ()
    """For each join, the share of the rows that found no match."""


class ValidateOutput(Record):
    target: Target
    features: list[str]
    distinct: dict[str, int]
    density: dict[str, float]
    profiles: Artifact
    masks: list[Artifact | None]
    samples: list[Artifact]
    labels: list[str] | None
    """The label's values, unless there are very many."""
    class_rows: dict[str, int] = {}


class SplitSummary(Record):
    rows: int
    labels: dict[str, float]
    """Each class's share, or the label's `mean`."""


class Folds(Record):
    files: list[Artifact]
    """One beside each shard."""
    rows: list[dict[Split, int]]
    """Of each fold's trial. Its `test` rows are the fold's own."""


class SplitOutput(Record):
    assignments: list[Artifact]
    splits: dict[Split, SplitSummary]
    proof: Proof | None
    """None if there are no groups."""
    test_rows: str
    """Equal for runs that test on the same rows with the same labels, however they were sharded."""
    folds: Folds | None = None
    rows_in_gap: int = 0
    """They count as filtered."""


class TrainOutput(Record):
    model: Artifact
    rounds: int
    classes: tuple[str, ...]
    importance: dict[str, float]
    """Each feature's share of the total gain."""
    evaluation: Evaluation
    files: dict[str, Artifact] = {}
    """The model folder, by path within it."""
    shards: tuple[AssignedShard, ...] = ()
    """Which rows it knows."""
    curve: dict[str, list[float]] = {}
    """By metric, its value on the watched rows after each round."""
    findings: tuple[Finding, ...] = ()
    """Its run's, when it was made."""
    config: dict[str, Any] | None = None
    """Likewise, as a run stores it. An earlier release did not keep it."""
