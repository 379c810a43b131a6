"""Find the files that a config names, and what each one is now."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os.path import relpath
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from shardwise.artifacts import file_stamp
from shardwise.config.formats import FORMATS, Format
from shardwise.config.secrets import is_url
from shardwise.errors import ShardwiseError, nearest

if TYPE_CHECKING:
    from shardwise.components.sources.remote import Remote

COMPRESSIONS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip")
_FORMATS = {ending: name for name, entry in FORMATS.items() for ending in entry.endings}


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

    @property
    def is_remote(self) -> bool:
        return is_url(self.address)


def locate(patterns: Sequence[str], folder: Path, remote: "Remote | None") -> list[Source]:
    """List the sources in the order given, and each pattern's matches in natural order."""
    found: dict[str, Source] = {}
    for pattern in patterns:
        if is_url(pattern):
            assert remote is not None
            matches = remote.locate(pattern)
        else:
            matches = [_local_source(path, folder) for path in _matching(pattern, folder)]
        for source in sorted(matches, key=lambda source: natural_order(source.name)):
            found.setdefault(source.address, source)
    return list(_with_distinct_names(list(found.values())))


def compression_of(name: str) -> str | None:
    suffix = PurePosixPath(name.partition("#")[0] if is_url(name) else name).suffix.lower()
    return suffix if suffix in COMPRESSIONS else None


def format_of(name: str) -> Format | None:
    name = (name.partition("#")[0] if is_url(name) else name).lower()
    return _FORMATS.get(PurePosixPath(name.removesuffix(compression_of(name) or "")).suffix)


def partitions_of(name: str) -> dict[str, str]:
    """Return the columns that a path gives, as in `year=2024/`."""
    partitions = {}
    for folder in PurePosixPath(name).parent.parts:
        key, equals, value = folder.partition("=")
        if key and equals:
            partitions[unquote(key)] = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
    return partitions


def query_file(path: Path) -> Path | None:
    """Return the list of query sizes that LightGBM's convention puts beside a data file, if there is one."""
    names = (path.name, path.stem) if compression_of(path.name) else (path.name,)
    candidates = [path.with_name(f"{name}.query") for name in names]
    return next(filter(Path.is_file, candidates), None)


def data_among(names: Sequence[str]) -> list[str]:
    """Pick the data from a folder's or an archive's relative paths: not markers, checksums or a README beside it."""
    visible = [
        name
        for name in names
        if not any(step.startswith((".", "_")) and "=" not in step for step in PurePosixPath(name).parts)
        and not name.endswith(("/", ".query"))
    ]
    return [name for name in visible if not _is_documentation(name)] or visible


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sort day_9 before day_10."""
    return [(int(piece), piece) if piece.isdecimal() else (-1, piece) for piece in re.split(r"(\d+)", name)]


def _is_documentation(name: str) -> bool:
    path = PurePosixPath(name.lower())
    described = path.stem in ("readme", "license", "licence") and not format_of(name)
    return described or path.suffix in (".md", ".rst", ".pdf", ".html", ".names", ".yaml", ".yml", ".py", ".crc")


def _matching(pattern: str, folder: Path) -> list[Path]:
    exact = folder / Path(pattern).expanduser()
    if exact.exists():
        matches = [exact]
    else:
        names = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
        matches = [folder / name for name in names if not name.endswith(".query")]
    files = [file for match in matches for file in (_files_below(match) if match.is_dir() else [match])]
    if files:
        return files
    if matches:
        raise ShardwiseError(f"The folder {pattern} holds no data files.", kind="no_files")
    close = nearest(exact.name, (path.name for path in exact.parent.glob("*")))
    hint = f"Did you mean {close!r}?" if close else f"Paths are relative to {folder}."
    raise ShardwiseError(f"No file matches {pattern}.", hint, kind="no_files")


def _files_below(folder: Path) -> list[Path]:
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return [folder / name for name in data_among(names)]


def _local_source(path: Path, folder: Path) -> Source:
    name = Path(relpath(path, folder)).as_posix()
    if not path.is_file():
        raise ShardwiseError(f"{name} is not a regular file.", "A pipe cannot be read twice: save it first.")
    queries = query_file(path)
    stamp = (*file_stamp(path), *(file_stamp(queries) if queries else ()))
    return Source(name, str(path.parent.resolve() / path.name), path.stat().st_size, stamp)


def _with_distinct_names(sources: list[Source]) -> Iterator[Source]:
    """Number the URLs that differ only in their query strings."""
    seen: dict[str, int] = {}
    for source in sources:
        seen[source.name] = seen.get(source.name, 0) + 1
        yield source if seen[source.name] == 1 else replace(source, name=f"{source.name}#{seen[source.name]}")
