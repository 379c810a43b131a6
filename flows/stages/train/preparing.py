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
from shardwise.config.parameters import canonical
from shardwise.config.training_plan import TrainingPlan
from shardwise.errors import ShardwiseError, counted
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import has_entries, shape_of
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
    begins_again: bool
    """Whether a new booster goes through all earlier rounds, for want of the memory to resume."""


def fit_memory(job: Job, plan: TrainingPlan) -> Fit:
    """Settle, by the largest trial, how all of them are to stay within the budget."""
    shape = _shape(job, plan)
    fit = job.executor.fit(shape)
    if shape.sampled(fit.fraction).train_rows > _MAX_ROWS:
        message = f"LightGBM takes at most {_MAX_ROWS:,} rows, and there are {shape.train_rows:,.0f} to train on."
        raise ShardwiseError(message, "Set train.sample.", kind="limit")
    return fit


def prepare_trial(job: Job, plan: TrainingPlan, trial: Trial, fit: Fit) -> Prepared:
    shape = _shape_of_trial(job, plan, trial)
    trial = replace(trial, phases=training_seconds(shape, fit, job.executor.machines()[0].threads).shares)
    census = count_rows(job, trial, rows_of(job, trial, fit))
    examples, pooled = examples_for(job, trial, fit)
    features, width = len(examples.features), len(matrix_sources(examples.features))
    params, target = _params(job, trial, census), examples.selection.target
    binning, boosting = lightgbm_parameters(params, target, features, width, is_sparse=has_entries(job))
    if job.executor.is_distributed and not fit.is_one_a_worker:
        place_shards = share_edges(job, trial, examples, binning, shape, fit, largest=_shape(job, plan))
        begins_again = False  # Ranks are lost and regrouped too often for that.
    else:
        place_shards = bin_whole(job, trial, examples, pooled, binning, shape, fit)
        begins_again = fit.bytes_short_of_resuming > 0
    return Prepared(trial, census, examples, binning, boosting, place_shards, begins_again)


def count_rows(job: Job, trial: Trial, rows: Examples) -> Census:
    arguments = {"assigned_shards": rows.assigned_shards, "selection": rows.selection}
    return job.executor.run_one(trial.unit("census", take_census, arguments | {"levels": quantile_levels(job.config)}))


def _params(job: Job, trial: Trial, census: Census) -> Parameters:
    """On a few rows of a class, a metric such as AUC is at its best by chance after the first round."""
    task, rarest = job.output(ValidateOutput).target.task, min(census.watched_by_class, default=0)
    if not trial.metric:
        return dict(trial.params)
    if task == "binary" and rarest < _FEWEST_WATCHED_OF_A_CLASS:
        if any(census.watched_by_class) and trial.patience:
            why = f"it has only {counted(rarest, 'row')} of the rarer class to watch"
            trial.tell(job.listener, f"Early stopping follows the log loss, since {why}")
        return watching(trial.params, "log_loss", task)
    return watching(trial.params, trial.metric, task)


def _shape(job: Job, plan: TrainingPlan) -> Shape:
    splits, classes = job.output(SplitOutput).splits, job.output(ValidateOutput).target.classes
    positive_share = splits["train"].labels.get(classes[-1], 0) if classes else 1
    return shape_of(job, plan, splits["train"].rows, splits["valid"].rows, positive_share)


def _shape_of_trial(job: Job, plan: TrainingPlan, trial: Trial) -> Shape:
    """A fold is sized as the run's own splits are, which have about as many rows or more."""
    is_refit = trial.fold is None and "valid" in trial.trains_on
    shape = _shape(job, plan.model_copy(update={"final": "refit" if is_refit else "single"}))
    return replace(shape.sampled(trial.fraction), params=canonical(trial.params), rounds=trial.rounds)
