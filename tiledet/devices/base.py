"""What the pool asks of a device. A device runs tensors and knows nothing of boxes."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from tiledet.errors import DeviceError


class DeviceLostError(DeviceError):
    """The device failed while it held a sheet, which must be run again."""


class Device(Protocol):
    """Something that runs one model. The pool gives each of its lanes a thread."""

    name: str
    lanes: int  # how many sheets it can hold at once
    restarts: int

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
