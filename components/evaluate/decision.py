"""From a classifier's scores to its probabilities and classes. Evaluation and prediction both use this."""

import numpy as np

from shardwise.components.tables import Vector
from shardwise.metrics.formulas import TINY
from shardwise.records import Record


class Calibration(Record):
    """Platt's: a straight line in log-odds. It rises, so the rows keep their order."""

    slope: float
    intercept: float

    def apply(self, log_odds: Vector) -> Vector:
        return self.slope * log_odds + self.intercept


class Decision(Record):
    calibration: Calibration | None = None
    threshold: float | None = None
    """A row is positive from this calibrated probability on. Without one, the likeliest class is chosen."""

    def probabilities(self, scores: Vector) -> Vector:
        return probability_of(self.calibration.apply(log_odds_of(scores))) if self.calibration else scores

    def classes(self, probabilities: Vector) -> Vector:
        """Take the positive class's probability, or a column for each class's."""
        if probabilities.ndim == 2:
            likeliest: Vector = probabilities.argmax(1)
            return likeliest
        is_positive = probabilities > 0.5 if self.threshold is None else probabilities >= self.threshold
        return is_positive.astype(np.int64)


def log_odds_of(probabilities: Vector) -> Vector:
    inside = probabilities.clip(TINY, 1 - TINY)
    log_odds: Vector = np.log(inside / (1 - inside))
    return log_odds


def probability_of(log_odds: Vector) -> Vector:
    probabilities: Vector = np.exp(-np.logaddexp(0, -log_odds))
    return probabilities
