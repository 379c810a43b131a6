"""Fit one trial: encode its rows, bin them, boost in checkpointed stretches, and score what it held out."""

from dataclasses import replace
from typing import NamedTuple

from shardwise.components.duration import training_seconds
from shardwise.components.estimate import Shape
from shardwise.components.evaluate.scoring import Evaluation
from shardwise.components.train.categories import matrix_sources
from shardwise.components.train.examples import Examples
from shardwise.components.train.history import History
from shardwise.components.train.parameters import lightgbm_parameters
from shardwise.components.train.trees import Forest
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import shape_of
from shardwise.flows.stages.train.binning import bin_whole, share_edges
from shardwise.flows.stages.train.boosting import grow_forest
from shardwise.flows.stages.train.evaluation import evaluate, ranking_gains
from shardwise.flows.stages.train.examples import examples_for
from shardwise.flows.stages.train.trials import Trial

_MAX_ROWS = 2**31 - 1


class FittedTrial(NamedTuple):
    examples: Examples
    forest: Forest
    rounds: int
    """How many the forest keeps."""
    history: History
    evaluation: Evaluation


def fit_trial(job: Job, trial: Trial) -> FittedTrial:
    validated, splits = job.output(ValidateOutput), job.output(SplitOutput).splits
    gains = ranking_gains(trial, validated)
    shape = _shape(job, trial)
    fit = job.executor.fit(shape)
    if shape.sampled(fit.fraction).train_rows > _MAX_ROWS:
        message = f"LightGBM takes at most {_MAX_ROWS:,} rows, and there are {shape.train_rows:,.0f} to train on."
        raise ShardwiseError(message, "Set train.sample.", kind="limit")
    trial = replace(trial, phases=training_seconds(shape, fit, job.executor.machines()[0].threads).shares)
    listener = job.listener.trial_started(trial.number, trial.params)

    examples = examples_for(job, trial, fit.fraction)
    width = len(matrix_sources(examples.features))
    binning, boosting = lightgbm_parameters(trial.params, validated.target, len(examples.features), width)
    prepare = share_edges if job.executor.is_distributed else bin_whole
    prepared = prepare(job, trial, examples, binning, shape, fit)
    job.count_rows(sampled_out=sum(splits[name].rows for name in trial.trains_on) - prepared.rows)

    forest, rounds, history = grow_forest(job, trial, listener, examples, prepared, binning, boosting)
    evaluation = evaluate(job, trial, examples, forest.artifact, prepared.prior, gains)
    watched = evaluation.splits.get("valid")
    listener.completed(watched.metrics if watched else {})
    return FittedTrial(examples, forest, rounds, history, evaluation)


def _shape(job: Job, trial: Trial) -> Shape:
    splits, classes = job.output(SplitOutput).splits, job.output(ValidateOutput).target.classes
    train_rows = sum(splits[name].rows for name in trial.trains_on)
    watched_rows = sum(splits[name].rows for name in trial.watches)
    positive_share = splits["train"].labels.get(classes[-1], 0) if classes else 1
    return shape_of(job, trial, train_rows, watched_rows, positive_share)
