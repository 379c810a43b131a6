"""How a search stands, and telling the listener so."""

from typing import Literal

from shardwise.config.presets import PRESETS
from shardwise.config.training_plan import Search
from shardwise.errors import ShardwiseError, spell_number
from shardwise.flows.stages.train.candidates import Candidate
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.metrics.table import metric
from shardwise.reporting import BestTrial, Tuning


class Scoreboard:
    def __init__(self, fitter: Fitter, search: Search) -> None:
        self.candidates: list[Candidate] = []
        self.direction = metric(search.metric, fitter.yardstick.task).direction
        self._listener, self._plan, self._search = fitter.job.listener, fitter.plan, search

    @property
    def ranked(self) -> list[Candidate]:
        """The completed trials: the best first, and of equals the earliest."""
        completed = [each for each in self.candidates if each.state == "completed"]
        return sorted(completed, key=lambda each: -each.merits[-1])

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            done=sum(each.state != "running" for each in self.candidates),
            trials=self._search.trials,
            metric=self._search.metric,
            judged_on="folds" if self._plan.folds else "valid",
            best=next(map(self._as_best, self.ranked), None),
        )

    def begin(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        self._listener.search_changed(self.tuning, candidate.report)

    def end(
        self, candidate: Candidate, state: Literal["completed", "pruned", "failed"], note: str | None = None
    ) -> None:
        candidate.state, candidate.note = state, note
        report, tuning = candidate.report, self.tuning
        is_reused = all(each.is_reused for each in candidate.tries)
        fits = len(self._search.samples) + max(1, self._plan.folds)
        self._listener.search_changed(tuning, report)
        self._listener.share_done(fits / self._plan.fits, reused=is_reused)
        if not is_reused:
            outcome = f"{state}. {note}" if note else f"{tuning.metric} {spell_number(report.score)}"
            is_best = tuning.best and tuning.best.number == report.number and tuning.done > 1
            self._listener.note(f"trial {report.number}: {outcome}{', the best so far' if is_best else ''}")

    def require_a_score(self) -> None:
        if not self.ranked:
            failed = next(each for each in self.candidates if each.state == "failed")
            message = f"No trial has given a score. Trial {failed.number} failed: {failed.note}"
            hint = "Check train.params and train.tune.space, and that the rows that judge define train.metric."
            raise ShardwiseError(message, hint, kind="lightgbm")

    def _as_best(self, candidate: Candidate) -> BestTrial:
        plan = self._plan
        settings = {
            "train.preset": "plain" if PRESETS[plan.preset].searches else plan.preset,
            "train.tune": None,
            "train.final": "single",
            "train.rounds": plan.rounds,
            "train.early_stopping": plan.early_stopping,
            "train.params": plan.params | candidate.settings,
        }
        return BestTrial(
            number=candidate.number, params=candidate.settings, score=candidate.score or 0, settings=settings
        )
