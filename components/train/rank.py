"""One rank of boosting: it holds its rows' bins and a booster, and boosts as many rounds as it is told to.

A single machine is one rank. Between calls the booster stays in its process, so a checkpoint only saves new trees.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shardwise.artifacts import Artifact, Store
from shardwise.components.memory import give_back_memory
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.tables import Vector
from shardwise.components.train.across_ranks import Edges, ValidRows, common_start
from shardwise.components.train.bins import Blocks
from shardwise.components.train.datasets import construct, load_blocks, subset
from shardwise.components.train.examples import EncodedRows, Examples
from shardwise.components.train.history import Curve
from shardwise.components.train.network import NETWORK_PARAMS
from shardwise.components.train.parameters import Parameters, bags, reseed_period
from shardwise.components.train.trees import Trees, join_trees, with_bias
from shardwise.components.train.watched import KnownScores, scores_by_shard
from shardwise.config.parameters import inexact_mode
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import fingerprint

if TYPE_CHECKING:
    import lightgbm as lgb

_DRAWS = 100
# A peer's death tells more than the broken connection that it leaves here, so it is given time to be reported first.
_CAUSE_SECONDS = 3


class RankLost(Exception):
    """The rank has lost its peers, or its process has been replaced. Boosting can resume from the checkpoint."""


class Step(Curve):
    exhausted: bool = False
    is_in_step: bool = True
    """If not, this booster must go no further than the next reseeding."""


@dataclass
class _Rank:
    train: "lgb.Dataset"
    valid: "lgb.Dataset | None"
    round: int
    bias: float | None
    """A starting score that the first tree does not hold yet."""
    booster: "lgb.Booster | None" = None


_held: list[_Rank] = []


def load(
    store: Store,
    examples: Examples,
    bins: Blocks | Edges,
    params: Parameters,
    trees: Sequence[Trees],
    first: int,
) -> ValidRows:
    """Take up the rows as they stand after `first` rounds."""
    import lightgbm as lgb

    leave()
    bias = None
    with _explaining():
        if isinstance(bins, Edges):
            edges = lgb.Dataset(store.fetch(bins.reference), params=params).construct()
            train, valid = construct(store, examples, params, edges)
            bias = None if first else common_start(edges, params, examples.selection.target.task)
        else:
            train, valid = _load_binned(store, examples, bins, params)
        model = lgb.Booster(model_str=join_trees(store, trees, first)) if first else None
        for dataset, split in ((train, TRAIN), (valid, VALID)):
            if dataset and model:
                _start_from(model, dataset, EncodedRows(store, examples, split).matrices(), params["num_threads"])
            elif dataset and bias is not None:
                dataset.set_field("init_score", np.full(dataset.num_data(), bias))
            if dataset:
                dataset.label = dataset.weight = dataset.init_score = None  # Python's copies of what it holds.
    _held.append(_Rank(train, valid, first, bias))
    give_back_memory(holds_rows=True)
    if not valid:
        return ValidRows(weight=0, has_every_class=False)
    classes, labels = len(examples.selection.target.classes), np.asarray(valid.get_field("label"))
    return ValidRows(_weight(valid), has_every_class=not classes or len(np.unique(labels)) == classes)


def begin(params: Parameters, first: int) -> None:
    """Make the booster. Among several ranks, this waits until they are all connected."""
    import lightgbm as lgb

    rank = _rank_at(first)
    with _explaining():
        rank.booster = lgb.Booster(params, rank.train)
        if rank.valid:
            rank.booster.add_valid(rank.valid, "valid")


def advance(params: Parameters, first: int, rounds: int) -> Step:
    rank, period = _rank_at(first), None if inexact_mode(params) else reseed_period(params)
    booster, exhausted, is_in_step, higher_is_better = rank.booster, False, True, False
    metrics: dict[str, list[float]] = {}
    assert booster
    with _explaining():
        while rank.round < first + rounds:
            if period and rank.round % period == 0:
                _reseed(booster, params, rank.round)
            if rank.round:
                # Where rows or features are drawn, a round that finds no split may only have been unlucky.
                if exhausted := all(booster.update() for _ in range(_DRAWS if reseed_period(params) else 1)):
                    break
            elif booster.update() and period:
                # A first round leaves a tree even then, for the mean. But LightGBM's count of rounds, which times
                # bagging, falls behind.
                is_in_step = False
            rank.round += 1
            results = booster.eval_valid()
            for _, name, value, *_ in results:
                metrics.setdefault(name, []).append(float(value))
            higher_is_better = bool(results and results[0][3])
    curve = Curve(first=first, last=rank.round, metrics=metrics, higher_is_better=higher_is_better)
    return Step(**dict(curve), exhausted=exhausted, is_in_step=is_in_step)


def save(store: Store, first: int, last: int) -> Artifact:
    """Store the trees of the rounds after `first`, which are the same on every rank."""
    rank = _rank_at(last)
    assert rank.booster
    text = rank.booster.model_to_string(start_iteration=rank.booster.current_iteration() - (last - first))
    if rank.bias and not first:
        text = with_bias(text, rank.bias)
    # The model is not to carry the cluster's addresses.
    return store.write_text(".txt", re.sub(rf"^\[({'|'.join(NETWORK_PARAMS)}): .*\]\n", "", text, flags=re.M))


def watched_scores(store: Store, examples: Examples, round_: int) -> list[KnownScores] | None:
    """Return them by shard, if the booster stands at that round."""
    rank = _held[0] if _held else None
    if rank and rank.booster and rank.valid and rank.round == round_:
        return scores_by_shard(rank.booster, EncodedRows(store, examples, VALID))
    return None


def leave() -> None:
    _held.clear()
    give_back_memory()


def _load_binned(
    store: Store, examples: Examples, bins: Blocks, params: Parameters
) -> tuple["lgb.Dataset", "lgb.Dataset | None"]:
    train = load_blocks([store.fetch(block.train) for block in bins.binned], params)
    if bins.pooled:
        pooled = EncodedRows(store, bins.pooled, TRAIN)
        own_train, own_valid = (subset(train, pooled, EncodedRows(store, examples, role)) for role in (TRAIN, VALID))
        assert own_train, "The census found training rows."
        return own_train, own_valid
    saved = [store.fetch(block.valid) for block in bins.binned if block.valid]
    return train, load_blocks(saved, params, train) if saved else None


def _rank_at(round_: int) -> _Rank:
    if not _held or _held[0].round != round_:
        raise RankLost("the process that held its booster has been replaced")
    return _held[0]


def _start_from(model: "lgb.Booster", dataset: "lgb.Dataset", rows: Iterator[Vector], threads: int) -> None:
    """LightGBM's own `init_model` needs the raw matrix, so earlier trees come in as starting scores."""
    scores, done = np.empty((dataset.num_data(), model.num_model_per_iteration()), order="F"), 0
    for matrix in rows:
        predicted = model.predict(matrix, raw_score=True, num_threads=threads)
        count = matrix.shape[0]
        scores[done : done + count] = np.reshape(predicted, (count, -1))
        done += count
    dataset.set_field("init_score", scores.ravel(order="F"))  # `set_init_score` would keep a copy.


def _weight(dataset: "lgb.Dataset") -> float:
    """LightGBM averages over rows by their weights, and over queries by the mean weight of their rows."""
    weights, bounds = dataset.get_field("weight"), dataset.get_field("group")
    if bounds is None:
        return float(dataset.num_data() if weights is None else weights.sum(dtype=float))
    if weights is None:
        return len(bounds) - 1
    return float((np.add.reduceat(weights, bounds[:-1], dtype=float) / np.diff(bounds)).sum())


def _reseed(booster: "lgb.Booster", params: Parameters, round_: int) -> None:
    seeds = {
        name: int(fingerprint(name, params.get(name), params.get("seed"), round_)[:7], 16)
        for name in ("feature_fraction_seed", "bagging_seed", "extra_seed")
    }
    if bags(params):  # Bagging takes up a new seed only when another of its settings changes.
        booster.reset_parameter(seeds | {"bagging_freq": int(params["bagging_freq"]) + 1})
        seeds["bagging_freq"] = int(params["bagging_freq"])
    booster.reset_parameter(seeds)


@contextmanager
def _explaining() -> Iterator[None]:
    from lightgbm.basic import LightGBMError

    try:
        yield
    except LightGBMError as error:
        words = str(error).strip()
        if "bad_alloc" in words:
            raise MemoryError from None
        if words.startswith(("Socket", "Binding port")):
            time.sleep(_CAUSE_SECONDS)
            raise RankLost(f"LightGBM: {words}") from None
        raise _in_plain_words(words) from None


def _in_plain_words(complaint: str) -> ShardwiseError:
    find = "With a rule in validate.rules, `shardwise bad-rows` lists those rows; transform.filter leaves them out."
    if "target label is negative" in complaint:
        return ShardwiseError("Some labels are negative, which this objective cannot take.", find, kind="lightgbm")
    if "(label) > (0)" in complaint:
        hint = f"The objective tweedie takes zeros. {find}"
        return ShardwiseError("Some labels are not above 0, as gamma needs them to be.", hint, kind="lightgbm")
    if "sum of labels is zero" in complaint:
        hint = "On Dask, that may be so for one worker's shards alone. A smaller shard.size mixes the rows better."
        return ShardwiseError("Every training label is 0, which this objective cannot take.", hint, kind="lightgbm")
    hint = "Check train.params against the label and the features."
    return ShardwiseError(f"LightGBM stopped: {complaint}", hint, kind="lightgbm")
