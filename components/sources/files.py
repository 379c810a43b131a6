"""Find the files that a config names, and what each one is now."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os.path import relpath
from pathlib import Path
from typing import TYPE_CHECKING

from shardwise.artifacts import file_stamp
from shardwise.components.sources.choosing import data_among, data_matched, refuse_logged_tables, with_plain_brackets
from shardwise.components.sources.delta import LOG, Partitions, read_snapshot, vacuumed
from shardwise.components.sources.names import compression_of, natural_order
from shardwise.config.secrets import is_url, looks_like_url
from shardwise.errors import ShardwiseError, nearest

if TYPE_CHECKING:
    from shardwise.components.sources.remote import Remote


@dataclass(frozen=True)
class Source:
    name: str
    """As `_file` shows it: relative to the config, or a URL without its secrets."""
    address: str = field(repr=False)
    """The absolute path, or the URL with its secrets."""
    size: int | None
    stamp: tuple[object, ...] | None
    """Changes whenever the content does. None if a server gives no way to tell."""
    etag: str | None = None
    partitions: Partitions | None = None
    """Columns that a table's log gives for the file, in the place of those in its path."""
    version: tuple[str, int] | None = None
    """The pattern that names its table, and the version of that."""

    @property
    def is_remote(self) -> bool:
        return is_url(self.address)

    @property
    def is_on_s3(self) -> bool:
        return self.address.startswith("s3://")


def locate(
    patterns: Sequence[str], folder: Path, remote: "Remote | None", versions: Mapping[str, int] | None = None
) -> list[Source]:
    """List the sources in the order given, and each pattern's matches in natural order.

    `versions` says, by pattern, which of a Delta table's is meant, if not the latest.
    """
    found: dict[str, Source] = {}
    for pattern in patterns:
        version = (versions or {}).get(pattern)
        if is_url(pattern):
            assert remote is not None
            matches = remote.locate(pattern, version)
        elif (folder / Path(pattern).expanduser() / LOG).is_dir():
            matches = _files_of_table(pattern, folder, version)
        else:
            matches = [_local_source(path, folder) for path in _matching(pattern, folder)]
        for source in sorted(matches, key=lambda source: natural_order(source.name)):
            found.setdefault(source.address, source)
    return list(_with_distinct_names(list(found.values())))


def side_file(path: Path, ending: str) -> Path | None:
    """Return the file, such as a `.query`, that LightGBM's convention puts beside a data file, if there is one."""
    names = (path.name, path.stem) if compression_of(path.name) else (path.name,)
    candidates = [path.with_name(name + ending) for name in names]
    return next(filter(Path.is_file, candidates), None)


def require_unchanged(source: Source) -> None:
    """Raise if a local file is no longer as it was when it was listed."""
    path = Path(source.address)
    if not source.is_remote and (not path.exists() or file_stamp(path) != (source.stamp or ())[:4]):
        raise source_changed(source.name)


def source_changed(name: str) -> ShardwiseError:
    hint = "Wait until it is fully written, and try again."
    return ShardwiseError(f"{name} changed while it was being read.", hint, kind="source_changed")


def _files_of_table(pattern: str, folder: Path, version: int | None) -> list[Source]:
    root = folder / Path(pattern).expanduser()
    snapshot = read_snapshot(pattern, str(root.resolve()), version)
    if not all((root / path).is_file() for path in snapshot.files):
        raise vacuumed(pattern, snapshot)
    return [
        replace(_local_source(root / path, folder), partitions=partitions, version=(pattern, snapshot.version))
        for path, partitions in snapshot.files.items()
    ]


def _matching(pattern: str, folder: Path) -> list[Path]:
    wanted = Path(pattern).expanduser()
    exact = folder / wanted
    if exact.exists() and not exact.is_dir():
        return [exact]
    matches = [exact] if exact.exists() else _glob(str(wanted), folder)
    files = [file for match in matches for file in (_files_below(match) if match.is_dir() else [match])]
    if not exact.exists():
        files = [Path(name) for name in data_matched(list(map(str, files)), str(exact))]
    refuse_logged_tables(map(str, files), lambda above, log: any(Path(above).glob(log)))
    if files:
        return files
    if matches:
        message = f"The folder {pattern} holds no data files." if exact.exists() else f"No data file matches {pattern}."
        raise ShardwiseError(message, kind="no_files")
    if looks_like_url(pattern):  # It is not repeated, since it may hold a password.
        raise ShardwiseError("No file has that name.", "If it is a URL, begin it with https://.", kind="no_files")
    close = nearest(exact.name, (path.name for path in exact.parent.glob("*")))
    hint = f"Did you mean {close!r}?" if close else f"Paths are relative to {folder}."
    raise ShardwiseError(f"No file matches {pattern}.", hint, kind="no_files")


def _glob(pattern: str, folder: Path) -> list[Path]:
    for spelling in (pattern, with_plain_brackets(pattern)):
        if names := glob.glob(spelling, root_dir=folder, recursive=True):  # noqa: PTH207
            return [folder / name for name in names]
    return []


def _files_below(folder: Path) -> list[Path]:
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return [folder / name for name in data_among(names)]


def _local_source(path: Path, folder: Path) -> Source:
    name = Path(relpath(path, folder)).as_posix()
    if not path.is_file():
        raise ShardwiseError(f"{name} is not a regular file.", "A pipe cannot be read twice: save it first.")
    stamp = file_stamp(path)
    if queries := side_file(path, ".query"):
        stamp += file_stamp(queries)
    return Source(name, str(path.parent.resolve() / path.name), path.stat().st_size, stamp)


def _with_distinct_names(sources: list[Source]) -> Iterator[Source]:
    """Number the URLs that differ only in their query strings."""
    seen: dict[str, int] = {}
    for source in sources:
        seen[source.name] = seen.get(source.name, 0) + 1
        yield source if seen[source.name] == 1 else replace(source, name=f"{source.name}#{seen[source.name]}")
