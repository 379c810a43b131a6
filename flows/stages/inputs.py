"""What a run depends on besides its config: source files, lookup tables, the hook, and our own version."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shardwise.components.sources.files import Source, locate
from shardwise.config.root import Config
from shardwise.config.secrets import is_url
from shardwise.config.sections.ingest import VALUE_SETTINGS, IngestConfig
from shardwise.config.sections.transform import JoinConfig
from shardwise.errors import ShardwiseError, listing
from shardwise.fingerprints import fingerprint, library_version
from shardwise.records import Stage

# Units' fingerprints hold these libraries' versions.
DECIDING_LIBRARIES = ("duckdb", "lightgbm")
SHARED_WITH_LOOKUPS = {"types", "encoding", "headers", "retry", *VALUE_SETTINGS}
_VERSIONS = "versions"

Inputs = dict[str, dict[str, str | None]]
"""By the stage that reads them, names and stamps. A stamp is None where a change could not be seen."""


def lookup_settings(ingest: IngestConfig, join: JoinConfig) -> IngestConfig:
    """A lookup table is a file of its own layout, but shares the data's types and conventions."""
    shared = {name: getattr(ingest, name) for name in SHARED_WITH_LOOKUPS}
    return IngestConfig(files=join.files, sheet=join.sheet, **shared)


def describe_inputs(config: Config, find: Callable[[IngestConfig], Sequence[Source]]) -> Inputs:
    versions: dict[str, str | None] = {}

    def stamps(settings: IngestConfig) -> dict[str, str | None]:
        sources = find(settings)
        versions.update((source.version[0], str(source.version[1])) for source in sources if source.version)
        return {source.name: (source.stamp and fingerprint(source.stamp)) or None for source in sources}

    inputs: Inputs = {
        "ingest": stamps(config.ingest),
        "shard": {},
        "train": {"shardwise": library_version("shardwise")},
    }
    if config.ingest.sql:
        inputs["ingest"]["the query"] = None
    for join in config.transform.join:
        inputs["shard"] |= stamps(lookup_settings(config.ingest, join))
    if config.transform.python:
        name = config.transform.python.rpartition(":")[0]
        path = config.folder / name
        inputs["shard"][name] = fingerprint(path.read_bytes().hex()) if path.is_file() else None
    return inputs | ({_VERSIONS: versions} if versions else {})


def recorded_versions(inputs: Inputs) -> dict[str, int]:
    """Return the versions of the Delta tables that a run has begun with."""
    return {pattern: int(version or 0) for pattern, version in inputs.get(_VERSIONS, {}).items()}


def current_inputs(config: Config, versions: Mapping[str, int] | None = None) -> Inputs | None:
    """Look once, without waiting for a server that is away. Return None if anything cannot be told."""
    try:
        inputs = describe_inputs(config, lambda settings: locate_now(config, settings, versions))
    except ShardwiseError:
        return None
    return inputs if all(stamp for stamps in inputs.values() for stamp in stamps.values()) else None


def changed_inputs(before: Inputs, now: Inputs, stage: Stage) -> Iterator[str]:
    if stage in before and stage in now:
        old, new = before[stage], now[stage]
        edited = [name for name in new if name in old and new[name] != old[name]]
        for names, fate in (
            (new.keys() - old.keys(), "added"),
            (old.keys() - new.keys(), "removed"),
            (edited, "changed"),
        ):
            if names:
                yield f"{listing(sorted(names), 3)} {fate}"


def locate_now(config: Config, settings: IngestConfig, versions: Mapping[str, int] | None = None) -> list[Source]:
    if not any(map(is_url, settings.files)):
        return locate(settings.files, config.folder, None, settings.versions(versions))
    from shardwise.components.sources.remote import Remote

    return locate(settings.files, config.folder, Remote(settings.without_retries()), settings.versions(versions))


def library_versions() -> dict[str, Any]:
    return {name: library_version(name) for name in ("shardwise", "lightgbm", "pyarrow", "duckdb", "numpy", "prefect")}
