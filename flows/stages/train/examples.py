"""A trial's examples: which rows take part, and how their categories are encoded."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from shardwise.components.split.assign import AssignedShard
from shardwise.components.train.categories import MAX_TARGET_CLASSES, Feature, fit_categories
from shardwise.components.train.examples import Examples
from shardwise.components.train.selection import Selection
from shardwise.config.sections.train import SampleConfig
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import category_mode
from shardwise.flows.stages.train.trials import Trial

_COLUMNS_A_UNIT = 4
_MOST_UNITS = 16


def examples_for(job: Job, trial: Trial, fitting_fraction: float) -> Examples:
    """`fitting_fraction` is the share of the rows that the memory budget holds."""
    columns, asked = job.config.columns, job.config.train.sample
    pairs = zip(job.output(ShardOutput).shards, job.output(SplitOutput).assignments, strict=True)
    assigned_shards = tuple(AssignedShard(shard=shard.artifact, assignment=assignment) for shard, assignment in pairs)
    selection = Selection(
        target=job.output(ValidateOutput).target,
        weight=columns.weight,
        query=columns.query,
        sample=asked if isinstance(asked, SampleConfig) else SampleConfig(fraction=fitting_fraction),
        trains_on=trial.trains_on,
        watches=trial.watches,
    )
    return Examples(
        assigned_shards=assigned_shards,
        selection=selection,
        features=_fit_features(job, trial, assigned_shards, selection),
    )


def _fit_features(
    job: Job, trial: Trial, assigned_shards: Sequence[AssignedShard], selection: Selection
) -> tuple[Feature, ...]:
    config, types, names = job.config, job.output(ShardOutput).columns, job.output(ValidateOutput).features
    categories = [name for name in names if types[name] == "text" or name in config.columns.categorical]
    mode = category_mode(config, selection.target.task)
    if categories and mode == "target" and len(selection.target.classes) > MAX_TARGET_CLASSES:
        message = f"Target encoding makes a feature for each class, and takes at most {MAX_TARGET_CLASSES} classes."
        raise ShardwiseError(message, "Set train.categories to top.", kind="limit", fix={"train.categories": "top"})
    count, units = min(_MOST_UNITS, ceil(len(categories) / _COLUMNS_A_UNIT)), []
    for index in range(count):
        columns = {name: types[name] for name in categories[index::count]}
        arguments: dict[str, Any] = {"columns": columns, "assigned_shards": assigned_shards, "selection": selection}
        arguments |= {"mode": mode, "counts": trial.counts_categories}
        units.append(trial.unit(f"encoders {index + 1}", fit_categories, arguments, trial.phases.encoders / count))
    fitted = {feature.column: feature for result in job.executor.run(units) for feature in result.features}
    return tuple(fitted.get(name) or Feature(column=name, type=types[name]) for name in names)
