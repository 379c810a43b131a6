"""Cut a source into parts, with the reader of each file that it holds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardwise.components.readers import reader_for_file
from shardwise.components.readers.base.layout import Cut, Scanned
from shardwise.components.readers.base.reader import Reader, ScanOptions
from shardwise.components.sources.files import Source, side_file
from shardwise.components.sources.streams import Stream, open_streams
from shardwise.config.sections.ingest import IngestConfig

# Raise it whenever a file may be cut or detected differently, so that remembered scans are made again.
SCAN_VERSION = 3


def scan(source: Source, path: Path, options: ScanOptions) -> Iterator[tuple[Scanned, Iterator[Cut]]]:
    """Yield each file that the source holds, with its parts, which must be taken before the next file is."""
    queries = None if source.is_remote else side_file(path, ".query")
    for reader, stream in _tables(source, path, options.settings, queries.read_bytes() if queries else None):
        scanned, cuts = reader.scan(stream, options)
        options = replace(options, earlier=scanned.layout.dialect)
        if source.partitions is not None:
            values = {each.column: each.value for each in source.partitions}
            texts = tuple(each.column for each in source.partitions if each.is_text)
            layout = scanned.layout.model_copy(update={"partitions": values, "text_partitions": texts})
            scanned = scanned.model_copy(update={"layout": layout})
        yield scanned, cuts


def unpacked_bytes(source: Source, path: Path, settings: IngestConfig) -> float:
    """Estimate the source's size as it counts towards `shard.size`. `path` may hold only its start."""
    tables = _tables(source, path, settings)
    reader, first = next(tables)
    return reader.estimate_bytes(first, source.size or 0)


def _tables(
    source: Source, path: Path, settings: IngestConfig, query_sizes: bytes | None = None
) -> Iterator[tuple[Reader, Stream]]:
    for stream in open_streams(source.name, path, query_sizes):
        reader = reader_for_file(stream.name, settings.format)
        for table in reader.tables_in(stream, settings):
            yield reader, table
