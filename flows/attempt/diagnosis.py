"""Put any way in which a run can end into words: cause, place and fix."""

import traceback
from pathlib import Path

from shardwise.errors import DiskFilled, ShardwiseError, is_full_disk, spell_bytes
from shardwise.flows.pools.interface import WorkerDied
from shardwise.flows.pools.machine import free_disk
from shardwise.records import Stage
from shardwise.reporting import Failure


def _how_to_need_less(stage: Stage) -> str:
    if stage == "train":
        return "Set train.sample to fit, or use fewer features. Outside boosting, a lower shard.size helps too."
    return "A lower shard.size takes less memory."


def worker_death(
    death: WorkerDied, stage: Stage, unit: str, tries: int, peak_bytes: int, budget_bytes: int
) -> ShardwiseError:
    memory = f"Memory peaked at {spell_bytes(peak_bytes)}, of a budget of {spell_bytes(budget_bytes)}."
    if death.returncode is None:
        fate, kind = f"was lost ({death.output.rstrip('.')})" if death.output else "was lost", "killed"
        hint = (
            "The Dask worker was killed, or its machine or its network failed: see its own log. If this unit is what "
            f"kills workers, suspect the hook, or memory and lower resources.memory. {_how_to_need_less(stage)}"
        )
    elif death.over_budget:
        fate, kind = "went over the memory budget and was stopped", "memory"
        hint = f"{_how_to_need_less(stage)} Or raise resources.memory, if the machine has more."
    elif death.signal_name == "SIGKILL":
        fate, kind = "was killed by SIGKILL", "killed"
        hint = (
            "That is how the system ends a process when memory runs out; `dmesg` would say so. If other programs "
            f"took the memory, lower resources.memory. {_how_to_need_less(stage)}"
        )
    elif death.signal_name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE"):
        fate, kind = f"crashed with {death.signal_name}", "native_crash"
        hint = (
            "The fault is in native code: see its last output. Suspect a library that the hook uses, or train.params."
        )
    else:
        fate = f"was ended by {death.signal_name}" if death.signal_name else f"exited with status {death.returncode}"
        kind, hint = "killed", "Another program ended it, or the hook did. See its last output."
    worker = f"The worker at {death.address}" if death.address else "The worker"
    message = f"{worker} on {stage} ({unit}) {fate}{f', on try {tries}' if tries > 1 else ''}. {memory}"
    return ShardwiseError(message, hint, kind=kind, details=death.output or None)


def describe_failure(error: BaseException, stage: Stage, workspace: Path, needed_bytes: int) -> Failure:
    unit = getattr(error, "unit", None)
    # Any write may be the first to find the disk full: a worker's, or the heartbeat's to the database.
    if is_full_disk(error) or (isinstance(error, DiskFilled) and error.folder == workspace):
        error = DiskFilled(workspace, free_disk(workspace), needed_bytes=needed_bytes)
    elif isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryException":
        error = ShardwiseError(f"The system refused {stage} more memory.", _how_to_need_less(stage), kind="memory")
    elif isinstance(error, OSError) and error.errno and error.filename:
        error = ShardwiseError(
            f"{error.filename}: {error.strerror}.", "Check the disk and its permissions.", kind="disk"
        )
    elif not isinstance(error, ShardwiseError):
        hint = "This is a fault in Shardwise. Please report it, with the traceback."
        details = "".join(traceback.format_exception(error)).rstrip()
        error = ShardwiseError(f"{type(error).__name__}: {error}", hint, kind="internal", details=details)
    return Failure(
        stage=stage,
        unit=unit,
        kind=error.kind,
        message=error.message,
        hint=error.hint,
        fix=error.fix,
        details=error.details,
    )
