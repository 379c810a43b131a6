"""Make LightGBM's datasets without ever holding their raw matrix, and save them."""

import errno
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.artifacts import Store
from shardwise.components.tables import Vector, read_table
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.examples import Examples, shard_matrix
from shardwise.components.train.parameters import Parameters, dataset_parameters
from shardwise.components.train.selection import Selected

if TYPE_CHECKING:
    import lightgbm as lgb


def construct(
    store: Store, examples: Examples, params: Parameters, role: int, reference: "lgb.Dataset | None"
) -> "lgb.Dataset | None":
    """Bin the TRAIN or VALID rows, if there are any: by the reference's edges, or else by their own."""
    import lightgbm as lgb

    encoder = Encoder(examples.features, partial(read_table, store))
    assigned_shards, labels, weights, query_sizes = [], [], [], []
    for assigned in examples.assigned_shards:
        selected = Selected(store, assigned, examples.selection, role)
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
            thread, [partial(shard_matrix, store, p, examples.selection, encoder, role) for p in assigned_shards]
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
