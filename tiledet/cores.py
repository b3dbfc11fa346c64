"""How many of the processor's cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or its container's or service's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _read_quotas())])


def _read_quotas() -> list[float]:
    """In cores, of this process's control group and of each above it, in either version of cgroups."""
    quotas = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for folder in (CGROUPS / controllers / level for level in (group, *group.parents)):
            with suppress(OSError, ValueError):  # no quota is no file, "max" or -1
                quota_us, period_us = map(int, " ".join((folder / f).read_text() for f in files).split())
                quotas.append(quota_us / period_us)
    return [quota for quota in quotas if quota > 0]
