"""Settle what the run's models are measured by."""

from shardwise.components.evaluate.judging import Judging
from shardwise.components.evaluate.measuring import Yardstick
from shardwise.components.train.census import Baseline
from shardwise.components.validate.checks import Roles
from shardwise.config.metrics import headline_of, metrics_of, quantile_levels
from shardwise.config.parameters import canonical, tweedie_power
from shardwise.config.root import Config
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.outputs import ValidateOutput
from shardwise.metrics.outcomes import Definitions
from shardwise.records import Task


def yardstick_for(config: Config, task: Task) -> Yardstick:
    power = tweedie_power(config.train.params)
    gains = _ranking_gains(config) if task == "ranking" else ()
    definitions = Definitions(levels=quantile_levels(config), tweedie_power=power, gains=gains)
    return Yardstick(task=task, names=metrics_of(config, task), definitions=definitions)


def judging_for(config: Config, task: Task, baseline: Baseline) -> Judging:
    time = config.columns.time if config.split.method == "time" else None
    return Judging(
        roles=Roles(**dict(config.columns) | {"time": time}),
        condition=config.transform.filter,
        rules=config.validation.rules,
        seed=config.split.seed,
        yardstick=yardstick_for(config, task),
        headline=headline_of(config, task),
        baseline=baseline,
    )


def require_gains(config: Config, validated: ValidateOutput) -> None:
    """Raise if a ranking label has no gain."""
    if validated.target.task != "ranking":
        return
    gains = _ranking_gains(config)
    label = validated.target.label
    grades = [value for value in validated.labels or () if value not in ("true", "false")]
    if validated.labels is None or not all(grade.isdecimal() for grade in grades):
        found = next((f"the value {grade}" for grade in grades if not grade.isdecimal()), "too many values")
        hint = "Turn it into grades with transform.derive."
        raise ShardwiseError(f"Ranking labels are whole numbers from 0, but {label!r} has {found}.", hint, kind="label")
    highest = max(map(int, grades), default=1)
    if highest >= len(gains):
        message = f"The ranking label {label!r} reaches {highest}, but label_gain covers only 0 to {len(gains) - 1}."
        hint = f"Give train.params.label_gain {highest + 1} values, or use transform.derive to make fewer grades."
        raise ShardwiseError(message, hint, kind="label", fix={"train.params.label_gain": list(range(highest + 1))})


def _ranking_gains(config: Config) -> tuple[float, ...]:
    given = canonical(config.train.params).get("label_gain", [2**grade - 1 for grade in range(31)])
    return tuple(float(gain) for gain in (given if isinstance(given, list) else str(given).split(",")))
