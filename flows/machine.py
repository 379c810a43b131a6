"""What this machine, or this container, really has to give."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

import psutil

from shardwise.config.models import ResourcesConfig

_DEFAULT_SHARE = 0.9
_CGROUPS = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups("cpu"):
        with suppress(OSError, ValueError):
            quota, period = (folder / "cpu.max").read_text().split()
            allowed = min(allowed, ceil(int(quota) / int(period)))
    return allowed


def memory_budget(resources: ResourcesConfig) -> int:
    if resources.memory:
        return int(resources.memory)
    free = min([psutil.virtual_memory().available, *map(free_in_group, _control_groups("memory"))])
    return int(_DEFAULT_SHARE * (free + psutil.Process().memory_info().rss))


def free_in_group(folder: Path) -> float:
    """Return a control group's memory limit, less what it holds that cannot be dropped."""
    for limit_file, held in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
        with suppress(OSError, ValueError, KeyError):
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            return int((folder / limit_file).read_text()) - int(usage[held])
    return float("inf")


def memory_of(pids: list[int]) -> dict[int, int]:
    """Return each live process's memory. Libraries that they share are counted once."""
    usage, shared = {}, 0
    for pid in pids:
        with suppress(psutil.Error):
            info = psutil.Process(pid).memory_info()
            usage[pid] = info.rss - getattr(info, "shared", 0)
            shared = max(shared, getattr(info, "shared", 0))
    usage[os.getpid()] = usage.get(os.getpid(), 0) + shared
    return usage


def free_disk(path: Path) -> int:
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the groups that this process is in, and those above them, in either version of Linux's layout."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                relative = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / folder for folder in (relative, *relative.parents))
