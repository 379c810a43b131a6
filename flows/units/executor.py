"""What runs units. A live attempt's checkpoints them; `plan`'s and the preview's are made from the inline one."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from shardwise.artifacts import Store
from shardwise.components.estimate import Fit, Shape, fit_budget
from shardwise.components.sources.retry import Retries
from shardwise.flows.pools.interface import Arguments, Machine
from shardwise.flows.pools.machine import cores
from shardwise.flows.units.unit import Result, Unit

Outcome = TypeVar("Outcome")


class Executor(ABC):
    is_distributed = False
    """Whether units may run on other machines, which share only the store and the sources with this one."""

    @abstractmethod
    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        """Yield the units' results in order. Units are taken from the iterable only as workers come free."""

    def run_one(self, unit: Unit[Result]) -> Result:
        [result] = self.run([unit])
        return result

    @abstractmethod
    def is_done(self, unit: Unit[Any]) -> bool:
        """Tell whether `run` would reuse a checkpoint for the unit."""

    @abstractmethod
    def machines(self) -> Sequence[Machine]: ...

    @abstractmethod
    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        """Run a step of a unit that leads workers, on each of these machines at once."""

    @abstractmethod
    def fit(self, shape: Shape) -> Fit:
        """Settle how training is to stay within the memory budget."""

    def side_by_side(self, tasks: Sequence[Callable[["Executor"], Outcome]], lanes: int) -> list[Outcome]:
        """Do up to `lanes` tasks at once, and return their outcomes in order. Each is given the executor to use."""
        return [task(self) for task in tasks]

    def prepare_large_unit(self, disk_bytes: float = 0) -> None:
        """Have this process and idle workers give memory back, and raise if the disk cannot take that much more."""

    def renew_workers(self) -> None:
        """Have new processes do the work that follows. No unit may be under way."""

    def raise_if_stopped(self) -> None:
        """For a stage to call during long work of its own."""


class InlineExecutor(Executor):
    """Calls each unit in this process, with no checkpoints and no budget."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def run(self, units: Iterable[Unit[Result]]) -> Iterator[Result]:
        for unit in units:
            call = partial(unit.function, self.store, **unit.arguments, **unit.context)
            yield Retries(unit.retry).call(unit.name, call) if unit.retry else call()

    def is_done(self, unit: Unit[Any]) -> bool:
        return False

    def machines(self) -> Sequence[Machine]:
        return [Machine(cores())]

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        return [function(**each) for each in arguments.values()]

    def fit(self, shape: Shape) -> Fit:
        return fit_budget(shape, sys.maxsize, 1, may_sample=False)
