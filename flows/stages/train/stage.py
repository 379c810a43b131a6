"""Train: search for settings if asked, fit the model, measure it, and make the model folder's files."""

from shardwise.config.metrics import only_watched
from shardwise.errors import counted, listing
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import TrainOutput
from shardwise.flows.stages.train.boosting import resume_warnings
from shardwise.flows.stages.train.ensemble import ensemble
from shardwise.flows.stages.train.evaluation import evaluate
from shardwise.flows.stages.train.examples import rows_of
from shardwise.flows.stages.train.finals import refit, single
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.flows.stages.train.preparing import count_rows
from shardwise.flows.stages.train.publishing import publish
from shardwise.flows.stages.train.review import review_model
from shardwise.flows.stages.train.search import search_settings
from shardwise.reporting import Results


def train(job: Job) -> TrainOutput:
    job.add_findings(resume_warnings(job.config))
    fitter = Fitter(job)
    plan = fitter.plan
    _announce(fitter)
    _count_sampled_out(fitter)
    board = search_settings(fitter, plan.search) if plan.search else None
    ranked, tuning = (board.ranked, board.tuning) if board else ([], None)
    if plan.final == "ensemble":
        trained = ensemble(fitter, ranked)
    else:
        trained = {"single": single, "refit": refit}[plan.final](fitter, ranked[0].settings if ranked else {})

    flattered = _splits_that_chose(fitter) if tuning and tuning.done > 1 else None
    origin = Results(tuning=tuning, blend=trained.blend, refit_from=trained.refit_from, flattered=flattered)
    evaluated = evaluate(job, trained.final, trained.folds, fitter.yardstick, origin)
    job.add_findings(review_model(job, trained.watched, evaluated))
    return publish(job, trained.final, evaluated)


def _splits_that_chose(fitter: Fitter) -> list[str]:
    """The folds hold the valid rows."""
    plan = fitter.plan
    has_figures = {"folds": plan.folds > 0, "valid": fitter.job.rows.valid > 0 and not plan.blends_folds}
    return [split for split, is_measured in has_figures.items() if is_measured]


def _announce(fitter: Fitter) -> None:
    job, plan = fitter.job, fitter.plan
    if plan.search:
        noun = "backtest" if plan.are_backtests else "fold"
        where = counted(plan.folds, noun) if plan.folds else "the valid rows"
        job.listener.note(f"Tuning: {counted(plan.search.trials, 'trial')}, judged by {plan.search.metric} on {where}")
    elif plan.preset != "plain":
        params = listing(f"{name}: {value}" for name, value in plan.params.items())
        job.listener.note(f"With the preset {plan.preset}: up to {plan.rounds:,} rounds, {params}")
    if names := only_watched(job.config):
        job.listener.note(f"LightGBM's {listing(names)} is in the learning curve, but not among the metrics")


def _count_sampled_out(fitter: Fitter) -> None:
    job, trial = fitter.job, fitter.trial({})
    if job.config.train.sample:
        census = count_rows(job, trial, rows_of(job, trial, fitter.fit))
        job.count_rows(sampled_out=job.rows.train - census.rows)
