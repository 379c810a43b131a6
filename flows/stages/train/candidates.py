"""One setting of a search, which users know as a trial, and the fits by which it is judged."""

import time
from dataclasses import dataclass, field
from math import isfinite
from statistics import mean, median_high
from typing import Literal, NamedTuple

from shardwise.components.evaluate.held_out import HeldOut
from shardwise.components.evaluate.measuring import Yardstick, measure_rows
from shardwise.components.tune.effort import Effort, keep_effort
from shardwise.config.sections.tune import Settings
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import fingerprint
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.train.boosting import boost_trial
from shardwise.flows.stages.train.evaluation import Models
from shardwise.flows.stages.train.fitting import finish_trial
from shardwise.flows.stages.train.preparing import Prepared
from shardwise.flows.units.unit import Unit
from shardwise.reporting import SearchTrial

# The settings may be to blame for these. Any other failure would befall the next trial too, or pass by itself.
_FAULTS_OF_SETTINGS = ("lightgbm", "native_crash")


class Judged(NamedTuple):
    """A finished fit on all of the groups."""

    held_out: HeldOut
    score: float | None
    """None if the rows do not define the metric."""
    model_bytes: int


class Result(NamedTuple):
    rounds: int
    merit: float | None
    """Of the watched rows."""
    is_hopeless: bool
    judged: Judged | None = None


class Try(NamedTuple):
    effort: Effort
    is_reused: bool
    result: Result | None
    """None if it failed."""


@dataclass
class Candidate:
    number: int
    settings: Settings
    state: Literal["running", "completed", "pruned", "failed"] = "running"
    note: str | None = None
    tries: list[Try] = field(default_factory=list)
    merits: list[float] = field(default_factory=list)
    """On each rung so far. More is better."""

    @property
    def results(self) -> list[Result]:
        return [each.result for each in self.tries if each.result]

    @property
    def judged(self) -> list[Judged]:
        return [each.judged for each in self.results if each.judged]

    @property
    def score(self) -> float | None:
        scores = [each.score for each in self.judged if each.score is not None]
        return mean(scores) if scores else None

    @property
    def report(self) -> SearchTrial:
        rounds = [each.rounds for each in self.results if each.judged] or [each.rounds for each in self.results[-1:]]
        return SearchTrial(
            number=self.number,
            state=self.state,
            params=self.settings,
            score=self.score if self.state == "completed" else None,
            rounds=median_high(rounds) if rounds else None,
            seconds=round(sum(each.effort.seconds for each in self.tries), 2),
            note=self.note,
        )


def try_fit(job: Job, prepared: Prepared, judge: Yardstick, lanes: int) -> Try:
    """Fit and judge, or find that in the checkpoints. The effort that counts is that of the first time."""
    trial, started = prepared.trial, time.monotonic()
    fit = fingerprint(prepared.examples, prepared.binning, prepared.boosting, trial.rounds, trial.patience, trial.bar)

    def kept(failure: str | None = None) -> Unit[Effort]:
        effort = Effort(seconds=time.monotonic() - started, lanes=lanes, failure=failure)
        return trial.unit("effort", keep_effort, {"fit": fit}, context={"effort": effort}, leads_workers=True)

    known = job.executor.run_one(kept()) if job.executor.is_done(kept()) else None
    if known and known.failure:
        return Try(known, is_reused=True, result=None)
    try:
        result = _fit(job, prepared, judge)
    except ShardwiseError as error:
        if error.kind not in _FAULTS_OF_SETTINGS or known:
            raise
        job.listener.trial_failed(trial.number)
        return Try(job.executor.run_one(kept(error.message)), is_reused=False, result=None)
    return Try(known or job.executor.run_one(kept()), is_reused=known is not None, result=result)


def _fit(job: Job, prepared: Prepared, judge: Yardstick) -> Result:
    """On a sample, the learning curve says enough."""
    trial, boosted = prepared.trial, boost_trial(job, prepared)
    end = boosted.end
    result = Result(end.kept, end.merit if end.merit is not None and isfinite(end.merit) else None, end.is_hopeless)
    if end.is_hopeless or trial.fraction < 1:
        boosted.listener.completed()
        return result
    fitted, [split] = finish_trial(job, prepared, boosted), trial.scores
    held_out = Models.of([fitted]).held_out(split)
    arguments = {"held_out": held_out, "yardstick": judge, "seed": None, "charted": False}
    metrics = job.executor.run_one(trial.unit("metrics", measure_rows, arguments)).metrics
    return result._replace(judged=Judged(held_out, metrics.get(judge.names[0]), fitted.forest.artifact.size))
