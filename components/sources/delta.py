"""Ask a Delta table's log which files make up a version. They are then read as any Parquet files are."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from shardwise.errors import ShardwiseError, as_setting, listing

if TYPE_CHECKING:
    import pyarrow as pa
    from deltalake import DeltaTable

LOG = "_delta_log"
_HARMLESS_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint", "columnMapping"}
"""The last counts only where it is turned on."""


class Partition(NamedTuple):
    column: str
    value: str
    """Empty if it is missing."""
    is_text: bool


Partitions = tuple[Partition, ...]


class Snapshot(NamedTuple):
    version: int
    files: dict[str, Partitions]
    """By path within the table."""


def read_snapshot(name: str, address: str, version: int | None, options: Mapping[str, str] | None = None) -> Snapshot:
    """Without a `version`, take the latest. `options` say how to reach a bucket."""
    import pyarrow as pa  # Commands that only list files do without it.

    table = _open(name, address, version, dict(options or {}))
    _require_plain_files(name, table)
    actions = pa.table(table.get_add_actions(flatten=True))
    if not len(actions):
        raise ShardwiseError(f"Version {table.version()} of the Delta table {name} has no rows.", kind="no_rows")
    paths = [unquote(path) for path in actions["path"].to_pylist()]
    if any("://" in path or path.startswith("/") or ".." in path.split("/") for path in paths):
        raise _unsupported(name, "files outside its folder, as a shallow clone has")
    by_column = [_partitions(each, actions[f"partition.{each}"]) for each in table.metadata().partition_columns]
    files = {path: tuple(own) for path, *own in zip(paths, *by_column, strict=True)}
    return Snapshot(table.version(), files)


def _partitions(column: str, values: "pa.ChunkedArray") -> list[Partition]:
    spelled = values.cast("string")
    is_text = values.type in ("string", "large_string", "string_view")
    return [Partition(column, value or "", is_text) for value in spelled.to_pylist()]


def vacuumed(name: str, snapshot: Snapshot) -> ShardwiseError:
    message = f"Version {snapshot.version} of the Delta table {name} needs files that have been removed."
    hint = "Set a later ingest.version. A run that began with it takes the latest with `restart --stage ingest`."
    return ShardwiseError(message, hint, kind="no_files")


def _open(name: str, address: str, version: int | None, options: dict[str, str]) -> "DeltaTable":
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise ShardwiseError(
            f"{name} is a Delta table.", "Install Shardwise's `delta` extra.", kind="install"
        ) from None
    try:
        table = DeltaTable(address, storage_options=options)
        if version is not None and version > table.version():
            hint = f"The latest is {as_setting('ingest.version', table.version())}."
            raise ShardwiseError(f"The Delta table {name} has no version {version}.", hint, kind="no_files")
        if version is not None:
            table.load_as_version(version)
    except (DeltaError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        hint = "To read files of it whatever its log says, list them one by one in ingest.files."
        raise ShardwiseError(f"The {LOG} of {name} cannot be read: {cause}", hint, kind="unreadable") from None
    return table


def _require_plain_files(name: str, table: "DeltaTable") -> None:
    features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if features:
        raise _unsupported(name, f"the feature {listing(sorted(features))}")


def _unsupported(name: str, what: str) -> ShardwiseError:
    message = f"The Delta table {name} has {what}, so its files alone do not give its rows."
    return ShardwiseError(message, "Export its rows as Parquet, or to a table without that.", kind="format")
