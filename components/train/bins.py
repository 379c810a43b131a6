"""Bin the encoded rows, a shard at a time, into LightGBM's own dataset format."""

import errno
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from shardwise.artifacts import Artifact, Store
from shardwise.components.memory import give_back_memory
from shardwise.components.split.assign import TRAIN, VALID, AssignedShard
from shardwise.components.tables import Vector, read_table
from shardwise.components.train.categories import Feature
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.parameters import Parameters, dataset_parameters
from shardwise.components.train.selection import Selection, select
from shardwise.errors import ShardwiseError
from shardwise.fingerprints import versioned
from shardwise.records import Record

if TYPE_CHECKING:
    import lightgbm as lgb


class Examples(Record):
    """All that is needed to produce the encoded rows again."""

    assigned_shards: tuple[AssignedShard, ...] = Field(serialization_alias="portions")  # its name in fingerprints
    selection: Selection
    features: tuple[Feature, ...]

    def of_shards(self, places: Iterable[int]) -> "Examples":
        return self.model_copy(update={"assigned_shards": tuple(self.assigned_shards[place] for place in places)})


class Binned(Record):
    train: Artifact
    valid: Artifact | None
    rows: int
    prior: list[float]
    """The best constant prediction: each class's share of the training weight, or the mean label."""


@versioned(1, libraries=("lightgbm",))
def bin_examples(store: Store, examples: Examples, params: Parameters) -> Binned:
    give_back_memory()
    train = construct(store, examples, params, TRAIN, None)
    if train is None:
        raise no_rows_to_train_on()
    labels, weights, classes = np.asarray(train.get_label()), train.get_weight(), examples.selection.target.classes
    prior = prior_of(label_totals(labels, None if weights is None else np.asarray(weights), len(classes)))
    valid = construct(store, examples, params, VALID, train)
    return Binned(
        train=store.write(".bin", partial(save_dataset, train)),
        valid=store.write(".bin", partial(save_dataset, valid)) if valid else None,
        rows=train.num_data(),
        prior=prior,
    )


def matrices(store: Store, examples: Examples, role: int) -> Iterator[Vector]:
    """Yield the TRAIN or VALID rows, encoded, in the order in which they were binned."""
    encoder = Encoder(examples.features, partial(read_table, store))
    for assigned in examples.assigned_shards:
        matrix = _matrix(store, assigned, examples.selection, encoder, role)
        if len(matrix):
            yield matrix


def _matrix(store: Store, assigned: AssignedShard, selection: Selection, encoder: Encoder, role: int) -> Vector:
    selected = select(store, assigned, selection, role)
    table = read_table(store, assigned.shard, encoder.columns)
    return encoder.encode(table, selected.rows, selected.folds if role == TRAIN else None)


def construct(
    store: Store, examples: Examples, params: Parameters, role: int, reference: "lgb.Dataset | None"
) -> "lgb.Dataset | None":
    """Bin the TRAIN or VALID rows, if there are any: by the reference's edges, or else by their own."""
    import lightgbm as lgb

    encoder = Encoder(examples.features, partial(read_table, store))
    assigned_shards, labels, weights, query_sizes = [], [], [], []
    for assigned in examples.assigned_shards:
        selected = select(store, assigned, examples.selection, role)
        if not len(selected.rows):
            continue
        assigned_shards.append(assigned)
        labels.append(selected.labels.astype(np.float32))
        if selected.weights is not None:
            weights.append(selected.weights.astype(np.float32))
        if selected.query_sizes is not None:
            query_sizes.append(selected.query_sizes)
    if not assigned_shards:
        return None
    lgb.Sequence.register(_ShardRows)
    with ThreadPoolExecutor(1) as thread:
        loader = _Loader(
            thread, [partial(_matrix, store, p, examples.selection, encoder, role) for p in assigned_shards]
        )
        sequences: Any = [
            _ShardRows(loader, index, len(part), len(encoder.sources)) for index, part in enumerate(labels)
        ]
        return lgb.Dataset(
            sequences,
            label=_drain(labels),
            weight=_drain(weights),
            group=_drain(query_sizes),
            reference=reference,
            feature_name=encoder.names,
            categorical_feature=encoder.categorical,
            params=dataset_parameters(params),
        ).construct()


def _drain(arrays: list[Vector]) -> Vector | None:
    joined = np.concatenate(arrays) if arrays else None
    arrays.clear()
    return joined


class _Loader:
    """Holds one shard's matrix, and makes the next meanwhile. LightGBM goes through them in order, twice."""

    def __init__(self, thread: ThreadPoolExecutor, makers: Sequence["partial[Vector]"]) -> None:
        self._thread, self._makers = thread, makers
        self._ahead: dict[int, Future[Vector]] = {}
        self._held: dict[int, Vector] = {}

    def matrix(self, index: int) -> Vector:
        if index not in self._held:
            self._held.clear()
            self._held[index] = self._ahead.pop(index).result() if index in self._ahead else self._makers[index]()
            if index + 1 < len(self._makers):
                self._ahead = {index + 1: self._thread.submit(self._makers[index + 1])}
        return self._held[index]


class _ShardRows:
    """One shard as a `lightgbm.Sequence`."""

    def __init__(self, loader: _Loader, index: int, rows: int, width: int) -> None:
        self.batch_size = max(1, 1_000_000 // width)
        self._loader, self._index, self._rows = loader, index, rows

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: int | slice) -> Vector:
        return self._loader.matrix(self._index)[rows].copy(order="C")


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


def save_dataset(dataset: "lgb.Dataset", draft: Path) -> None:
    from lightgbm.basic import LightGBMError

    try:
        dataset.save_binary(draft)
    except LightGBMError as error:
        _require_room(draft)
        raise OSError(errno.EIO, str(error), str(draft)) from None
    _require_room(draft)  # LightGBM does not look at whether its last, buffered writes succeed.


def _require_room(draft: Path) -> None:
    if not draft.exists() or shutil.disk_usage(draft.parent).free < 1 << 16:
        raise OSError(errno.ENOSPC, "No space left on device", str(draft))
