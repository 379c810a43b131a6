"""The config that a run has stored, and how its file has changed since."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardwise.config.changes import as_written, changed_settings, storable
from shardwise.config.document import Document, read_document
from shardwise.config.loading import examine
from shardwise.config.origin import Origin
from shardwise.config.root import Config
from shardwise.config.secrets import with_secrets
from shardwise.errors import ConfigError, Problem
from shardwise.metadata.reports import Setup


def stored_config(setup: Setup, path: Path, overrides: Mapping[str, Any] | None) -> tuple[Config, list[Problem]]:
    """The file is read only for the secrets that are never stored."""
    try:
        written = read_document(path).data
    except ConfigError:
        written = {}
    stored = Document(as_written(setup.config, written), Origin(path, {(): f"run {setup.run}"})).overridden(overrides)
    return examine(Document(with_secrets(stored.data, written), stored.origin))


def changes_in_file(setup: Setup, path: Path) -> dict[str, list[Any]]:
    """Map each setting that differs to the run's value and the file's. Raise a `ConfigError` for a faulty file."""
    document = read_document(path)
    config, problems = examine(document)
    config.origin.reject(problems)
    return changed_settings(*(as_written(each, document.data) for each in (setup.config, storable(config))))
