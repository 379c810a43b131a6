"""Which metrics a config asks for, by name or through its task and objective."""

from collections.abc import Iterator

from shardwise.config.native import spell
from shardwise.config.origin import Key
from shardwise.config.parameters import OBJECTIVES, parameter
from shardwise.config.root import Config
from shardwise.errors import Problem, listing, suggest
from shardwise.metrics.table import NEITHER, Metric, find_metric, level_of, names_for, telling
from shardwise.records import Task

_OF_TASK: dict[Task, list[str]] = {
    "binary": ["auc", "log_loss", "accuracy", "average_precision"],
    "multiclass": ["log_loss", "accuracy", "f1"],
    "regression": ["rmse", "mae", "r2"],
    "ranking": ["ndcg@1", "ndcg@3", "ndcg@5", "ndcg@10"],
}
_USUAL_HEADLINE: dict[Task, str] = {"binary": "auc", "multiclass": "accuracy"}
_USUAL_LOSS: dict[Task, str] = {"binary": "log_loss", "multiclass": "log_loss", "regression": "rmse"}
# Our names for LightGBM's objectives and metrics, where the task's own metrics do not cover them.
_OF_LIGHTGBM = {
    **dict.fromkeys(["regression_l1", "l1", "mean_absolute_error", "mae"], "mae"),
    **dict.fromkeys(["mape", "mean_absolute_percentage_error"], "mape"),
    **dict.fromkeys(["gamma", "gamma_deviance"], "gamma_deviance"),
    "poisson": "poisson_deviance",
    "tweedie": "tweedie_deviance",
    "quantile": "pinball",
}
_OF_SCIKIT_LEARN = {"roc_auc": "auc", "pr_auc": "average_precision", "mse": "rmse", "f1_macro": "f1"}
_ONLY_WATCHED = ("huber", "fair", "auc_mu")


def headline_of(config: Config, task: Task) -> str:
    if config.train.metric:
        return config.train.metric
    return "pinball" if config.train.quantiles else _USUAL_HEADLINE.get(task) or loss_of(config, task)


def loss_of(config: Config, task: Task) -> str:
    """Return the metric that is nearest to what boosting improves."""
    objective = spell(parameter(config.train.params, "objective"))
    return _OF_LIGHTGBM.get(objective) or _USUAL_LOSS.get(task, "ndcg@10")


def judge_of(config: Config, task: Task) -> str:
    """Return the metric by which a search judges its trials, which fit no threshold and no added quantiles."""
    name = config.train.metric
    if not name or (config.train.quantiles and name.startswith("pinball")):
        return loss_of(config, task)
    return telling(name, task)


def metrics_of(config: Config, task: Task) -> tuple[str, ...]:
    """Return all that a run reports."""
    train, levels = config.train, quantile_levels(config)
    names = [*_OF_TASK[task], loss_of(config, task), headline_of(config, task)]
    if train.threshold:
        names += ["precision", "recall", "f1"]
    if train.calibrate:
        names += ["brier", "calibration_error"]
    if levels:
        names += ["pinball", "coverage"]
    if len(levels) > 1:
        names += [f"{name}@{level}" for name in ("pinball", "coverage") for level in levels]
    return tuple(
        dict.fromkeys([*names, *_asked_of_lightgbm(config, task), *config.evaluate.metrics, *_required(config)])
    )


def quantile_levels(config: Config) -> tuple[float, ...]:
    """Return the levels of the quantiles that are judged: those added to the prediction, or else its own."""
    params = config.train.params
    if config.train.quantiles or "quantile" not in (parameter(params, "objective"), *_listed(config, "metric")):
        return config.train.quantiles
    alpha = float(parameter(params, "alpha", 0.9))
    return (alpha,) if 0 < alpha < 1 else ()  # Huber's objective has an alpha too.


def only_watched(config: Config) -> list[str]:
    """Return those of `train.params.metric` that LightGBM alone computes."""
    return [name for name in _listed(config, "metric") if name in _ONLY_WATCHED]


def asked_by_name(config: Config) -> Iterator[tuple[Key, str]]:
    if config.train.metric is not None:
        yield ("train", "metric"), config.train.metric
    for index, name in enumerate(config.evaluate.metrics):
        yield ("evaluate", "metrics", index), name
    for name in _required(config):
        yield ("release", "require", name), name


def check_metrics(config: Config, task: Task | None) -> Iterator[Problem]:
    """Yield the metrics that could not be given. While the task is unknown, any task's will do."""
    tasks = [task] if task else list(OBJECTIVES)
    for key, name in asked_by_name(config):
        found = [metric for each in tasks if (metric := find_metric(name, each))]
        if not found:
            yield Problem(key, _unknown(name, tasks))
        elif key == ("train", "metric") and found[0].direction == NEITHER:
            yield Problem(key, f"{name} cannot be the headline: neither more nor less of it is better. Use pinball.")
        elif key[0] == "release" and found[0].direction == NEITHER:
            yield Problem(key, f"{name} cannot be required: neither more nor less of it is better. Use pinball.")
        elif key[0] == "release" and config.release and not _is_possible(config.release.require[name], found):
            yield Problem(key, "is beyond what {} can be: from {:g} to {:g}.".format(name, *found[0].bounds))
        elif name.startswith(("pinball", "coverage")) and not _is_predicted(level_of(name), config):
            wanted = level_of(name) or "0.1, 0.9"
            yield Problem(key, f"{name} judges quantiles that are not predicted. Set `train.quantiles: [{wanted}]`.")


def _required(config: Config) -> list[str]:
    return sorted(config.release.require) if config.release else []


def _is_possible(value: float, metrics: list[Metric]) -> bool:
    return any(each.bounds[0] <= value <= each.bounds[1] for each in metrics)


def _is_predicted(level: float | None, config: Config) -> bool:
    try:
        levels = quantile_levels(config)
    except (TypeError, ValueError):
        return True  # `check_parameters` reports an alpha that is no number.
    return level in levels if level else bool(levels)


def _unknown(name: str, tasks: list[Task]) -> str:
    if suited := [task for task in OBJECTIVES if find_metric(name, task)]:
        advice = f"Set train.task, or use: {listing(names_for(tasks[0]), 20)}."
        return f"{name} is for {' or '.join(suited)}, but the task is {tasks[0]}. {advice}"
    choices = dict.fromkeys(each.replace("@K", "@10").replace("@Q", "@0.9") for t in tasks for each in names_for(t))
    if "," in name:
        return f"{name!r} is several names. Only evaluate.metrics takes several, in brackets: [{name}]."
    meant = _OF_LIGHTGBM.get(name) or _OF_SCIKIT_LEARN.get(name) or f"{name}@10"
    return f"there is no metric {name!r}. {suggest(meant if meant in choices else name, choices)}"


def _asked_of_lightgbm(config: Config, task: Task) -> Iterator[str]:
    """Yield our names for `train.params.metric`."""
    depths = _listed(config, "eval_at") or ["10"]
    if task == "ranking":
        yield from (f"ndcg@{depth}" for depth in depths)
    for name in _listed(config, "metric"):
        if name in ("map", "mean_average_precision"):
            yield from (f"map@{depth}" for depth in depths)
        elif task == "binary" and name in ("l2", "rmse"):
            yield "brier"
        elif name in _OF_LIGHTGBM and (name != "quantile" or quantile_levels(config)):
            yield _OF_LIGHTGBM[name]


def _listed(config: Config, name: str) -> list[str]:
    return [word.strip() for word in spell(parameter(config.train.params, name, "")).split(",") if word.strip()]
