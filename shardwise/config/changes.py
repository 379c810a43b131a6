"""What differs between two stored configs, and which stage each setting first affects."""

import json
import shlex
from collections.abc import Iterator, Mapping
from io import StringIO
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from shardwise.config.document import Document
from shardwise.config.origin import Origin
from shardwise.config.root import Config
from shardwise.config.secrets import without_secrets
from shardwise.config.sections.base import Affects, Section, section_of
from shardwise.config.sections.train import TrainConfig
from shardwise.fingerprints import counted_form
from shardwise.records import Stage


def storable(config: Config) -> dict[str, Any]:
    """Return the config as a run stores it and is known by: without secrets, and without settings that do not count."""
    stored: dict[str, Any] = without_secrets(counted_form(config))
    stored["train"]["params"] = dict(sorted(stored["train"]["params"].items()))
    if "monotone" in stored["train"]:
        stored["train"]["monotone"] = dict(sorted(stored["train"]["monotone"].items()))
    if space := stored["train"].get("tune", {}).get("space"):
        stored["train"]["tune"]["space"] = dict(sorted(space.items()))
    return stored


def as_written(stored: Mapping[str, Any], file: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored config without the defaults that would win over a preset or a search that is set later."""
    train, written = dict(stored["train"]), flatten(file)
    usual = TrainConfig.model_validate({key: train[key] for key in ("preset", "tune") if key in train})
    for key in ("rounds", "early_stopping"):
        if train[key] == getattr(usual, key) and f"train.{key}" not in written:
            del train[key]
    return {**stored, "train": train}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def differences(*configs: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Map each dotted key on which the configs disagree to its value in each."""
    flat = [flatten(config) for config in configs]
    values = {key: [each.get(key) for each in flat] for config in flat for key in config}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def changed_settings(*stored: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the `differences` between stored configs, in which a setting that is absent has its default."""
    minimal = Config.model_validate({"ingest": {"files": "data"}, "columns": {"label": "label"}})
    defaults = flatten(minimal.model_dump(mode="json"))
    return differences(*(defaults | flatten(config) for config in stored))


def stage_of(key: str) -> Stage | None:
    """Return the first stage that a dotted setting can affect. The innermost mark on its path holds."""
    marks = [mark for field in _fields_along(key) for mark in field.metadata if isinstance(mark, Affects)]
    return marks[-1].stage if marks else None


def default_of(key: str) -> Any:
    """Return a dotted setting's default as plain data, or None if it has none."""
    *_, field = _fields_along(key)
    return None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))


def _fields_along(key: str) -> Iterator[FieldInfo]:
    section: type[Section] | None = Config
    for step in key.split("."):
        fields = {field.alias or name: field for name, field in section.model_fields.items()} if section else {}
        if step not in fields:
            return
        yield fields[step]
        section = section_of(fields[step].annotation)


def as_assignments(settings: Mapping[str, Any]) -> list[str]:
    """Write dotted settings as `--set` takes them."""
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def restart_command(run: int, settings: Mapping[str, Any]) -> str:
    options = (f" --set {shlex.quote(each)}" for each in as_assignments(settings))
    return f"shardwise restart {run}{''.join(options)}"


def as_yaml(settings: Mapping[str, Any]) -> str:
    """Write dotted settings as they would stand in a config file."""
    text = StringIO()
    YAML().dump(Document({}, Origin(Path())).overridden(settings).data, text)
    return text.getvalue().rstrip()


def described_settings(section: type[Section] = Config, prefix: str = "") -> dict[str, str]:
    """Return each dotted key that takes a value, with its description."""
    found = {}
    for name, field in section.model_fields.items():
        key, inner = prefix + (field.alias or name), section_of(field.annotation)
        if inner is None or key == "train.sample":  # It also takes a word.
            found[key] = field.description or ""
        if inner:
            found |= described_settings(inner, f"{key}.")
    return found
