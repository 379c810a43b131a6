"""One of a local pool's workers, kept for one trial, so that several trials can each hold a booster at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shardwise.flows.pools.interface import Arguments, Capacity, Machine, Pool, PoolClosed
from shardwise.flows.pools.local import LocalPool, Worker
from shardwise.flows.pools.machine import cores


class Lane(Pool):
    """It takes one call at a time. If its worker dies and the pool shrinks, it waits for another lane to finish."""

    def __init__(self, pool: LocalPool, lanes: int) -> None:
        self.limit, self._pool, self._machine = lanes, pool, Machine(max(1, cores() // lanes))
        self._worker: Worker | None = None
        self._closed = False

    @property
    def capacity(self) -> Capacity:
        return self._pool.capacity

    def call(self, function: Callable[..., Any], arguments: Arguments, *, isolated: bool = False) -> Any:
        if self._closed:
            raise PoolClosed
        worker = self._worker = self._worker or self._pool.acquire()
        try:
            return self._pool.call_on(worker, function, arguments)
        finally:
            if not worker.is_healthy:
                self.give_back_worker()

    def machines(self) -> Sequence[Machine]:
        return [self._machine]

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        return [self.call(function, arguments[self._machine])]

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
