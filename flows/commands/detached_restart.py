"""Restart a run, or run its file, in a process of its own, which outlives whoever asked."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardwise.flows.pools.child_processes import last_lines
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import latest_attempt_of
from shardwise.records import Stage


@dataclass(frozen=True)
class Launch:
    process: "subprocess.Popen[bytes]"
    output: Path
    file: Path | None = None
    """The config that it runs, unless it is a restart."""
    attempt_before: int = 0
    """The newest at any run of that file, when it was launched."""

    def run_begun(self, workspace: Workspace) -> int | None:
        attempt, run = latest_attempt_of(workspace.database, self.file) if self.file else (0, 0)
        return run if attempt > self.attempt_before else None

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None

    @property
    def last_words(self) -> str:
        return last_lines(self.output)


# By database, by run and by the attempt that they are to follow. The database settles races with other processes.
_launches: dict[tuple[str, int, int], Launch] = {}
_lock = threading.Lock()


def restart_detached(
    workspace: Workspace, run: int, after_attempt: int, stage: Stage | None, assignments: Sequence[str]
) -> None:
    """Run `shardwise restart`. Asking twice after the same attempt starts one."""
    arguments = ["restart", str(run), f"--after-attempt={after_attempt}", *(f"--set={each}" for each in assignments)]
    if stage:
        arguments.append(f"--stage={stage}")
    _launch(workspace, run, after_attempt, arguments)


def run_detached(workspace: Workspace, run: int, after_attempt: int, config_path: Path) -> None:
    """Run `shardwise run`, in the place of a restart."""
    _launch(workspace, run, after_attempt, ["run", str(config_path)], config_path)


def launch_after(workspace: Workspace, run: int, attempt: int) -> Launch | None:
    """Return what was to follow the attempt. While that is the latest, a restart has not begun."""
    return _launches.get((workspace.database.id, run, attempt))


def _launch(
    workspace: Workspace, run: int, after_attempt: int, arguments: Sequence[str], file: Path | None = None
) -> None:
    command = [sys.executable, "-P", "-m", "shardwise", *arguments]
    with _lock:
        earlier = launch_after(workspace, run, after_attempt)
        if earlier and earlier.is_alive:
            return
        attempt_before, _ = latest_attempt_of(workspace.database, file) if file else (0, 0)
        output = workspace.root / "logs" / f"restart-{run}.txt"
        output.parent.mkdir(parents=True, exist_ok=True)
        environment = os.environ | {"SHARDWISE_WORKSPACE": str(workspace.root)}
        with output.open("wb") as sink:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=environment, start_new_session=True
            )
        _launches[workspace.database.id, run, after_attempt] = Launch(process, output, file, attempt_before)
    threading.Thread(target=process.wait, daemon=True).start()  # Unless it is waited for, it ends as a zombie.
