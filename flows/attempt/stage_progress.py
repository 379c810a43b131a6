"""How far the running stage has come: units, speed and time left."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from shardwise.flows.units.unit import Unit
from shardwise.metadata.lease import Lease
from shardwise.records import Stage


@dataclass
class _Counts:
    units: int = 0
    done: int = 0
    reused: int = 0
    share_reused: float = 0
    """It took no time, so it says nothing about the speed."""
    share_worked: float = 0
    rows: float = 0
    started: float = field(default_factory=time.monotonic)

    def snapshot(self) -> dict[str, Any]:
        seconds = time.monotonic() - self.started
        fraction = min(0.99, self.share_reused + self.share_worked)
        return {
            "units": self.units,
            "done": self.done,
            "reused": self.reused,
            "seconds": round(seconds, 2),
            "fraction": round(fraction, 4),
            "rows_per_second": round(self.rows / seconds) if self.rows else None,
            "seconds_left": round(seconds * (1 - fraction) / self.share_worked, 1) if self.share_worked > 0 else None,
        }


class StageProgress:
    """Counts in memory, and writes on `flush`. Safe from any thread."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._stage: Stage | None = None
        self._counts = _Counts()
        self._unrecorded: dict[str, str] = {}
        """The names of reused units, by fingerprint. They are recorded in bulk."""
        self._lock = threading.RLock()

    def begin(self, stage: Stage) -> None:
        with self._lock:
            self._stage, self._counts, self._unrecorded = stage, _Counts(), {}

    def expect(self, units: int) -> None:
        with self._lock:
            self._counts.units += units

    def unit_ran(self, unit: Unit[Any]) -> None:
        with self._lock:
            self._counts.done += 1
            self.advance(unit.share, unit.rows, reused=False)

    def unit_found(self, unit: Unit[Any], *, from_earlier_attempt: bool) -> None:
        with self._lock:
            self._unrecorded[unit.fingerprint] = unit.name
            self._counts.done += 1
            if from_earlier_attempt:
                self._counts.reused += 1
            self.advance(unit.share, unit.rows, reused=from_earlier_attempt)

    def advance(self, share: float, rows: float, *, reused: bool) -> None:
        with self._lock:
            if reused:
                self._counts.share_reused += share
            else:
                self._counts.share_worked += share
                self._counts.rows += rows

    def flush(self) -> None:
        with self._lock:
            self._write(self._counts.snapshot())

    def complete(self) -> dict[str, Any]:
        """Write the stage's last figures, and return them."""
        with self._lock:
            figures = self._counts.snapshot() | {"fraction": 1}
            self._write(figures)
            self._stage = None
        return figures

    def _write(self, figures: dict[str, Any]) -> None:
        if self._stage is None:
            return
        unrecorded, self._unrecorded = self._unrecorded, {}
        if unrecorded:
            self._lease.record_reuse(self._stage, unrecorded)
        self._lease.update_stage(self._stage, progress=figures)
