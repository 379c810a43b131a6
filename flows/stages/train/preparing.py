"""Get a trial ready to boost: count its rows, encode them and bin them."""

from dataclasses import replace
from typing import NamedTuple

from shardwise.components.duration import training_seconds
from shardwise.components.estimate import Fit, Shape
from shardwise.components.train.categories import matrix_sources
from shardwise.components.train.census import Census, take_census
from shardwise.components.train.examples import Examples
from shardwise.components.train.parameters import Parameters, lightgbm_parameters, watching
from shardwise.config.metrics import quantile_levels
from shardwise.errors import ShardwiseError, counted
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import shape_of
from shardwise.flows.stages.train.binning import PlaceShards, bin_whole, share_edges
from shardwise.flows.stages.train.examples import examples_for, rows_of
from shardwise.flows.stages.train.trials import Trial

_MAX_ROWS = 2**31 - 1
_FEWEST_WATCHED_OF_A_CLASS = 10


class Prepared(NamedTuple):
    trial: Trial
    census: Census
    examples: Examples
    binning: Parameters
    boosting: Parameters
    place_shards: PlaceShards


def fit_memory(job: Job, trial: Trial) -> Fit:
    """Settle, by the trial that gives the model, how all of them are to stay within the budget."""
    shape = _shape(job, trial)
    fit = job.executor.fit(shape)
    if shape.sampled(fit.fraction).train_rows > _MAX_ROWS:
        message = f"LightGBM takes at most {_MAX_ROWS:,} rows, and there are {shape.train_rows:,.0f} to train on."
        raise ShardwiseError(message, "Set train.sample.", kind="limit")
    return fit


def prepare_trial(job: Job, trial: Trial, fit: Fit) -> Prepared:
    shape, rows = _shape(job, trial), rows_of(job, trial, fit.fraction)
    trial = replace(trial, phases=training_seconds(shape, fit, job.executor.machines()[0].threads).shares)
    arguments = {"assigned_shards": rows.assigned_shards, "selection": rows.selection}
    census = job.executor.run_one(
        trial.unit("census", take_census, arguments | {"levels": quantile_levels(job.config)})
    )

    examples, pooled = examples_for(job, trial, fit.fraction)
    features, width = len(examples.features), len(matrix_sources(examples.features))
    binning, boosting = lightgbm_parameters(_params(job, trial, census), rows.selection.target, features, width)
    if job.executor.is_distributed:
        place_shards = share_edges(job, trial, examples, binning, shape, fit)
    else:
        place_shards = bin_whole(job, trial, examples, pooled, binning, shape, fit)
    return Prepared(trial, census, examples, binning, boosting, place_shards)


def _params(job: Job, trial: Trial, census: Census) -> Parameters:
    """On a few rows of a class, a metric such as AUC is at its best by chance after the first round."""
    task, rarest = job.output(ValidateOutput).target.task, min(census.watched_by_class, default=0)
    if not trial.metric:
        return dict(trial.params)
    if task == "binary" and rarest < _FEWEST_WATCHED_OF_A_CLASS:
        if any(census.watched_by_class) and trial.patience:
            why = f"it has only {counted(rarest, 'row')} of the rarer class to watch"
            job.listener.note(trial.about(f"Early stopping follows the log loss, since {why}"))
        return watching(trial.params, "log_loss", task)
    return watching(trial.params, trial.metric, task)


def _shape(job: Job, trial: Trial) -> Shape:
    """A fold is sized as the run's own splits are, which have about as many rows or more."""
    splits, classes = job.output(SplitOutput).splits, job.output(ValidateOutput).target.classes
    train_rows = sum(splits[name].rows for name in trial.trains_on)
    watched_rows = sum(splits[name].rows for name in trial.watches)
    if trial.fold is not None:
        train_rows, watched_rows = splits["train"].rows, splits["valid"].rows
    positive_share = splits["train"].labels.get(classes[-1], 0) if classes else 1
    return shape_of(job, trial, train_rows, watched_rows, positive_share)
