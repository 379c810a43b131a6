"""The space that a search draws from: checked, and completed from the usual one."""

from collections.abc import Iterator, Mapping
from math import inf, prod
from typing import Any

from shardwise.config.native import main_names, whole_among
from shardwise.config.parameters import BAGGING, BINNING, MOST_COPIED_FEATURES, canonical, faults_of, parameter
from shardwise.config.presets import PRESETS, SPACE_FOR_CATEGORIES, USUAL_SPACE
from shardwise.config.sections.train import TrainConfig
from shardwise.config.sections.tune import Dimension, Range, Settings, Space, Value
from shardwise.errors import Problem
from shardwise.records import Task

# Trials that differ in one of these could be neither compared nor blended.
_PART_OF_THE_GOAL = {
    *("objective", "metric", "sigmoid", "reg_sqrt", "alpha", "fair_c", "tweedie_variance_power"),
    *("eval_at", "label_gain"),
}


def check_space(train: TrainConfig, task: Task | None) -> Iterator[Problem]:
    space, faults = train.tune.space if train.tune else {}, dict[str, str]()
    values = {name: _extremes(dimension) for name, dimension in space.items()}
    for place in range(max(map(len, values.values()), default=0)):
        faults = dict(faults_of({name: some[place % len(some)] for name, some in values.items()}, task)) | faults
    for name, dimension in space.items():
        main = main_names().get(name, name)
        if main in _PART_OF_THE_GOAL:
            faults[name] = "cannot be searched: it says what is to be learned. Set it in train.params."
        elif parameter(train.params, main) is not None:
            faults[name] = "is also in train.params. Keep one."
        elif main in BINNING and isinstance(dimension, Range):
            faults[name] = "takes a short list, not a range: each value has the data binned again."
    yield from (Problem(("train", "tune", "space", name), fault) for name, fault in faults.items())


def space_of(train: TrainConfig, *, has_categories: bool) -> Space:
    """Return the user's space, or else the usual one less what is settled. Ranges have their true type."""
    preset = PRESETS[train.preset]
    given = {**({} if preset.searches else preset.params), **canonical(train.params)}
    if train.tune and train.tune.space:
        space = canonical(train.tune.space)
    else:
        usual = USUAL_SPACE | (SPACE_FOR_CATEGORIES if has_categories else {})
        space = {name: dimension for name, dimension in usual.items() if name not in given}
        if _draws_rows_otherwise(given):
            space.pop("bagging_fraction", None)
    whole = whole_among(space)
    return {name: _typed(each, int if name in whole else float) for name, each in space.items()}


def within(space: Space, known: Settings) -> Settings:
    """Return the nearest settings in the space. Where `known` is silent, take the middle or the first choice."""
    return {name: _nearest(dimension, known.get(name)) for name, dimension in space.items()}


def count_settings(space: Space) -> float:
    return prod(map(_count_values, space.values()))


def companions(space: Space, params: Mapping[str, Any]) -> Settings:
    """Return the parameters without which a dimension would have no effect."""
    lacks_frequency = space.keys() & set(BAGGING) and "bagging_freq" not in {*space, *canonical(params)}
    return {"bagging_freq": 1} if lacks_frequency else {}


def largest(space: Space) -> Settings:
    """Return the settings that take the most memory."""
    # Drawing rows or features costs memory in proportion, up to the share at which LightGBM makes no copy of them.
    limits = {"num_leaves": inf, "max_bin": inf, "feature_fraction": MOST_COPIED_FEATURES} | dict.fromkeys(
        BAGGING, 0.99
    )
    return {name: _largest_up_to(space[name], limit) for name, limit in limits.items() if name in space}


def _largest_up_to(dimension: Dimension, limit: float) -> float:
    """Return its least value if all are above the limit."""
    values = [float(value) for value in _extremes(dimension)]
    if isinstance(dimension, Range) and dimension.low < limit < dimension.high:
        return limit
    return max((value for value in values if value <= limit), default=min(values))


def _count_values(dimension: Dimension) -> float:
    if not isinstance(dimension, Range):
        return len(dimension)
    return dimension.high - dimension.low + 1 if isinstance(dimension.low, int) else inf


def _extremes(dimension: Dimension) -> tuple[Value, ...]:
    return (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension


def _draws_rows_otherwise(params: Mapping[str, Any]) -> bool:
    strategies = {str(params.get(name)).lower() for name in ("boosting", "data_sample_strategy")}
    return "goss" in strategies or any(name in params for name in BAGGING) or params.get("bagging_freq") == 0


def _typed(dimension: Dimension, kind: type[int | float]) -> Dimension:
    if not isinstance(dimension, Range):
        return tuple(dict.fromkeys(dimension))
    return Range(low=kind(dimension.low), high=kind(dimension.high), log=dimension.log)


def _nearest(dimension: Dimension, known: Value | None) -> Value:
    if not isinstance(dimension, Range):
        numbers = [each for each in dimension if not isinstance(each, str)]
        if known is None or not numbers:
            return dimension[0]
        return min(numbers, key=lambda choice: abs(choice - float(known)))
    low, high = dimension.low, dimension.high
    middle = (low * high) ** 0.5 if dimension.log else (low + high) / 2
    return dimension.holding(middle if known is None else float(known))
