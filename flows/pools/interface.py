"""Where units run: in processes on this machine, or in processes on a Dask cluster's workers."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Arguments = Mapping[str, Any]
Lent = TypeVar("Lent")


class Machine(NamedTuple):
    threads: int
    address: str | None = None
    """A Dask worker's, or None for this machine."""


class Capacity(NamedTuple):
    """What each machine has to give."""

    memory_bytes: int
    processes: int
    dask_workers: int = 0


@dataclass
class WorkerDied(Exception):
    returncode: int | None
    """None if it was lost with its Dask worker, or cut off from its peers."""
    output: str
    over_budget: bool = False
    was_alone: bool = False
    address: str | None = None

    @property
    def signal_name(self) -> str | None:
        number = -(self.returncode or 0)
        return signal.Signals(number).name if number in list(signal.Signals) else None


class PoolClosed(Exception):
    pass


class Pool(ABC):
    """Every method is safe from any thread."""

    is_distributed = False
    limit: int
    """How many units a machine may run at once."""

    @property
    @abstractmethod
    def capacity(self) -> Capacity: ...

    @property
    def width(self) -> int:
        """How many units may run at once in all."""
        return self.limit * max(1, self.capacity.dask_workers)

    def open(self) -> None:
        """Raise if units cannot be run."""

    def warm(self, count: int) -> None:
        """Start processes for this many units, which are about to come."""

    @abstractmethod
    def call(self, function: Callable[..., Any], arguments: Arguments, *, isolated: bool = False) -> Any:
        """Run the function wherever there is room. Raise what it raised, or WorkerDied.

        With `isolated`, it neither dies with another call nor takes one with it. In local processes, no call does.
        """

    @abstractmethod
    def machines(self) -> Sequence[Machine]:
        """Return those that are there, once they have stopped coming and going. `capacity` then counts them."""

    @abstractmethod
    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        """Run the function on these machines at once, each time in the process that was last used there.

        If one call fails, none is left running.
        """

    @abstractmethod
    def measure(self) -> int:
        """Hold each machine to the memory budget, and return what the fullest one uses."""

    @abstractmethod
    def shrink(self, limit: int) -> None: ...

    @abstractmethod
    def release_memory(self, needed: int = 1) -> None:
        """Have the processes give their memory back, but for those that are `needed`. No call may be under way."""

    @abstractmethod
    def close(self) -> None:
        """End every process. Calls under way raise PoolClosed."""


class LendingPool(Pool, Generic[Lent]):
    """It can lend a worker to one task, whose calls then all reach the same process."""

    @property
    @abstractmethod
    def most_lent(self) -> int: ...

    @abstractmethod
    def acquire(self) -> Lent:
        """Wait for a worker, which counts as busy until it is released."""

    @abstractmethod
    def machine_of(self, worker: Lent, lent: int) -> Machine:
        """Return what the worker has to itself, while that many are lent."""

    @abstractmethod
    def call_on(self, worker: Lent, function: Callable[..., Any], arguments: Arguments) -> Any: ...

    @abstractmethod
    def release(self, worker: Lent) -> None: ...
