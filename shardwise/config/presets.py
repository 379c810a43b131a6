"""What each `train.preset` stands for. As with a default, a released preset must never change its meaning."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

PresetName = Literal["plain", "fast"]


class Preset(NamedTuple):
    params: Mapping[str, Any]
    """LightGBM's, by their main names."""
    most_rounds: int
    least_rounds: int
    row_rounds: int = 0
    """Between those limits, it takes as many rounds as pass over this many rows."""
    counts_categories: bool = True
    """Whether target encoding adds each value's count of rows, as a further feature."""

    def rounds_for(self, train_rows: float) -> int:
        affordable = int(self.row_rounds / max(1, train_rows))
        return min(self.most_rounds, max(self.least_rounds, affordable))


PRESETS: dict[PresetName, Preset] = {
    "plain": Preset({}, most_rounds=300, least_rounds=300),
    "fast": Preset(
        # At this rate, a leaf that holds little of a rare class would overshoot without the penalty.
        {"learning_rate": 0.35, "max_bin": 63, "lambda_l2": 10},
        most_rounds=150,
        least_rounds=40,
        row_rounds=120_000_000,
        counts_categories=False,
    ),
}
