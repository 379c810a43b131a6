"""Choose a blend's members and their weights, by scores of rows that they did not train on."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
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


@versioned(1)
def weigh_contenders(
    store: Store, contenders: Sequence[Contender], yardstick: Yardstick, link: Link, scores: int
) -> Weights:
    """Give each vote to the contender that then makes the best blend (Caruana and others, 2004).

    `yardstick` has one metric. Each contender has that many `scores`; of very many, some whole groups are used.
    """
    blocks = ceil(BLOCKS * min(1, _MOST_SCORES / scores))

    def batches(contender: Contender) -> list[Outcomes]:
        rows = Rows(store, contender.held_out, yardstick.task, yardstick.definitions, first_blocks=blocks)
        return [batch.model for batch in rows]

    [metric], truth = yardstick.metrics.values(), batches(contenders[0])
    votes = np.zeros(len(contenders), int)
    if not truth:
        return Weights(weights=np.eye(len(contenders))[0].tolist())
    raw = np.array([_raw(np.concatenate([rows.scores for rows in batches(each)]), link) for each in contenders])
    sizes = np.array([each.model_bytes for each in contenders])

    def merit(votes: Vector) -> float:
        members = np.flatnonzero(votes)
        if len(members) > MOST_MEMBERS or (len(members) > 1 and sizes[members].sum() > MOST_BLEND_BYTES):
            return -np.inf
        blended = _predictions(np.tensordot(votes[members] / votes.sum(), raw[members], 1), link)
        return float(np.nan_to_num(metric.direction * _value(metric.formula, truth, blended)))

    for _ in range(_VOTES):
        votes = max(votes + np.eye(len(votes), dtype=int), key=merit)
    return Weights(weights=(votes / _VOTES).tolist())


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
