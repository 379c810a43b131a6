"""Boost for a stretch of rounds, carrying on exactly from the stretches before it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shardwise.artifacts import Artifact, Store
from shardwise.components import progress
from shardwise.components.memory import give_back_memory
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.train.bins import Binned, Examples, matrices
from shardwise.components.train.history import Curve, History, Stopping, Stretch, Watch
from shardwise.components.train.parameters import Parameters, bags, reseed_period
from shardwise.components.train.trees import Trees, join_trees
from shardwise.config.parameters import inexact_mode
from shardwise.errors import ShardwiseError
from shardwise.records import fingerprint, versioned

if TYPE_CHECKING:
    import lightgbm as lgb

_REPORT_SECONDS = 0.5
_DRAWS = 100


@dataclass
class _Live:
    booster: "lgb.Booster"
    reached: str = ""
    is_in_step: bool = True


# Between stretches the booster stays in its worker, so that a checkpoint costs no more than saving its trees.
_live: list[_Live] = []


@versioned(1)
def boost(
    store: Store,
    binned: Binned,
    params: Parameters,
    after: str,
    *,
    earlier: Sequence[Stretch],
    examples: Examples,
    stopping: Stopping,
    seconds: float,
    machine_params: Parameters,
) -> Stretch:
    """Boost until it is time for a checkpoint, or to stop.

    `after` identifies the `earlier` stretches. The arguments that follow it decide where this stretch ends but not
    what its trees are, so they are in no fingerprint, and a run with more rounds finds and extends the same chain.
    """
    from lightgbm.basic import LightGBMError

    history, period = History.of(earlier), None if inexact_mode(params) else reseed_period(params)
    first = resume_round(history.rounds, params)
    try:
        if not _live or _live[0].reached != fingerprint(binned, params, earlier[-1:], first):
            _live.clear()
            _live.append(_start(store, binned, binned.params | params | machine_params, earlier, first, examples))
        live = _live.pop()
        curve, exhausted = _advance(live, params, history, first, period, stopping, seconds)
    except LightGBMError as error:
        if "bad_alloc" in str(error):
            raise MemoryError from None
        hint = "Check train.params against the label and the features."
        raise ShardwiseError(f"LightGBM stopped: {str(error).strip()}", hint, kind="lightgbm") from None
    text = live.booster.model_to_string(start_iteration=live.booster.current_iteration() - (curve.last - first))
    stretch = Stretch(**dict(curve), trees=store.write_text(".txt", text), exhausted=exhausted)
    history.extend(stretch)
    if live.is_in_step and not exhausted and history.outcome(stopping) is None:
        live.reached = fingerprint(binned, params, [stretch], stretch.last)
        _live.append(live)
    else:
        del live
        give_back_memory()
    return stretch


def resume_round(rounds: int, params: Parameters) -> int:
    return rounds - rounds % (reseed_period(params) or 1)


def trees_of(stretches: Sequence[Stretch]) -> list[Trees]:
    return [Trees(artifact=stretch.trees, first=stretch.first) for stretch in stretches]


def _start(
    store: Store, binned: Binned, params: Parameters, earlier: Sequence[Stretch], first: int, examples: Examples
) -> _Live:
    """Load the bins. LightGBM's own `init_model` needs the raw matrix, so earlier trees come in as starting scores."""
    import lightgbm as lgb

    model = lgb.Booster(model_str=join_trees(store, trees_of(earlier), first)) if first else None

    def load(artifact: Artifact, split: int, reference: "lgb.Dataset | None") -> "lgb.Dataset":
        dataset = lgb.Dataset(store.fetch(artifact), reference=reference, params=params).construct()
        if model is not None:
            scores, done = np.empty((dataset.num_data(), model.num_model_per_iteration()), order="F"), 0
            for matrix in matrices(store, examples, split):
                scores[done : done + len(matrix)] = np.reshape(model.predict(matrix, raw_score=True), (len(matrix), -1))
                done += len(matrix)
            dataset.set_field("init_score", scores.ravel(order="F"))  # `set_init_score` would keep a copy.
        return dataset

    give_back_memory()
    train = load(binned.train, TRAIN, None)
    give_back_memory()
    booster = lgb.Booster(params, train)
    train.label = train.weight = train.init_score = None  # Python's copies of what the library holds.
    if binned.valid:
        booster.add_valid(load(binned.valid, VALID, train), "valid")
    return _Live(booster)


def _advance(
    live: _Live,
    params: Parameters,
    history: History,
    first: int,
    period: int | None,
    stopping: Stopping,
    seconds: float,
) -> tuple[Curve, bool]:
    booster, watch = live.booster, Watch(stopping, history.higher_is_better)
    for value in history.watched(first):
        watch.see(value)
    metrics: dict[str, list[float]] = {}
    started = reported_at = time.monotonic()
    reported = first

    def curve_from(start: int) -> Curve:
        recent = {name: values[start - first :] for name, values in metrics.items()}
        return Curve(first=start, last=watch.seen, metrics=recent, higher_is_better=watch.higher_is_better)

    while True:
        if period and watch.seen % period == 0:
            _reseed(booster, params, watch.seen)
        if watch.seen:
            # Where rows or features are drawn, a round that finds no split may only have been unlucky.
            if all(booster.update() for _ in range(_DRAWS if reseed_period(params) else 1)):
                return curve_from(first), True
        elif booster.update() and period:
            # A first round leaves a tree even then, for the mean. But LightGBM's count of rounds, which times
            # bagging, falls behind, so this booster goes no further than the first reseeding.
            seconds, live.is_in_step = 0, False
        results = booster.eval_valid()
        for _, name, value, *_ in results:
            metrics.setdefault(name, []).append(float(value))
        watch.higher_is_better = bool(results and results[0][3])
        finished, now = watch.see(float(results[0][2]) if results else None), time.monotonic()
        if finished or (now - started >= seconds and watch.seen % (period or 1) == 0):
            return curve_from(first), False
        if now - reported_at >= _REPORT_SECONDS:
            progress.report(curve_from(reported))
            reported, reported_at = watch.seen, now


def _reseed(booster: "lgb.Booster", params: Parameters, round_: int) -> None:
    seeds = {
        name: int(fingerprint(name, params.get(name), params.get("seed"), round_)[:7], 16)
        for name in ("feature_fraction_seed", "bagging_seed", "extra_seed")
    }
    if bags(params):  # Bagging takes up a new seed only when another of its settings changes.
        booster.reset_parameter(seeds | {"bagging_freq": int(params["bagging_freq"]) + 1})
        seeds["bagging_freq"] = int(params["bagging_freq"])
    booster.reset_parameter(seeds)
