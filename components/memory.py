"""Return freed memory to the system, which allocators otherwise keep for later."""

import ctypes
import gc

import pyarrow as pa


def give_back_memory() -> None:
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it, or needs it.
        trim(0)
