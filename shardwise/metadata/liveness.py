"""Tell whether the process behind a running attempt is still there."""

import socket
import sys
from pathlib import Path

import psutil
from sqlalchemy.orm import Session

from shardwise.metadata.database import LEASE_SECONDS, clock, serving_since
from shardwise.metadata.tables import Attempt, Run


def start_time(process: psutil.Process) -> float:
    """Return what tells a process from a later one with the same id."""
    # Linux counts it from boot, and the boot time moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def process_table() -> str:
    """Name the processes that this one can see. Containers and cloned machines may share a host name, but not these."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def has_crashed(session: Session, run: Run, attempt: Attempt) -> bool:
    if run.state != "running":
        return False
    if attempt.process_table != process_table():
        # No run could be heard while the server was away.
        return clock(session) - max(run.heartbeat_at, serving_since(session)) > LEASE_SECONDS
    try:
        process = psutil.Process(attempt.pid)
        return process.status() == psutil.STATUS_ZOMBIE or abs(start_time(process) - attempt.process_started) > 1.5
    except psutil.NoSuchProcess:
        return True
