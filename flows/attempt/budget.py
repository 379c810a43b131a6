"""Fit a run into its memory and disk, by estimate. Meanwhile, its pool holds it to the memory by watching."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from shardwise.components.duration import START_SECONDS, stage_seconds
from shardwise.components.estimate import Fit, Shape, disk, fit_budget, refusal
from shardwise.config.root import Config
from shardwise.errors import FREE_SOME_SPACE, ShardwiseError, counted, spell_bytes
from shardwise.fingerprints import fingerprint
from shardwise.flows.pools.interface import Capacity
from shardwise.flows.pools.machine import cores, free_disk
from shardwise.metadata.lease import Lease
from shardwise.metadata.tables import Json
from shardwise.records import Stage

# So many valid rows are plenty to stop early by.
_ENOUGH_WATCHED = 500_000


class Budget:
    def __init__(self, config: Config, capacity: Callable[[], Capacity], decisions: Json | None = None) -> None:
        """A cluster's capacity is known only once it has been reached, and changes with its workers.

        `decisions` are those that the run has stored.
        """
        self._config, self._capacity, self._decisions = config, capacity, decisions or {}

    @property
    def bytes(self) -> int:
        return self._capacity().memory_bytes

    def best_fit(self, shape: Shape) -> Fit:
        """Return the best way to stay within the budget, or else the least that the job needs."""
        fit = self._fit(shape, may_sample=self._config.train.sample == "fit")
        if fit.peak_bytes <= self.bytes or shape.valid_rows <= _ENOUGH_WATCHED or shape.plan.folds:
            return fit
        watched = _ENOUGH_WATCHED / shape.valid_rows
        return self._fit(shape.watching(watched), may_sample=False)._replace(watched_fraction=watched)

    def fit(self, shape: Shape, earlier: Fit | None = None, *, binding: bool = False) -> Fit:
        """Return the best way to stay within the budget, or raise.

        An `earlier` choice is kept if it still fits. If it is `binding`, its rows are kept in any case.
        """
        fit = self.best_fit(shape)
        if earlier:
            as_before = self._as_before(shape, earlier)
            if as_before.peak_bytes <= self.bytes:
                fit = as_before
            elif binding and fit.peak_bytes <= self.bytes and _rows_of(fit) != _rows_of(earlier):
                raise self._outgrown(as_before)
        if fit.peak_bytes > self.bytes:
            raise refusal(self._spread(shape), fit, self.bytes)
        return fit

    def fit_as_decided(self, shape: Shape) -> Fit:
        """Keep to what the run has decided for such rows, if it has. Only another resources.memory unbinds it."""
        earlier = self._decisions.get(self._key(shape))
        if not earlier:
            return self.fit(shape)
        return self.fit(shape, Fit(**earlier["fit"]), binding=earlier["memory"] == self._config.resources.memory)

    def disk(self, shape: Shape, fit: Fit) -> int:
        return disk(self._spread(shape).sampled(fit.fraction))

    def seconds(self, shape: Shape, fit: Fit, stages: Sequence[Stage]) -> float:
        """Estimate how long those stages take from nothing."""
        capacity = self._capacity()
        by_stage = stage_seconds(self._spread(shape), fit, capacity.processes if capacity.dask_workers else cores())
        return START_SECONDS + sum(by_stage[stage] for stage in stages)

    def describe(self, fit: Fit) -> str:
        capacity = self._capacity()
        ways = []
        if fit.workers < capacity.processes and capacity.dask_workers:
            ways.append(f"{counted(fit.workers, 'unit')} at a time")
        elif fit.workers < capacity.processes:
            ways.append(counted(fit.workers, "worker"))
        if fit.is_one_a_worker:
            ways.append("a trial on each")
        elif fit.side_by_side > 1:
            ways.append(f"{fit.side_by_side} models boosting at a time")
        if fit.column_wise:
            ways.append("column-wise histograms")
        if fit.fraction < 1:
            ways.append(f"{fit.fraction:.1%} of the training rows")
        if fit.watched_fraction < 1:
            ways.append(f"{fit.watched_fraction:.1%} of the valid rows watched while boosting")
        where = " on each Dask worker" if capacity.dask_workers else ""
        using = f", with {' and '.join(ways)}" if ways else ""
        return f"about {spell_bytes(fit.peak_bytes)} of memory{where}, of a budget of {spell_bytes(self.bytes)}{using}"

    def warnings(self, fit: Fit) -> Iterator[str]:
        if not fit.bytes_short_of_resuming:
            return
        need = f"Resuming boosting from a checkpoint takes about {spell_bytes(fit.bytes_short_of_resuming)} more memory"
        if self._capacity().dask_workers and not fit.is_one_a_worker:
            yield f"{need} than each Dask worker has. If boosting is interrupted, add workers before you restart."
        else:
            yield f"{need} than the budget. Unless you raise resources.memory, interrupted boosting begins again."

    def _key(self, shape: Shape) -> str:
        layout = [shape.params.get(name) for name in ("force_col_wise", "force_row_wise")]
        return fingerprint(shape.train_rows, shape.bins, layout, self._config.train.sample)

    def _fit(self, shape: Shape, *, may_sample: bool) -> Fit:
        return fit_budget(self._spread(shape), self.bytes, self._capacity().processes, may_sample=may_sample)

    def _as_before(self, shape: Shape, earlier: Fit) -> Fit:
        fit = self._fit(shape.sampled(earlier.fraction).watching(earlier.watched_fraction), may_sample=False)
        column_wise = fit.column_wise or earlier.column_wise
        return fit._replace(
            fraction=earlier.fraction, watched_fraction=earlier.watched_fraction, column_wise=column_wise
        )

    def _outgrown(self, fit: Fit) -> ShardwiseError:
        more = "Add Dask workers" if self._capacity().dask_workers else "Free some memory"
        hint = f"{more}. Or set resources.memory, to hold fewer rows and train from the start."
        return ShardwiseError(f"To go on with the same rows, the run needs {self.describe(fit)}.", hint, kind="memory")

    def _spread(self, shape: Shape) -> Shape:
        return replace(shape, dask_workers=self._capacity().dask_workers)


def _rows_of(fit: Fit) -> tuple[float, float]:
    return fit.fraction, fit.watched_fraction


class RunBudget(Budget):
    """A live run's budget. It stores what it decides, so that a restart on another machine trains the same model."""

    def __init__(
        self, config: Config, capacity: Callable[[], Capacity], lease: Lease, decisions: Json, disk: Path | None
    ) -> None:
        """`disk` is the folder that holds the artifacts, unless a bucket does."""
        super().__init__(config, capacity, decisions)
        self._lease, self._disk = lease, disk
        self.peak_bytes = 0
        self.disk_bytes = 0
        """What the whole run needs, by the latest estimate, if there has been one."""

    def expect(self, estimate: Shape) -> Fit:
        """Unlike a decision, this binds nothing: the rows have not been counted yet."""
        fit = self.fit(estimate)
        self.disk_bytes = self.disk(estimate, fit)
        return fit

    def decide(self, shape: Shape) -> Fit:
        fit = self.fit_as_decided(shape)
        self.disk_bytes = self.disk(shape, fit)
        self._decisions[self._key(shape)] = {"fit": fit._asdict(), "memory": self._config.resources.memory}
        self._lease.update_run(decisions=self._decisions)
        return fit

    def require_disk(self, needed_bytes: float) -> None:
        if self._disk is None:
            return
        free_bytes = free_disk(self._disk)
        if needed_bytes > free_bytes:
            need = f"The run needs about {spell_bytes(needed_bytes)} more on the disk that holds {self._disk}"
            raise ShardwiseError(
                f"{need}, which has {spell_bytes(free_bytes)} free.", FREE_SOME_SPACE, kind="disk_full"
            )
