"""How a stage gets at its sources."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardwise.components.sources.files import Source
from shardwise.config.sections.ingest import IngestConfig


class Sources(ABC):
    """By itself it remembers no scan."""

    sample_bytes: int | None = None
    """If set, only this much of each source is read."""
    run: int | None = None
    """A run reads a database once, however often it is resumed. None stands for a run that is yet to begin."""

    @abstractmethod
    def locate(self, settings: IngestConfig) -> Sequence[Source]: ...

    @abstractmethod
    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        """Return the source as a local file."""

    def recall_scans(self, keys: Sequence[str]) -> Mapping[str, str]:
        return {}

    def remember_scans(self, scans: Mapping[str, str]) -> None: ...
