"""Turn sources into units that each read one part, scanning a source only when that cannot be avoided."""

import shutil
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from shardwise.artifacts import Artifact, unique_suffix
from shardwise.components.ingest.part import Part, Place, Reading, read_part
from shardwise.components.ingest.scan import SCAN_VERSION, scan
from shardwise.components.readers import reader_for
from shardwise.components.readers.base.layout import Cut, Extent, Scanned
from shardwise.components.readers.base.reader import Reader, ScanOptions
from shardwise.components.sources.files import Source, require_unchanged
from shardwise.config.sections.ingest import LAYOUT_SETTINGS, IngestConfig
from shardwise.fingerprints import counted_form, fingerprint, library_version
from shardwise.flows.stages.job import Job
from shardwise.flows.units.unit import Unit
from shardwise.records import Record

_TINY_SHARE_OF_SHARD = 1 / 256


class _Scan(Record):
    files: list[Scanned]


class Read(NamedTuple):
    """A part that is to be read, or has been, in a certain way."""

    file: Scanned
    extent: Extent
    reading: Reading

    @property
    def key(self) -> tuple[str, int]:
        return self.file.layout.file, self.extent.span.first_ordinal

    @property
    def reader(self) -> Reader:
        return reader_for(self.file.layout.dialect.format)


Parts = dict[tuple[str, int], tuple[Read, Part]]
Choose = Callable[[tuple[str, int]], Reading | None]


class PartReader(ABC):
    fraction_read = 0.0

    @property
    @abstractmethod
    def files(self) -> list[Scanned]:
        """Complete once all parts have been read."""

    @abstractmethod
    def read(self, choose: Choose, *, share: float = 0) -> Iterator[tuple[Read, Part]]:
        """Read each part for which `choose` gives a way. Together they are that share of the stage."""


class FileParts(PartReader):
    def __init__(self, job: Job, settings: IngestConfig, sources: Sequence[Source]) -> None:
        self._job, self._settings, self._sources = job, settings, sources
        self._size = min(job.config.shard.size, job.sources.sample_bytes or job.config.shard.size)
        self._total_bytes = sum(source.size or 0 for source in sources) or 1
        self._scans: dict[Source, list[Scanned]] = {}
        self._shared_files: dict[str, Artifact] = {}
        """Whole files that are in the store for a cluster's sake, by name."""

    @property
    def files(self) -> list[Scanned]:
        return [file for source in self._sources for file in self._scans[source]]

    def read(self, choose: Choose, *, share: float = 0) -> Iterator[tuple[Read, Part]]:
        planned: deque[tuple[Read, float]] = deque()

        def units() -> Iterator[Unit[Part]]:
            for source in self._sources:
                reached = 0
                for read, unit in self._units(source, choose):
                    fraction = (read.extent.raw_end - reached) / self._total_bytes if source.size else 0
                    reached = read.extent.raw_end
                    planned.append((read, fraction))
                    is_tiny = read.extent.weight < self._size * _TINY_SHARE_OF_SHARD
                    yield replace(unit, share=share * fraction, is_tiny=is_tiny)

        previous_file = None
        for part in self._job.executor.run(units()):
            read, fraction = planned.popleft()
            self.fraction_read += fraction
            if previous_file and previous_file != read.file.layout.file:
                self._unshare([previous_file])
            previous_file = read.file.layout.file
            yield read, part
        self._unshare(list(self._shared_files))

    def _units(self, source: Source, choose: Choose) -> Iterator[tuple[Read, Unit[Part]]]:
        scanned_by = LAYOUT_SETTINGS | {"null_values"}
        settings = {name: value for name, value in counted_form(self._settings).items() if name in scanned_by}
        key = fingerprint(SCAN_VERSION, library_version("duckdb"), source.name, source.stamp, settings, self._size)
        remembered = self._job.sources.recall_scan(key) if source.stamp and source not in self._scans else None
        if remembered:
            self._scans[source] = _Scan.model_validate_json(remembered).files
        if source in self._scans:
            reads = []
            for file in self._scans[source]:
                for extent in file.extents:
                    if reading := choose((file.layout.file, extent.span.first_ordinal)):
                        reads.append(Read(file, extent, reading))
            units = [part_unit(read, self._place_in(Path(source.address), source, read)) for read in reads]
            seekable = not source.is_remote and all(file.is_raw for file in self._scans[source])
            if seekable or all(map(self._job.executor.is_done, units)):
                yield from zip(reads, units, strict=True)
                return
        yield from self._scan(source, choose)
        if source.stamp:
            self._job.sources.remember_scan(key, _Scan(files=self._scans[source]).model_dump_json())

    def _scan(self, source: Source, choose: Choose) -> Iterator[tuple[Read, Unit[Part]]]:
        job, files = self._job, []
        path = job.sources.fetch(source, self._settings)
        options = ScanOptions(self._settings, self._size, job.store.scratch_file, needs_checksums=not job.is_sample)
        for file, cuts in scan(source, path, options):
            extents = []
            for cut in islice(cuts, 1 if job.is_sample else None):
                job.executor.raise_if_stopped()
                extents.append(cut.extent)
                if reading := choose((file.layout.file, cut.extent.span.first_ordinal)):
                    read = Read(file, cut.extent, reading)
                    yield read, self._unit_for(source, read, cut, path)
            files.append(file.model_copy(update={"extents": tuple(extents)}))
        self._scans[source] = files
        if not job.is_sample:
            require_unchanged(source)

    def _unit_for(self, source: Source, read: Read, cut: Cut, source_path: Path) -> Unit[Part]:
        executor = self._job.executor
        unit = part_unit(
            read, self._place_in(cut.content if isinstance(cut.content, Path) else source_path, source, read)
        )
        is_in_reach = _is_the_source(source, read) or (isinstance(cut.content, Path) and not executor.is_distributed)
        return unit if is_in_reach or executor.is_done(unit) else self._unit_on_a_copy(read, cut)

    def _place_in(self, path: Path, source: Source, read: Read) -> Place:
        stamp = source.stamp if source.stamp and _is_the_source(source, read) else ()
        # Another machine sees the same size and time of writing, but not always the same inode.
        compared = 2 if self._job.executor.is_distributed else 4
        return Place(path, read.extent.offset, read.extent.length, stamp[:compared])

    def _unit_on_a_copy(self, read: Read, cut: Cut) -> Unit[Part]:
        """Put unpacked or downloaded bytes where the workers can read them: in scratch, or for a cluster the store."""
        store, content, extent = self._job.store, cut.content, cut.extent
        if isinstance(content, Path) and read.reader.needs_whole_file:
            name = read.file.layout.file
            if name not in self._shared_files:
                self._shared_files[name] = store.write(unique_suffix(), partial(shutil.copyfile, content))
            return part_unit(read, Place(self._shared_files[name], 0, extent.length))

        def fill(path: Path) -> Path:
            with path.open("wb") as sink:
                sink.writelines([cut.read()] if isinstance(content, Path) else content)
            return path

        spool = store.write(unique_suffix(), fill) if self._job.executor.is_distributed else fill(store.scratch_file())
        return replace(part_unit(read, Place(spool, 0, extent.length)), scratch=spool)

    def _unshare(self, names: Sequence[str]) -> None:
        for name in self._shared_files.keys() & names:
            self._job.store.discard(self._shared_files.pop(name))


def _is_the_source(source: Source, read: Read) -> bool:
    return read.file.is_raw and not source.is_remote


def part_unit(read: Read, place: Place, *, share: float = 0) -> Unit[Part]:
    layout, span = read.file.layout, read.extent.span
    name = f"{layout.file} from line {span.first_line:,}"
    arguments = {"layout": layout, "span": span, "reading": read.reading}
    return Unit(name, read_part, arguments, {"place": place}, share=share, rows=span.records)
