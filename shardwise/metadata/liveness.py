"""Tell whether the process behind a running attempt is still there."""

import socket
import sys

import psutil
from sqlalchemy.orm import Session

from shardwise.metadata.database import clock
from shardwise.metadata.tables import Attempt, Run

# How long a run on another host may be silent before it counts as crashed.
LEASE_SECONDS = 30


def start_time(process: psutil.Process) -> float:
    """Return what tells a process from a later one with the same id."""
    # Linux counts it from boot, and the boot time moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def has_crashed(session: Session, run: Run, attempt: Attempt) -> bool:
    if run.state != "running":
        return False
    if attempt.host != socket.gethostname():
        return clock(session) - run.heartbeat_at > LEASE_SECONDS
    try:
        process = psutil.Process(attempt.pid)
        return process.status() == psutil.STATUS_ZOMBIE or abs(start_time(process) - attempt.process_started) > 1.5
    except psutil.NoSuchProcess:
        return True
