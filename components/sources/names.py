"""What a file's name says: its format and compression, the columns in its path, and its place in the order."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote

from shardwise.config.formats import FORMATS, Format
from shardwise.config.secrets import is_url

COMPRESSIONS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip")
_FORMATS = {ending: name for name, entry in FORMATS.items() for ending in entry.endings}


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


def natural_order(name: str) -> list[tuple[int, str]]:
    """Sort day_9 before day_10."""
    return [(int(piece), piece) if piece.isdecimal() else (-1, piece) for piece in re.split(r"(\d+)", name)]
