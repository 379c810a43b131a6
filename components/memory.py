"""Return freed memory to the system, which allocators otherwise keep for later."""

import ctypes
import gc

import psutil
import pyarrow as pa

from shardwise.components import sql

_LITTLE_BYTES = 24_000_000
_idle_bytes: list[int] = []
"""What this process last came down to while it held no rows."""


def give_back_memory(*, holds_rows: bool = False) -> None:
    """It takes longer than a small fit does, so it is not done for little.

    What a process comes down to while it `holds_rows` says nothing of what it could give back later.
    """
    if _has_grown():
        trim_heaps()
    if not _has_grown():  # Trimming may have been enough.
        return
    sql.spilling_database.cache_clear()
    gc.collect()
    trim_heaps()
    if not holds_rows:
        _idle_bytes[:] = [_resident_bytes()]


def trim_heaps() -> None:
    """This much is quick, since it looks for no garbage."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it, or needs it.
        trim(0)


def _has_grown() -> bool:
    return not _idle_bytes or _resident_bytes() >= _idle_bytes[0] + _LITTLE_BYTES


def _resident_bytes() -> int:
    resident: int = psutil.Process().memory_info().rss
    return resident
