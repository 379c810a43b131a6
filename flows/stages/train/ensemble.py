"""The model that is published, where it is a blend: of the best trials, and of their folds' models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardwise.components.train.blend import join_models
from shardwise.components.tune.weighing import Contender, Link, weigh_contenders
from shardwise.config.parameters import predicts_amounts
from shardwise.config.sections.tune import Settings
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.listener import TrialListener
from shardwise.flows.stages.train.candidates import Candidate
from shardwise.flows.stages.train.evaluation import Models
from shardwise.flows.stages.train.examples import examples_of_all_folds
from shardwise.flows.stages.train.finals import Trained
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.flows.stages.train.fitting import FittedTrial, score_trial
from shardwise.flows.stages.train.models import fit_setting
from shardwise.flows.stages.train.preparing import count_rows
from shardwise.flows.units.unit import Unit
from shardwise.reporting import Blend

_MOST_CONTENDERS = 20


class _Member(NamedTuple):
    number: int
    settings: Settings
    weight: float


def ensemble(fitter: Fitter, ranked: Sequence[Candidate]) -> Trained:
    """`ranked` are a search's completed trials, the best first. The best member's settings also fit the quantiles."""
    plan = fitter.plan
    members = _choose_members(fitter, ranked[:_MOST_CONTENDERS]) if ranked else [_Member(0, {}, 1)]
    folds, own = [], []
    for member in members:
        trial = replace(fitter.trial(member.settings), scores=(), name=f"trial {member.number}" if ranked else "")
        fitted = fit_setting(fitter, trial, plan.quantiles if member is members[0] else ())
        folds.append(fitted.folds)
        own.append(fitted.folds if plan.blends_folds else [Models.of(fitted.own)])

    weights = [member.weight for member in members]
    by_fold = fitter.side_by_side(lambda job, models: _blend_fold(job, models, weights), list(zip(*folds, strict=True)))
    main, steps = _publishable(fitter, [[each.main for each in models] for models in own], weights)
    quantiles = [
        _publishable(fitter, [same], [1])[0] for same in zip(*(each.quantiles for each in own[0]), strict=True)
    ]
    steps_by_member = np.reshape(steps, (len(members), -1))
    slower = round(float(steps_by_member.sum() / steps_by_member[np.argmax(weights)].mean()), 1)
    blend = Blend(weights={member.number: member.weight for member in members}, models=len(steps), slower=slower)
    typical = sorted(own[0], key=lambda models: models.main.rounds)[len(own[0]) // 2]
    return Trained(Models(main, quantiles), by_fold, typical, blend)


def _choose_members(fitter: Fitter, ranked: Sequence[Candidate]) -> list[_Member]:
    job, plan, yardstick = fitter.job, fitter.plan, fitter.judge
    published = slice(None) if plan.blends_folds else slice(-1, None)
    contenders = [
        Contender(
            held_out=[fit.held_out for fit in each.judged],
            model_bytes=sum(fit.model_bytes for fit in each.judged[published]),
        )
        for each in ranked
    ]
    rows = job.rows.valid + (job.rows.train if plan.folds else 0)
    classes = len(contenders[0].held_out[0].baseline.prior)
    arguments = {"contenders": contenders, "yardstick": yardstick, "link": _link(fitter), "scores": rows * classes}
    weights = job.executor.run_one(Unit("weights of the blend", weigh_contenders, arguments)).weights
    return [_Member(each.number, each.settings, weight) for each, weight in zip(ranked, weights, strict=True) if weight]


def _link(fitter: Fitter) -> Link:
    by_task: dict[str, Link] = {"binary": "logit", "multiclass": "softmax"}
    return by_task.get(fitter.yardstick.task, "log" if predicts_amounts(fitter.plan.params) else "identity")


def _blend_fold(job: Job, members: Sequence[Models], weights: Sequence[float]) -> Models:
    """A fold is judged by the blend of its own models, none of which has seen it. Its rounds are the best trial's."""
    first = members[0].main
    if len(members) == 1:
        return members[0]
    trial = replace(first.trial, name=f"fold {first.trial.fold}, blend")
    blended, _ = _join(job, first._replace(trial=trial), [each.main for each in members], weights)
    return Models(blended._replace(rounds=first.rounds), members[0].quantiles)


def _publishable(
    fitter: Fitter, by_member: Sequence[Sequence[FittedTrial]], weights: Sequence[float]
) -> tuple[FittedTrial, list[float]]:
    """A member's models share its weight evenly. Those of folds go behind the encoders of all the folds' rows."""
    job, like = fitter.job, by_member[0][0]
    name = f"blend of quantile {like.trial.quantile}" if like.trial.quantile else "blend"
    like = like._replace(trial=replace(like.trial, fold=None, scores=("valid", "test"), name=name, share=0))
    if fitter.plan.blends_folds:
        trial = replace(like.trial, scores=("test",))
        examples = examples_of_all_folds(job, trial, fitter.fit)
        like = like._replace(trial=trial, examples=examples, census=count_rows(job, trial, examples))
    shares = [weight / len(models) for models, weight in zip(by_member, weights, strict=True) for _ in models]
    return _join(job, like, [each for models in by_member for each in models], shares)


def _join(
    job: Job, like: FittedTrial, parts: Sequence[FittedTrial], weights: Sequence[float]
) -> tuple[FittedTrial, list[float]]:
    """Return `like` with the joined parts for its trees, and each part's steps."""
    arguments = {"models": [each.forest.artifact for each in parts], "weights": weights}
    joined = job.executor.run_one(like.trial.unit("model", join_models, arguments))
    scored = score_trial(job, like.trial, like.examples, joined.forest.artifact)
    rounds = sum(each.rounds for each in parts)
    return like._replace(forest=joined.forest, rounds=rounds, scored=scored, listener=TrialListener()), joined.steps
