"""Choose a blend's members and their weights, by scores of rows that they did not train on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil, isfinite
from statistics import mean
from typing import Literal

import numpy as np

from shardwise.artifacts import Store
from shardwise.components.evaluate.decision import Decision, log_odds_of, probability_of
from shardwise.components.evaluate.held_out import HeldOut, Rows
from shardwise.components.evaluate.measuring import Yardstick
from shardwise.components.tables import Vector
from shardwise.components.train.blend import MOST_BLEND_BYTES
from shardwise.config.training_plan import MOST_MEMBERS
from shardwise.fingerprints import versioned
from shardwise.metrics.formulas import TINY, Area, Steps, Sums
from shardwise.metrics.outcomes import BLOCKS, Outcomes
from shardwise.records import Record

Link = Literal["identity", "log", "logit", "softmax"]
"""How an objective's raw scores follow from its predictions."""

_VOTES = 12
_MOST_SCORES = 500_000


class Contender(Record):
    held_out: list[HeldOut]
    model_bytes: int


class Weights(Record):
    weights: list[float]


@versioned(2)
def weigh_contenders(
    store: Store, contenders: Sequence[Contender], yardstick: Yardstick, link: Link, scores: int
) -> Weights:
    """Give each vote to the contender that then makes the best blend (Caruana and others, 2004).

    `yardstick` has one metric. Each contender has that many `scores`; of very many, some whole groups are used.
    """
    blocks = ceil(BLOCKS * min(1, _MOST_SCORES / scores))

    def by_fold(contender: Contender) -> list[list[Outcomes]]:
        task, definitions = yardstick.task, yardstick.definitions
        folds = (Rows(store, [fold], task, definitions, first_blocks=blocks) for fold in contender.held_out)
        return [batches for rows in folds if (batches := [batch.model for batch in rows])]

    def raw_scores(contender: Contender) -> Vector:
        return _raw(np.concatenate([rows.scores for fold in by_fold(contender) for rows in fold]), link)

    [metric], truth = yardstick.metrics.values(), by_fold(contenders[0])
    one_vote = np.eye(len(contenders), dtype=int)
    if not truth:
        return Weights(weights=one_vote[0].tolist())
    raw = np.array(list(map(raw_scores, contenders)))
    sizes = np.array([each.model_bytes for each in contenders])
    fold_ends = np.cumsum([sum(len(rows.labels) for rows in fold) for fold in truth])

    def merit(votes: Vector) -> float:
        """As for a trial, the mean over the folds that define the metric."""
        members = np.flatnonzero(votes)
        if len(members) > MOST_MEMBERS or (len(members) > 1 and sizes[members].sum() > MOST_BLEND_BYTES):
            return -np.inf
        blended = _predictions(np.tensordot(votes[members] / votes.sum(), raw[members], 1), link)
        values = map(partial(_value, metric.formula), truth, np.split(blended, fold_ends[:-1]))
        defined = list(filter(isfinite, values))
        return metric.direction * mean(defined) if defined else 0

    counts = [max(one_vote, key=merit)]
    while len(counts) < _VOTES:
        counts.append(max(counts[-1] + one_vote, key=merit))
    votes = max(counts, key=merit)
    return Weights(weights=(votes / votes.sum()).tolist())


def _raw(predictions: Vector, link: Link) -> Vector:
    if link == "identity":
        return predictions
    return log_odds_of(predictions) if link == "logit" else np.log(np.maximum(predictions, TINY))


def _predictions(raw: Vector, link: Link) -> Vector:
    if link == "identity":
        return raw
    if link == "logit":
        return probability_of(raw)
    amounts: Vector = np.exp(raw)
    return amounts / amounts.sum(1, keepdims=True) if link == "softmax" else amounts


@np.errstate(divide="ignore", invalid="ignore")
def _value(formula: Sums | Area, truth: Sequence[Outcomes], predictions: Vector) -> float:
    if isinstance(formula, Area):
        labels = np.concatenate([rows.labels for rows in truth])
        weights = np.concatenate([rows.weights for rows in truth])
        _, steps = np.unique(-predictions, return_inverse=True)
        hits, alarms = np.bincount(steps, weights * labels), np.bincount(steps, weights * (1 - labels))
        return float(formula.by_step(Steps.of(hits, alarms)).sum())
    by_batch = np.split(predictions, np.cumsum([len(rows.labels) for rows in truth])[:-1])
    predicted = (
        replace(rows, scores=scores, chosen=Decision().classes(scores), quantiles=scores[:, None])
        for rows, scores in zip(truth, by_batch, strict=True)
    )
    return float(formula.value(np.sum([formula.by_block(rows).sum(0) for rows in predicted], axis=0)))
