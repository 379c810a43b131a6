"""The pool of an attempt that runs on Dask.

Each task is pinned to a worker. Left to itself, Dask would hand a unit that killed one worker to the next, unseen.
"""

import asyncio
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from distributed import Client, Future

from shardwise.artifacts import Store
from shardwise.config.root import Config
from shardwise.errors import ShardwiseError, counted, spell_seconds
from shardwise.fingerprints import fingerprint
from shardwise.flows.pools.dask import on_worker
from shardwise.flows.pools.dask.admission import (
    WorkerResources,
    require_access,
    require_installed_on_scheduler,
    resources_of,
    shared_files,
)
from shardwise.flows.pools.dask.capacity import capacity_from, require_as_large
from shardwise.flows.pools.dask.connection import local_cluster
from shardwise.flows.pools.dask.errors import on_dask_worker
from shardwise.flows.pools.dask.membership import ANSWER_SECONDS, Membership
from shardwise.flows.pools.interface import Arguments, Capacity, LendingPool, Machine, PoolClosed, WorkerDied
from shardwise.flows.pools.machine import local_capacity

# How long a run waits for workers, and how long workers wait for word from a run.
PATIENCE_SECONDS = 120
SILENCE_SECONDS = 30
# While some workers are missing, more are expected until none has come or gone for this long.
_SETTLING_SECONDS = 10
_TICK_SECONDS = 0.5


class DaskPool(LendingPool[Machine]):
    is_distributed = True

    def __init__(self, config: Config, store: Store, run_id: int, log: Callable[[str], None]) -> None:
        self._config, self._resources, self._store, self._log = config, config.resources, store, log
        self._capacity = local_capacity(config.resources)
        self.limit = self._capacity.processes
        run = fingerprint(store.place, config.name, run_id, config.ingest.files)
        self._settings = on_worker.AttemptSettings(
            run, uuid4().hex, 0, self._capacity, bool(config.transform.python), SILENCE_SECONDS
        )
        self._membership: Membership
        self._running = Counter[str]()
        self._used_bytes = 0
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._cleanup, self._closing = ExitStack(), threading.Lock()

    @property
    def capacity(self) -> Capacity:
        return self._capacity

    @property
    def most_lent(self) -> int:
        return self._capacity.dask_workers

    def open(self) -> None:
        """Wait for the workers. At the start, one that fails its checks stops the run; later, it is passed over."""
        files, address, is_open = shared_files(self._config), self._resources.dask or "", False

        def admit(client: Client, worker: str) -> WorkerResources:
            available = resources_of(client, worker)
            if is_open:
                require_as_large(self._resources, self._capacity, worker, available)
            require_access(client, worker, self._store, files)
            return available

        with self._closing:
            self._raise_if_closed()
            if address == "local":
                address = self._cleanup.enter_context(local_cluster(self._capacity, self._store.scratch))
            self._membership = Membership(address, self._resources.workers, admit, self._log)
            self._cleanup.callback(self._membership.close)
        require_installed_on_scheduler(self._membership.client)
        self._gather_workers()
        self.limit, is_open = self._capacity.processes, True
        self._settings = replace(self._settings, capacity=self._capacity)
        with self._closing:
            self._raise_if_closed()
            self._cleanup.callback(self._tell_all, on_worker.end_attempt, self._settings.attempt)
            # Refreshing writes to the log. Workers must go on hearing from us while that waits for the database.
            for step in (self._membership.refresh, self._send_heartbeat):
                thread = threading.Thread(target=self._repeat, args=[step], daemon=True)
                thread.start()
                self._cleanup.callback(thread.join, ANSWER_SECONDS)

    def call(self, function: Callable[..., Any], arguments: Arguments, *, isolated: bool = False) -> Any:
        places = self._capacity.processes if isolated else 1
        with self._changed:
            address = self._wait_for_room(isolated=isolated)
            self._running[address] += places
        try:
            return self._run(function, {address: arguments})[0]
        finally:
            self._free_places(address, places)

    def acquire(self) -> Machine:
        """A whole Dask worker is lent."""
        with self._changed:
            while True:
                address = self._wait_for_room(isolated=True)
                if available := self._membership.members.get(address):
                    self._running[address] += self._capacity.processes
                    return Machine(available.threads, address)

    def machine_of(self, worker: Machine, lent: int) -> Machine:
        return worker

    def call_on(self, worker: Machine, function: Callable[..., Any], arguments: Arguments) -> Any:
        return self._run(function, {str(worker.address): arguments})[0]

    def release(self, worker: Machine) -> None:
        self._free_places(str(worker.address), self._capacity.processes)

    def machines(self) -> Sequence[Machine]:
        with self._changed:
            members = self._members()
            while self._expects_more_than(members):
                self._changed.wait(_TICK_SECONDS)
                members = self._members()
        self._capacity = self._capacity._replace(dask_workers=len(members))
        return [Machine(available.threads, address) for address, available in members.items()]

    def call_each(self, function: Callable[..., Any], arguments: Mapping[Machine, Arguments]) -> list[Any]:
        try:
            return self._run(
                function, {str(machine.address): own_arguments for machine, own_arguments in arguments.items()}
            )
        except BaseException:
            self.release_memory()
            raise

    def measure(self) -> int:
        return self._used_bytes

    def shrink(self, limit: int) -> None:
        self.limit = max(1, min(self.limit, limit))

    def release_memory(self, needed: int = 1) -> None:
        self._settings = replace(self._settings, generation=self._settings.generation + 1)

    def close(self) -> None:
        self._closed.set()
        with self._closing:
            self._cleanup.close()

    def _gather_workers(self) -> None:
        membership, wanted, started = self._membership, self._resources.workers or 1, time.monotonic()
        wanted = self._capacity.dask_workers if self._resources.dask == "local" else wanted
        membership.refresh()
        if len(membership.client.nthreads()) < wanted:
            self._log(f"Waiting up to {spell_seconds(PATIENCE_SECONDS)} for {counted(wanted, 'Dask worker')}")
        while membership.is_checking or len(membership.members) < wanted:
            if membership.refusals or time.monotonic() - started > PATIENCE_SECONDS:
                break
            self._closed.wait(0.1)
            self._raise_if_closed()
            membership.refresh()
        if membership.refusals:
            raise membership.refusals[min(membership.refusals)]
        if not membership.members:
            raise self._no_workers()
        self._capacity = capacity_from(self._resources, list(membership.members.values()))
        self._log(
            f"Running on {counted(len(membership.members), 'Dask worker')}, of the scheduler at {membership.address}"
        )

    def _members(self) -> dict[str, WorkerResources]:
        """Return the workers, waiting for one if there is none. The caller holds `_changed`."""
        while not (members := self._membership.members):
            self._raise_if_closed()
            if time.monotonic() > self._membership.changed_at + PATIENCE_SECONDS:
                raise self._no_workers()
            self._changed.wait(_TICK_SECONDS)
        self._raise_if_closed()
        return members

    def _wait_for_room(self, *, isolated: bool) -> str:
        """Return the least busy worker, once it can take the call. The caller holds `_changed`."""
        while True:
            address = min(self._members(), key=lambda address: self._running[address])
            if self._running[address] < (1 if isolated else self.limit):
                return address
            self._changed.wait(_TICK_SECONDS)

    def _free_places(self, address: str, places: int) -> None:
        with self._changed:
            self._running[address] -= places
            self._changed.notify()

    def _expects_more_than(self, members: Sized) -> bool:
        is_settling = self._membership.is_checking or time.monotonic() < self._membership.changed_at + _SETTLING_SECONDS
        return len(members) < self._capacity.dask_workers and is_settling

    def _run(self, function: Callable[..., Any], arguments: Mapping[str, Arguments]) -> list[Any]:
        settings = replace(self._settings, capacity=self._settings.capacity._replace(processes=self.limit))
        waiting: dict[str, futures.Future[Any]] = {}
        client, results = self._membership.client, {}
        with ExitStack() as tasks:
            for address, own_arguments in arguments.items():
                packed, key = pickle.dumps((function, own_arguments)), f"{function.__name__}-{uuid4().hex}"
                with self._reporting_loss(address):
                    task = client.submit(on_worker.call, settings, packed, key=key, workers=[address])
                    tasks.callback(task.release)
                    loop = client.loop.asyncio_loop  # type: ignore[union-attr]
                    waiting[address] = asyncio.run_coroutine_threadsafe(_fetch(task), loop)
            while waiting:
                futures.wait(waiting.values(), _TICK_SECONDS, futures.FIRST_COMPLETED)
                self._raise_if_closed()
                for address in list(waiting):
                    if waiting[address].done():
                        results[address] = self._result(address, waiting.pop(address))
                    elif address not in self._membership.members:
                        raise WorkerDied(None, "", address=address)
        return [results[address] for address in arguments]

    def _result(self, address: str, fetched: futures.Future[Any]) -> Any:
        with self._reporting_loss(address):
            succeeded, outcome = fetched.result()
        if succeeded:
            return pickle.loads(outcome)
        self._raise_if_closed()
        raise on_dask_worker(outcome, address)

    @contextmanager
    def _reporting_loss(self, address: str) -> Iterator[None]:
        """Our own errors come back as results, so any that Dask raises means that the task was lost."""
        try:
            yield
        except Exception as error:
            self._raise_if_closed()
            self._membership.refresh()
            raise WorkerDied(None, f"{type(error).__name__}: {error}", address=address) from None

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._closed.is_set():
            step()
            self._closed.wait(_TICK_SECONDS)

    def _send_heartbeat(self) -> None:
        self._used_bytes = max(self._tell_all(on_worker.heartbeat, self._settings), default=0)

    def _tell_all(self, function: Callable[..., Any], argument: object) -> list[Any]:
        """Call the function on every worker, beside its tasks, and return the answers that come in time."""
        client, workers = self._membership.client, list(self._membership.members)
        with suppress(Exception):
            if workers:
                answers = client.run(
                    function, argument, workers=workers, on_error="ignore", callback_timeout=ANSWER_SECONDS
                )
                return list(answers.values())
        return []

    def _raise_if_closed(self) -> None:
        if self._closed.is_set():
            raise PoolClosed

    def _no_workers(self) -> ShardwiseError:
        scheduler, waited = f"The Dask scheduler at {self._membership.address}", spell_seconds(PATIENCE_SECONDS)
        if refusals := list(self._membership.refusals.values()):
            return refusals[0]
        if not self._membership.is_connected:
            return ShardwiseError(f"{scheduler} has been away for {waited}.", "Start it again.", kind="dask")
        hint = f"Start some with `dask worker {self._membership.address}`. If they died, their own logs may say why."
        return ShardwiseError(f"{scheduler} has had no worker for {waited}.", hint, kind="dask")


async def _fetch(task: Future[Any]) -> Any:
    """It runs in the client's loop, while the caller watches the worker, which may die before its result is here."""
    await task.exception()  # It returns once the task has ended, however long that takes.
    return await task.result(timeout=SILENCE_SECONDS)
