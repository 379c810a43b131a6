"""Share the training among ranks: one set of bin edges, whole shards for each, and one validation curve."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil, nan
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardwise.artifacts import Artifact, Store
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.tables import Vector, read_table
from shardwise.components.train.categories import Feature
from shardwise.components.train.datasets import of_matrix, save_dataset
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.examples import EncodedRows, Examples
from shardwise.components.train.history import Curve
from shardwise.components.train.matrices import as_arrays, from_arrays, stacked
from shardwise.components.train.parameters import Parameters, dataset_parameters
from shardwise.config.parameters import OBJECTIVES, is_on
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record, Task

if TYPE_CHECKING:
    import lightgbm as lgb

_BY_PAIRS = ("auc", "auc_mu", "average_precision")
_MOST_UNEVEN = 10
"""How many times as many training rows one rank may have as another."""


class ShardCounts(Record):
    """What a shard brings to training."""

    train_rows: int
    valid_rows: int


class ValidRows(NamedTuple):
    """What a rank's valid rows count for in a metric."""

    weight: float
    has_every_class: bool


class Sample(Record):
    artifact: Artifact
    tallies: list[ShardCounts]


class Edges(Record):
    reference: Artifact
    """A small dataset whose bins every rank copies. With edges of their own, their histograms would not add up."""


@versioned(1)
def sample_examples(store: Store, examples: Examples, rate: float, seed: int) -> Sample:
    """Encode that share of each shard's training rows."""
    train_rows = EncodedRows(store, examples, TRAIN)
    valid_rows = train_rows.in_role(VALID)
    arrays: dict[str, list[Vector]] = {"labels": [], "weights": []}
    matrices, tallies = [], []
    for shard, assigned in enumerate(examples.assigned_shards):
        train = train_rows.selected(shard)
        tallies.append(ShardCounts(train_rows=len(train.rows), valid_rows=len(valid_rows.selected(shard).rows)))
        random = np.random.default_rng([abs(seed), int(assigned.shard.checksum, 16)])
        drawn = np.sort(random.choice(len(train.rows), ceil(rate * len(train.rows)), replace=False))
        matrices.append(train_rows.matrix(shard, drawn))
        arrays["labels"].append(train.labels[drawn])
        arrays["weights"].append(np.ones(len(drawn)) if train.weights is None else train.weights[drawn])
    joined: Any = {name: np.concatenate(parts) for name, parts in arrays.items()}
    joined = as_arrays(stacked(matrices)) | joined
    return Sample(artifact=store.write(".npz", lambda draft: np.savez(draft, **joined)), tallies=tallies)


@versioned(1, libraries=("lightgbm",))
def find_edges(store: Store, samples: Sequence[Artifact], features: Sequence[Feature], params: Parameters) -> Edges:
    encoder = Encoder(features, partial(read_table, store))
    loaded = [_read_arrays(store.fetch(sample)) for sample in samples]
    labels, weights = (np.concatenate([arrays[name] for arrays in loaded]) for name in ("labels", "weights"))
    matrix = stacked([from_arrays(arrays) for arrays in loaded])
    loaded.clear()
    dataset = of_matrix(matrix, encoder, dataset_parameters(params), label=labels, weight=weights)
    return Edges(reference=store.write(".bin", partial(save_dataset, dataset)))


def needs_common_start(params: Mapping[str, Any], task: Task) -> bool:
    """For these objectives LightGBM takes the plain mean of each rank's own start, however many rows it holds."""
    is_forest = params.get("boosting") in ("rf", "random_forest")
    starts_from_zero = not is_on(params.get("boost_from_average", True))
    if task not in ("binary", "regression") or is_forest or starts_from_zero:
        return False
    return bool(params.get("objective", OBJECTIVES[task][0]) != "binary")


def common_start(edges: "lgb.Dataset", params: Parameters, task: Task) -> float | None:
    """Return the score from which every rank is to start, or None if they can be left to agree on one."""
    import lightgbm as lgb

    if not needs_common_start(params, task):
        return None
    booster = lgb.Booster(params | {"boosting": "gbdt", "min_gain_to_split": 1e300}, edges)
    booster.update()
    return booster.get_leaf_output(0, 0)


def distribute_shards(tallies: Sequence[ShardCounts], most_ranks: int) -> list[list[int]]:
    """Give each rank the places of about as many rows, even if that leaves fewer ranks.

    One with only a small last shard could have an empty bag, or no label above 0. And its percentiles would count
    as much as any other's.
    """
    for ranks in range(min(most_ranks, sum(tally.train_rows > 0 for tally in tallies)), 1, -1):
        places_by_rank = _deal(tallies, ranks)
        rows = [sum(tallies[place].train_rows for place in places) for places in places_by_rank]
        if max(rows) <= _MOST_UNEVEN * min(rows):
            return places_by_rank
    return _deal(tallies, 1)


def _deal(tallies: Sequence[ShardCounts], ranks: int) -> list[list[int]]:
    places_by_rank, rows = [list[int]() for _ in range(ranks)], np.zeros(ranks)
    # The largest go first, each to the rank that has the least. Neighbours in a sorted table then part ways too.
    for place in sorted(range(len(tallies)), key=lambda place: -tallies[place].train_rows):
        if size := tallies[place].train_rows + tallies[place].valid_rows:
            rank = int(rows.argmin())
            places_by_rank[rank].append(place)
            rows[rank] += size
    return [sorted(places) for places in places_by_rank]


def join_curves(curves: Sequence[Curve], valid_rows: Sequence[ValidRows], *, stops_early: bool) -> Curve:
    """Return the metrics of all ranks' valid rows together.

    That is exact, except for those that compare rows of different classes, such as AUC. They are averaged over the
    ranks that have every class: on another, LightGBM gives a constant or NaN, and early stopping would keep one round.
    """
    ranks = [(curve, held) for curve, held in zip(curves, valid_rows, strict=True) if held.weight and curve.metrics]
    if not ranks:
        return curves[0]
    first, _ = ranks[0]
    metrics: dict[str, list[float]] = {}
    for name, values in first.metrics.items():
        counting = [
            (c.metrics[name], held.weight) for c, held in ranks if held.has_every_class or name not in _BY_PAIRS
        ]
        if not counting and stops_early and not metrics:
            raise _cannot_watch(name, len(curves))
        metrics[name] = _joined(name, counting) if counting else [nan] * len(values)
    return first.model_copy(update={"metrics": metrics})


def _joined(metric: str, ranks: Sequence[tuple[list[float], float]]) -> list[float]:
    values, weights = map(np.array, zip(*ranks, strict=True))
    if metric == "gamma_deviance" or len(ranks) == 1:  # LightGBM gives that one as a sum.
        joined: Vector = values.sum(0)
    elif metric == "rmse":
        joined = np.sqrt(np.average(values**2, 0, weights))
    else:
        joined = np.average(values, 0, weights)
    return list(joined.tolist())


def _cannot_watch(metric: str, ranks: int) -> ShardwiseError:
    lack = "no Dask worker's valid rows have every class" if ranks > 1 else "the valid rows lack a class"
    hint = "Put a metric such as the log loss first in train.params.metric, or set train.early_stopping to 0."
    return ShardwiseError(f"Early stopping cannot watch {metric}: {lack}.", hint, kind="lightgbm")


def _read_arrays(path: Path) -> dict[str, Vector]:
    with np.load(path) as arrays:
        return dict(arrays)
