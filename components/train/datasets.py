"""Make LightGBM's datasets without ever holding their raw matrix, and save them."""

import errno
import shutil
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardwise.components.tables import Vector
from shardwise.components.train.encoder import Encoder
from shardwise.components.train.examples import EncodedRows
from shardwise.components.train.matrices import Matrix, stacked
from shardwise.components.train.parameters import Parameters, dataset_parameters
from shardwise.config.parameters import is_on

if TYPE_CHECKING:
    import lightgbm as lgb

_SHARDS_AT_ONCE = 2


class _Sample(NamedTuple):
    """Some of a shard's rows, and their places among its selected ones."""

    places: Vector
    matrix: Vector


def construct(
    rows: EncodedRows, params: Parameters, reference: "lgb.Dataset | None" = None, *, sparse: bool = False
) -> "lgb.Dataset | None":
    """Bin the rows, if there are any: by the reference's edges, or else by their own.

    Unless it bundles them, LightGBM stores mostly constant columns sparsely only in a dataset that has a reference.
    `sparse` makes one.
    """
    import lightgbm as lgb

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
        fields = {"label": _drain(labels), "weight": _drain(weights), "group": _drain(query_sizes)}
        return of_matrix(stacked(list(map(rows.matrix, sizes))), rows.encoder, params, reference, **fields)
    samples = [] if reference else _bin_samples(rows, sizes, params)
    if samples and sparse and not is_on(params["enable_bundle"]):
        reference = of_matrix(np.concatenate([sample.matrix for sample in samples]), rows.encoder, params)
        samples = []
    lgb.Sequence.register(_ShardRows)
    with ThreadPoolExecutor(1) as thread:
        makers = [partial(rows.matrix, shard) for shard in sizes]
        loader = _Loader(thread, makers, samples)
        width = len(rows.encoder.sources)
        sequences: Any = [_ShardRows(loader, index, size, width) for index, size in enumerate(sizes.values())]
        return lgb.Dataset(
            sequences,
            label=_drain(labels),
            weight=_drain(weights),
            group=_drain(query_sizes),
            reference=reference,
            feature_name=rows.encoder.names,
            categorical_feature=rows.encoder.categorical,
            params=params,
        ).construct()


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
    import lightgbm as lgb

    categorical = {"categorical_column": encoder.categorical} if encoder.categorical else {}
    edges = lgb.Dataset([], params=params | categorical)
    sample = matrix[edges._create_sample_indices(total_nrow=matrix.shape[0])].tocsc()
    sample.eliminate_zeros()
    values, rows = (np.split(each, sample.indptr[1:-1]) for each in (sample.data, sample.indices.astype(np.int32)))
    return edges._init_from_sample(values, rows, sample_cnt=sample.shape[0], total_nrow=1)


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


def _bin_samples(rows: EncodedRows, sizes: Mapping[int, int], params: Parameters) -> list[_Sample]:
    """Encode, of each shard, just the rows from which LightGBM is going to find the bins' edges."""
    import lightgbm as lgb

    ends = np.cumsum(list(sizes.values()))
    drawn = lgb.Dataset([], params=params)._create_sample_indices(total_nrow=int(ends[-1]))
    by_shard = np.split(drawn, np.searchsorted(drawn, ends[:-1]))
    picks = [places - start for places, start in zip(by_shard, [0, *ends[:-1]], strict=True)]
    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as threads:
        return list(map(_Sample, picks, threads.map(rows.matrix, sizes, picks)))


def _drain(arrays: list[Vector]) -> Vector | None:
    joined = np.concatenate(arrays) if arrays else None
    arrays.clear()
    return joined


class _Loader:
    """Serves LightGBM, which asks for its sample row by row, and then for each shard in order.

    It holds one shard's matrix, and makes the next meanwhile.
    """

    def __init__(self, thread: ThreadPoolExecutor, makers: Sequence["partial[Vector]"], samples: list[_Sample]) -> None:
        self._thread, self._makers = thread, makers
        self._samples = [zip(sample.places.tolist(), sample.matrix, strict=True) for sample in samples]
        samples.clear()
        self._ahead: dict[int, Future[Vector]] = {0: thread.submit(makers[0])}
        self._held: dict[int, Vector] = {}

    def sampled_row(self, index: int, place: int) -> Vector:
        drawn, row = next(self._samples[index])
        assert drawn == place, "LightGBM asks for other rows than it drew."
        return np.array(row)

    def matrix(self, index: int) -> Vector:
        if index not in self._held:
            self._held.clear()
            self._samples.clear()
            self._held[index] = self._ahead.pop(index).result()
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
        if isinstance(rows, slice):
            return self._loader.matrix(self._index)[rows].copy(order="C")
        return self._loader.sampled_row(self._index, rows)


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
