"""Tell the data from what lies beside it, in a folder, an archive, a bucket or a pattern's matches."""

from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from shardwise.components.sources.names import format_of
from shardwise.errors import ShardwiseError

# LightGBM and XGBoost read these from beside a data file. We read only `.query`.
UNREAD_SIDE_FILES = (".weight", ".init", ".position", ".group", ".base_margin")
# Such a table keeps the files of its earlier versions, and only its log tells which are current.
_TABLE_LOGS = {"_delta_log/*": "a Delta", ".hoodie/*": "a Hudi", "metadata/snap-*.avro": "an Iceberg"}
_DOCUMENTS = (".md", ".rst", ".pdf", ".html", ".names", ".yaml", ".yml", ".py", ".crc")


def data_among(names: Sequence[str]) -> list[str]:
    """Pick the data from a folder's or an archive's relative paths: not markers, checksums or a README beside it."""
    visible = [name for name in names if not any(map(_is_hidden, PurePosixPath(name).parts))]
    return _without_side_files(visible)


def data_matched(names: Sequence[str], pattern: str) -> list[str]:
    """Pick the data from a pattern's matches. A wildcard leads into no `_temporary`, and to no `_SUCCESS`."""
    asked_for = [part for part in PurePosixPath(pattern).parts if part.startswith((".", "_"))]

    def is_passed_over(name: str) -> bool:
        *folders, file = PurePosixPath(name).parts
        steps = folders if format_of(file) and not file.startswith(".") else [*folders, file]
        hidden = [step for step in steps if _is_hidden(step) and step not in asked_for]
        return any(not any(fnmatchcase(step, part) for part in asked_for) for step in hidden)

    return _without_side_files([name for name in names if not is_passed_over(name)])


def fits_pattern(steps: Sequence[str], parts: Sequence[str]) -> bool:
    """Tell whether a path, or a folder above it, matches as in a shell: only `**` reaches across folders."""
    if not parts:
        return True
    if parts[0] == "**":
        return any(fits_pattern(steps[skipped:], parts[1:]) for skipped in range(len(steps) + 1))
    return bool(steps) and fnmatchcase(steps[0], parts[0]) and fits_pattern(steps[1:], parts[1:])


def with_plain_brackets(pattern: str) -> str:
    """Return the pattern in which `[v1]` is four letters, not a choice of two."""
    return pattern.replace("[", "[[]")


def refuse_logged_tables(files: Iterable[str], holds: Callable[[PurePosixPath, str], bool], place: str = "") -> None:
    """`holds` tells whether a folder has anything that matches a pattern. `place` leads the folder's name."""
    for folder in {folder for file in files for folder in PurePosixPath(file).parents}:
        for log, kind in _TABLE_LOGS.items():
            if holds(folder, log):
                message = (
                    f"{place}{folder} is {kind} table (it has {log.partition('/')[0]}), "
                    "whose files include rows that have been removed or replaced."
                )
                hint = "Export its current rows as Parquet, or list its current files one by one in ingest.files."
                if kind == "a Delta":
                    hint = "Name the table's own folder in ingest.files, unpacked and with no pattern."
                raise ShardwiseError(message, hint, kind="format")


def holds_among(names: Collection[str]) -> Callable[[PurePosixPath, str], bool]:
    logs = [PurePosixPath(name) for name in names if any(PurePosixPath(name).match(log) for log in _TABLE_LOGS)]
    return lambda folder, pattern: any(path.parent.parent == folder and path.match(pattern) for path in logs)


def _is_hidden(step: str) -> bool:
    return step.startswith((".", "_")) and "=" not in step


def _without_side_files(names: Sequence[str]) -> list[str]:
    beside = {name + ending for name in names for ending in UNREAD_SIDE_FILES}
    beside |= {name for name in names if PurePosixPath(name).name.startswith("~$")}  # Excel's lock on an open workbook
    files = [name for name in names if not name.endswith(("/", ".query")) and name not in beside]
    return [name for name in files if not _is_documentation(name)] or files


def _is_documentation(name: str) -> bool:
    path = PurePosixPath(name.lower())
    described = path.stem in ("readme", "license", "licence") and not format_of(name)
    return described or path.suffix in _DOCUMENTS
