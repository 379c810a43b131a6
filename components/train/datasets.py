"""Make LightGBM's datasets without ever holding their raw matrix, and save them."""

import errno
import shutil
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.components.tables import Vector
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.examples import EncodedRows
from shardwise.components.train.filling import append_rows, empty_from_sample, empty_like, sample_places
from shardwise.components.train.matrices import Matrix, stacked
from shardwise.components.train.parameters import Parameters, dataset_parameters
from shardwise.config.parameters import is_on

if TYPE_CHECKING:
    import lightgbm as lgb

_SHARDS_AT_ONCE = 2


def construct(
    rows: EncodedRows, params: Parameters, reference: "lgb.Dataset | None" = None, *, sparse: bool = False
) -> "lgb.Dataset | None":
    """Bin the rows, if there are any: by the reference's edges, or else by their own.

    Unless it bundles them, LightGBM stores mostly constant columns sparsely only in a dataset that has a reference.
    `sparse` makes one.
    """
    sizes, labels, weights, query_sizes = {}, [], [], []
    for shard in rows.shards:
        selected = rows.selected(shard)
        if not len(selected.rows):
            continue
        sizes[shard] = len(selected.rows)
        if not rows.bring_labels:
            continue
        labels.append(selected.labels.astype(np.float32))
        if selected.weights is not None:
            weights.append(selected.weights.astype(np.float32))
        if selected.query_sizes is not None:
            query_sizes.append(selected.query_sizes)
    if not sizes:
        return None
    params = dataset_parameters(params)
    if rows.encoder.is_sparse:
        dataset = of_matrix(stacked(list(map(rows.matrix, sizes))), rows.encoder, params, reference)
    else:
        dataset = _empty_for(rows, sizes, params, reference, sparse=sparse)
        _fill(dataset, rows, list(sizes))
    if rows.bring_labels:
        dataset.set_label(_drain(labels)).set_weight(_drain(weights)).set_group(_drain(query_sizes))
    return dataset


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


def _empty_for(
    rows: EncodedRows, sizes: Mapping[int, int], params: Parameters, reference: "lgb.Dataset | None", *, sparse: bool
) -> "lgb.Dataset":
    """`sizes` has the number of rows in each shard."""
    count, encoder = sum(sizes.values()), rows.encoder
    if not reference and sparse and not is_on(params["enable_bundle"]):
        reference = of_matrix(_bin_sample(rows, sizes, params), encoder, params)
    if reference:
        dataset = empty_like(reference, count, params, encoder.categorical)
    else:
        dataset = empty_from_sample(_bin_sample(rows, sizes, params), count, params, encoder.categorical)
    return dataset.set_feature_name(encoder.names)


def _bin_sample(rows: EncodedRows, sizes: Mapping[int, int], params: Parameters) -> Vector:
    """Encode just the rows from which LightGBM finds the bins' edges."""
    ends = np.cumsum(list(sizes.values()))
    drawn = sample_places(int(ends[-1]), params)
    by_shard = np.split(drawn, np.searchsorted(drawn, ends[:-1]))
    picks = [places - start for places, start in zip(by_shard, [0, *ends[:-1]], strict=True)]
    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as threads:
        return np.concatenate(list(threads.map(rows.matrix, sizes, picks)))


def _fill(dataset: "lgb.Dataset", rows: EncodedRows, shards: Sequence[int]) -> None:
    """Bin one shard while the next is encoded."""
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(rows.columns, shards[0])
        for shard in shards[1:]:
            columns = ahead.result()
            ahead = thread.submit(rows.columns, shard)
            append_rows(dataset, columns)
        append_rows(dataset, ahead.result())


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
