"""Run units on a Dask cluster. Only this package imports Dask, and it is imported only for `resources.dask`."""

from importlib.util import find_spec

from shardwise.errors import ShardwiseError

if not find_spec("distributed"):
    raise ShardwiseError("resources.dask needs Dask.", "Install Shardwise's `dask` extra.", kind="install")
