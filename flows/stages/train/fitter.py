"""What all of a run's trials share: the plan, the memory, the yardstick and the lanes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TypeVar

from shardwise.components.evaluate.measuring import Yardstick
from shardwise.components.train.parameters import monotone_parameters
from shardwise.config.metrics import judge_of
from shardwise.config.sections.tune import Settings
from shardwise.flows.stages.job import Job
from shardwise.flows.stages.outputs import SplitOutput, ValidateOutput
from shardwise.flows.stages.shapes import plan_for, size_of
from shardwise.flows.stages.train.preparing import Prepared, fit_memory, prepare_trial
from shardwise.flows.stages.train.trials import Trial
from shardwise.flows.stages.train.yardstick import require_gains, yardstick_for
from shardwise.flows.units.executor import Executor

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Fitter:
    def __init__(self, job: Job) -> None:
        validated, split = job.output(ValidateOutput), job.output(SplitOutput)
        self.job = job
        require_gains(job.config, validated)
        self.yardstick = yardstick_for(job.config, validated.target.task)
        self.plan = plan_for(job, size_of(split.splits, split.proof))
        self.fit = fit_memory(job, self.plan)
        self._numbers = count()

    @property
    def judge(self) -> Yardstick:
        """The one metric by which trials are chosen."""
        return self.yardstick.model_copy(update={"names": (judge_of(self.job.config, self.yardstick.task),)})

    def trial(self, settings: Settings) -> Trial:
        """Return a trial on the run's own splits, with those settings over the plan's."""
        plan, train = self.plan, self.job.config.train
        monotone = monotone_parameters(train.monotone, self.job.output(ValidateOutput).features)
        return Trial(
            params=plan.params | settings | monotone,
            rounds=plan.rounds,
            patience=plan.early_stopping,
            counts_categories=plan.counts_categories,
            metric=train.metric,
            share=1 / plan.fits,
        )

    def prepare(self, trial: Trial) -> Prepared:
        return prepare_trial(self.job, self.plan, replace(trial, number=next(self._numbers)), self.fit)

    def side_by_side(self, work: Callable[[Job, Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        def task(item: Item, executor: Executor) -> Outcome:
            return work(self.job.with_executor(executor), item)

        return self.job.executor.side_by_side([partial(task, item) for item in items], self.fit.side_by_side)
