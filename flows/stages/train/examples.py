"""A trial's examples: which rows take part, and how their categories are encoded."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from shardwise.components.entries import ENTRIES
from shardwise.components.estimate import Fit
from shardwise.components.split.assign import AssignedShard
from shardwise.components.train.categories import MAX_TARGET_CLASSES, Feature, Mode, fit_categories
from shardwise.components.train.examples import Examples
from shardwise.components.train.indices import choose_indices
from shardwise.components.train.selection import Exposure, Selection
from shardwise.config.parameters import deviance_power
from shardwise.config.sections.train import SampleConfig
from shardwise.errors import ShardwiseError, counted
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import (
    categories_of,
    category_mode,
    folds_share_bins,
    has_entries,
    least_rows_an_index,
)
from shardwise.flows.stages.train.trials import Trial

_COLUMNS_A_UNIT = 4
_MOST_UNITS = 16


def rows_of(job: Job, trial: Trial, fit: Fit) -> Examples:
    """Return the trial's rows, as yet without features. `fit` says how many of them memory holds."""
    columns, asked, split = job.config.columns, job.config.train.sample, job.output(SplitOutput)
    shards = [shard.artifact for shard in job.output(ShardOutput).shards]
    folds = split.folds.files if split.folds and trial.fold is not None else [None] * len(shards)
    assigned_shards = tuple(
        AssignedShard(shard=shard, assignment=assignment, folds=file)
        for shard, assignment, file in zip(shards, split.assignments, folds, strict=True)
    )
    sample = asked if isinstance(asked, SampleConfig) else SampleConfig(fraction=fit.fraction)
    selection = Selection(
        target=job.output(ValidateOutput).target,
        weight=columns.weight,
        query=columns.query,
        sample=sample.model_copy(update={"fraction": sample.fraction * trial.fraction})
        if trial.fraction < 1
        else sample,
        trains_on=trial.trains_on,
        watches=trial.watches,
        exposure=Exposure(column=columns.exposure, power=deviance_power(trial.params)) if columns.exposure else None,
        fold=trial.fold,
        watched_fraction=min(1, fit.watched_fraction / trial.fraction),  # A trial on a sample has room for more.
    )
    return Examples(assigned_shards=assigned_shards, selection=selection, features=())


def examples_for(job: Job, trial: Trial, fit: Fit) -> tuple[Examples, Examples | None]:
    """Return the trial's examples and, if it shares its bins with other folds, those of them all.

    Folds share the encoders that no label shapes, so that their models can be joined. A backtest shares nothing.
    """
    own = rows_of(job, trial, fit)
    if trial.fold is None or job.config.split.method == "time":
        return _with_features(job, trial, own), None
    pooled = _pooled(job, trial, fit)
    return _encoded_like(job, trial, own, pooled), pooled if folds_share_bins(job) else None


def examples_of_all_folds(job: Job, trial: Trial, fit: Fit) -> Examples:
    """Return them with encoders that suit any fold's model: sampled and weighted as each fold's were."""
    rows = rows_of(job, replace(trial.on_all_rows(), fold=None), fit)
    return _encoded_like(job, trial, rows, _pooled(job, trial, fit))


def _encoded_like(job: Job, trial: Trial, rows: Examples, pooled: Examples) -> Examples:
    """Take the pooled encoders, but for those that labels shape, which these rows fit anew."""
    if rows.selection == pooled.selection:
        return pooled
    by_label = [feature.column for feature in pooled.features if feature.encoding == "target"]
    refitted = _fit_encoders(job, trial, rows, by_label, "target")
    features = tuple(refitted.get(feature.column, feature) for feature in pooled.features)
    return rows.model_copy(update={"features": features})


def _pooled(job: Job, trial: Trial, fit: Fit) -> Examples:
    """Return the rows of all folds, whatever their labels."""
    rows = rows_of(job, replace(trial.on_all_rows(), fold=None), fit)
    sample = SampleConfig(fraction=rows.selection.sample.fraction)
    selection = rows.selection.model_copy(update={"sample": sample})
    return _with_features(job, trial, rows.model_copy(update={"selection": selection}))


def _with_features(job: Job, trial: Trial, rows: Examples) -> Examples:
    types, names = job.output(ShardOutput).columns, job.output(ValidateOutput).features
    fitted = _fit_encoders(job, trial, rows, categories_of(job), category_mode(job.config, rows.selection.target.task))
    if has_entries(job):
        fitted[ENTRIES] = _choose_indices(job, trial, rows)
    features = tuple(fitted.get(name) or Feature(column=name, type=types[name]) for name in names)
    return rows.model_copy(update={"features": features})


def _choose_indices(job: Job, trial: Trial, rows: Examples) -> Feature:
    least_rows = least_rows_an_index(job.config)
    arguments = {"assigned_shards": rows.assigned_shards, "selection": rows.selection, "least_rows": least_rows}
    arguments["most"] = job.config.train.indices
    chosen = job.executor.run_one(trial.unit("indices", choose_indices, arguments))
    if trial.number == 0:
        fact = f"Of {chosen.seen:,} indices, {chosen.common:,} are in {counted(least_rows, 'training row')} or more"
        is_cut = chosen.feature.indices < chosen.common
        kept = f"The {chosen.feature.indices:,} commonest (train.indices)" if is_cut else "They"
        job.listener.note(f"{fact} (train.params.min_data_in_leaf). {kept} are the features")
    return chosen.feature


def _fit_encoders(job: Job, trial: Trial, rows: Examples, categories: Sequence[str], mode: Mode) -> dict[str, Feature]:
    assigned_shards, selection, types = rows.assigned_shards, rows.selection, job.output(ShardOutput).columns
    if categories and mode == "target" and len(selection.target.classes) > MAX_TARGET_CLASSES:
        message = f"Target encoding makes a feature for each class, and takes at most {MAX_TARGET_CLASSES} classes."
        raise ShardwiseError(message, "Set train.categories to top.", kind="limit", fix={"train.categories": "top"})
    count, units = min(_MOST_UNITS, ceil(len(categories) / _COLUMNS_A_UNIT)), []
    for index in range(count):
        columns = {name: types[name] for name in categories[index::count]}
        arguments: dict[str, Any] = {"columns": columns, "assigned_shards": assigned_shards, "selection": selection}
        arguments |= {"mode": mode, "counts": trial.counts_categories}
        units.append(trial.unit(f"encoders {index + 1}", fit_categories, arguments, trial.phases.encoders / count))
    return {feature.column: feature for result in job.executor.run(units) for feature in result.features}
