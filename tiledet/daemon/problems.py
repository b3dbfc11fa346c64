"""Refusals, and problems that are logged when they begin, change or end, and not each time they are met."""

import logging
import time

from tiledet.errors import TiledetError

log = logging.getLogger(__name__)

LOSS_SHOWN_S = 30.0  # long enough for a monitor that asks every 15 s to see it


class RefusalError(TiledetError):
    def __init__(self, status: int, reason: str) -> None:
        """Of a request that the daemon will not or cannot carry out. `status` is HTTP's."""
        super().__init__(reason)
        self.status = status


class Trouble:
    """A problem that lasts until its owner says that it is over."""

    def __init__(self, recovered: str, problem: str | None = None) -> None:
        self.problem = problem
        self._recovered = recovered

    def set(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        elif self.problem and not problem:
            log.info("%s", self._recovered)
        self.problem = problem


class Loss:
    """A problem that has no end to wait for. It stays in the health for a while."""

    def __init__(self) -> None:
        self._latest = ("", 0.0)

    @property
    def problem(self) -> str | None:
        problem, until = self._latest
        return problem if time.monotonic() < until else None

    def tell(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s", problem)
        self._latest = (problem, time.monotonic() + LOSS_SHOWN_S)
