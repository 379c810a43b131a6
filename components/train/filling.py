"""Make an empty LightGBM dataset, and fill it a batch of rows at a time.

These are the steps that LightGBM takes for a `Sequence`, by methods that it keeps private. Its own way asks for the
sample one row at a time, in Python. Tests hold the result to that of a plain `Dataset`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from unittest.mock import patch

import numpy as np

from shardwise.components.tables import Vector
from shardwise.components.train.matrices import Matrix, is_sparse
from shardwise.components.train.parameters import Parameters
from shardwise.config.parameters import is_on

if TYPE_CHECKING:
    import lightgbm as lgb

_VALUES_A_BATCH = 1_000_000
_ZERO = 1e-35  # LightGBM takes anything smaller for zero.


def sample_places(rows: int, params: Parameters) -> Vector:
    """Return, in order, the rows from which LightGBM would find the bins' edges."""
    return _unmade(params)._create_sample_indices(total_nrow=rows)


def empty_from_sample(sample: Matrix, rows: int, params: Parameters, categorical: Sequence[int]) -> "lgb.Dataset":
    """Return a dataset with the sample's bins, and room for that many rows."""
    values, places = _nonzeros_by_column(sample)
    if not is_on(params.get("enable_bundle", True)):  # Only bundling asks which row a value is in.
        for column in values:
            column.sort()  # LightGBM sorts them too, but takes ten times as long unless they are in order.
    dataset = _unmade(params, categorical)
    # `get_params` would leave out `num_threads` and `verbosity`, which then hold for all that is appended, too.
    with patch.object(dataset, "get_params", lambda: dataset.params):
        return dataset._init_from_sample(values, places, sample_cnt=sample.shape[0], total_nrow=rows)


def empty_like(reference: "lgb.Dataset", rows: int, params: Parameters, categorical: Sequence[int]) -> "lgb.Dataset":
    """Return a dataset with the reference's bins, and room for that many rows."""
    assert reference._handle, "The reference has been constructed."
    return _unmade(params, categorical)._init_from_ref_dataset(total_nrow=rows, ref_dataset=reference._handle)


def append_rows(dataset: "lgb.Dataset", columns: Sequence[Vector]) -> None:
    """LightGBM reads by row. Only a batch is copied into that order at a time."""
    batch_rows = max(1, _VALUES_A_BATCH // len(columns))
    for start in range(0, len(columns[0]), batch_rows):
        by_column = np.array([column[start : start + batch_rows] for column in columns])
        dataset._push_rows(np.ascontiguousarray(by_column.T))


def _unmade(params: Parameters, categorical: Sequence[int] = ()) -> "lgb.Dataset":
    import lightgbm as lgb

    return lgb.Dataset([], params=params | {"categorical_column": list(categorical)} if categorical else params)


def _nonzeros_by_column(sample: Matrix) -> tuple[list[Vector], list[Vector]]:
    """Return each column's values, missing ones too, and the rows that they are in."""
    if is_sparse(sample):
        columns = sample.tocsc()
        columns.eliminate_zeros()
        starts = columns.indptr[1:-1]
        return np.split(columns.data, starts), np.split(columns.indices.astype(np.int32), starts)
    places = [np.flatnonzero((np.abs(column) > _ZERO) | np.isnan(column)).astype(np.int32) for column in sample.T]
    return [column[rows] for column, rows in zip(sample.T, places, strict=True)], places
