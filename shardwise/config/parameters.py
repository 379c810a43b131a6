"""Check LightGBM's parameters, which LightGBM itself ignores when misspelled and rejects only hours in."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardwise.config.native import complaints_about, main_names, spell
from shardwise.errors import Problem, nearest, suggest
from shardwise.records import Task

_SYNONYMS = (
    "regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error rmse l1 mean_absolute_error mae "
    "mean_absolute_percentage_error"
)
_REGRESSION = f"regression regression_l1 huber fair poisson quantile mape gamma tweedie {_SYNONYMS}"
_BY_PERCENTILE = "regression_l1 l1 mean_absolute_error mae quantile mape mean_absolute_percentage_error"
_XENDCG = "rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart"
# The first objective of each task is its default.
OBJECTIVES: dict[Task, list[str]] = {
    "binary": ["binary", "cross_entropy", "xentropy"],
    "multiclass": ["multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"],
    "regression": _REGRESSION.split(),
    "ranking": ["lambdarank", *_XENDCG.split()],
}
_METRICS: dict[Task, list[str]] = {
    "binary": [*OBJECTIVES["binary"], "binary_logloss", "binary_error", "auc", "average_precision", "l2", "rmse"],
    "multiclass": [*OBJECTIVES["multiclass"], "multi_logloss", "multi_error", "auc_mu"],
    "regression": [*OBJECTIVES["regression"], "gamma_deviance", "r2"],
    "ranking": [*OBJECTIVES["ranking"], "ndcg", "map", "mean_average_precision"],
}
# The parameters whose values we check ourselves. LightGBM checks the others.
_WORDS = {"objective": OBJECTIVES, "metric": _METRICS}
_ONLY_FOR: dict[str, tuple[Task, ...]] = {
    "is_unbalance": ("binary", "multiclass"),
    **dict.fromkeys(["scale_pos_weight", "pos_bagging_fraction", "neg_bagging_fraction"], ("binary",)),
    **dict.fromkeys(["multi_error_top_k", "auc_mu_weights"], ("multiclass",)),
    **dict.fromkeys(["alpha", "fair_c", "reg_sqrt", "tweedie_variance_power"], ("regression",)),
    **dict.fromkeys(["label_gain", "eval_at", "lambdarank_truncation_level", "lambdarank_norm"], ("ranking",)),
}
# The parameters that name features by their places.
BY_FEATURE = {
    "monotone_constraints",
    "interaction_constraints",
    "feature_contri",
    "max_bin_by_feature",
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
}
_LISTS = {*BY_FEATURE, "metric", "eval_at", "label_gain", "auc_mu_weights", "gpu_device_id_list"}
BINNING = {
    "max_bin",
    "max_bin_by_feature",
    "min_data_in_bin",
    "bin_construct_sample_cnt",
    "data_random_seed",
    "is_enable_sparse",
    "enable_bundle",
    "use_missing",
    "zero_as_missing",
}
BAGGING = ("bagging_fraction", "pos_bagging_fraction", "neg_bagging_fraction")
# Up to this feature_fraction, LightGBM copies the features of each tree.
MOST_COPIED_FEATURES = 0.6
_RESERVED = {
    "num_iterations": "use train.rounds",
    "early_stopping_round": "use train.early_stopping",
    "categorical_feature": "use columns.categorical",
    "label_column": "use columns.label",
    "weight_column": "use columns.weight",
    "group_column": "use columns.query",
    "ignore_column": "use columns.ignore",
    **dict.fromkeys(["forcedbins_filename", "forcedsplits_filename"], "a change to that file would go unnoticed"),
    "num_class": "the classes are counted from the label",
    "feature_pre_filter": "it stays off, so that binned data serves any min_data_in_leaf",
    **dict.fromkeys(["task", "data", "valid", "input_model", "output_model", "config"], "Shardwise sets it"),
    **dict.fromkeys(["machines", "num_machines", "tree_learner", "local_listen_port"], "Shardwise sets it"),
}


def as_lightgbm_reads(params: Mapping[str, Any]) -> dict[str, Any]:
    """LightGBM is given each value as text. So where it takes one value, `[31]` is 31, and an empty one is none."""
    return {name: _unwrapped(name, value) for name, value in params.items()}


def _unwrapped(name: str, value: Any) -> Any:
    match value:
        case [only] if _takes_one_value(name):
            return _unwrapped(name, only)
        case [] | "" if _takes_one_value(name):
            return None
    return value


def _takes_one_value(name: str) -> bool:
    return main_names().get(name) not in _LISTS


def canonical(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters under their main names, sorted."""
    return dict(sorted((main_names()[name], value) for name, value in params.items() if value is not None))


def parameter(params: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """Return a parameter under whichever of its names it is given. The others need not have been checked."""
    given = (value for alias, value in params.items() if main_names().get(alias) == name and value is not None)
    return next(given, default)


def task_of_objective(params: Mapping[str, Any]) -> Task | None:
    objective = parameter(params, "objective")
    return next((task for task, objectives in OBJECTIVES.items() if objective in objectives), None)


def fits_percentiles(params: Mapping[str, Any]) -> bool:
    """Whether the objective sets each leaf to a percentile of its rows."""
    return parameter(params, "objective") in _BY_PERCENTILE.split()


def predicts_amounts(params: Mapping[str, Any]) -> bool:
    """Whether the objective's raw score is the logarithm of its prediction."""
    return parameter(params, "objective") in ("poisson", "tweedie", "gamma")


def tweedie_power(params: Mapping[str, Any]) -> float:
    return float(parameter(params, "tweedie_variance_power", 1.5))


def deviance_power(params: Mapping[str, Any]) -> float:
    """Poisson's and gamma's objectives are Tweedie's at its two ends."""
    return {"poisson": 1.0, "gamma": 2.0}.get(parameter(params, "objective")) or tweedie_power(params)


def is_on(value: object) -> bool:
    return str(value).lower() in ("true", "+")


def inexact_mode(params: Mapping[str, Any]) -> str | None:
    """Name the mode, among canonical parameters, whose boosting cannot be resumed to the same model."""
    boosting = str(params.get("boosting", "gbdt")).lower()
    modes = {
        f"boosting: {boosting}": boosting not in ("gbdt", "gbrt"),
        "data_sample_strategy: goss": str(params.get("data_sample_strategy")).lower() == "goss",
        "use_quantized_grad": is_on(params.get("use_quantized_grad")),
        "objective: rank_xendcg": params.get("objective") in _XENDCG.split(),
        "cost-effective boosting (cegb)": any(name.startswith("cegb_") for name in params),
    }
    return next((mode for mode, used in modes.items() if used), None)


def difference_on_ranks(params: Mapping[str, Any]) -> str | None:
    """Say what LightGBM does otherwise with these canonical parameters when it boosts on several machines."""
    if fits_percentiles(params):
        return (
            f"with objective {params['objective']}, a leaf's value is the mean of the workers' own percentiles. "
            "If the rows are sorted, or drift, that is far off unless each worker has many shards: lower shard.size"
        )
    if params.get("monotone_constraints_method", "basic") != "basic":
        return "monotone_constraints_method is always basic"
    return None


def check_parameters(params: Mapping[str, Any], task: Task | None) -> Iterator[Problem]:
    yield from (Problem(("train", "params", name), fault) for name, fault in faults_of(params, task))
    given = {main_names().get(name): name for name in params}
    is_forest = parameter(params, "boosting") in ("rf", "random_forest")
    if is_forest and not ({"bagging_fraction", "bagging_freq"} <= given.keys() or "feature_fraction" in given):
        fault = "rf needs bagging_fraction and bagging_freq, or feature_fraction."
        yield Problem(("train", "params", given["boosting"]), fault)


def faults_of(params: Mapping[str, Any], task: Task | None) -> Iterator[tuple[str, str]]:
    """Yield the parameters that are wrong by themselves, each with what is wrong."""
    seen: dict[str, str] = {}
    unparsed = {}
    for name, value in params.items():
        main = main_names().get(name)
        if main is None:
            close = nearest(name, main_names())
            fault: str | None = "LightGBM has no such parameter." + (
                f" Did you mean {main_names()[close]!r}?" if close else ""
            )
        elif seen.setdefault(main, name) != name:
            fault = f"is the same parameter as {seen[main]}."
        else:
            fault = None if value is None else _fault(main, value, task)
            if value is not None and not fault and main not in _WORDS:
                unparsed[main] = value
        if fault:
            yield name, fault
    for main, complaint in complaints_about(unparsed).items():
        yield seen[main], complaint


def _fault(name: str, value: Any, task: Task | None) -> str | None:
    if name in _RESERVED:
        return f"cannot be set here: {_RESERVED[name]}."
    if name == "linear_tree" and is_on(value):
        return "is not supported: linear trees need the raw data in memory, and only the binned data is."
    if task and task not in _ONLY_FOR.get(name, (task,)):
        return f"is for {' or '.join(_ONLY_FOR[name])}, but the task is {task}."
    if known := _WORDS.get(name):
        choices = known[task] if task else [choice for choices in known.values() for choice in choices]
        words = [spell(value)] if _takes_one_value(name) else spell(value).split(",")
        for word in words:
            if word not in choices:
                offered = dict.fromkeys(
                    choice for choice in choices if name == "metric" or choice not in _SYNONYMS.split()
                )
                return f"{word!r} does not suit {task or 'any task'}. {suggest(word, offered)}"
    return None
