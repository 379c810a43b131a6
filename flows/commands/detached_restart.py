"""Restart a run in a process of its own, which outlives whoever asked."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwise.config.changes import as_assignments
from shardwise.flows.pools.child_processes import last_lines
from shardwise.flows.workspace import Workspace
from shardwise.records import Stage


@dataclass(frozen=True)
class Launch:
    process: "subprocess.Popen[bytes]"
    output: Path

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None

    @property
    def last_words(self) -> str:
        return last_lines(self.output)


# By run and by the attempt that they are to follow. The database settles races with other processes.
_launches: dict[tuple[int, int], Launch] = {}
_lock = threading.Lock()


def restart_detached(
    workspace: Workspace, run: int, after_attempt: int, stage: Stage | None, overrides: Mapping[str, Any]
) -> None:
    """Run `shardwise restart`. Asking twice after the same attempt starts one."""
    command = [sys.executable, "-P", "-m", "shardwise", "restart", str(run), f"--after-attempt={after_attempt}"]
    if stage:
        command.append(f"--stage={stage}")
    command += [f"--set={each}" for each in as_assignments(overrides)]
    with _lock:
        earlier = launch_after(run, after_attempt)
        if earlier and earlier.is_alive:
            return
        output = workspace.root / "logs" / f"restart-{run}.txt"
        output.parent.mkdir(parents=True, exist_ok=True)
        environment = os.environ | {"SHARDWISE_WORKSPACE": str(workspace.root)}
        with output.open("wb") as sink:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=environment, start_new_session=True
            )
        _launches[run, after_attempt] = Launch(process, output)
    threading.Thread(target=process.wait, daemon=True).start()  # Unless it is waited for, it ends as a zombie.


def launch_after(run: int, attempt: int) -> Launch | None:
    """Return the restart that was to follow the attempt. While that is the latest, the restart has not begun."""
    return _launches.get((run, attempt))
