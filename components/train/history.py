"""Boosting so far, as a chain of stretches. When to stop, and which round is best, follow from it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shardwise.artifacts import Artifact
from shardwise.records import Record

_ROUNDS_A_LOOK = 25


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

    def keep_to(self, rounds: int) -> None:
        self.rounds = min(self.rounds, rounds)
        self.metrics = {name: values[:rounds] for name, values in self.metrics.items()}

    def outcome(self, stopping: "Stopping") -> "EarlyStopping | None":
        """Return how boosting ended, or None while it should go on."""
        early_stopping = EarlyStopping(stopping, self.higher_is_better)
        has_ended = any(early_stopping.see(value) for value in self.watched(self.rounds))
        return early_stopping if has_ended else None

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
    bar: float | None = None
    """Boosting is given up once it cannot be expected to reach this merit."""


@dataclass
class EarlyStopping:
    """Early stopping, fed a round at a time."""

    stopping: Stopping
    higher_is_better: bool
    seen: int = 0
    kept: int = 0
    merit: float | None = None
    """The watched metric at the round that is kept, signed so that more is better."""
    is_hopeless: bool = False
    _merit_at_last_look: float = float("-inf")

    @property
    def rounds_assured(self) -> int:
        """How many more rounds will be boosted, whatever they bring."""
        limits = [self.stopping.rounds - self.seen]
        if self.stopping.patience:
            limits.append(self.stopping.patience - (self.seen - self.kept))
        if self.stopping.bar is not None:
            limits.append(_ROUNDS_A_LOOK - self.seen % _ROUNDS_A_LOOK)
        return min(limits)

    def see(self, value: float | None) -> bool:
        """Take the next round's metric, and return whether that round is the last."""
        self.seen += 1
        merit = value if value is None or self.higher_is_better else -value
        is_gain = merit is None or self.merit is None or merit > self.merit + self.stopping.min_gain
        if is_gain or not self.stopping.patience:
            self.kept, self.merit = self.seen, merit
        is_out_of_patience = self.stopping.patience > 0 and self.seen - self.kept >= self.stopping.patience
        if self.seen >= self.stopping.rounds or is_out_of_patience:
            return True
        if self.seen % _ROUNDS_A_LOOK == 0:
            self._look_ahead()
        return self.is_hopeless

    def _look_ahead(self) -> None:
        """Gains only slow down. It is hopeless if twice as many rounds again, at the latest pace, would not do."""
        if self.stopping.bar is not None and self.merit is not None:
            pace = max(0, self.merit - self._merit_at_last_look) / _ROUNDS_A_LOOK
            self.is_hopeless = self.merit + 2 * self.seen * pace < self.stopping.bar
            self._merit_at_last_look = self.merit
