"""The CPU as a device, and how many of its cores this process may use."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tiledet.devices.interpreter import Interpreter
from tiledet.model.loading import Model
from tiledet.model.trial import Run, try_model

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")

_SMOOTHING = 0.1  # a sheet's time is averaged over about ten, so that one stall changes no budget


class Cpu:
    """One single-threaded engine a core, which is faster than one engine on all cores."""

    restarts = 0
    problem = None
    sheet_s = 0.0

    def __init__(self, name: str, engines: Sequence[Run]) -> None:
        self.name, self.lanes, self._engines = name, len(engines), engines

    def wait_ready(self, timeout_s: float) -> bool:
        return True

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        started = time.perf_counter()
        outputs = self._engines[lane](tensor)
        took_s = (time.perf_counter() - started) / self.lanes
        self.sheet_s += (took_s - self.sheet_s) * (_SMOOTHING if self.sheet_s else 1)
        return outputs

    def close(self) -> None:
        pass


def open_litert(model: Model, lanes: int) -> Cpu:
    engines = [Interpreter(model.path, content=model.content).run for _ in range(lanes)]
    try_model(model, engines[0])
    return Cpu("cpu", engines)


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
