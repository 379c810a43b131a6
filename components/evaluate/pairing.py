"""Tell whether one model is better than another, from the same draws of the same rows."""

import numpy as np

from shardwise.components.evaluate.measured import Measured
from shardwise.components.evaluate.resampling import interval
from shardwise.figures import spell_figure
from shardwise.records import Record

FEWEST_ROWS = 30
"""By which to choose between two models."""


class Difference(Record):
    value: float
    low: float
    high: float

    def verdict(self, direction: int) -> str:
        """To be followed by "than"."""
        low, high = sorted(direction * end for end in (self.low, self.high))
        if low > 0:
            return "clearly better"
        return "clearly worse" if high < 0 else "not clearly better or worse"

    def __str__(self) -> str:
        return spell_figure(self.value, (self.low, self.high))


def paired_difference(one: Measured, other: Measured, name: str) -> Difference | None:
    """Return the one's metric minus the other's, unless they were not measured alike."""
    own, others = one.resampled, other.resampled
    if not own or not others or name not in own.pairing or own.pairing[name] != others.pairing.get(name):
        return None
    value = one.metrics[name] - other.metrics[name]
    moves = np.subtract(own.deviations[name], others.deviations[name])
    low, high = interval(value, moves - np.nanmedian(moves))
    return Difference(value=value, low=low, high=high)
