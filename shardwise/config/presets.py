"""What each `train.preset` stands for. As with a default, a released preset must never change its meaning."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

PresetName = Literal["plain", "fast"]
PLAIN_ROUNDS = 300


class Preset(NamedTuple):
    params: Mapping[str, Any] = {}
    """LightGBM's, by their main names."""
    params_for_classes: Mapping[str, Any] = {}
    most_rounds: int = PLAIN_ROUNDS
    least_rounds: int = PLAIN_ROUNDS
    row_rounds: int = 0
    """Between those limits, it takes as many rounds as pass over this many rows."""
    counts_categories: bool = True
    """Whether target encoding adds each value's count of rows, as a further feature."""

    def rounds_for(self, train_rows: float, learning_rate: float | None) -> int:
        """A lower `learning_rate` than the preset's own gets more rounds, to come as far."""
        affordable = int(self.row_rounds / max(1, train_rows))
        rounds = min(self.most_rounds, max(self.least_rounds, affordable))
        slowing = self.params.get("learning_rate", 0) / learning_rate if learning_rate else 1
        return min(PLAIN_ROUNDS, round(rounds * max(1, slowing)))


PRESETS: dict[PresetName, Preset] = {
    "plain": Preset(),
    "fast": Preset(
        params={"learning_rate": 0.35, "max_bin": 63},
        # At this rate, a leaf that holds little of a rare class would overshoot.
        params_for_classes={"max_delta_step": 2},
        most_rounds=150,
        least_rounds=40,
        row_rounds=120_000_000,
        counts_categories=False,
    ),
}
