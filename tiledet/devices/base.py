"""What the pool asks of a device, and the CPU as one. A device runs tensors and knows nothing of boxes."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from tiledet.devices.interpreter import Network
from tiledet.errors import DeviceError


class DeviceLostError(DeviceError):
    """The device failed while it held a sheet, which must be run again."""


class Device(Protocol):
    """Something that runs one model. The pool gives each of its lanes a thread."""

    @property
    def name(self) -> str: ...

    @property
    def lanes(self) -> int:
        """How many sheets it can hold at once."""

    @property
    def restarts(self) -> int: ...

    @property
    def problem(self) -> str | None:
        """Why it cannot run now, or None if it can."""

    @property
    def sheet_s(self) -> float:
        """The measured time from one sheet to the next when it is kept busy; 0 while unknown."""

    def wait_ready(self, timeout_s: float) -> bool: ...

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """The outputs, valid until this lane runs again. Raises `DeviceLostError`."""

    def close(self) -> None:
        """Free the device, and make any `run` in progress end soon."""


class Cpu:
    """One single-threaded interpreter a core, which is faster than one interpreter on all cores."""

    name = "cpu"
    restarts = 0
    problem = None
    sheet_s = 0.0

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self.lanes = threads or usable_cores()
        self._networks = [Network(path) for _ in range(self.lanes)]

    def wait_ready(self, timeout_s: float) -> bool:
        return True

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        started = time.perf_counter()
        outputs = self._networks[lane].run(tensor)
        took_s = (time.perf_counter() - started) / self.lanes
        self.sheet_s = 0.9 * (self.sheet_s or took_s) + 0.1 * took_s
        return outputs

    def close(self) -> None:
        pass


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
