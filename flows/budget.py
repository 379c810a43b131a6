"""Hold a run to its memory and disk: beforehand by estimate, and meanwhile by watching."""

import os
from pathlib import Path

from shardwise.components.estimate import Fit, Shape, disk, fit_budget, refusal
from shardwise.config.models import Config
from shardwise.errors import ShardwiseError, counted, spell_bytes
from shardwise.flows.diagnosis import full_disk
from shardwise.flows.machine import cores, free_disk, memory_budget, memory_of
from shardwise.flows.workers import Workers


class Budget:
    def __init__(self, config: Config, helper_pids: list[int]) -> None:
        self.bytes = memory_budget(config.resources)
        self.most_workers = config.resources.workers or cores()
        self.peak_bytes = 0
        self.disk_bytes: int | None = None
        self._may_sample = config.train.sample == "fit"
        self._helper_pids = helper_pids
        # In a notebook, the process may hold much that is not ours.
        self._foreign_bytes = max(0, memory_of([os.getpid()])[os.getpid()] - 300_000_000)

    def fit(self, shape: Shape, earlier: Fit | None = None, *, binding: bool = False) -> Fit:
        """Return the best way to stay within the budget, or raise.

        An `earlier` choice is kept if it still fits. If it is `binding`, its sample is kept in any case.
        """
        fit = self._as_before(shape, earlier) if earlier else None
        if fit and fit.peak_bytes > self.bytes and binding and self._may_sample:
            needed, budget = spell_bytes(fit.peak_bytes), spell_bytes(self.bytes)
            message = f"This run's sample needs {needed}, and the budget is now {budget}."
            hint = "Free some memory. Or set resources.memory, to take a smaller sample and train from the start."
            raise ShardwiseError(message, hint, kind="memory")
        if fit is None or fit.peak_bytes > self.bytes:
            fit = fit_budget(shape, self.bytes, self.most_workers, may_sample=self._may_sample)
        if fit.peak_bytes > self.bytes:
            raise refusal(shape, fit, self.bytes)
        self.disk_bytes = disk(shape.sampled(fit.fraction))
        return fit

    def _as_before(self, shape: Shape, earlier: Fit) -> Fit:
        fit = fit_budget(shape.sampled(earlier.fraction), self.bytes, self.most_workers, may_sample=False)
        return fit._replace(fraction=earlier.fraction, column_wise=fit.column_wise or earlier.column_wise)

    def describe(self, fit: Fit) -> str:
        ways = [
            *[counted(fit.workers, "worker")] * (fit.workers < self.most_workers),
            *["column-wise histograms"] * fit.column_wise,
            *[f"{fit.fraction:.1%} of the training rows"] * (fit.fraction < 1),
        ]
        using = f", with {' and '.join(ways)}" if ways else ""
        return f"about {spell_bytes(fit.peak_bytes)} of memory, of a budget of {spell_bytes(self.bytes)}{using}"

    def enforce(self, workers: Workers) -> int:
        """Measure all our processes, and act if they are over the budget. Return what they use."""
        usage = memory_of([os.getpid(), *self._helper_pids, *workers.pids])
        used = sum(usage.values()) - self._foreign_bytes
        self.peak_bytes = max(self.peak_bytes, used)
        if used > self.bytes:
            workers.relieve(usage)
        return used


def require_disk(workspace: Path, needed_bytes: float) -> None:
    if needed_bytes > (free := free_disk(workspace)):
        need = f"The run needs about {spell_bytes(needed_bytes)} more on the disk that holds {workspace}"
        raise full_disk(f"{need}, which has {spell_bytes(free)} free.")
