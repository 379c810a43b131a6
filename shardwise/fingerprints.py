"""The digests by which finished work and runs are known again, in this release and in every later one.

A field that holds its default is left out of a digest, and so is an argument of a unit. Adding a setting, or an
optional field to a record, therefore changes no fingerprint. In return, a default must never change its meaning.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import metadata
from inspect import signature
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from xxhash import xxh3_128_hexdigest

# The first release counted every field, so these count even at their defaults. Like a released migration, this table
# describes what users have stored: never add to it.
ALWAYS_COUNTED = {
    "Config": "name transform shard validation split train resources",
    "IngestConfig": "format header delimiter quote skip_rows names types null_values encoding decimal thousands "
    "timestamp_format bad_rows headers retry",
    "BadRowsConfig": "max max_fraction",
    "RetryConfig": "attempts wait_seconds max_wait_seconds timeout_seconds",
    "TransformConfig": "join derive python filter",
    "JoinConfig": "columns",
    "ColumnsConfig": "positive group query time weight features ignore categorical",
    "ShardConfig": "size",
    "ValidateConfig": "rules fail_on",
    "SplitConfig": "method fractions seed valid_from test_from gap valid test",
    "Fractions": "train valid test",
    "TrainConfig": "task rounds early_stopping params categories sample checkpoint_seconds",
    "SampleConfig": "fraction negatives",
    "ResourcesConfig": "memory workers dask",
    "Syntax": "delimiter quote backslash_escapes comment keeps_empty_rows",
    "Dialect": "syntax names quote_is_declared",
    "Span": "first_query query_ends",
    "Notation": "null_values decimal thousands timestamp_format day_first trim",
    "Transforms": "lookups derive hook",
    "Slice": "start row_group",
    "Target": "classes",
    "Rule": "valid_share test_share placements time valid_from test_from gap valid_if test_if",
    "Feature": "encoding table outputs",
    "Curve": "higher_is_better",
    "Stopping": "min_gain",
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Version(NamedTuple):
    number: int
    defaults: Mapping[str, Any]
    released_names: Mapping[str, str]
    libraries: Sequence[str]


_versions: dict[str, _Version] = {}


def fingerprint(*values: object) -> str:
    """Return a digest of the values' JSON form. The order of a mapping's keys counts."""
    return xxh3_128_hexdigest(json.dumps(counted_form(values)).encode())


def counted_form(value: object) -> Any:
    """Return the value as JSON's plain data, without the fields that do not count."""
    return to_jsonable_python(value, exclude=_uncounted_in(value) or None)


def versioned(
    number: int, *, libraries: Sequence[str] = (), released_names: Mapping[str, str] | None = None
) -> Callable[[_Function], _Function]:
    """Mark a function that runs as a unit. Raise its number whenever its output may change.

    Fingerprints hold its name, its arguments' names, and the versions of the `libraries` that decide its result.
    `released_names` gives the old name of a renamed argument.
    """

    def register(function: _Function) -> _Function:
        parameters = signature(function).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        _versions[function.__qualname__] = _Version(number, defaults, released_names or {}, libraries)
        return function

    return register


def fingerprint_of_call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    version = _versions[function.__qualname__]
    counted = {
        version.released_names.get(name, name): value
        for name, value in arguments.items()
        if name not in version.defaults or value != version.defaults[name]
    }
    libraries = {f"{name}_version": library_version(name) for name in version.libraries}
    return fingerprint(function.__name__, version.number, counted | libraries)


def raised_versions(*functions: Callable[..., Any]) -> list[tuple[str, int]]:
    """Return the units' versions above 1, for a digest that is to follow their code but not their results."""
    numbers = {function.__name__: _versions[function.__qualname__].number for function in functions}
    return [(name, number) for name, number in numbers.items() if number > 1]


@cache
def library_version(name: str) -> str:
    return metadata.version(name)


def _uncounted_in(value: object) -> dict[Any, Any]:
    """Return the fields to leave out, at any depth, as Pydantic's `exclude` takes them."""
    uncounted: dict[Any, Any] = {}
    if isinstance(value, BaseModel):
        children: Mapping[Any, Any] = {name: getattr(value, name) for name in _fields_of(type(value))}
        defaults = _uncounted_defaults(type(value))
        uncounted = {name: True for name, default in defaults.items() if children[name] == default}
    elif isinstance(value, dict):
        children = value
    elif isinstance(value, list | tuple):
        children = dict(enumerate(value))
    else:
        return {}
    for key, child in children.items():
        if below := _uncounted_in(child):
            uncounted.setdefault(key, below)
    return uncounted


@cache
def _fields_of(model: type[BaseModel]) -> tuple[str, ...]:
    return tuple(model.model_fields)


@cache
def _uncounted_defaults(model: type[BaseModel]) -> dict[str, Any]:
    always = {name for base in model.__mro__ for name in ALWAYS_COUNTED.get(base.__name__, "").split()}
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
        if not field.is_required() and name not in always
    }
