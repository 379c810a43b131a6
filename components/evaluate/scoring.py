"""Score the held-out rows a shard at a time, then measure them beside a constant prediction."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components.evaluate.metrics import Measured, measure_split, ndcg_terms, row_terms
from shardwise.components.split.assign import TEST, VALID, AssignedShard
from shardwise.components.tables import Vector, read_table, write_table
from shardwise.components.train.categories import Feature
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.selection import Selected, Selection
from shardwise.components.validate.target import Target
from shardwise.fingerprints import versioned
from shardwise.records import SPLITS, Record, Split

if TYPE_CHECKING:
    import lightgbm as lgb


class Scored(Record):
    terms: dict[Split, Artifact]
    """What each row, or for ranking each query, adds to the metrics."""


class Evaluation(Record):
    splits: dict[Split, Measured]


@versioned(2, released_names={"assigned": "portion"})
def score_shard(
    store: Store,
    assigned: AssignedShard,
    selection: Selection,
    features: Sequence[Feature],
    model: Artifact,
    prior: Sequence[float],
    gains: Sequence[float],
    *,
    threads: int,
) -> Scored:
    encoder, booster = _load(store, tuple(features), model)
    held_out = {SPLITS[code]: Selected(store, assigned, selection, code) for code in (VALID, TEST)}
    rows = np.concatenate([selected.rows for selected in held_out.values()])
    if not len(rows):
        return Scored(terms={})
    matrix = encoder.encode(read_table(store, assigned.shard, encoder.columns), rows)
    both = np.split(predict_matrix(booster, matrix, threads), [len(held_out["valid"].rows)])
    terms = {}
    for (split, selected), scores in zip(held_out.items(), both, strict=True):
        weights = np.ones(len(scores)) if selected.weights is None else selected.weights
        if len(scores) and selected.query_sizes is not None:
            terms[split] = ndcg_terms(selected.labels, scores, weights, selected.query_sizes, np.array(gains))
        elif len(scores):
            terms[split] = row_terms(selection.target, selected.labels, scores, weights, np.array(prior))
    return Scored(terms={split: write_table(store, pa.table(columns)) for split, columns in terms.items()})


@versioned(1)
def measure_model(store: Store, scored: Sequence[Scored], target: Target) -> Evaluation:
    terms = {split: [each.terms[split] for each in scored if split in each.terms] for split in SPLITS}
    return Evaluation(splits={split: measure_split(store, found, target) for split, found in terms.items() if found})


def predict_matrix(booster: "lgb.Booster", matrix: Vector, threads: int = 0) -> Vector:
    """Return each row's score or, for several classes, its probabilities."""
    scores = np.asarray(booster.predict(np.ascontiguousarray(matrix), num_threads=threads))
    if scores.ndim == 2:  # One-against-all objectives give each class a probability of its own.
        scores /= scores.sum(axis=1, keepdims=True)
    return scores


@lru_cache(maxsize=1)
def _load(store: Store, features: tuple[Feature, ...], model: Artifact) -> tuple[Encoder, "lgb.Booster"]:
    import lightgbm as lgb

    return Encoder(features, partial(read_table, store)), lgb.Booster(model_str=store.read_text(model))
