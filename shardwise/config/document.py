"""A config as plain data, before it is checked: read from YAML, with each key's line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from shardwise.config.origin import Key, Origin
from shardwise.errors import ConfigError, UsageError

MAX_CONFIG_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 20


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    origin: Origin

    def overridden(self, overrides: Mapping[str, Any] | None) -> "Document":
        """Return a copy with each dotted key, such as `train.rounds`, set to its value."""
        data, places = deepcopy(self.data), dict(self.origin.places)
        for dotted, value in (overrides or {}).items():
            key = _split_key(dotted)
            holder: Any = data
            for length, step in enumerate(key[:-1], start=1):
                if isinstance(holder, dict) and not isinstance(holder.get(step), dict | list):
                    holder[step] = {}
                    places[key[:length]] = "--set"
                holder = holder[_subscript(holder, step, dotted)]
            holder[_subscript(holder, key[-1], dotted)] = value
            places = {known: place for known, place in places.items() if known[: len(key)] != key} | {key: "--set"}
        return Document(data, Origin(self.origin.path, places))


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError([f"{path}: {error.strerror}"], "`shardwise init` writes a config.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError([f"{path}: a config may hold at most 1 MB. Is this the data file?"])
    data, lines = _parse(content, str(path))
    if not isinstance(data, dict):
        raise ConfigError([f"{path}: a config is a mapping with at least `ingest` and `columns`."])
    places = {key: f"{path}:{line}" for key, line in lines.items()} | {(): str(path)}
    return Document(data, Origin(path.parent.resolve() / path.name, places))


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` pairs, whose values are YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes key=value, such as train.rounds=500, not {assignment!r}.")
        overrides[key.strip()] = _parse_value(text)
    return overrides


def _parse_value(text: str) -> Any:
    try:
        return _parse(text.encode(), "--set")[0] if text.strip() else text
    except ConfigError:
        return text  # `,`, `*.csv` and `%d/%m/%Y` are not YAML, but their meaning is plain.


def _parse(content: bytes, source: str) -> tuple[Any, dict[Key, int]]:
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(content)
        if root is None:
            return None, {}
        lines = {}
        for count, (key, line) in enumerate(_walk(root, ())):
            if count > MAX_VALUES or len(key) > MAX_DEPTH:
                raise RecursionError
            lines[key] = line
        return _with_text_keys(yaml.constructor.construct_document(root)), lines
    except RecursionError:
        limits = f"{MAX_VALUES:,} values, or {MAX_DEPTH} levels"
        raise ConfigError([f"{source}: with its aliases expanded, the config holds over {limits}."]) from None
    except MarkedYAMLError as error:
        place = f"{source}:{error.problem_mark.line + 1}" if error.problem_mark else source
        hint = "Indent with spaces, and put quotes around a value that starts with a symbol or holds ': '."
        # A repeated key's message goes on to quote both values, which may be secret.
        problem = str(error.problem).partition(" with value ")[0]
        raise ConfigError([f"{place}: not valid YAML: {problem}"], hint) from None
    except (YAMLError, ValueError) as error:
        raise ConfigError([f"{source}: not valid YAML in UTF-8: {str(error).splitlines()[0]}"]) from None


def _walk(node: Node, key: Key) -> Iterator[tuple[Key, int]]:
    if isinstance(node, MappingNode):
        for name, child in node.value:
            yield (*key, str(name.value)), name.start_mark.line + 1
            yield from _walk(child, (*key, str(name.value)))
    elif isinstance(node, SequenceNode):
        for index, child in enumerate(node.value):
            yield (*key, index), child.start_mark.line + 1
            yield from _walk(child, (*key, index))


def _with_text_keys(value: Any) -> Any:
    """Copy the value, so that no two places share an alias, and so that a column may be called 2024."""
    if isinstance(value, dict):
        return {str(key): _with_text_keys(child) for key, child in value.items()}
    return [_with_text_keys(child) for child in value] if isinstance(value, list) else value


def _split_key(dotted: str) -> tuple[str, ...]:
    # Below these keys stand column names, which may hold dots themselves.
    names_a_column = dotted.startswith(("ingest.types.", "transform.derive."))
    return tuple(dotted.split(".", 2 if names_a_column else -1))


def _subscript(holder: dict[str, Any] | list[Any], step: str, dotted: str) -> Any:
    if isinstance(holder, dict):
        return step
    if step.isdecimal() and int(step) < len(holder):
        return int(step)
    raise UsageError(f"--set {dotted}: {step!r} is not a position in a list of {len(holder)}.")


def require_data(files: Sequence[str], overrides: Mapping[str, Any]) -> None:
    """For a command that takes its data as arguments, with no config."""
    if not files and not any(key.startswith("ingest.sql") for key in overrides):
        hint = "Name files, or a database with --set ingest.sql.url=URL --set ingest.sql.query=QUERY."
        raise UsageError("DATA is missing.", hint)
