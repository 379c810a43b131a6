"""Find the cause behind SQLite's "disk I/O error" and "database is locked"."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from shardwise.errors import DiskFilled, ShardwiseError, listing

_LEAST_FREE_BYTES = 1 << 16


def sqlite_failure(path: Path, words: str) -> ShardwiseError:
    message = f"The metadata database ({path}) cannot be used: {words}"
    if "locked" in words:
        return _locked(path, message)
    free_bytes = shutil.disk_usage(path).free if path.exists() else None
    if "full" in words or (free_bytes is not None and free_bytes < _LEAST_FREE_BYTES):
        return DiskFilled(path.parent, free_bytes or 0)
    return ShardwiseError(message, kind="database")


def _locked(path: Path, message: str) -> ShardwiseError:
    """SQLite does not tell who has its lock. Every transaction is brief, so a suspended process is the likely one."""
    suspended: list[tuple[int, str]] = []
    running: list[tuple[int, str]] = []
    file = str(path.resolve())
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and any(opened.path == file for opened in process.open_files()):
                is_suspended = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
                (suspended if is_suspended else running).append((process.pid, process.name()))
    if suspended:
        pid, name = suspended[0]
        hint = f"Resume it with `fg` or `kill -CONT {pid}`, or end it. Nothing is lost."
        return ShardwiseError(f"{message} by process {pid} ({name}), which is suspended.", hint, kind="database")
    users = listing(f"process {pid} ({name})" for pid, name in running)
    advice = f"It is open in {users}. End the one that is not Shardwise's, or that hangs." if running else None
    return ShardwiseError(f"{message}.", advice, kind="database")
