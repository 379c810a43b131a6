"""Scan a source for a cluster, and put the parts that workers cannot seek to into the store."""

import shutil
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from shardwise.artifacts import Artifact, Store, file_stamp, unique_suffix
from shardwise.components.ingest.scan import scan
from shardwise.components.readers import reader_for
from shardwise.components.readers.base.layout import Cut, Scanned
from shardwise.components.readers.base.reader import ScanOptions
from shardwise.components.sources.files import Source
from shardwise.components.sources.remote import Remote
from shardwise.config.sections.ingest import IngestConfig
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record

PartKey = tuple[str, int]
"""A part's file, and its first record's ordinal."""


class Staged(Record):
    files: list[Scanned] = []
    copies: list[tuple[PartKey, Artifact]] = []
    """They are the caller's to discard. A format that needs the whole file has one for all of its parts."""
    retries: list[str] = []
    obstacle: str | None = None
    """Why this machine could not begin."""


@versioned(1)
def fetch_and_stage(
    store: Store, *, source: Source, settings: IngestConfig, part_bytes: int, wanted: Collection[PartKey] | None
) -> Staged:
    """Do all of it on this machine, if it can reach the source."""
    retries: list[str] = []
    store.scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=store.scratch) as folder:
        if obstacle := _obstacle(source, settings, Path(folder)):
            return Staged(obstacle=obstacle)
        remote = Remote(settings, on_retry=retries.append)
        path = remote.download(source, Path(folder)) if source.is_remote else Path(source.address)
        options = ScanOptions(settings, part_bytes, lambda: Path(folder, uuid4().hex), needs_checksums=True)
        return stage(store, source, path, options, wanted).model_copy(update={"retries": retries})


def stage(
    store: Store,
    source: Source,
    path: Path,
    options: ScanOptions,
    wanted: Collection[PartKey] | None,
    before_each_part: Callable[[], None] = lambda: None,
) -> Staged:
    """Without `wanted`, all parts are."""
    files, copies = [], []
    for file, cuts in scan(source, path, options):
        needs_copies = source.is_remote or not file.is_raw
        is_copied_whole = reader_for(file.layout.dialect.format).needs_whole_file
        extents, copy = [], None
        for cut in cuts:
            before_each_part()
            extents.append(cut.extent)
            key = file.layout.file, cut.extent.span.first_ordinal
            if needs_copies and (wanted is None or key in wanted):
                if copy is None or not is_copied_whole:
                    copy = store.write(unique_suffix(), partial(_copy_whole if is_copied_whole else Cut.write_to, cut))
                copies.append((key, copy))
        files.append(file.model_copy(update={"extents": tuple(extents)}))
    return Staged(files=files, copies=copies)


def _copy_whole(cut: Cut, draft: Path) -> None:
    assert isinstance(cut.content, Path)
    shutil.copyfile(cut.content, draft)


def _obstacle(source: Source, settings: IngestConfig, folder: Path) -> str | None:
    if not source.is_remote:
        path = Path(source.address)
        is_the_same = path.is_file() and file_stamp(path)[:2] == (source.stamp or ())[:2]
        return None if is_the_same else f"{source.name} is not at the same path there"
    try:
        Remote(settings.without_retries()).download(source, folder, at_least=1)
    except ShardwiseError as error:
        return error.message.rstrip(".")
    return None
