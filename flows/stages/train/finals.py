"""The model that is published, where it is one fit: as it stands, or fitted again on train and valid."""

from dataclasses import replace
from typing import NamedTuple

from shardwise.components.evaluate.scoring import Scored
from shardwise.config.sections.tune import Settings
from shardwise.errors import counted
from shardwise.flows.stages.train.evaluation import Models
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.flows.stages.train.fitting import FittedTrial, fit_trial
from shardwise.flows.stages.train.models import fit_setting
from shardwise.flows.stages.train.trials import Trial
from shardwise.reporting import Blend


class Trained(NamedTuple):
    final: Models
    folds: list[Models]
    watched: Models
    """Those whose learning curves speak for the final ones."""
    blend: Blend | None = None
    refit_from: int | None = None


def single(fitter: Fitter, settings: Settings) -> Trained:
    folds, own = fit_setting(fitter, fitter.trial(settings), fitter.plan.quantiles)
    return Trained(Models.of(own), folds, Models.of(own))


def refit(fitter: Fitter, settings: Settings) -> Trained:
    """The valid rows keep the scores of the model that did not train on them."""
    if not fitter.job.rows.valid:
        return single(fitter, settings)
    folds, before = fit_setting(fitter, replace(fitter.trial(settings), scores=("valid",)), fitter.plan.quantiles)
    prepared = [fitter.prepare(_on_more_rows(fitter, each)) for each in before]
    final = [
        again._replace(
            scored=[Scored(rows=old.rows | new.rows) for old, new in zip(first.scored, again.scored, strict=True)]
        )
        for first, again in zip(before, fitter.side_by_side(fit_trial, prepared), strict=True)
    ]
    return Trained(Models.of(final), folds, Models.of(before), refit_from=before[-1].rounds)


def _on_more_rows(fitter: Fitter, fitted: FittedTrial) -> Trial:
    """The rounds grow with the rows."""
    rows, trial = fitter.job.rows, fitted.trial
    rounds = min(trial.rounds, round(fitted.rounds * (rows.train + rows.valid) / rows.train))
    name = f"refit of quantile {trial.quantile}" if trial.quantile else "refit"
    fitter.job.listener.note(f"{name}: on train and valid, for {counted(rounds, 'round')}")
    share = 1 / fitter.plan.fits
    return replace(trial.on_all_rows(), rounds=rounds, scores=("test",), name=name, share=share, is_quiet=False)
