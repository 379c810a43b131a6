"""Score a trial's held-out rows, a shard at a time."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardwise.artifacts import Artifact, Store
from shardwise.components.split.assign import AssignedShard, row_times
from shardwise.components.tables import Vector, read_table, write_rows
from shardwise.components.train.categories import Feature
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.matrices import Matrix, is_sparse
from shardwise.components.train.selection import Selected, Selection
from shardwise.components.train.watched import KnownScores
from shardwise.config.sections.train import SampleConfig
from shardwise.fingerprints import versioned
from shardwise.metrics.outcomes import BLOCKS
from shardwise.records import SPLITS, Record, Split

if TYPE_CHECKING:
    import lightgbm as lgb


class Scored(Record):
    rows: dict[Split, Artifact]
    """Each row's `place` in the shard, its scores, and all else that measuring them takes."""


@versioned(3)
def score_shard(
    store: Store,
    assigned: AssignedShard,
    selection: Selection,
    features: Sequence[Feature],
    model: Artifact,
    splits: Sequence[Split],
    time: str | None,
    *,
    threads: int,
    known: KnownScores | None = None,
) -> Scored:
    as_they_are = selection.model_copy(update={"sample": SampleConfig(), "exposure": None, "watched_fraction": 1})
    held_out = {split: Selected(store, assigned, as_they_are, SPLITS.index(split)) for split in splits}
    held_out = {split: selected for split, selected in held_out.items() if len(selected.rows)}
    scores: dict[Split, Vector] = {}
    if known and "valid" in held_out and np.array_equal(known.places, held_out["valid"].rows):
        scores["valid"] = _summing_to_one(known.scores)
    unknown = {split: selected.rows for split, selected in held_out.items() if split not in scores}
    if unknown:
        scores |= _predict(store, assigned.shard, unknown, tuple(features), model, threads)
    written = {}
    for split, selected in held_out.items():
        columns = {f"score {place}": column for place, column in enumerate(np.atleast_2d(scores[split].T))}
        written[split] = write_rows(store, pa.table(_facts(selected, selection, time) | columns))
    return Scored(rows=written)


def _predict(
    store: Store,
    shard: Artifact,
    rows: Mapping[Split, Vector],
    features: tuple[Feature, ...],
    model: Artifact,
    threads: int,
) -> dict[Split, Vector]:
    """The splits are encoded together, since each text column's values are looked up once a call."""
    encoder, booster = _load(store, features, model)
    matrix = encoder.encode(read_table(store, shard, encoder.columns, rows=np.concatenate(list(rows.values()))))
    ends = np.cumsum([len(each) for each in rows.values()])
    return dict(zip(rows, np.split(predict_matrix(booster, matrix, threads), ends[:-1]), strict=True))


def _facts(selected: Selected, selection: Selection, time: str | None) -> dict[str, Vector]:
    facts = {"place": selected.rows.astype(np.int32), "label": selected.labels}
    if selected.weights is not None:
        facts["weight"] = selected.weights
    if selection.exposure:
        facts["exposure"] = selected.numbers(selection.exposure.column)
    if selected.query_sizes is not None:
        facts["query"] = np.repeat(np.arange(len(selected.query_sizes)), selected.query_sizes)
    if time:
        facts["time"] = row_times(selected.read(time, *filter(None, [selection.query])), time, selection.query)
    return facts | {"block": (selected.keys() % np.uint64(BLOCKS)).astype(np.int16)}


def predict_matrix(booster: "lgb.Booster", matrix: Matrix, threads: int = 0) -> Vector:
    """Return each row's score or, for several classes, its probabilities."""
    by_row = matrix if is_sparse(matrix) else np.ascontiguousarray(matrix)
    return _summing_to_one(np.asarray(booster.predict(by_row, num_threads=threads)))


def _summing_to_one(scores: Vector) -> Vector:
    """One-against-all objectives give each class a probability of its own."""
    if scores.ndim == 2:
        scores = scores / scores.sum(axis=1, keepdims=True)
    return scores


@lru_cache(maxsize=1)
def _load(store: Store, features: tuple[Feature, ...], model: Artifact) -> tuple[Encoder, "lgb.Booster"]:
    import lightgbm as lgb

    encoder = Encoder(features, partial(read_table, store), for_scoring=True)
    return encoder, lgb.Booster(model_str=store.read_text(model))
