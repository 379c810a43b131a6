"""Turn sources into units that each read one part, scanning a source only when that cannot be avoided."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from shardwise.components.ingest.part import Part, Place, Reading, read_part
from shardwise.components.ingest.scan import SCAN_VERSION, scan
from shardwise.components.readers import reader_for
from shardwise.components.readers.base.layout import Cut, Dialect, Extent, Scanned
from shardwise.components.readers.base.reader import Reader, ScanOptions
from shardwise.components.sources.files import Source, require_unchanged
from shardwise.config.sections.ingest import LAYOUT_SETTINGS, IngestConfig
from shardwise.fingerprints import counted_form, fingerprint, library_version
from shardwise.flows.stages.job import Job
from shardwise.flows.units.unit import Unit
from shardwise.records import Record

_TINY_SHARE_OF_SHARD = 1 / 256
_MOST_UNSAVED_SCANS = 100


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
Planned = Iterable[tuple[Read, Unit[Part]]]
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
        self._scan_keys = self._keys_of_scans()
        recalled = job.sources.recall_scans(list(self._scan_keys.values()))
        self._scans = {
            source: _Scan.model_validate_json(recalled[key]).files
            for source, key in self._scan_keys.items()
            if key in recalled
        }
        self._unsaved_scans: dict[str, str] = {}
        self._last_dialect: Dialect | None = None

    @property
    def files(self) -> list[Scanned]:
        return [file for source in self._sources for file in self._scans[source]]

    def read(self, choose: Choose, *, share: float = 0) -> Iterator[tuple[Read, Part]]:
        under_way: deque[tuple[Read, float]] = deque()

        def units() -> Iterator[Unit[Part]]:
            for source, planned in self._plan(choose):
                reached = 0
                for read, unit in planned:
                    fraction = (read.extent.raw_end - reached) / self._total_bytes if source.size else 0
                    reached = read.extent.raw_end
                    under_way.append((read, fraction))
                    yield replace(unit, share=share * fraction, is_tiny=self._is_tiny(read.extent.weight))
            self._save_scans()

        for part in self._job.executor.run(units()):
            read, fraction = under_way.popleft()
            self.fraction_read += fraction
            yield read, part

    def _plan(self, choose: Choose) -> Iterator[tuple[Source, Planned]]:
        for source in self._sources:
            planned = self._without_scanning(source, choose)
            yield source, self._scan(source, choose) if planned is None else planned

    def _without_scanning(self, source: Source, choose: Choose) -> Planned | None:
        """That takes a scan from before, and parts that are finished or that a worker can seek to."""
        if source not in self._scans:
            return None
        reads = list(self._chosen(source, choose))
        units = [part_unit(read, self._place_in(Path(source.address), source, read)) for read in reads]
        seekable = not source.is_remote and all(file.is_raw for file in self._scans[source])
        return zip(reads, units, strict=True) if seekable or all(map(self._job.executor.is_done, units)) else None

    def _chosen(self, source: Source, choose: Choose) -> Iterator[Read]:
        for file in self._scans[source]:
            for extent in file.extents:
                if reading := choose((file.layout.file, extent.span.first_ordinal)):
                    yield Read(file, extent, reading)

    def _scan(self, source: Source, choose: Choose) -> Planned:
        job, files = self._job, []
        path = job.sources.fetch(source, self._settings)
        for file, cuts in scan(source, path, self._scan_options):
            extents, self._last_dialect = [], file.layout.dialect
            for cut in islice(cuts, 1 if job.is_sample else None):
                job.executor.raise_if_stopped()
                extents.append(cut.extent)
                if reading := choose((file.layout.file, cut.extent.span.first_ordinal)):
                    read = Read(file, cut.extent, reading)
                    yield read, self._unit_for(source, read, cut, path)
            files.append(file.model_copy(update={"extents": tuple(extents)}))
        if not job.is_sample:
            require_unchanged(source)
        self._remember(source, files)

    @property
    def _scan_options(self) -> ScanOptions:
        scratch_file, needs_checksums = self._job.store.scratch_file, not self._job.is_sample
        return ScanOptions(self._settings, self._size, scratch_file, needs_checksums, earlier=self._last_dialect)

    def _keys_of_scans(self) -> dict[Source, str]:
        """Return them for the sources that can be known to be unchanged."""
        scanned_by = LAYOUT_SETTINGS | {"null_values"}
        settings = {name: value for name, value in counted_form(self._settings).items() if name in scanned_by}
        duckdb = library_version("duckdb")
        return {
            source: fingerprint(SCAN_VERSION, duckdb, source.name, source.stamp, settings, self._size)
            for source in self._sources
            if source.stamp
        }

    def _remember(self, source: Source, files: list[Scanned]) -> None:
        """A scan is saved at once, unless it costs less to make again than to save by itself."""
        self._scans[source] = files
        if source in self._scan_keys:
            self._unsaved_scans[self._scan_keys[source]] = _Scan(files=files).model_dump_json()
        is_cheap = not source.is_remote and self._is_tiny(source.size or 0)
        if not is_cheap or len(self._unsaved_scans) >= _MOST_UNSAVED_SCANS:
            self._save_scans()

    def _save_scans(self) -> None:
        if self._unsaved_scans:
            self._job.sources.remember_scans(self._unsaved_scans)
            self._unsaved_scans = {}

    def _is_tiny(self, weight: int) -> bool:
        return weight < self._size * _TINY_SHARE_OF_SHARD

    def _unit_for(self, source: Source, read: Read, cut: Cut, source_path: Path) -> Unit[Part]:
        """Bytes that had to be unpacked wait for their worker in scratch."""
        if isinstance(cut.content, Path):
            return part_unit(read, self._place_in(cut.content, source, read))
        unit = part_unit(read, self._place_in(source_path, source, read))
        if _is_the_source(source, read) or self._job.executor.is_done(unit):
            return unit
        spool = cut.write_to(self._job.store.scratch_file())
        return replace(part_unit(read, Place(spool, 0, cut.extent.length)), scratch=spool)

    def _place_in(self, path: Path, source: Source, read: Read) -> Place:
        stamp = source.stamp if source.stamp and _is_the_source(source, read) else ()
        # Another machine sees the same size and time of writing, but not always the same inode.
        compared = 2 if self._job.executor.is_distributed else 4
        return Place(path, read.extent.offset, read.extent.length, stamp[:compared])


def _is_the_source(source: Source, read: Read) -> bool:
    return read.file.is_raw and not source.is_remote


def part_unit(read: Read, place: Place, *, share: float = 0) -> Unit[Part]:
    layout, span = read.file.layout, read.extent.span
    name = f"{layout.file} from line {span.first_line:,}"
    arguments = {"layout": layout, "span": span, "reading": read.reading}
    return Unit(name, read_part, arguments, {"place": place}, share=share, rows=span.records)
