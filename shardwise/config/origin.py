"""Where a config came from, so that a mistake can be given its line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shardwise.errors import ConfigError, Problem

Key = tuple[str | int, ...]


@dataclass(frozen=True)
class Origin:
    """Where a config was read, and where each key stood: `flights.yaml:12`, or `--set`."""

    path: Path
    places: Mapping[Key, str] = field(default_factory=dict)

    def describe(self, problem: Problem) -> str:
        key = problem.key
        prefixes = (key[:length] for length in range(len(key), -1, -1))
        place = next((self.places[prefix] for prefix in prefixes if prefix in self.places), self.path.name)
        dotted = ".".join(str(step) for step in key if isinstance(step, str))
        return f"{place}: {dotted}: {problem.message}" if dotted else f"{place}: {problem.message}"

    def reject(self, problems: Iterable[Problem]) -> None:
        """Raise one error for all the problems, if there are any."""
        if mistakes := list(dict.fromkeys(map(self.describe, problems))):
            raise ConfigError(mistakes)
