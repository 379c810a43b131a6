"""The parameters that LightGBM is given: the user's, over our defaults, parted into binning and boosting."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from math import ceil, lcm
from typing import Any

from shardwise.components.validate.target import Target
from shardwise.config.native import spell
from shardwise.config.parameters import BAGGING, BINNING, OBJECTIVES, canonical, is_on
from shardwise.errors import Problem, listing
from shardwise.metrics.table import depth_of, metric
from shardwise.records import Task

Parameters = dict[str, Any]

SAMPLE_ROWS = 200_000
# A rare index must be in the sample to get bins at all. Every bin costs memory in every leaf, so each is to fill one.
SPARSE_BINNING = {"bin_construct_sample_cnt": SAMPLE_ROWS, "min_data_in_bin": 20}
_VALUES_A_BLOCK = 600_000_000  # a minute's binning on two cores, at most
_NEUTRAL = {"monotone_constraints": 0, "feature_contri": 1, "max_bin_by_feature": 255}


def check_lengths(given: Mapping[str, Any], features: Sequence[str]) -> Iterator[Problem]:
    for name, values in canonical(given).items():
        if name in _NEUTRAL and isinstance(values, list) and len(values) != len(features):
            yield Problem(
                ("train", "params", name),
                f"needs a value for each of {len(features)} features: {listing(features, 10)}.",
            )


def check_monotone(names: Collection[str], features: Sequence[str], categories: Collection[str]) -> Iterator[Problem]:
    for name in names:
        if name not in features:
            yield Problem(("train", "monotone", name), f"is no feature. They are: {listing(features, 10)}.")
        elif name in categories:
            yield Problem(("train", "monotone", name), "is a category, so its values have no order. Make it a number.")


def monotone_parameters(directions: Mapping[str, str], features: Sequence[str]) -> Parameters:
    signs = [{"increasing": 1, "decreasing": -1}[directions[name]] if name in directions else 0 for name in features]
    return {"monotone_constraints": signs} if directions else {}


def watching(given: Mapping[str, Any], name: str, task: Task) -> Parameters:
    """Return the parameters with which early stopping follows one of our metrics."""
    params, watched = canonical(given), metric(name, task).watched
    if watched is None:
        return params
    others = [each for each in spell(params.get("metric", "")).split(",") if each not in ("", watched)]
    params["metric"] = [watched, *others]
    if task == "ranking":
        params["eval_at"] = [depth_of(name) or 10]
    return params


def lightgbm_parameters(
    given: Mapping[str, Any], target: Target, features: int, width: int, *, is_sparse: bool = False
) -> tuple[Parameters, Parameters]:
    """Return the parameters that shape the bins, and the others. `width` counts the encoded matrix's columns."""
    chosen = canonical(given)
    for name, neutral in _NEUTRAL.items():
        if isinstance(chosen.get(name), list):
            chosen[name] = chosen[name] + [neutral] * (width - features)
    binning: Parameters = {
        "feature_pre_filter": False,  # Or saved bins would lose features that a later min_data_in_leaf could use.
        "data_random_seed": 1,  # Or a new `seed` would change the bins.
        "bin_construct_sample_cnt": bin_sample_rows(width),
    }
    if is_sparse:
        binning |= SPARSE_BINNING
    boosting: Parameters = {"objective": OBJECTIVES[target.task][0], "deterministic": True, "verbosity": -1}
    if target.task == "multiclass":
        boosting["num_class"] = len(target.classes)
    if target.task == "ranking":
        boosting["eval_at"] = [10]
    binning |= {name: value for name, value in chosen.items() if name in BINNING}
    boosting |= {name: value for name, value in chosen.items() if name not in BINNING}
    return binning, boosting


def dataset_parameters(binning: Parameters) -> Parameters:
    """Keep features unbundled, unless the user asks otherwise.

    Where two bundled features meet in a row, the bins lose one of the values. Boosting resumes from the raw rows,
    which still have it, and would go on to another model. This is in no fingerprint, so bundled bins stay usable.
    """
    return {"enable_bundle": False} | binning | {"verbosity": -1}


def bin_sample_rows(width: int) -> int:
    """LightGBM's 200,000, but fewer of a wide table: the sample is held raw, three times over."""
    return min(SAMPLE_ROWS, max(2_000, 10_000_000 // max(1, width)))


def is_long_to_bin(rows: float, width: int) -> bool:
    return rows * width > _VALUES_A_BLOCK


def column_blocks(rows: float, width: int, binning: Parameters) -> list[tuple[int, int]]:
    """Return where each block of columns starts and stops. A block is binned by itself, and is a checkpoint."""
    spans_columns = is_on(binning.get("enable_bundle")) or "max_bin_by_feature" in binning
    count = 1 if spans_columns else max(1, min(width, ceil(rows * width / _VALUES_A_BLOCK)))
    return list(pairwise(width * index // count for index in range(count + 1)))


def bags(params: Parameters) -> bool:
    return int(params.get("bagging_freq", 0)) > 0 and any(float(params.get(name, 1)) < 1 for name in BAGGING)


def bagged_share(params: Mapping[str, Any]) -> float:
    """Return the share of the rows that a tree learns from. Where classes have a share each, that of the lesser."""
    return min(float(params.get(name, 1)) for name in BAGGING) if bags(dict(params)) else 1


def reseed_period(params: Parameters) -> int | None:
    """Return how often random streams are started afresh, or None if boosting draws nothing.

    LightGBM cannot save its random state. So every run reseeds at the same rounds, and resumes only from those.
    """
    if bags(params):
        return lcm(10, int(params["bagging_freq"]))
    samples_features = any(float(params.get(name, 1)) < 1 for name in ("feature_fraction", "feature_fraction_bynode"))
    return 10 if samples_features or is_on(params.get("extra_trees")) else None


def resume_round(rounds: int, params: Parameters) -> int:
    return rounds - rounds % (reseed_period(params) or 1)
