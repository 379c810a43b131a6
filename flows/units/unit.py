"""A piece of work that is checkpointed, and known by its fingerprint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, get_type_hints

from shardwise.config.sections.ingest import RetryConfig
from shardwise.fingerprints import fingerprint_of_call
from shardwise.records import Record

Result = TypeVar("Result", bound=Record)


@dataclass(frozen=True)
class Unit(Generic[Result]):
    """A call of `function(store, **arguments, **context)`.

    The fingerprint is made from the `arguments` alone. So `context` is only for what cannot change the result, such
    as where a part's bytes are now.
    """

    name: str
    function: Callable[..., Result]
    arguments: Mapping[str, Any]
    context: Mapping[str, Any] = field(default_factory=dict)
    share: float = 0
    """How much of its stage it is, for the progress bar."""
    rows: int = 0
    scratch: Path | None = None
    """A file to remove once the unit is done."""
    is_tiny: bool = False
    """A task of its own would cost more than it does, so it shares one with its neighbours."""
    is_checkpointed: bool = True
    """If not, its result is of use to this attempt alone."""
    retry: RetryConfig | None = None
    """How to try it again after a fault of its source that may pass."""
    leads_workers: bool = False
    """It runs in the coordinator, and has the workers do its steps."""

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of_call(self.function, self.arguments)

    def decode(self, text: str) -> Result:
        result: Result = _result_type(self.function).model_validate_json(text)
        return result


@cache
def _result_type(function: Callable[..., Record]) -> Any:
    return get_type_hints(function)["return"]
