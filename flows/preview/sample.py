"""Run the first stages on the start of a few sources, in this process, leaving nothing behind."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwise.artifacts import Store
from shardwise.components.ingest.scan import unpacked_bytes
from shardwise.components.readers import reader_for_file
from shardwise.components.sources.files import Source
from shardwise.components.sources.names import compression_of
from shardwise.components.sources.remote import Remote
from shardwise.components.sources.retry import Retries
from shardwise.config.root import Config
from shardwise.config.secrets import is_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.inputs import locate_now
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import IngestOutput
from shardwise.flows.stages.registry import STAGE_FUNCTIONS
from shardwise.flows.stages.sources import Sources
from shardwise.flows.units.executor import InlineExecutor
from shardwise.records import Stage

USUAL_FILES = 3
# Beyond the sample itself: what the scan reads ahead, and what measuring a compression ratio takes.
_EXTRA_BYTES = 8_000_000
_LARGEST_WHOLE_DOWNLOAD = 100_000_000


class CannotSample(ShardwiseError):
    """It says nothing against the data."""


class SampledSources(Sources):
    sample_bytes: int

    def __init__(self, config: Config, scratch: Path, sample_bytes: int, most_files: int, *, may_fetch: bool) -> None:
        self.sample_bytes, self.may_fetch = sample_bytes, may_fetch
        self.matches: dict[tuple[str, ...], Sequence[Source]] = {}
        """All that each list of patterns matches, sampled or not."""
        self.paths: dict[Source, Path] = {}
        self._config, self._scratch, self._most_files = config, scratch, most_files

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        """Return a few of the sources, spread over the list."""
        if not self.may_fetch and any(map(is_url, settings.files)):
            raise CannotSample("A run fetches each byte once, so it checks remote files when it has them.")
        sources = self.matches[settings.files] = locate_now(self._config, settings)
        count = min(self._most_files, len(sources))
        return [sources[index * (len(sources) - 1) // max(1, count - 1)] for index in range(count)]

    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        self.paths[source] = self._download(source, settings) if source.is_remote else Path(source.address)
        return self.paths[source]

    def _download(self, source: Source, settings: IngestConfig) -> Path:
        remote = Remote(settings.without_retries())
        reader = reader_for_file(source.name, settings.format)
        if not (compression_of(source.name) == ".zip" or reader.needs_whole_file or reader.holds_tables):
            return remote.download(source, self._scratch, at_least=self.sample_bytes + _EXTRA_BYTES)
        if (source.size or 0) > _LARGEST_WHOLE_DOWNLOAD:
            raise CannotSample(f"{source.name} is large, and cannot be read from its start alone.")
        return remote.download(source, self._scratch)


class SampleJob(Job):
    sources: SampledSources

    def go_through(self, *stages: Stage) -> None:
        for stage in stages:
            self.perform(stage, STAGE_FUNCTIONS[stage])

    @cached_property
    def scale(self) -> float | None:
        """How many times larger the data is than its ingested sample, if the sources' sizes are known."""
        settings, paths = self.config.ingest, self.sources.paths
        if settings.sql:
            return max(1, self._count_rows_of_query() / self.rows.read) if self.sources.may_fetch else None
        sources = self.sources.matches[settings.files]
        sizes = {source: source.size for source in sources if source.size is not None}
        if len(sizes) < len(sources):
            return None
        unpacked = {source: unpacked_bytes(source, paths[source], settings) for source in sizes if source in paths}
        part_bytes = min(self.sources.sample_bytes, self.config.shard.size)
        if len(unpacked) == len(sizes) and max(unpacked.values()) < part_bytes:
            return 1
        total = sum(unpacked.values()) * sum(sizes.values()) / sum(sizes[source] for source in unpacked)
        return max(1, total / sum(piece.weight for piece in self.output(IngestOutput).pieces))

    def _count_rows_of_query(self) -> int:
        """Counting may take as long as reading, so a run does without."""
        from shardwise.components.ingest.query import query_in

        settings = self.config.ingest.without_retries()
        return Retries(settings.retry).call("query", query_in(settings, self.config.folder).count)


@contextmanager
def sampling(config: Config, sample_bytes: int, files: int = USUAL_FILES, *, may_fetch: bool) -> Iterator[SampleJob]:
    with TemporaryDirectory(prefix="shardwise-sample-") as folder:
        store = Store(Path(folder, "artifacts"), Path(folder, "scratch"))
        sources = SampledSources(config, store.scratch, sample_bytes, files, may_fetch=may_fetch)
        yield SampleJob(config, store, InlineExecutor(store), sources)
