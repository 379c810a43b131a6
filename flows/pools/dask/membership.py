"""Which of a cluster's workers an attempt may use now. Workers come and go, and so may the scheduler."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from distributed import Client

from shardwise.errors import ShardwiseError
from shardwise.flows.pools.dask.admission import WorkerResources
from shardwise.flows.pools.dask.connection import connect

ANSWER_SECONDS = 5


class Membership:
    def __init__(
        self,
        address: str,
        most: int | None,
        admit: Callable[[Client, str], WorkerResources],
        log: Callable[[str], None],
    ) -> None:
        self.address, self.client = address, connect(address)
        self.refusals: dict[str, ShardwiseError] = {}
        self.is_connected, self.changed_at = True, float("-inf")
        self._most, self._admit, self._log = most, admit, log
        self._admitted: dict[str, WorkerResources] = {}
        self._checking: set[str] = set()
        self._lock = threading.Lock()

    @property
    def members(self) -> dict[str, WorkerResources]:
        """Those that came first. Any beyond `most` stand by."""
        return dict(list(self._admitted.copy().items())[: self._most])

    @property
    def is_checking(self) -> bool:
        return bool(self._checking)

    def refresh(self) -> None:
        with self._lock:
            present = self._ask_scheduler()
            if present is None:
                return
            for address in self._admitted.keys() - present:
                del self._admitted[address]
                self.changed_at = time.monotonic()
                self._log(f"The Dask worker {address} is gone")
            self.refusals = {address: error for address, error in self.refusals.items() if address in present}
            for address in sorted(present - self._admitted.keys() - self.refusals.keys() - self._checking):
                self._checking.add(address)
                threading.Thread(target=self._check, args=[address], daemon=True).start()

    def close(self) -> None:
        with suppress(Exception):  # There is nothing to be done about a scheduler that is away by now.
            self.client.close(timeout=ANSWER_SECONDS)

    def _ask_scheduler(self) -> set[str] | None:
        """Return the workers' addresses: none if the scheduler is away, and None if it is only slow."""
        try:
            if not self.is_connected:
                self.client, self.is_connected = connect(self.address), True
                self._log("The Dask scheduler is back")
            return set(self.client.nthreads(callback_timeout=ANSWER_SECONDS))
        except Exception:
            if self.client.status == "running":
                return None
        if self.is_connected:
            self.is_connected = False
            self._log(f"The Dask scheduler at {self.address} is away")
            self.close()
        return set()

    def _check(self, address: str) -> None:
        try:
            available = self._admit(self.client, address)
            with self._lock:
                self._admitted[address], self.changed_at = available, time.monotonic()
        except ShardwiseError as refusal:
            with self._lock:
                self.refusals[address] = refusal
            if self._admitted:
                self._log(f"{refusal.message} It gets no units")
        except Exception as error:  # If it is still there, it is checked again.
            self._log(f"The Dask worker {address} could not be checked: {type(error).__name__}: {error}")
            time.sleep(ANSWER_SECONDS)
        finally:
            self._checking.discard(address)
