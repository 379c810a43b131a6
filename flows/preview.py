"""Before any work: run the first stages on a sample, in this process, to check the config and size the job."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwise.artifacts import Store
from shardwise.components.columns import check_expressions, check_names
from shardwise.components.estimate import Shape
from shardwise.components.ingest.remote import Remote
from shardwise.components.ingest.sizes import unpacked_bytes
from shardwise.components.ingest.sources import Source, compression_of, format_of
from shardwise.components.shard.transform import Hook
from shardwise.components.tables import read_table
from shardwise.config.models import Config, IngestConfig, Key
from shardwise.config.secrets import is_url
from shardwise.errors import ConfigError, Problem, ShardwiseError
from shardwise.flows.inputs import impatient, locate_now, lookup_settings
from shardwise.flows.job import Job, Result, Unit
from shardwise.flows.outputs import Ingested, Sharded, Validated
from shardwise.flows.shapes import scaled_shape
from shardwise.flows.stages import PLANS
from shardwise.flows.stages.ingest import read_sources

_SAMPLED_FILES = 3
_MOST_FILES_CHECKED = 200


class SampleJob(Job):
    """Reads the start of a few sources, spread over the list."""

    sample_bytes = 1_000_000

    def __init__(self, config: Config, store: Store, most_files: int, *, may_fetch: bool) -> None:
        super().__init__(config, store)
        self._most_files, self._may_fetch = most_files, may_fetch
        self.sources: dict[tuple[str, ...], Sequence[Source]] = {}
        self.paths: dict[Source, Path] = {}

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        return (unit.function(self.store, **unit.arguments, **unit.context) for unit in units)

    def locate(self, settings: IngestConfig) -> Sequence[Source]:
        if not self._may_fetch and any(map(is_url, settings.files)):
            raise ShardwiseError("A run fetches each byte once, so it checks remote files when it has them.")
        sources = self.sources[settings.files] = locate_now(self.config, settings)
        count = min(self._most_files, len(sources))
        return [sources[index * (len(sources) - 1) // max(1, count - 1)] for index in range(count)]

    def fetch(self, source: Source, settings: IngestConfig) -> Path:
        self.paths[source] = Path(source.address)
        if source.is_remote:
            from_the_end = (
                compression_of(source.name) == ".zip" or (settings.format or format_of(source.name)) == "parquet"
            )
            if from_the_end and (source.size or 0) > 100_000_000:
                raise ShardwiseError(f"{source.name} cannot be read from its start alone.")
            at_least = None if from_the_end else self.sample_bytes + 8_000_000
            self.paths[source] = Remote(impatient(settings)).download(source, self.store.scratch, at_least=at_least)
        return self.paths[source]


@dataclass(frozen=True)
class Preview:
    shape: Shape | None = None
    obstacle: ShardwiseError | None = None
    """What stopped the look. A sample can mislead, so the run itself has the last word."""


@contextmanager
def sampling(config: Config, most_files: int = _SAMPLED_FILES, *, may_fetch: bool) -> Iterator[SampleJob]:
    with TemporaryDirectory(prefix="shardwise-sample-") as folder:
        yield SampleJob(
            config, Store(Path(folder, "artifacts"), Path(folder, "scratch")), most_files, may_fetch=may_fetch
        )


def preview(config: Config, problems: Sequence[Problem], *, may_fetch: bool) -> Preview:
    """Raise for the problems given and all that the data adds. Otherwise return what the sample shows."""
    found = [*problems, *check_expressions(config), *_absent_files(config)]
    with sampling(config, may_fetch=may_fetch) as job:
        job.sample_bytes *= 4 if may_fetch else 1  # `plan` can take a second longer, and a larger part packs better.
        try:
            # A faulty setting was dropped, and what depends on it would only give false alarms.
            if not any(problem.key[:1] == ("ingest",) and problem.key[1:2] != ("bad_rows",) for problem in found):
                job.perform("ingest", PLANS["ingest"])
                names = _wrong_names(job, may_fetch)
                found += [
                    p for p in names if p.key[0] == "transform" or not any(q.key[0] == "transform" for q in problems)
                ]
        except ShardwiseError as obstacle:
            config.origin.reject(found)
            return Preview(obstacle=obstacle)
        config.origin.reject(found)
        try:
            if config.transform.python:  # Users' code runs in workers only, where a crash is contained.
                job.config = _without_hook(config, job.output(Ingested))
            job.perform("shard", PLANS["shard"])
            job.perform("validate", PLANS["validate"])
            return Preview(shape=_estimate(job))
        except ShardwiseError as obstacle:
            return Preview(obstacle=None if isinstance(obstacle, ConfigError) else obstacle)


def _absent_files(config: Config) -> Iterator[Problem]:
    joins = enumerate(config.transform.join)
    listed: list[tuple[Key, IngestConfig]] = [(("ingest", "files"), config.ingest)]
    listed += [(("transform", "join", index, "files"), lookup_settings(config.ingest, join)) for index, join in joins]
    for key, settings in listed:
        for index, pattern in enumerate(settings.files):
            try:
                if not is_url(pattern):
                    locate_now(config, settings.model_copy(update={"files": (pattern,)}))
            except ShardwiseError as error:
                yield Problem((*key, index), " ".join(filter(None, [error.message, error.hint])))
    if config.transform.python and ".py:" in config.transform.python:
        try:
            Hook.read(config.transform.python, config.folder)
        except ShardwiseError as error:
            yield Problem(("transform", "python"), error.message)


def _wrong_names(job: SampleJob, may_fetch: bool) -> list[Problem]:
    """A name is wrong only if no file can have it. In a large JSON or LibSVM file it may yet turn up."""
    config = job.config

    def check(job: SampleJob, columns: Sequence[str]) -> list[Problem]:
        lookups = [read_sources(job, lookup_settings(config.ingest, join)) for join in config.transform.join]
        return list(check_names(config, columns, [list(lookup.columns) for lookup in lookups]))

    problems = check(job, list(job.output(Ingested).columns))
    sources = [source for found in job.sources.values() for source in found]
    if problems and len(sources) > _SAMPLED_FILES:
        with sampling(config, _MOST_FILES_CHECKED, may_fetch=may_fetch) as wider:
            wider.sample_bytes = 50_000
            wider.findings["ingest"] = []
            problems = check(wider, list(read_sources(wider, config.ingest).columns))
    headless = [s for s in sources if (config.ingest.format or format_of(s.name)) in ("jsonl", "libsvm")]
    if len(sources) > _MOST_FILES_CHECKED or any((source.size or 0) > 50_000 for source in headless):
        return [problem for problem in problems if "Did you mean" in problem.message and not headless]
    return problems


def _without_hook(config: Config, ingested: Ingested) -> Config:
    """Size the job by the columns that are there before the hook."""
    known = {*ingested.columns, *config.transform.derive}
    roles = {
        role: tuple(n for n in getattr(config.columns, role) if n in known)
        for role in ("ignore", "categorical", "group")
    }
    features = tuple(name for name in config.columns.features or () if name in known) or None
    columns = config.columns.model_copy(update=roles | {"features": features})
    return config.model_copy(
        update={"columns": columns, "transform": config.transform.model_copy(update={"python": None})}
    )


def _estimate(job: SampleJob) -> Shape | None:
    sources, ingested = job.sources[job.config.ingest.files], job.output(Ingested)
    sampled = [source for source in job.paths if source in sources]
    if any(source.size is None for source in sources):
        return None
    ratio = sum(unpacked_bytes(s, job.paths[s], job.config.ingest) for s in sampled) / max(
        1, sum(s.size or 0 for s in sampled)
    )
    scale = max(1, ratio * sum(source.size or 0 for source in sources) / sum(piece.weight for piece in ingested.pieces))
    if len(sampled) == len(sources) and ratio * max(source.size or 0 for source in sources) < min(
        job.sample_bytes, job.config.shard.size
    ):
        scale = 1  # The sample is all there is.
    target, [shard, *_] = job.output(Validated).target, job.output(Sharded).shards
    positive = float((target.encode(read_table(job.store, shard.artifact, [target.label])) == 1).mean())
    return scaled_shape(job, scale, positive, sources)
