"""The task that a config declares, and the settings that suit only some tasks or objectives."""

from collections.abc import Iterator

from shardwise.config.metrics import check_metrics
from shardwise.config.origin import Key
from shardwise.config.parameters import fits_percentiles, parameter, predicts_amounts, task_of_objective
from shardwise.config.root import Config
from shardwise.config.sections.train import SampleConfig
from shardwise.errors import Problem, as_setting
from shardwise.records import Task


def declared_task(config: Config) -> Task | None:
    """Return the task if the config settles it, without a look at the label."""
    if config.train.task:
        return config.train.task
    if config.columns.query:
        return "ranking"
    return task_of_objective(config.train.params) or ("regression" if config.train.quantiles else None)


def check_task(config: Config, task: Task | None) -> Iterator[Problem]:
    """Yield the settings, other than LightGBM's, that make no sense for the task or its objective."""
    yield from check_metrics(config, task)
    yield from _check_objective(config)
    if task is None:
        return
    columns, train = config.columns, config.train
    if task == "ranking" and not columns.query:
        yield Problem(("columns", "query"), "ranking needs the column that tells which rows are ranked together.")
    if task != "ranking" and columns.query:
        yield Problem(("columns", "query"), f"is for ranking, but the task is {task}. Did you mean columns.group?")
    for_binary: dict[Key, bool] = {
        ("columns", "positive"): columns.positive is not None,
        ("train", "sample", "negatives"): isinstance(train.sample, SampleConfig) and train.sample.negatives < 1,
        ("train", "threshold"): train.threshold is not None,
        ("train", "calibrate"): train.calibrate,
    }
    for key, is_set in for_binary.items():
        if is_set and task != "binary":
            cause = ", since train.quantiles is set" if train.quantiles and not train.task else ""
            yield Problem(key, f"is for a binary label, but the task is {task}{cause}.")
    if train.quantiles and task != "regression":
        yield Problem(("train", "quantiles"), f"is for regression, but the task is {task}.")
    if train.monotone and task == "multiclass":
        yield Problem(("train", "monotone"), "cannot hold for several classes, whose probabilities add up to 1.")


def _check_objective(config: Config) -> Iterator[Problem]:
    train, objective = config.train, parameter(config.train.params, "objective")
    alpha = parameter(train.params, "alpha")
    if objective == "quantile" and isinstance(alpha, int | float) and alpha >= 1:
        yield Problem(("train", "params", "alpha"), "should be below 1, as 0.9 is for the 90th percentile.")
    if config.columns.exposure and not predicts_amounts(train.params):
        advice = f"Set {as_setting('train.params.objective', 'poisson')}, or tweedie or gamma for amounts."
        yield Problem(("columns", "exposure"), f"needs an objective whose predictions grow in proportion. {advice}")
    if config.columns.exposure and train.quantiles:
        yield Problem(("train", "quantiles"), "cannot go with columns.exposure: a quantile is not in proportion to it.")
    if train.monotone and (train.quantiles or fits_percentiles(train.params)):
        other = "train.quantiles" if train.quantiles else f"the objective {objective}"
        yield Problem(("train", "monotone"), f"cannot go with {other}: LightGBM does not constrain percentiles.")
    if train.monotone and parameter(train.params, "monotone_constraints") is not None:
        yield Problem(("train", "monotone"), "says the same as train.params.monotone_constraints. Keep one.")
