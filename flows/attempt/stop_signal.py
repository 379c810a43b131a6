"""How the threads of an attempt learn that it is to end."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from shardwise.flows.pools.interface import PoolClosed

_Value = TypeVar("_Value")


class Stopped(Exception):
    """The attempt was cancelled or interrupted."""


class StopSignal:
    def __init__(self) -> None:
        self._is_set = threading.Event()
        self._cause: BaseException = Stopped()

    def set(self, cause: BaseException | None = None) -> None:
        """The first cause stands."""
        if not self._is_set.is_set():
            self._cause = cause or Stopped()
            self._is_set.set()

    def raise_if_set(self) -> None:
        if self._is_set.is_set():
            raise self._cause

    def sleep(self, seconds: float) -> None:
        self._is_set.wait(seconds)
        self.raise_if_set()

    def interruptibly(self, work: Callable[[], _Value]) -> _Value:
        """Wait for work that may hang on a silent socket, and walk away from it if the attempt is stopped."""
        future: Future[_Value] = Future()

        def call() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        while not wait([future], timeout=0.2).done:
            self.raise_if_set()
        return future.result()

    @contextmanager
    def explaining_closed_pool(self) -> Iterator[None]:
        """A pool is closed under its caller only because the attempt has been stopped. Raise the reason."""
        try:
            yield
        except PoolClosed:
            self.raise_if_set()
            raise
