"""Bin the encoded rows, a shard at a time, into LightGBM's own dataset format."""

from functools import partial

import numpy as np

from shardwise.artifacts import Artifact, Store
from shardwise.components.memory import give_back_memory
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.tables import Vector
from shardwise.components.train.datasets import construct, save_dataset
from shardwise.components.train.examples import EncodedRows, Examples
from shardwise.components.train.parameters import Parameters
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record


class Binned(Record):
    train: Artifact
    valid: Artifact | None
    rows: int
    prior: list[float]
    """The best constant prediction: each class's share of the training weight, or the mean label."""


@versioned(1, libraries=("lightgbm",))
def bin_examples(store: Store, examples: Examples, params: Parameters, *, sparse: bool, threads: int) -> Binned:
    params = params | {"num_threads": threads}
    give_back_memory()
    train = construct(EncodedRows(store, examples, TRAIN), params, sparse=sparse)
    if train is None:
        raise no_rows_to_train_on()
    labels, weights, classes = np.asarray(train.get_label()), train.get_weight(), examples.selection.target.classes
    prior = prior_of(label_totals(labels, None if weights is None else np.asarray(weights), len(classes)))
    valid = construct(EncodedRows(store, examples, VALID), params, train)
    return Binned(
        train=store.write(".bin", partial(save_dataset, train)),
        valid=store.write(".bin", partial(save_dataset, valid)) if valid else None,
        rows=train.num_data(),
        prior=prior,
    )


def label_totals(labels: Vector, weights: Vector | None, classes: int) -> Vector:
    """Return the weight of each class, or the weighted sum of the labels, and then the whole weight."""
    totals = np.zeros(max(1, classes) + 1)
    for start in range(0, len(labels), 1 << 20):
        some = labels[start : start + (1 << 20)]
        amounts = np.ones(len(some)) if weights is None else weights[start : start + len(some)].astype(float)
        totals[:-1] += np.bincount(some.astype(np.intp), amounts, classes) if classes else (some * amounts).sum()
        totals[-1] += amounts.sum()
    return totals


def prior_of(totals: Vector) -> list[float]:
    if not totals[-1]:
        raise ShardwiseError("Every training row has the weight 0.", "Check columns.weight.", kind="label")
    return [float(total / totals[-1]) for total in totals[:-1]]


def no_rows_to_train_on() -> ShardwiseError:
    return ShardwiseError("train.sample leaves no rows to train on.", "Raise its fraction.", kind="split")
