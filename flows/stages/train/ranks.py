"""Lead the ranks through boosting. They boost in short steps, and what comes next is decided here, for all alike."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from shardwise.artifacts import Store
from shardwise.components.duration import useful_threads
from shardwise.components.train import rank
from shardwise.components.train.across_ranks import Edges, ValidRows, join_curves
from shardwise.components.train.bins import Blocks
from shardwise.components.train.examples import Examples
from shardwise.components.train.history import Curve, EarlyStopping, History, Stopping, Stretch
from shardwise.components.train.network import network_parameters, release_port, reserve_port, unreachable
from shardwise.components.train.parameters import Parameters, reseed_period, resume_round
from shardwise.components.train.trees import trees_of
from shardwise.components.train.watched import KnownScores
from shardwise.config.parameters import inexact_mode
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import fingerprint, versioned
from shardwise.flows.pools.interface import Arguments, Machine, WorkerDied
from shardwise.flows.stages.listener import TrialListener
from shardwise.flows.units.executor import Executor

_STEP_SECONDS = 0.5
# Taking in new machines means binning all rows again, which is worth it once there are this many times as many.
_WORTH_REGROUPING = 1.25


class Placement(NamedTuple):
    """Which machine boosts on which rows."""

    examples: Mapping[Machine, Examples]
    bins: Blocks | Edges
    column_wise: bool
    values_a_rank: float
    could_use_more: bool = False
    """There are shards enough for more machines."""

    @property
    def bins_are_exact(self) -> bool:
        """Whether one machine holds all rows, in bins that lose no value."""
        return isinstance(self.bins, Blocks) and all(block.is_unbundled for block in self.bins.binned)


@dataclass
class Ranks:
    executor: Executor
    listener: TrialListener
    place_shards: Callable[[], Placement]
    """Called again after a rank is lost, when there may be other machines."""
    binning: Parameters
    params: Parameters
    machine_params: Parameters
    stopping: Stopping
    seconds: float
    """How long a stretch is to take."""
    begins_again: bool
    """Whether new boosters go through all earlier rounds, for want of the memory to resume."""
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self._period = None if inexact_mode(self.params) else reseed_period(self.params)
        self._valid_rows: dict[Machine, ValidRows] = {}
        self._placement: Placement | None = None
        self._reached: str | None = None
        self._is_in_step = True
        self._round_seconds = _STEP_SECONDS

    @versioned(2)
    def boost(self, store: Store, after: str, *, earlier: Sequence[Stretch]) -> Stretch:
        """Boost until it is time for a checkpoint, or to stop.

        `after` identifies the rows, the parameters and the `earlier` stretches. All else decides where this stretch
        ends or who boosts it, so a run with more rounds, or on other machines, finds and extends the same chain.
        """
        history = History.of(earlier)
        first = saved = resume_round(history.rounds, self.params)
        reached, self._reached = self._reached, None  # If this stretch fails, the boosters are in no known state.
        if reached != fingerprint(earlier[-1:], saved) or self._is_outgrown():
            first = self.starting_round(history)
            if first < saved:
                self.note(f"Resuming would take too much memory, so the first {saved:,} rounds are boosted again")
            self._assemble(store, earlier, first)
        curve, exhausted, self._is_in_step = self._steps(history, first)
        leader = next(iter(self._valid_rows))
        [trees] = self._call(rank.save, {leader: {"store": store, "first": first, "last": curve.last}})
        stretch = Stretch(**dict(curve), trees=trees, exhausted=exhausted)
        if self._is_in_step:
            self._reached = fingerprint([stretch], stretch.last)
        return stretch

    def starting_round(self, history: History) -> int:
        """Return the round from which new boosters take up that history."""
        if self.begins_again and self._is_in_step:  # Otherwise they would only fall out of step again.
            return 0
        return resume_round(history.rounds, self.params)

    def watched_scores(self, store: Store, round_: int) -> list[KnownScores] | None:
        """Return the watched rows' scores at that round, by shard, if a booster has them all, and exactly."""
        scores: list[KnownScores] | None = None
        # A saved model keeps only six digits of `sigmoid`.
        is_saved_exactly = not inexact_mode(self.params) and "sigmoid" not in self.params
        if self._placement and self._placement.bins_are_exact and is_saved_exactly:
            shared = {"store": store, "round_": round_}
            arguments = {machine: shared | {"examples": own} for machine, own in self._placement.examples.items()}
            with suppress(WorkerDied):
                [scores] = self._call(rank.watched_scores, arguments)
        return scores

    def close(self) -> None:
        machines = list(self._valid_rows)
        self._valid_rows, self._reached = {}, None
        if machines:
            with suppress(WorkerDied):
                self._call(rank.leave, {machine: {} for machine in machines})

    def _is_outgrown(self) -> bool:
        if not (self._placement and self._placement.could_use_more):
            return False
        return len(self.executor.machines()) >= _WORTH_REGROUPING * len(self._valid_rows)

    def _assemble(self, store: Store, earlier: Sequence[Stretch], first: int) -> None:
        self._placement = self.place_shards()
        examples, bins, column_wise, values_a_rank, _ = self._placement
        layout = {"force_col_wise": column_wise, "force_row_wise": not column_wise}
        params = {}
        for machine in examples:
            threads = {"num_threads": useful_threads(values_a_rank, machine.threads)}
            params[machine] = self.binning | self.params | threads | self.machine_params | layout
        networks = self._networks(list(examples))
        shared = {"store": store, "bins": bins, "trees": trees_of(earlier), "first": first}
        held = self._call(rank.load, {m: shared | {"examples": examples[m], "params": params[m]} for m in examples})
        self._valid_rows = dict(zip(examples, held, strict=True))
        self._call(release_port, {m: {} for m in examples})  # All of them first, or a rank would connect to a stand-in.
        self._call(rank.begin, {m: {"params": params[m] | networks[m], "first": first} for m in examples})

    def _networks(self, machines: Sequence[Machine]) -> dict[Machine, Parameters]:
        if len(machines) == 1:
            return {machines[0]: {}}
        endpoints = self._call(reserve_port, {m: {"host": urlsplit(m.address or "").hostname} for m in machines})
        faults = self._call(unreachable, {machine: {"peers": endpoints} for machine in machines})
        if any(faults):
            self._call(unreachable, {machine: {"peers": []} for machine in machines})  # A peer may just have died.
            machine, fault = next(pair for pair in zip(machines, faults, strict=True) if pair[1])
            hint = "LightGBM's ranks talk on ports of their own. Let the workers reach each other on every TCP port."
            raise ShardwiseError(f"The Dask worker {machine.address} cannot reach {fault}.", hint, kind="dask")
        return {machine: network_parameters(endpoints, index) for index, machine in enumerate(machines)}

    def _steps(self, history: History, first: int) -> tuple[Curve, bool, bool]:
        """Return the stretch's curve, whether no leaf could be split, and whether the boosters are still in step."""
        early_stopping, grown = EarlyStopping(self.stopping, history.higher_is_better), History()
        for value in history.watched(first):
            early_stopping.see(value)
        deadline, is_in_step, finished = time.monotonic() + self.seconds, True, False
        while True:
            step, curve = self._step(early_stopping.seen, self._rounds_to_take(early_stopping, deadline))
            self.listener.rounds_boosted(curve)
            grown.extend(curve.model_copy(update={"first": curve.first - first}))
            early_stopping.higher_is_better = early_stopping.higher_is_better or curve.is_maximized
            for value in curve.watched():
                finished = early_stopping.see(value)
            is_in_step &= step.is_in_step
            has_gained = early_stopping.seen > history.rounds  # Until then, a checkpoint would be a step back.
            is_due = not is_in_step or (has_gained and time.monotonic() >= deadline)
            if finished or step.exhausted or (is_due and early_stopping.seen % (self._period or 1) == 0):
                whole = Curve(
                    first=first,
                    last=early_stopping.seen,
                    metrics=grown.metrics,
                    higher_is_better=early_stopping.higher_is_better,
                )
                return whole, step.exhausted, is_in_step

    def _rounds_to_take(self, early_stopping: EarlyStopping, deadline: float) -> int:
        """A step never passes a round at which boosting could stop, or at which it could be checkpointed."""
        seconds = _STEP_SECONDS if self._period else min(_STEP_SECONDS, deadline - time.monotonic())
        rounds = min(early_stopping.rounds_assured, int(seconds / self._round_seconds))
        if self._period:
            rounds = min(rounds, self._period - early_stopping.seen % self._period)
        return max(1, rounds)

    def _step(self, first: int, rounds: int) -> tuple[rank.Step, Curve]:
        arguments, started = {"params": self.params, "first": first, "rounds": rounds}, time.monotonic()
        steps = self._call(rank.advance, dict.fromkeys(self._valid_rows, arguments))
        self._round_seconds = (time.monotonic() - started) / rounds
        return steps[0], join_curves(steps, list(self._valid_rows.values()), stops_early=bool(self.stopping.patience))

    def _call(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        try:
            return self.executor.call_each(function, arguments)
        except rank.RankLost as loss:
            raise WorkerDied(None, str(loss)) from None
