"""The cores and memory of this machine, or of the container where it has limits."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from cumulant.solving.budget import usable_cores

_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """Rounded up, where a container has a fraction of a core."""
    shares = [quota / period for quota, period in _limits("cpu.max")]
    for (quota,), (period,) in zip(_limits("cpu/cpu.cfs_quota_us"), _limits("cpu/cpu.cfs_period_us"), strict=False):
        shares.append(quota / period)
    return min([usable_cores(), *(math.ceil(share) for share in shares if share > 0)])


def memory() -> int:
    """In bytes."""
    limits = _limits("memory.max") + _limits("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(name: str) -> list[list[int]]:
    """The numbers in this file of our control group and of each above it. "max" means no limit, and is left out."""
    groups = [Path("/")]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
        groups = [own, *own.parents] if own.is_absolute() else groups
    found = []
    for group in groups:
        with suppress(OSError, ValueError):
            found.append([int(word) for word in (_CGROUPS / group.relative_to("/") / name).read_text().split()])
    return found
