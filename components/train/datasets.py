"""Make LightGBM's datasets without ever holding their raw matrix, and save them."""

import errno
import shutil
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.artifacts import Store
from shardwise.components.split.assign import TRAIN, VALID
from shardwise.components.tables import Vector
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.examples import EncodedRows, Examples
from shardwise.components.train.filling import append_rows, empty_from_sample, empty_like, sample_places
from shardwise.components.train.matrices import Matrix, stacked
from shardwise.components.train.parameters import Parameters, dataset_parameters
from shardwise.components.train.selection import Selected
from shardwise.config.parameters import is_on

if TYPE_CHECKING:
    import lightgbm as lgb

_SHARDS_AT_ONCE = 2


class _Counted:
    """All that a dataset needs of some rows, besides their values."""

    def __init__(self, rows: EncodedRows) -> None:
        self.rows = rows
        self.sizes: dict[int, int] = {}
        """The number of rows in each shard that has any."""
        self._labels: list[Vector] = []
        self._weights: list[Vector] = []
        self._query_sizes: list[Vector] = []
        for shard in rows.shards:
            self._add(shard, rows.selected(shard))

    def hand_labels_to(self, dataset: "lgb.Dataset") -> None:
        """The weights and queries go with them."""
        if self.rows.bring_labels:
            dataset.set_label(_drain(self._labels))
            # Made like a weighted dataset, it has weights of 0, which `set_weight` would leave if ours are all 1.
            dataset.set_field("weight", None)
            dataset.set_weight(_drain(self._weights))
            dataset.set_group(_drain(self._query_sizes))

    def _add(self, shard: int, selected: Selected) -> None:
        if not len(selected.rows):
            return
        self.sizes[shard] = len(selected.rows)
        if not self.rows.bring_labels:
            return
        self._labels.append(selected.labels.astype(np.float32))
        if selected.weights is not None:
            self._weights.append(selected.weights.astype(np.float32))
        if selected.query_sizes is not None:
            self._query_sizes.append(selected.query_sizes)


def construct(
    store: Store, examples: Examples, params: Parameters, edges: "lgb.Dataset | None" = None, *, sparse: bool = False
) -> tuple["lgb.Dataset", "lgb.Dataset | None"]:
    """Bin the training rows, and the valid rows if there are any: by the given edges, or else by their own.

    Unless it bundles them, LightGBM stores mostly constant columns sparsely only in a dataset that has a reference.
    `sparse` makes one.
    """
    rows = EncodedRows(store, examples, TRAIN)
    with ThreadPoolExecutor() as threads:
        train, valid = threads.map(_Counted, [rows, rows.in_role(VALID)])
    assert train.sizes, "The census found training rows, and each rank is dealt some."
    params = dataset_parameters(params)
    if rows.encoder.is_sparse:
        train_set = _all_at_once(train, params, edges)
        valid_set = _all_at_once(valid, params, train_set) if valid.sizes else None
    else:
        train_set = _empty_for(train, params, edges, sparse=sparse)
        valid_set = _empty_for(valid, params, train_set) if valid.sizes else None
        _fill(train_set, valid_set, rows, sorted(train.sizes.keys() | valid.sizes.keys()))
    train.hand_labels_to(train_set)
    if valid_set:
        valid.hand_labels_to(valid_set)
    return train_set, valid_set


def of_matrix(
    matrix: Matrix, encoder: Encoder, params: Parameters, reference: "lgb.Dataset | None" = None, **fields: Any
) -> "lgb.Dataset":
    import lightgbm as lgb

    if encoder.is_sparse and not reference and not is_on(params["enable_bundle"]):
        reference = _edges_alone(matrix, encoder, params)
    columns: Any = {"feature_name": encoder.names, "categorical_feature": encoder.categorical}
    return lgb.Dataset(matrix, reference=reference, params=params, **columns, **fields).construct()


def _edges_alone(matrix: Matrix, encoder: Encoder, params: Parameters) -> "lgb.Dataset":
    """Return a reference with the bins of a sample. It has room for just one row, since it would hold them densely."""
    return empty_from_sample(matrix[sample_places(matrix.shape[0], params)], 1, params, encoder.categorical)


def load_blocks(paths: Sequence[Path], params: Parameters, reference: "lgb.Dataset | None" = None) -> "lgb.Dataset":
    """Load saved datasets that each hold some columns of the same rows, as one."""
    import lightgbm as lgb

    dataset = lgb.Dataset(paths[0], reference=reference, params=params).construct()
    with warnings.catch_warnings(action="ignore"):  # They are about the raw data, which is not held.
        for path in paths[1:]:
            dataset.add_features_from(lgb.Dataset(path, params=params).construct())
    return dataset


def subset(dataset: "lgb.Dataset", binned: EncodedRows, wanted: EncodedRows) -> "lgb.Dataset | None":
    """Copy the `wanted` rows, if there are any, from a dataset of the `binned` ones."""
    is_wanted = [np.isin(binned.selected(shard).rows, wanted.selected(shard).rows) for shard in binned.shards]
    places = np.flatnonzero(np.concatenate(is_wanted)).astype(np.int32)
    if not len(places):
        return None
    bounds = dataset.get_field("group")
    if bounds is not None:  # A subset gets its queries from Python's copy, which a dataset from a file lacks.
        dataset.group = np.diff(bounds)
    part = dataset.subset([])
    part.used_indices = places  # type: ignore[assignment]  # `subset` would make a Python list of them.
    part.construct()
    part.reference = part.used_indices = None
    return part


def _all_at_once(counted: _Counted, params: Parameters, reference: "lgb.Dataset | None") -> "lgb.Dataset":
    matrix = stacked([counted.rows.matrix(shard) for shard in counted.sizes])
    return of_matrix(matrix, counted.rows.encoder, params, reference)


def _empty_for(
    counted: _Counted, params: Parameters, reference: "lgb.Dataset | None", *, sparse: bool = False
) -> "lgb.Dataset":
    count, encoder = sum(counted.sizes.values()), counted.rows.encoder
    if not reference and sparse and not is_on(params["enable_bundle"]):
        reference = of_matrix(_bin_sample(counted, params), encoder, params)
    if reference:
        dataset = empty_like(reference, count, params, encoder.categorical)
    else:
        dataset = empty_from_sample(_bin_sample(counted, params), count, params, encoder.categorical)
    return dataset.set_feature_name(encoder.names)


def _bin_sample(counted: _Counted, params: Parameters) -> Vector:
    """Encode just the rows from which LightGBM finds the bins' edges."""
    ends = np.cumsum(list(counted.sizes.values()))
    drawn = sample_places(int(ends[-1]), params)
    by_shard = np.split(drawn, np.searchsorted(drawn, ends[:-1]))
    picks = [places - start for places, start in zip(by_shard, [0, *ends[:-1]], strict=True)]
    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as threads:
        return np.concatenate(list(threads.map(counted.rows.matrix, counted.sizes, picks)))


def _fill(train: "lgb.Dataset", valid: "lgb.Dataset | None", rows: EncodedRows, shards: Sequence[int]) -> None:
    """Bin one shard while the next is encoded."""
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(rows.train_and_valid_columns, shards[0])
        for following in (*shards[1:], None):
            train_columns, valid_columns = ahead.result()
            if following is not None:
                ahead = thread.submit(rows.train_and_valid_columns, following)
            append_rows(train, train_columns)
            if valid:
                append_rows(valid, valid_columns)


def _drain(arrays: list[Vector]) -> Vector | None:
    joined = np.concatenate(arrays) if arrays else None
    arrays.clear()
    return joined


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
