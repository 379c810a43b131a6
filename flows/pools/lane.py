"""One of a pool's workers, kept for one trial, so that several trials can each hold a booster at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from shardwise.flows.pools.interface import (
    Arguments,
    Capacity,
    LendingPool,
    Lent,
    Machine,
    Pool,
    PoolClosed,
    WorkerDied,
)


class Lane(Pool, Generic[Lent]):
    """It takes one call at a time. If its worker dies and none is free, it waits for another lane to finish."""

    def __init__(self, pool: LendingPool[Lent], lanes: int) -> None:
        self.limit, self._pool, self._lanes = pool.limit, pool, lanes
        self._worker: Lent | None = None
        self._closed = False

    @property
    def capacity(self) -> Capacity:
        return self._pool.capacity

    def call(self, function: Callable[..., Any], arguments: Arguments, *, isolated: bool = False) -> Any:
        try:
            return self._pool.call_on(self._own_worker(), function, arguments)
        except WorkerDied:
            self.give_back_worker()
            raise

    def machines(self) -> Sequence[Machine]:
        return [self._pool.machine_of(self._own_worker(), self._lanes)]

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        [only] = arguments.values()
        return [self.call(function, only)]

    def measure(self) -> int:
        return self._pool.measure()

    def shrink(self, limit: int) -> None:
        self._pool.shrink(limit)
        self.limit = min(self.limit, self._pool.limit)

    def release_memory(self, needed: int = 1) -> None:
        """Its one process is needed."""

    def give_back_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            self._pool.release(worker)

    def close(self) -> None:
        """A call under way is left to end."""
        self._closed = True

    def _own_worker(self) -> Lent:
        if self._closed:
            raise PoolClosed
        self._worker = self._worker or self._pool.acquire()
        return self._worker
