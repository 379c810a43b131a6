"""A unit of work, and the job through which a stage has its units run.

The stages are written once, against `Job`. A live run, `plan` and the look at a sample each bring their own kind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shardwise.artifacts import Artifact, Store
from shardwise.components.bad_rows import BadRows
from shardwise.components.estimate import Fit, Shape
from shardwise.components.sources.files import Source
from shardwise.components.train.history import Curve, History
from shardwise.config.root import Config
from shardwise.config.sections.ingest import IngestConfig
from shardwise.flows.pools.interface import Arguments, Machine
from shardwise.flows.pools.machine import cores
from shardwise.flows.stages.inputs import locate_now
from shardwise.flows.units.unit import Result, Unit
from shardwise.records import Finding, Record, Stage
from shardwise.reporting import RowCounts


class Job(ABC):
    """By itself it records nothing, remembers nothing and may always work."""

    sample_bytes: int | None = None
    """If set, only this much of each source is read."""

    def __init__(self, config: Config, store: Store) -> None:
        self.config, self.store = config, store
        self.stage: Stage = "ingest"
        self.rows = RowCounts()
        self.findings: dict[Stage, list[Finding]] = {}
        self._outputs: dict[type[Record], Any] = {}

    @property
    def is_distributed(self) -> bool:
        return self.config.resources.dask is not None

    @abstractmethod
    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        """Yield the units' results in order. Units are taken from the iterable only as workers come free."""

    def one(self, unit: Unit[Result]) -> Result:
        [result] = self.run([unit])
        return result

    def machines(self) -> Sequence[Machine]:
        return [Machine(cores())]

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        """Run a step of a unit that leads workers, on each of these machines at once."""
        return [function(**theirs) for theirs in arguments.values()]

    def perform(self, stage: Stage, plan: Callable[["Job"], Record]) -> Record:
        self.stage, self.findings[stage] = stage, []
        output = plan(self)
        self._outputs[type(output)] = output
        return output

    def output(self, kind: type[Result]) -> Result:
        """Return what an earlier stage left."""
        output: Result = self._outputs[kind]
        return output

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        return locate_now(self.config, settings)

    @abstractmethod
    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        """Return the source as a local file."""

    def is_done(self, unit: Unit[Any]) -> bool:
        return False

    def recall_scan(self, key: str) -> str | None:
        return None

    def remember_scan(self, key: str, content: str) -> None: ...

    def check(self) -> None:
        """Raise if the job has been asked to stop."""

    def fit(self, shape: Shape) -> Fit:
        """Settle how training is to stay within the memory budget."""
        raise NotImplementedError

    def make_room(self, disk_bytes: float) -> None:
        """Before a large unit: have idle workers give their memory back, and raise if the disk is too full."""

    def publish_model(self, files: Mapping[str, Artifact]) -> None: ...

    def note(self, message: str) -> None: ...

    def find(self, findings: Iterable[Finding]) -> None:
        self.findings[self.stage] += findings

    def count(self, **rows: int) -> None:
        self.rows = self.rows.model_copy(update=rows)

    def set_aside(self, batches: Sequence[BadRows]) -> None:
        """Record this stage's bad rows."""

    def boosting(self, curve: Curve) -> None:
        """Show rounds that are not checkpointed yet."""

    def boosted(
        self, history: History, share_a_round: float, *, resumed_from: int, best_round: int | None = None
    ) -> None:
        """Record the checkpointed rounds."""
