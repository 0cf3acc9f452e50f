"""The cores and memory of this machine, or of the container or batch job where that has limits."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """Rounded up, where a quota is a fraction of a core."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas()])


def memory() -> int:
    """In bytes."""
    import psutil

    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


@functools.cache  # every request asks
def _quotas() -> list[int]:
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota / period) for quota, period in quotas if quota > 0]


def _limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in these files of our control group, and of each above it. "max" means no limit, and is left out.

    Under cgroup v1 each `controller` has a tree of its own. The one tree of v2 has the name "".
    """
    mounts, own = {controller}, PurePosixPath()
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                mounts, own = {controller, controllers}, PurePosixPath(group.lstrip("/"))
    found = []
    for folder in (_CGROUPS / mount / group for mount in mounts for group in (own, *own.parents)):
        with suppress(OSError, ValueError):
            found.append([int(word) for file in files for word in (folder / file).read_text().split()])
    return found
