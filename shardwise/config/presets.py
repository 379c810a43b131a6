"""What each `train.preset` stands for. As with a default, a released preset must never change its meaning."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from shardwise.config.sections.tune import Range, Settings, Space, Value

PresetName = Literal["plain", "fast", "good", "best"]
Final = Literal["single", "refit", "ensemble"]

PLAIN_ROUNDS, PLAIN_PATIENCE = 300, 20
SEARCH_ROUNDS, SEARCH_PATIENCE = 1_000, 50
USUAL_TRIALS = 30
SMALL_TABLE_ROWS = 100_000
"""Of train and valid together."""


class Recipe(NamedTuple):
    """How a preset goes about a table of some size."""

    trials: int = 0
    folds: int = 0
    final: Final = "single"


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
    if_small: Recipe = Recipe()
    if_large: Recipe = Recipe()

    @property
    def searches(self) -> bool:
        return self.if_small.trials > 0

    def recipe_for(self, rows: float) -> Recipe:
        return self.if_small if rows <= SMALL_TABLE_ROWS else self.if_large

    def rounds_for(self, train_rows: float, learning_rate: float | None) -> int:
        """A lower `learning_rate` than the preset's own gets more rounds, to come as far."""
        affordable = int(self.row_rounds / max(1, train_rows))
        rounds = min(self.most_rounds, max(self.least_rounds, affordable))
        slowing = self.params.get("learning_rate", 0) / learning_rate if learning_rate else 1
        return min(PLAIN_ROUNDS, round(rounds * max(1, slowing)))


PRESETS: dict[PresetName, Preset] = {
    "plain": Preset(),
    "fast": Preset(
        params={"learning_rate": 0.35, "max_bin": 63, "feature_fraction": 0.5},
        # At this rate, a leaf that holds little of a rare class would overshoot.
        params_for_classes={"max_delta_step": 2},
        most_rounds=150,
        least_rounds=40,
        row_rounds=120_000_000,
        counts_categories=False,
    ),
    "good": Preset(
        params={"learning_rate": 0.05},
        if_small=Recipe(trials=3, folds=5, final="ensemble"),
        if_large=Recipe(trials=3, final="refit"),
    ),
    "best": Preset(
        params={"learning_rate": 0.05},
        if_small=Recipe(trials=18, folds=10, final="ensemble"),
        if_large=Recipe(trials=USUAL_TRIALS, final="ensemble"),
    ),
}

USUAL_SPACE: Space = {
    "learning_rate": Range(low=0.02, high=0.15, log=True),
    "num_leaves": Range(low=4, high=255, log=True),
    "min_data_in_leaf": Range(low=2, high=200, log=True),
    "feature_fraction": Range(low=0.3, high=1),
    "bagging_fraction": Range(low=0.6, high=1),
    "lambda_l2": Range(low=0.01, high=30, log=True),
    "extra_trees": (False, True),
}
SPACE_FOR_CATEGORIES: Space = {
    "cat_l2": Range(low=0.1, high=30, log=True),
    "cat_smooth": Range(low=1, high=100, log=True),
    "max_cat_to_onehot": Range(low=4, high=100, log=True),
    "min_data_per_group": Range(low=3, high=100, log=True),
}


def _portfolio(**by_name: Sequence[Value]) -> list[Settings]:
    return [dict(zip(by_name, values, strict=True)) for values in zip(*by_name.values(), strict=True)]


# The settings that a search begins with, one a column. They differ on purpose: a blend gains most from unlike members.
KNOWN_IF_SMALL = _portfolio(
    learning_rate=(0.05, 0.07, 0.08, 0.05),
    num_leaves=(31, 64, 8, 64),
    min_data_in_leaf=(10, 3, 10, 10),
    feature_fraction=(0.5, 0.9, 0.8, 0.85),
    bagging_fraction=(0.85, 0.9, 0.85, 0.8),
    lambda_l2=(1, 0.3, 1, 1),
    extra_trees=(False, True, True, False),
    cat_l2=(10, 1, 1, 10),
    cat_smooth=(20, 15, 15, 20),
    max_cat_to_onehot=(16, 16, 32, 4),
    min_data_per_group=(30, 10, 30, 100),
)
KNOWN_IF_LARGE = _portfolio(
    learning_rate=(0.08, 0.06, 0.1),
    num_leaves=(63, 255, 127),
    min_data_in_leaf=(50, 50, 20),
    feature_fraction=(0.7, 0.6, 0.8),
    bagging_fraction=(1, 0.85, 1),
    lambda_l2=(1, 10, 1),
    extra_trees=(False, False, True),
    cat_l2=(10, 10, 10),
    cat_smooth=(20, 50, 20),
    max_cat_to_onehot=(4, 16, 16),
    min_data_per_group=(100, 100, 50),
)
