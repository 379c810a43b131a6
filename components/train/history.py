"""Boosting so far, as a chain of stretches. When to stop, and which round is best, follow from it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shardwise.artifacts import Artifact
from shardwise.records import Record


class Curve(Record):
    """Validation metrics for the rounds after `first`. The first metric decides early stopping."""

    first: int
    last: int
    metrics: dict[str, list[float]]
    higher_is_better: bool = False
    """As LightGBM reports it."""

    @property
    def is_maximized(self) -> bool:
        """LightGBM's Python package takes r2 for a loss."""
        return self.higher_is_better or next(iter(self.metrics), None) == "r2"

    def watched(self) -> Sequence[float | None]:
        return _first_metric(self.metrics, self.last - self.first)


class Stretch(Curve):
    trees: Artifact
    exhausted: bool
    """No leaf could be split any more."""


@dataclass
class History:
    rounds: int = 0
    metrics: dict[str, list[float]] = field(default_factory=dict)
    higher_is_better: bool = False

    @classmethod
    def of(cls, curves: Sequence[Curve]) -> "History":
        history = cls()
        for curve in curves:
            history.extend(curve)
        return history

    def extend(self, curve: Curve) -> None:
        """Add the curve. It may start before the end, where boosting went back to the last reseeding."""
        self.rounds, self.higher_is_better = curve.last, curve.is_maximized
        for name, values in curve.metrics.items():
            self.metrics.setdefault(name, [])[curve.first :] = values

    def outcome(self, stopping: "Stopping") -> int | None:
        """Return how many rounds the model keeps, or None while boosting should go on."""
        early_stopping = EarlyStopping(stopping, self.higher_is_better)
        for value in self.watched(self.rounds):
            if early_stopping.see(value):
                return early_stopping.kept
        return None

    def watched(self, rounds: int) -> Sequence[float | None]:
        return _first_metric(self.metrics, rounds)


def _first_metric(metrics: dict[str, list[float]], rounds: int) -> Sequence[float | None]:
    """Return a value for each round: None, if no rows are watched."""
    if not metrics:
        return [None] * rounds
    return next(iter(metrics.values()))[:rounds]


class Stopping(Record):
    rounds: int
    patience: int
    """0 turns early stopping off."""
    min_gain: float = 0


@dataclass
class EarlyStopping:
    """Early stopping, fed a round at a time."""

    stopping: Stopping
    higher_is_better: bool
    seen: int = 0
    kept: int = 0
    _best: float = float("-inf")

    @property
    def rounds_assured(self) -> int:
        """How many more rounds will be boosted, whatever they bring."""
        left, patience = self.stopping.rounds - self.seen, self.stopping.patience
        return min(left, patience - (self.seen - self.kept)) if patience else left

    def see(self, value: float | None) -> bool:
        """Take the next round's metric, and return whether that round is the last."""
        self.seen += 1
        score = (value or 0) * (1 if self.higher_is_better else -1)
        if value is None or not self.stopping.patience:
            self.kept = self.seen
        elif score > self._best + self.stopping.min_gain or not self.kept:
            self.kept, self._best = self.seen, score
        is_out_of_patience = self.stopping.patience > 0 and self.seen - self.kept >= self.stopping.patience
        return self.seen >= self.stopping.rounds or is_out_of_patience
