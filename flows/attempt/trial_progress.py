"""How far a trial has come, as the status and the dashboard show it."""

import threading
from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from math import isfinite

from shardwise.components.train.history import Curve, History
from shardwise.flows.attempt.stage_progress import StageProgress
from shardwise.flows.stages.listener import TrialListener
from shardwise.metadata.lease import Lease
from shardwise.reporting import Training


class TrialProgress(TrialListener):
    def __init__(self, lease: Lease, stage: StageProgress, number: int) -> None:
        self._lease, self._stage, self._number = lease, stage, number
        self._share_a_round, self._rows = 0.0, 0
        self._history, self._training = History(), Training()
        self._unwritten: deque[Curve] = deque()
        self._lock = threading.Lock()

    def boosting_planned(self, rounds: int, share_a_round: float, rows: int) -> None:
        self._training = self._training.model_copy(update={"rounds": rounds})
        self._share_a_round, self._rows = share_a_round, rows

    def rounds_boosted(self, curve: Curve) -> None:
        """They wait for `flush`, so that boosting waits for no database."""
        self._unwritten.append(curve)

    def rounds_checkpointed(self, history: History, *, resumed_from: int, best_round: int | None = None) -> None:
        update = {"checkpointed_round": history.rounds, "resumed_from_round": resumed_from, "best_round": best_round}
        with self._lock:
            self._unwritten.clear()
            self._history = deepcopy(history)
            self._training = self._training.model_copy(update=update)
            self._write(reused=history.rounds <= resumed_from)

    def completed(self) -> None:
        self._history = History()  # A search has thousands of them.
        self._lease.update_trial(self._number, state="completed")

    def measured(self, metrics: Mapping[str, float]) -> None:
        self._lease.update_trial(self._number, metrics=dict(metrics))

    def flush(self) -> None:
        with self._lock:
            if self._unwritten:
                while self._unwritten:
                    self._history.extend(self._unwritten.popleft())
                self._write(reused=False)

    def _write(self, *, reused: bool) -> None:
        rounds = self._history.rounds
        new = rounds - self._training.round
        self._stage.advance(new * self._share_a_round, new * self._rows, reused=reused)
        self._training = self._training.model_copy(update={"round": rounds})
        curve = {name: list(map(_storable, values[:rounds])) for name, values in self._history.metrics.items()}
        self._lease.update_trial(self._number, training=self._training.model_dump(), curve=curve)


def _storable(value: float) -> float | None:
    """JSON has no NaN, and PostgreSQL holds to that."""
    return value if isfinite(value) else None
