"""Train: fit each trial, measure them, and make the model folder's files from those that are on no fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from statistics import median_high

from shardwise.components.evaluate.measuring import Yardstick
from shardwise.config.metrics import headline_of, only_watched
from shardwise.errors import counted, listing
from shardwise.figures import spell_figure
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import SplitOutput, TrainOutput, ValidateOutput
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.stages.train.evaluation import Models, evaluate, fold_figures, fold_unit
from shardwise.flows.stages.train.fitting import FittedTrial, fit_trial
from shardwise.flows.stages.train.preparing import Prepared, fit_memory, prepare_trial
from shardwise.flows.stages.train.publishing import publish
from shardwise.flows.stages.train.review import review_model
from shardwise.flows.stages.train.trials import Trial, trials_of
from shardwise.flows.stages.train.yardstick import yardstick_for
from shardwise.flows.units.executor import Executor


def train(job: Job) -> TrainOutput:
    validated = job.output(ValidateOutput)
    job.add_findings(resume_warnings(job.config))
    yardstick = yardstick_for(job.config, validated)
    trials = trials_of(job.config, validated.target.task, validated.features, job.rows.train)
    _announce(job, trials[-1])
    fit = fit_memory(job, trials[-1])
    prepared = [prepare_trial(job, trial, fit) for trial in trials]
    offered = sum(job.output(SplitOutput).splits[name].rows for name in trials[-1].trains_on)
    job.count_rows(sampled_out=offered - prepared[-1].census.rows)

    fitted = _fit_all(job, prepared, yardstick, fit.side_by_side)
    *folds, final = (Models.of(list(same)) for _, same in groupby(fitted, key=lambda each: each.trial.fold))
    evaluated = evaluate(job, final, folds, yardstick)
    job.add_findings(review_model(job, final, evaluated))
    return publish(job, final, evaluated)


def _announce(job: Job, trial: Trial) -> None:
    if job.config.train.preset != "plain":
        params = listing(f"{name}: {value}" for name, value in trial.params.items())
        job.listener.note(f"With the preset {job.config.train.preset}: up to {trial.rounds:,} rounds, {params}")
    if names := only_watched(job.config):
        job.listener.note(f"LightGBM's {listing(names)} is in the learning curve, but not among the metrics")


def _fit_all(job: Job, prepared: Sequence[Prepared], yardstick: Yardstick, lanes: int) -> list[FittedTrial]:
    def side_by_side(batches: Sequence[Sequence[Prepared]]) -> list[FittedTrial]:
        tasks = [partial(_fit_batch, job, batch, yardstick) for batch in batches]
        return [fitted for batch in job.executor.side_by_side(tasks, lanes) for fitted in batch]

    *folds, final = (list(same) for _, same in groupby(prepared, key=lambda each: each.trial.fold))
    if not folds or job.rows.valid or not job.config.train.early_stopping:
        return side_by_side([*folds, *([each] for each in final)])
    on_folds = side_by_side(folds)
    return on_folds + side_by_side([[_with_rounds_of_folds(job, each, on_folds)] for each in final])


def _fit_batch(job: Job, batch: Sequence[Prepared], yardstick: Yardstick, executor: Executor) -> list[FittedTrial]:
    """Fit one trial, or all of one fold's. A fold is measured at once, unless its decision must wait for the others."""
    job = job.with_executor(executor)
    fitted = [fit_trial(job, each) for each in batch]
    models, fold = Models.of(fitted), fitted[-1].trial.fold
    if fold is not None and not job.config.train.fits_decision:
        figures = fold_figures(models, executor.run_one(fold_unit(job, models, [], yardstick)))
        job.listener.fold_measured(figures)
        headline = headline_of(job.config, yardstick.task)
        value = spell_figure(figures.metrics.get(headline), figures.intervals.get(headline)) or "is not defined"
        job.listener.note(f"fold {fold}: {headline} {value}, on {counted(figures.rows, 'row')}")
    return fitted


def _with_rounds_of_folds(job: Job, prepared: Prepared, on_folds: Sequence[FittedTrial]) -> Prepared:
    trial = prepared.trial
    rounds = median_high(each.rounds for each in on_folds if each.trial.quantile == trial.quantile)
    job.listener.note(
        trial.about(f"With no valid rows to watch, it takes the folds' median: {counted(rounds, 'round')}")
    )
    return prepared._replace(trial=replace(trial, rounds=rounds))
