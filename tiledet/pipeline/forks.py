"""A forked process inherits a detector but none of its threads, so any wait there would last for ever."""

import os

from tiledet.errors import DeviceError

REMEDY = "Make a Detector in each process, as in a Pool's `initializer`, or share one between threads."


class Home:
    """The process in which something was made."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_here(self) -> bool:
        return os.getpid() == self._pid

    def check(self) -> None:
        if not self.is_here:
            raise DeviceError(
                f"This detector was made before the process forked, and cannot run here. {REMEDY}"
            )
