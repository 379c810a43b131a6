"""The encoded matrix is dense, unless the features include wide sparse entries."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwise.components.entries import parse_entries
from shardwise.components.tables import Vector

Matrix = Any
"""A NumPy array, or SciPy's `csr_matrix`."""


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def with_entries(dense: Vector, column: pa.Array, places: Vector) -> Matrix:
    """Add the entries as further columns. `places` gives each index its own, or -1; its last serves all beyond."""
    from scipy import sparse

    entries = parse_entries(column)
    columns = places.take(entries.indices, mode="clip")
    is_known = columns >= 0
    starts = np.searchsorted(entries.rows[is_known], np.arange(len(dense) + 1))
    shape = len(dense), int(places.max()) + 1
    known = sparse.csr_matrix((entries.values[is_known], columns[is_known], starts), shape)
    return sparse.hstack([sparse.csr_matrix(dense), known], format="csr")


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    from scipy import sparse

    return sparse.vstack(matrices, format="csr") if is_sparse(matrices[0]) else np.concatenate(matrices)


def as_arrays(matrix: Matrix) -> dict[str, Vector]:
    """Return it as `np.savez` takes it."""
    if is_sparse(matrix):
        return {"rows": matrix.data, "columns": matrix.indices, "starts": matrix.indptr, "shape": matrix.shape}
    return {"rows": matrix}


def from_arrays(arrays: Mapping[str, Vector]) -> Matrix:
    from scipy import sparse

    if "starts" in arrays:
        return sparse.csr_matrix((arrays["rows"], arrays["columns"], arrays["starts"]), tuple(arrays["shape"]))
    return arrays["rows"]
