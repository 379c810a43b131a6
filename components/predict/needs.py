"""Work back from a model's features to the columns that new rows must have, and how to read them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shardwise.components import sql
from shardwise.components.predict.folder import ModelSpec
from shardwise.components.shard.transform import Lookup, Transforms
from shardwise.components.tables import PROVENANCE
from shardwise.records import ColumnType


class Needs(NamedTuple):
    transforms: Transforms
    """Those of training that the features and the kept columns depend on."""
    required: set[str]
    """The source columns that every input must have."""
    types: dict[str, ColumnType]
    """How to read the columns that matter. Nothing in any other can stop a prediction."""
    transformed: set[str]
    """The columns that a join, an expression or the hook may read."""


def needs_of(spec: ModelSpec, features: Collection[str], keep: Sequence[str], amounts: Sequence[str] = ()) -> Needs:
    transforms, required = _trace(spec, {*features, *keep})
    sources = list(spec.source_columns)
    transformed = {name for _, expression in transforms.derive for name in sql.columns_read(expression, sources)}
    transformed |= {key for lookup in transforms.lookups for key in lookup.keys}
    types = _types(spec, transforms, required, keep)
    if transforms.hook:
        transformed |= types.keys() & spec.source_columns.keys()
    else:
        types |= _widened(spec, types, amounts, exact=transformed | set(keep).difference(amounts))
    return Needs(transforms, required, types, transformed)


def _trace(spec: ModelSpec, needed: set[str]) -> tuple[Transforms, set[str]]:
    transforms = spec.transforms
    made = [*(name for lookup in transforms.lookups for name in lookup.columns), *dict(transforms.derive)]
    columns = [*spec.source_columns, *made, *PROVENANCE]
    if transforms.hook:  # It may make any column, and read any that training had.
        needed = needed.intersection(columns) | set(made)
    derive: list[tuple[str, str]] = []
    lookups: list[Lookup] = []
    for name, expression in reversed(transforms.derive):
        if name in needed:
            derive.insert(0, (name, expression))
            needed = needed - {name} | set(sql.columns_read(expression, columns))
    for lookup in reversed(transforms.lookups):
        if needed.intersection(lookup.columns):
            lookups.insert(0, lookup)
            needed = needed - set(lookup.columns) | set(lookup.keys)
    needed -= set(PROVENANCE)
    if transforms.hook:
        needed -= set(spec.training_only)
    return Transforms(lookups=tuple(lookups), derive=tuple(derive), hook=transforms.hook), needed


def _types(
    spec: ModelSpec, transforms: Transforms, required: Collection[str], keep: Sequence[str]
) -> dict[str, ColumnType]:
    sources = spec.source_columns
    unknown_yet = {spec.target.label}.intersection(spec.training_only).difference(keep)
    wanted = sources.keys() - unknown_yet if transforms.hook else required
    types: dict[str, ColumnType] = {name: kind for name, kind in sources.items() if name in wanted}
    return types | {name: "text" for name in keep if name not in sources and name not in PROVENANCE}


def _widened(
    spec: ModelSpec, types: Mapping[str, ColumnType], amounts: Sequence[str], exact: Collection[str]
) -> dict[str, ColumnType]:
    """What was always a whole number in training may have a fraction now. The model takes both as floats."""
    numbers = [feature.column for feature in spec.features if feature.encoding == "number"]
    numbers += filter(None, [spec.exposure, *amounts])
    return {name: "float" for name in numbers if types.get(name) == "integer" and name not in exact}
