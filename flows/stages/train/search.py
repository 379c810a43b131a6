"""Search for parameters: draw trials in batches, and take each up the rungs for as long as it shows promise.

A trial is drawn from the earlier batches alone, and compared with lower numbers alone. So neither the workers, nor
the order in which fits end, nor the number of trials that follow can change it.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from statistics import median
from typing import NamedTuple

from shardwise.components.tune.drawing import Tried, draw_settings
from shardwise.config.training_plan import BATCH, Search, TrainingPlan
from shardwise.errors import ShardwiseError, as_setting, counted, spell_seconds
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.train.candidates import Candidate, Try, try_fit
from shardwise.flows.stages.train.fitter import Fitter
from shardwise.flows.stages.train.preparing import Prepared
from shardwise.flows.stages.train.scoreboard import Scoreboard
from shardwise.flows.stages.train.trials import Trial
from shardwise.flows.units.unit import Unit

# The share of the trials that go on from a sample, and from the first fold.
_KEPT_OF_A_SAMPLE, _KEPT_OF_A_FOLD = 1 / 3, 1 / 2
_WORST = -1e300


class _Rung(NamedTuple):
    fraction: float
    folds: Sequence[int | None]
    """None stands for the run's own splits."""


def search_settings(fitter: Fitter, search: Search) -> Scoreboard:
    job, board = fitter.job, Scoreboard(fitter, search)
    if not fitter.plan.folds and not job.rows.valid:
        hint = f"Set {as_setting('split.folds', 5)}, or give split.fractions a larger valid share."
        raise ShardwiseError("There are no valid rows to judge trials by.", hint, kind="split", fix={"split.folds": 5})
    while count := _trials_to_start(board.candidates, search):
        climb = _Climb(fitter, search, board, _draw(job, search, board.candidates, count))
        for place, rung in enumerate(climb.rungs):
            climb.take(place, rung)
        if len(board.candidates) >= BATCH:
            board.require_a_score()
    board.require_a_score()
    if len(board.candidates) < search.trials:
        limit = spell_seconds(search.seconds or 0)
        job.listener.note(f"Tuning has had its {limit}, and ends after {counted(len(board.candidates), 'trial')}")
    return board


def _trials_to_start(done: Sequence[Candidate], search: Search) -> int:
    """Take the rest of the batch, or those that would begin in time if they last as long as the others did."""
    count = min(search.trials - len(done), BATCH - len(done) % BATCH)
    if search.seconds is None:
        return count
    if not done:
        return 1
    spent = sum(each.effort.seconds / each.effort.lanes for candidate in done for each in candidate.tries)
    return max(0, min(count, ceil((search.seconds - spent) * len(done) / spent)))


def _draw(job: Job, search: Search, done: Sequence[Candidate], count: int) -> list[Candidate]:
    earlier = [
        Tried(settings=each.settings, merits=each.merits, is_complete=each.state == "completed")
        for each in _of_earlier_batches(done, len(done))
    ]
    shared = {"space": search.space, "earlier": earlier, "seed": job.config.split.seed}
    taken = [each.settings for each in done]
    for number in range(len(done), len(done) + count):
        if number < len(search.known):
            taken.append(search.known[number])
        else:
            arguments = shared | {"taken": tuple(taken), "number": number}
            taken.append(job.executor.run_one(Unit(f"trial {number}: settings", draw_settings, arguments)).settings)
    return [Candidate(number, taken[number]) for number in range(len(done), len(taken))]


def _of_earlier_batches(candidates: Sequence[Candidate], number: int) -> Sequence[Candidate]:
    return candidates[: number - number % BATCH]


def _rungs(plan: TrainingPlan, search: Search) -> list[_Rung]:
    first_fold = 0 if plan.folds else None
    has_rows_to_watch = not plan.folds or plan.early_stopping > 0
    samples = search.samples if has_rows_to_watch else ()
    rungs = [_Rung(fraction, [first_fold]) for fraction in (*samples, 1)]
    if plan.folds > 1:
        rungs.append(_Rung(1, range(1, plan.folds)))
    return rungs


class _Climb:
    """Takes some trials of one batch up the rungs together: growing samples, the first fold, and the other folds."""

    def __init__(self, fitter: Fitter, search: Search, board: Scoreboard, climbers: Sequence[Candidate]) -> None:
        self._fitter, self._search, self._board, self._climbers = fitter, search, board, climbers
        self.rungs = _rungs(fitter.plan, search)
        earlier = _of_earlier_batches(board.candidates, climbers[0].number)
        merits = [each.results[0].merit for each in earlier if each.results and each.results[0].merit is not None]
        self._bar = median(merits) if merits else None
        self._lock = threading.Lock()
        for candidate in climbers:
            board.begin(candidate)

    def take(self, place: int, rung: _Rung) -> None:
        climbers = [each for each in self._climbers if each.state == "running"]
        fits = [
            (each, self._fitter.prepare(self._trial(each, place, fold))) for each in climbers for fold in rung.folds
        ]
        lanes = min(self._fitter.fit.side_by_side, len(fits))
        ended: dict[int, dict[int, Try]] = {each.number: {} for each in climbers}

        def work(job: Job, fit: tuple[Candidate, Prepared]) -> None:
            candidate, prepared = fit
            tried = try_fit(job, prepared, self._fitter.judge, lanes)
            with self._lock:
                own = ended[candidate.number]
                own[prepared.trial.number] = tried
                if len(own) == len(rung.folds):
                    self._weigh_up(candidate, rung, [own[number] for number in sorted(own)])

        self._fitter.side_by_side(work, fits)
        for candidate in climbers:
            if candidate.state == "running":
                self._prune_if_behind(candidate, place, rung)

    def _trial(self, candidate: Candidate, place: int, fold: int | None) -> Trial:
        trial = replace(
            self._fitter.trial(candidate.settings),
            fraction=self.rungs[place].fraction,
            bar=None if place else self._bar,
            scores=("valid",),
            name=f"trial {candidate.number}",
            share=0,
            is_quiet=True,
        )
        return trial if fold is None else trial.on_fold(fold)

    def _weigh_up(self, candidate: Candidate, rung: _Rung, tries: Sequence[Try]) -> None:
        candidate.tries += tries
        if failure := next((each.effort.failure for each in tries if each.effort.failure), None):
            return self._board.end(candidate, "failed", failure)
        latest, score = candidate.results[-1], candidate.score
        if latest.is_hopeless:
            return self._board.end(candidate, "pruned", "It gained too slowly to catch up.")
        merit = latest.merit if score is None else self._board.direction * score
        # A last digit that differs between machines is not to change what is drawn.
        candidate.merits.append(_WORST if merit is None else float(f"{merit:.10g}"))
        if rung is not self.rungs[-1]:
            return None
        if score is None:
            return self._board.end(candidate, "failed", f"Its {self._search.metric} is not defined.")
        return self._board.end(candidate, "completed")

    def _prune_if_behind(self, candidate: Candidate, place: int, rung: _Rung) -> None:
        """The known settings take all folds, since a blend may want even the worst of them."""
        is_sample = rung.fraction < 1
        if not is_sample and candidate.number < len(self._search.known):
            return
        rivals = [each.merits[place] for each in self._board.candidates[: candidate.number] if len(each.merits) > place]
        ahead = sum(merit > candidate.merits[place] for merit in rivals)
        if ahead >= (len(rivals) + 1) * (_KEPT_OF_A_SAMPLE if is_sample else _KEPT_OF_A_FOLD):
            where = f"a sample of {100 * rung.fraction:.2g}%" if is_sample else "the first fold"
            self._board.end(candidate, "pruned", f"It was behind {ahead} of {len(rivals)} on {where}.")
