"""Return freed memory to the system, which allocators otherwise keep for later."""

import ctypes
import gc

import pyarrow as pa

from shardwise.components import sql


def give_back_memory() -> None:
    sql.spilling_database.cache_clear()
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it, or needs it.
        trim(0)
