"""Time a command, and follow the memory of its whole process tree."""

import compileall
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

import psutil

SHARDWISE = str(Path(sys.executable).with_name("shardwise"))
WITHOUT_PREFECT = (sys.executable, Path(__file__).with_name("without_prefect.py"))
GIB = 2**30

# pip compiles what it installs, the peers' libraries too. A checkout may have no bytecode.
for package in ("shardwise", "components", "flows"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    output: Any
    """The JSON that the command printed."""
    cpu_seconds: float
    disk_bytes: int = 0
    seconds_to_boosting: float = 0
    seconds_of_metrics: float = 0
    peaks_beside: Sequence[int] = ()


def tree_bytes(process: psutil.Process) -> int:
    """The summed PSS, which counts shared pages once."""
    with suppress(psutil.Error):
        return sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True)))
    return 0


def measure(
    command: Sequence[object], environment: dict[str, str] | None = None, beside: Sequence[psutil.Process] = ()
) -> Measurement:
    """The memory of the processes `beside` the command is followed too, each by itself."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_API", "SHARDWISE_"))} | (
        environment or {}
    )
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        cpu_before = _cpu_of_children()
        started, peaks = time.perf_counter(), [0] * (1 + len(beside))
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment)
        while process.poll() is None:
            before = time.perf_counter()
            peaks = list(map(max, peaks, map(tree_bytes, [process, *beside])))
            # Reading PSS walks the page tables. This keeps it under a fiftieth of one core.
            with suppress(psutil.TimeoutExpired):
                process.wait(max(0.25, 50 * (time.perf_counter() - before)))
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{errors.read()}")
        return Measurement(
            seconds, peaks[0], json.load(output), _cpu_of_children() - cpu_before, peaks_beside=peaks[1:]
        )


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def shardwise(
    folder: Path,
    config: dict[str, Any],
    *arguments: str,
    fresh: bool = True,
    beside: Sequence[psutil.Process] = (),
    program: Sequence[object] = (SHARDWISE,),
) -> Measurement:
    """Run `shardwise COMMAND config ...`, by default from an empty workspace."""
    workspace, path = folder / "workspace", folder / "benchmark.yaml"
    path.write_text(json.dumps(config))
    if fresh:
        shutil.rmtree(workspace, ignore_errors=True)
    command, *options = arguments or ["run"]
    environment, started = {"SHARDWISE_WORKSPACE": str(workspace)}, time.time()
    measured = measure([*program, command, path, *options, "--json"], environment, beside)
    log = measure([SHARDWISE, "logs", "--json"], environment).output if command == "run" else []
    boosted = [
        datetime.fromisoformat(line["time"]).timestamp() for line in log if line["message"].startswith("Boosting")
    ]
    stored = sum(file.stat().st_size for file in workspace.rglob("*") if file.is_file())
    return replace(
        measured,
        disk_bytes=stored,
        seconds_to_boosting=boosted[-1] - started if boosted else 0,
        seconds_of_metrics=_seconds_of_metrics(workspace) if boosted else 0,
    )


def _seconds_of_metrics(workspace: Path) -> float:
    """Add up the units that find the baseline, the metrics and their intervals, even if they ran side by side."""
    query = "SELECT sum(seconds) FROM checkpoints WHERE function IN ('take_census', 'measure_rows')"
    with closing(sqlite3.connect(workspace / "metadata.db")) as connection:
        return connection.execute(query).fetchone()[0]


def medians(runs: Sequence[Measurement]) -> tuple[float, float]:
    return median(run.seconds for run in runs), median(run.peak_bytes for run in runs) / GIB


def describe(runs: Sequence[Measurement]) -> str:
    seconds, memory = medians(runs)
    spread = f" ({min(r.seconds for r in runs):.1f} to {max(r.seconds for r in runs):.1f})" if len(runs) > 1 else ""
    return f"{seconds:.1f} s{spread}, {memory:.2f} GiB"


def ratio(ours: Sequence[Measurement], peers: Sequence[Measurement], figure: str = "seconds") -> str:
    """Compare runs that were made by turns, pair by pair, so that the machine's drift cancels out."""
    ratios = [getattr(one, figure) / getattr(other, figure) for one, other in zip(ours, peers, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def against_plan(planned: Measurement, used: Measurement) -> str:
    memory, disk = planned.output["peak_memory_bytes"] / used.peak_bytes, planned.output["disk_bytes"] / used.disk_bytes
    duration = planned.output["seconds"] / used.seconds
    stored = f"{used.disk_bytes >> 20} MiB of disk"
    return f"plan: {duration:.2f} of the time, {memory:.2f} of the memory, {disk:.2f} of {stored}"
