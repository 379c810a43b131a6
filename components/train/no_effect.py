"""Notice parameters that LightGBM accepts, and then ignores."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from shardwise.config.native import spell
from shardwise.config.parameters import BAGGING, OBJECTIVES, canonical, is_on
from shardwise.records import Finding, Task

_ONE_AGAINST_ALL = ("multiclassova", "multiclass_ova", "ova", "ovr")
_DART = ("drop_rate", "max_drop", "skip_drop", "xgboost_dart_mode", "uniform_drop")
# For each parameter, the setting that it depends on, and the values of that setting which use it.
_NEEDS: dict[str, tuple[str, Sequence[str]]] = {
    "is_unbalance": ("objective", ("binary", *_ONE_AGAINST_ALL)),
    "scale_pos_weight": ("objective", ("binary",)),
    "alpha": ("objective", ("quantile", "huber")),
    "fair_c": ("objective", ("fair",)),
    "poisson_max_delta_step": ("objective", ("poisson",)),
    "tweedie_variance_power": ("objective", ("tweedie",)),
    **dict.fromkeys(_DART, ("boosting", ("dart",))),
    **dict.fromkeys(["top_rate", "other_rate"], ("data_sample_strategy", ("goss",))),
}


def without_effect(
    given: Mapping[str, Any], task: Task, features: Sequence[str], categories: Collection[str]
) -> Iterator[Finding]:
    params = canonical(given)
    yield from _unused_by_mode(params, task)
    yield from _half_set_bagging(params)
    constraints = spell(params.get("monotone_constraints", "")).split(",")
    for name, constraint in zip(features, constraints, strict=False):
        if name in categories and constraint.strip() not in ("", "0"):
            message = (
                f"train.params.monotone_constraints cannot hold for {name!r}: it is a category, so its values have no "
                "order. Make it a number, or give it the constraint 0."
            )
            yield Finding(code="no_effect", column=name, message=message)


def _unused_by_mode(params: Mapping[str, Any], task: Task) -> Iterator[Finding]:
    modes = {"objective": OBJECTIVES[task][0], "boosting": "gbdt", "data_sample_strategy": "bagging"} | dict(params)
    # A metric may read its objective's parameter, and `boosting: goss` is the older spelling of that strategy.
    in_use = {str(modes[name]).lower() for name in ("objective", "boosting", "data_sample_strategy")}
    metrics = set(spell(params.get("metric", "")).split(",")) & {"quantile", "huber", "fair", "tweedie"}
    for name, (setting, users) in _NEEDS.items():
        is_off = isinstance(params.get(name), bool | str) and not is_on(params[name])
        if name in params and not is_off and not (in_use | metrics).intersection(users):
            wanted = "multiclassova" if name == "is_unbalance" and task == "multiclass" else users[0]
            message = (
                f"train.params.{name} has no effect with `{setting}: {modes[setting]}`. "
                f"Set `{setting}: {wanted}` beside it, or remove it."
            )
            yield Finding(code="no_effect", message=message)


def _half_set_bagging(params: Mapping[str, Any]) -> Iterator[Finding]:
    fractions = [name for name in BAGGING if float(params.get(name, 1)) < 1]
    if fractions and int(params.get("bagging_freq", 0)) <= 0:
        message = f"train.params.{fractions[0]} has no effect by itself. Set `bagging_freq: 1` beside it."
        yield Finding(code="no_effect", message=message)
