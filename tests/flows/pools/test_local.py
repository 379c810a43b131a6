"""A machine's worker processes."""

from contextlib import closing

import pyarrow as pa
import pytest

from shardwise.flows.pools import local
from shardwise.flows.pools.interface import Capacity


@pytest.mark.slow
def test_a_worker_s_libraries_keep_to_the_container_s_cores(tmp_path, monkeypatch):
    """Arrow goes by OpenMP's setting, and can be asked."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(local, "cores", lambda: 7)
    with closing(local.LocalPool(Capacity(10**9, 1), lambda: tmp_path / "output", run_user_code=False)) as pool:
        assert pool.call(pa.cpu_count, {}) == 7
