"""Follow column names through the transforms to their roles."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from shardwise.components import sql
from shardwise.components.entries import ENTRIES, INDEX_COLUMN
from shardwise.components.tables import PROVENANCE, RESERVED, Schema
from shardwise.config.origin import Key
from shardwise.config.parameters import BY_FEATURE, canonical
from shardwise.config.presets import PRESETS
from shardwise.config.root import Config
from shardwise.config.sections.base import MAX_COLUMNS
from shardwise.errors import Problem, suggest
from shardwise.records import ColumnType

# The `columns` settings that name columns.
_ROLES = {"label", "group", "query", "time", "weight", "exposure", "features", "ignore", "categorical"}


def check_expressions(config: Config) -> Iterator[Problem]:
    """Yield the SQL that is wrong whatever the data."""
    for key, expression in [*_derivations(config), *_conditions(config)]:
        try:
            sql.check_expression(expression)
        except ValueError as error:
            yield Problem(key, f"{error}.")
    for name in config.transform.derive.keys() & RESERVED:
        yield Problem(("transform", "derive", name), "is a name that Shardwise uses itself.")


def check_names(
    config: Config, read: Sequence[str], lookups: Sequence[Sequence[str]], after_hook: Sequence[str] | None = None
) -> Iterator[Problem]:
    """Yield each mention of a column that is not there when it is needed.

    What a Python hook leaves is known only once it has run, so without `after_hook` the check ends at the hook.
    """
    columns = list(read)
    for name in config.ingest.types:
        yield from _absent(("ingest", "types", name), [name], [*columns, *(n for names in lookups for n in names)])
    for index, (join, lookup) in enumerate(zip(config.transform.join, lookups, strict=True)):
        key: Key = ("transform", "join", index)
        yield from _absent((*key, "keys"), join.keys, columns)
        yield from _absent((*key, "keys"), join.keys, lookup, "the lookup table")
        yield from _absent((*key, "columns"), join.columns or (), lookup, "the lookup table")
        added = [name for name in join.columns or lookup if name not in join.keys]
        if clashes := [name for name in added if name in columns]:
            yield Problem((*key, "columns"), f"the data has {clashes[0]!r} already. List only the columns to add.")
        columns += added
    for key, expression in _derivations(config):
        yield from _absent_from_sql(key, expression, columns)
        columns.append(str(key[-1]))
    if config.transform.python:
        if after_hook is None:
            return
        columns = list(after_hook)
    for key, expression in _conditions(config):
        yield from _absent_from_sql(key, expression, columns)
    for role, names in config.columns.model_dump(include=_ROLES, exclude_none=True).items():
        known = [*columns, "_file"] if role in ("group", "query") else columns
        yield from _absent(("columns", role), [names] if isinstance(names, str) else names, known)
    yield from _absent(("evaluate", "segments"), config.evaluate.segments, [*columns, "_file"])
    yield from _absent(("train", "monotone"), config.train.monotone, columns)


def check_types(config: Config, schema: Schema) -> Iterator[Problem]:
    numbers = ("integer", "float")
    for role, allowed in {"weight": numbers, "exposure": numbers, "time": ("timestamp", *numbers)}.items():
        name = getattr(config.columns, role)
        if name and schema[name] not in allowed:
            advice = (
                f"Declare it in ingest.types as {allowed[0] if role == 'time' else 'float'} to see which rows are not."
            )
            yield Problem(("columns", role), f"{name!r} is {schema[name]}, not {' or '.join(allowed)}. {advice}")
    if config.columns.time:
        yield from _check_times(config, schema[config.columns.time])
    if (config.split.folds or PRESETS[config.train.preset].if_small.folds) and "_fold" in schema:
        key = ("split", "folds") if config.split.folds else ("train", "preset")
        yield Problem(key, "adds the column _fold, which the data has. Rename that, with ingest.names.")
    if not features_of(config, list(schema)):
        yield Problem(("columns",), "no column is left to be a feature.")


def _check_times(config: Config, kind: ColumnType) -> Iterator[Problem]:
    """The split's times must be of the kind that the time column holds."""
    for setting in ("valid_from", "test_from", "gap"):
        value = getattr(config.split, setting)
        if value is not None and isinstance(value, float) == (kind == "timestamp"):
            for_timestamps = "a span such as 7d" if setting == "gap" else "a date"
            wanted = for_timestamps if kind == "timestamp" else "a number"
            yield Problem(("split", setting), f"must be {wanted}, since {config.columns.time!r} is of type {kind}.")


def features_of(config: Config, columns: Sequence[str]) -> list[str]:
    roles = config.columns
    if roles.features is not None:
        return [name for name in roles.features if name not in roles.ignore]
    taken = {roles.query, roles.time, roles.weight, roles.exposure, *roles.group, *roles.ignore}
    taken |= ancestry([roles.label], config.transform.derive, columns)
    return [name for name in columns if name not in taken]


def may_drop_feature(config: Config, name: str) -> bool:
    """Whether it is a feature only by default, and no parameter counts on its place among the features."""
    counts_places = canonical(config.train.params).keys() & BY_FEATURE
    is_named = name in config.columns.categorical or name in config.train.monotone
    return config.columns.features is None and not is_named and not counts_places


def split_conditions(config: Config, columns: Sequence[str]) -> Counter[str]:
    """Count, for each column, the split's conditions that depend on it alone."""
    counts, derive = Counter[str](), config.transform.derive
    for condition in filter(None, [config.split.valid, config.split.test]):
        read = set(sql.columns_read(condition, columns))
        sources = ancestry(read, derive, columns)
        if len(sources - derive.keys()) == 1:
            counts.update(sources)
        elif len(read) == 1:
            counts.update(read)
    return counts


def derived_from_alone(names: Iterable[str], derive: Mapping[str, str], columns: Sequence[str]) -> set[str]:
    """Return the names, and the columns that are derived from nothing else."""
    found = set(names)
    for name, expression in derive.items():
        if found.issuperset(sql.columns_read(expression, columns)):
            found.add(name)
    return found


def training_only(config: Config, columns: Sequence[str], inputs: Sequence[str]) -> tuple[str, ...]:
    """Return the columns that the label, the weight or a condition reads, and that no model input is derived from."""
    conditions = (name for _, expression in _conditions(config) for name in sql.columns_read(expression, columns))
    used = [config.columns.label, *filter(None, [config.columns.weight]), *conditions]
    derive = config.transform.derive
    return tuple(sorted(ancestry(used, derive, columns) - ancestry(inputs, derive, columns)))


def ancestry(names: Iterable[str], derive: Mapping[str, str], columns: Sequence[str]) -> set[str]:
    """Return the names, and all the columns that they are derived from."""
    found = set(names)
    for name, expression in reversed(list(derive.items())):
        if name in found:
            found.update(sql.columns_read(expression, columns))
    return found


def _derivations(config: Config) -> list[tuple[Key, str]]:
    return [(("transform", "derive", name), expression) for name, expression in config.transform.derive.items()]


def _conditions(config: Config) -> list[tuple[Key, str]]:
    conditions: list[tuple[Key, str | None]] = [
        (("transform", "filter"), config.transform.filter),
        *((("validate", "rules", index), rule) for index, rule in enumerate(config.validation.rules)),
        (("split", "valid"), config.split.valid),
        (("split", "test"), config.split.test),
    ]
    return [(key, expression) for key, expression in conditions if expression is not None]


def _absent(key: Key, names: Iterable[str], columns: Collection[str], holder: str = "the data") -> Iterator[Problem]:
    known = set(columns)
    for name in names:
        if name not in known:
            yield Problem(key, f"{holder} has no column {name!r}. {suggest(name, columns)}{_on_headers(name, known)}")


def _on_headers(name: str, columns: Collection[str]) -> str:
    if INDEX_COLUMN.fullmatch(name) and ENTRIES in columns:
        return f" With an index above {MAX_COLUMNS:,}, the entries stay together, and none can be named."
    if re.fullmatch(r"column\d+", name) and "column0" not in columns:
        return " If the first row is data, set ingest.header to false."
    if name.startswith("column"):
        return ""
    if {"column0", "column1"} <= set(columns):
        return " If the first row is a header, set ingest.header to true; if there is none, set ingest.names."
    if sum(re.fullmatch(r"column\d+", each) is not None for each in columns) > 1:
        return " If the header is further down, set ingest.skip_rows to the number of lines above it."
    return ""


def _absent_from_sql(key: Key, expression: str, columns: Sequence[str]) -> Iterator[Problem]:
    try:
        names = sql.names_in(expression)
    except ValueError:
        return  # `check_expressions` reports it.
    yield from _absent(key, (name for name in names if not sql.resolve(name, [*columns, *PROVENANCE])), columns)
