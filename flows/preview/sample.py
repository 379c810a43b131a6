"""Run the first stages on the start of a few sources, in this process, leaving nothing behind."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwise.artifacts import Store
from shardwise.components.ingest.scan import unpacked_bytes
from shardwise.components.readers import reader_for_file
from shardwise.components.sources.files import Source, compression_of
from shardwise.components.sources.remote import Remote
from shardwise.config.root import Config
from shardwise.config.secrets import is_url
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.inputs import impatient, locate_now
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import Ingested
from shardwise.flows.stages.registry import PLANS
from shardwise.flows.units.unit import Result, Unit
from shardwise.records import Stage

USUAL_FILES = 3
# Beyond the sample itself: what the scan reads ahead, and what measuring a compression ratio takes.
_EXTRA_BYTES = 8_000_000
_LARGEST_WHOLE_DOWNLOAD = 100_000_000


class CannotSample(ShardwiseError):
    """It says nothing against the data."""


class SampleJob(Job):
    sample_bytes: int

    def __init__(self, config: Config, store: Store, sample_bytes: int, most_files: int, *, may_fetch: bool) -> None:
        super().__init__(config, store)
        self.sample_bytes, self.may_fetch, self._most_files = sample_bytes, may_fetch, most_files
        self.sources: dict[tuple[str, ...], Sequence[Source]] = {}
        """All that each list of patterns matches, sampled or not."""
        self._paths: dict[Source, Path] = {}

    @property
    def is_distributed(self) -> bool:
        return False

    def go_through(self, *stages: Stage) -> None:
        for stage in stages:
            self.perform(stage, PLANS[stage])

    def scale(self) -> float | None:
        """Return how many times larger the data is than its ingested sample, if the sources' sizes are known."""
        sources = self.sources[self.config.ingest.files]
        sizes = {source: source.size for source in sources if source.size is not None}
        if len(sizes) < len(sources):
            return None
        unpacked = {s: unpacked_bytes(s, self._paths[s], self.config.ingest) for s in sizes.keys() & self._paths.keys()}
        if len(unpacked) == len(sizes) and max(unpacked.values()) < min(self.sample_bytes, self.config.shard.size):
            return 1
        total = sum(unpacked.values()) * sum(sizes.values()) / sum(sizes[source] for source in unpacked)
        return max(1, total / sum(piece.weight for piece in self.output(Ingested).pieces))

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        return (unit.function(self.store, **unit.arguments, **unit.context) for unit in units)

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        """Return a few of the sources, spread over the list."""
        if not self.may_fetch and any(map(is_url, settings.files)):
            raise CannotSample("A run fetches each byte once, so it checks remote files when it has them.")
        sources = self.sources[settings.files] = locate_now(self.config, settings)
        count = min(self._most_files, len(sources))
        return [sources[index * (len(sources) - 1) // max(1, count - 1)] for index in range(count)]

    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        self._paths[source] = self._download(source, settings) if source.is_remote else Path(source.address)
        return self._paths[source]

    def _download(self, source: Source, settings: IngestConfig) -> Path:
        remote = Remote(impatient(settings))
        if compression_of(source.name) != ".zip" and not reader_for_file(source.name, settings.format).needs_whole_file:
            return remote.download(source, self.store.scratch, at_least=self.sample_bytes + _EXTRA_BYTES)
        if (source.size or 0) > _LARGEST_WHOLE_DOWNLOAD:
            raise CannotSample(f"{source.name} is large, and cannot be read from its start alone.")
        return remote.download(source, self.store.scratch)


@contextmanager
def sampling(config: Config, sample_bytes: int, files: int = USUAL_FILES, *, may_fetch: bool) -> Iterator[SampleJob]:
    with TemporaryDirectory(prefix="shardwise-sample-") as folder:
        store = Store(Path(folder, "artifacts"), Path(folder, "scratch"))
        yield SampleJob(config, store, sample_bytes, files, may_fetch=may_fetch)
