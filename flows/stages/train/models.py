"""Fit one setting: on each fold, on the run's own splits, and for each quantile."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median_high
from typing import NamedTuple

from shardwise.config.metrics import headline_of
from shardwise.errors import counted
from shardwise.figures import spell_figure
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.train.evaluation import Models, fold_figures, fold_unit
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.flows.stages.train.fitting import FittedTrial, fit_trial
from shardwise.flows.stages.train.preparing import Prepared
from shardwise.flows.stages.train.trials import Trial


class Fitted(NamedTuple):
    folds: list[Models]
    own: list[FittedTrial]
    """On the run's own splits: each quantile's, and last the main one. None, where the folds' models are published."""


def fit_setting(fitter: Fitter, main: Trial, quantiles: Sequence[float]) -> Fitted:
    job, plan = fitter.job, fitter.plan
    trials = [*(main.for_quantile(level) for level in quantiles), main]
    folds = [[_prepare(fitter, trial.on_fold(fold)) for trial in trials] for fold in range(plan.folds)]
    if plan.fits > 1 and not main.name:
        trials[-1] = replace(main, name="the model")
    own = [] if plan.blends_folds else [_prepare(fitter, trial) for trial in trials]

    def side_by_side(batches: Sequence[Sequence[Prepared]]) -> list[list[FittedTrial]]:
        return fitter.side_by_side(partial(_fit_batch, fitter), batches)

    if not folds or job.rows.valid or not plan.early_stopping:
        fitted = side_by_side([*folds, *([each] for each in own)])
    else:
        fitted = side_by_side(folds)
        fitted += side_by_side([[_with_rounds_of_folds(job, each, fitted)] for each in own])
    return Fitted([Models.of(batch) for batch in fitted[: len(folds)]], [each for [each] in fitted[len(folds) :]])


def _prepare(fitter: Fitter, trial: Trial) -> Prepared:
    """What a search has fitted is found again in its checkpoints, and is no news."""
    plan = fitter.plan
    is_searched = plan.search and not trial.quantile and (trial.fold is not None or not plan.folds)
    return fitter.prepare(replace(trial, share=0, is_quiet=True) if is_searched else trial)


def _fit_batch(fitter: Fitter, job: Job, batch: Sequence[Prepared]) -> list[FittedTrial]:
    """Fit one trial, or all of one fold's. A fold is measured at once, unless its figures depend on other fits."""
    fitted = [fit_trial(job, each) for each in batch]
    models, fold = Models.of(fitted), fitted[-1].trial.fold
    if fold is not None and not job.config.train.fits_decision and not fitter.plan.search:
        figures = fold_figures(models, job.executor.run_one(fold_unit(job, models, [], fitter.yardstick)))
        job.listener.fold_measured(figures)
        headline = headline_of(job.config, fitter.yardstick.task)
        value = spell_figure(figures.metrics.get(headline), figures.intervals.get(headline)) or "is not defined"
        job.listener.note(f"fold {fold}: {headline} {value}, on {counted(figures.rows, 'row')}")
    return fitted


def _with_rounds_of_folds(job: Job, prepared: Prepared, folds: Sequence[Sequence[FittedTrial]]) -> Prepared:
    trial = prepared.trial
    rounds = median_high(each.rounds for fold in folds for each in fold if each.trial.quantile == trial.quantile)
    trial.tell(job.listener, f"With no valid rows to watch, it takes the folds' median: {counted(rounds, 'round')}")
    return prepared._replace(trial=replace(trial, rounds=rounds))
