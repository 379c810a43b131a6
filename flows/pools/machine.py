"""What this machine, or this container, really has to give."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

import psutil

from shardwise.config.sections.resources import ResourcesConfig
from shardwise.flows.pools.interface import Capacity

DEFAULT_SHARE = 0.9
# What the run's own process, its Prefect server and Dask's scheduler keep of a machine that is also the cluster.
_BESIDE_LOCAL_CLUSTER_BYTES = 550_000_000
_CGROUPS = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups("cpu"):
        allowed = min(allowed, cores_in_group(folder) or allowed)
    return allowed


def cores_in_group(folder: Path) -> int | None:
    """Return a control group's CPU quota, if it has one."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
            return ceil(quota / period) if quota > 0 else None
    return None


def memory_budget(resources: ResourcesConfig) -> int:
    if resources.memory:
        return int(resources.memory)
    free = min([psutil.virtual_memory().available, *map(free_in_group, _control_groups("memory"))])
    return int(DEFAULT_SHARE * (free + psutil.Process().memory_info().rss))


def local_capacity(resources: ResourcesConfig) -> Capacity:
    """Return what this machine has to give: as a whole, or to each worker of a cluster that runs on it."""
    memory_bytes, workers = memory_budget(resources), resources.workers or cores()
    if resources.dask != "local":
        return Capacity(memory_bytes, workers)
    return Capacity(max(1, memory_bytes - _BESIDE_LOCAL_CLUSTER_BYTES) // workers, max(1, cores() // workers), workers)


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
