"""Estimate how much a source holds once it is unpacked, without reading much of it."""

import zipfile
from pathlib import Path

from shardwise.components.readers import libsvm
from shardwise.components.readers.parquet import cut_parquet
from shardwise.components.sources.files import Source, compression_of, format_of
from shardwise.components.sources.streams import open_streams
from shardwise.config.sections.ingest import IngestConfig
from shardwise.config.sections.shard import MAX_SHARD_BYTES

_READ_BYTES = 6_000_000


def unpacked_bytes(source: Source, path: Path, settings: IngestConfig) -> float:
    """Return the source's size as it counts towards `shard.size`. `path` may hold only its start."""
    size = float(source.size or 0)
    streams = open_streams(source.name, path)
    stream = next(streams)
    file_format = settings.format or format_of(stream.name)
    if file_format == "parquet" and stream.is_raw:
        return sum(weight for _, _, weight in cut_parquet(source.name, path, MAX_SHARD_BYTES))
    head = stream.read(_READ_BYTES if not stream.is_raw else _READ_BYTES // 24)
    if compression_of(source.name) == ".zip":
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    elif not stream.is_raw:
        size *= len(head) / max(1, stream.raw.tell())
    return size * (libsvm.expansion(head[: _READ_BYTES // 24]) if file_format == "libsvm" else 1)
