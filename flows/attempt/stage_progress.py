"""A stage's progress: units, speed and time left."""

import time
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tracker:
    units: int = 0
    done: int = 0
    reused: int = 0
    _skipped: float = 0
    _worked: float = 0
    _rows: float = 0
    _started: float = field(default_factory=time.monotonic)

    def finish(self, share: float, rows: int, *, reused: bool) -> None:
        self.done += 1
        self.reused += reused
        self.advance(share, rows, reused=reused)

    def advance(self, share: float, rows: float, *, reused: bool) -> None:
        if reused:
            self._skipped += share  # It took no time, so it says nothing about the speed.
        else:
            self._worked += share
            self._rows += rows

    def snapshot(self, *, complete: bool = False) -> dict[str, Any]:
        seconds, fraction = time.monotonic() - self._started, min(0.99, self._skipped + self._worked)
        return {
            "units": self.units,
            "done": self.done,
            "reused": self.reused,
            "seconds": round(seconds, 2),
            "fraction": 1 if complete else round(fraction, 4),
            "rows_per_second": round(self._rows / seconds) if self._rows else None,
            "seconds_left": round(seconds * (1 - fraction) / self._worked, 1) if self._worked > 0 else None,
        }
