"""On a cluster, workers download and scan the sources, several at once. No byte of them passes through here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from shardwise.artifacts import Artifact
from shardwise.components.ingest.part import Part, Place
from shardwise.components.ingest.staging import PartKey, Staged, fetch_and_stage, stage
from shardwise.components.sources.files import Source, require_unchanged, source_changed
from shardwise.config.secrets import expand_variables
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.parts import Choose, FileParts, Planned, Read, part_unit
from shardwise.flows.units.unit import Unit


class ClusterParts(FileParts):
    def __init__(self, job: Job, settings: IngestConfig, sources: Sequence[Source]) -> None:
        super().__init__(job, settings, sources)
        self._copies: dict[PartKey, Artifact] = {}
        self._readers = Counter[Artifact]()
        self._has_told_of_obstacle = False

    def read(self, choose: Choose, *, share: float = 0) -> Iterator[tuple[Read, Part]]:
        try:
            for read, part in super().read(choose, share=share):
                self._release_copy(read.key)
                yield read, part
        finally:
            with suppress(ShardwiseError):  # The store may be what failed. `gc` removes what is left.
                for key in list(self._copies):
                    self._release_copy(key)

    def _release_copy(self, key: PartKey) -> None:
        if copy := self._copies.pop(key, None):
            self._readers[copy] -= 1
            if not self._readers[copy]:
                self._job.store.discard(copy)

    def _plan(self, choose: Choose) -> Iterator[tuple[Source, Planned]]:
        known = {source: self._without_scanning(source, choose) for source in self._sources}
        wanted = {source: self._wanted(source, choose) for source in known if known[source] is None}
        scans = self._job.executor.run(self._scanning(source, keys) for source, keys in wanted.items())
        for source, planned in known.items():
            if planned is None:
                planned = self._from_staged(source, self._settled(source, next(scans), wanted[source]), choose)
            yield source, planned

    def _wanted(self, source: Source, choose: Choose) -> set[PartKey] | None:
        return {read.key for read in self._chosen(source, choose)} if source in self._scans else None

    def _scanning(self, source: Source, wanted: set[PartKey] | None) -> Unit[Staged]:
        """A worker need not have this environment, so the headers' secrets go with the call."""
        headers = {name: expand_variables(value) for name, value in self._settings.headers.items() if source.is_remote}
        settings = self._settings.model_copy(update={"headers": headers})
        context = {"source": source, "settings": settings, "part_bytes": self._size, "wanted": wanted}
        is_tiny = source.size is not None and self._is_tiny(source.size)
        return Unit(f"scan of {source.name}", fetch_and_stage, {}, context, is_tiny=is_tiny, is_checkpointed=False)

    def _settled(self, source: Source, staged: Staged, wanted: set[PartKey] | None) -> Staged:
        job = self._job
        for message in staged.retries:
            job.listener.note(message)
        if staged.obstacle is None:
            return staged
        if not self._has_told_of_obstacle:
            self._has_told_of_obstacle = True
            job.listener.note(f"Sources that a worker cannot reach are read here. One says: {staged.obstacle}")
        path = job.sources.fetch(source, self._settings)
        return stage(job.store, source, path, self._scan_options, wanted, job.executor.raise_if_stopped)

    def _from_staged(self, source: Source, staged: Staged, choose: Choose) -> Planned:
        self._copies.update(staged.copies)
        self._readers.update(copy for _, copy in staged.copies)
        require_unchanged(source)
        if source.stamp is None and self._scans.get(source, staged.files) != staged.files:
            raise source_changed(source.name)
        self._remember(source, staged.files)
        for read in self._chosen(source, choose):
            if copy := self._copies.get(read.key):
                yield read, part_unit(read, Place(copy, 0, read.extent.length))
            else:
                yield read, part_unit(read, self._place_in(Path(source.address), source, read))
