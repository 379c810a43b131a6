"""All that a stage sees: the config, what earlier stages left, and the three things through which it acts."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

from shardwise.artifacts import Store
from shardwise.config.root import Config
from shardwise.flows.stages.listener import Listener
from shardwise.flows.stages.sources import Sources
from shardwise.flows.units.executor import Executor
from shardwise.flows.units.unit import Result
from shardwise.records import Finding, Record, Stage
from shardwise.reporting import RowCounts


@dataclass
class Job:
    """The stages are written once, against this. A live run, `plan` and the preview each fill it in their own way."""

    config: Config
    store: Store
    executor: Executor
    sources: Sources
    listener: Listener = field(default_factory=Listener)
    stage: Stage = "ingest"
    rows: RowCounts = field(default_factory=RowCounts)
    findings: dict[Stage, list[Finding]] = field(default_factory=dict)
    _outputs: dict[type[Record], Any] = field(default_factory=dict)

    @property
    def is_sample(self) -> bool:
        """Whether it sees only the start of the data, which proves nothing about the rest."""
        return self.sources.sample_bytes is not None

    def perform(self, stage: Stage, function: Callable[["Job"], Record]) -> Record:
        self.stage = stage
        self.findings[stage] = []
        output = function(self)
        self._outputs[type(output)] = output
        return output

    def with_executor(self, executor: Executor) -> Self:
        """Return the job as one of several tasks that run side by side sees it."""
        job = copy(self)
        job.executor = executor
        return job

    def output(self, kind: type[Result]) -> Result:
        """Return what an earlier stage left."""
        output: Result = self._outputs[kind]
        return output

    def add_findings(self, findings: Iterable[Finding]) -> None:
        self.findings[self.stage] += findings
        self.listener.findings_changed(self.stage, self.findings[self.stage])

    def count_rows(self, **rows: int) -> None:
        self.rows = self.rows.model_copy(update=rows)
        self.listener.rows_counted(self.rows)
