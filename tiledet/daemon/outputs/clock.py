"""Time on a machine whose clock may jump, as a Raspberry Pi's does when it first reaches the network."""

import logging
import time

log = logging.getLogger(__name__)

BELIEVED_JUMP_S = 86400.0  # a night or a day switched off is ordinary, and costs a day of recordings at most
CATCH_UP = 24  # an hour with a wrong clock costs a day of recordings; a month switched off takes 30 hours


class RetentionClock:
    """The time by which recordings expire. It follows a leap ahead only slowly, as that may be a mistake."""

    def __init__(self) -> None:
        self.believed: float | None = None  # Unix time; kept over a restart
        self._read_at = time.monotonic()
        self._doubting = False

    def read(self, oldest_file: float, newest_file: float) -> float:
        now, read_at = time.time(), time.monotonic()
        believed = newest_file if self.believed is None else max(self.believed, oldest_file)
        believed = max(believed, min(now, believed + CATCH_UP * (read_at - self._read_at)))
        doubting = now - believed > BELIEVED_JUMP_S
        if doubting and not self._doubting:
            log.warning(
                "The clock is %.0f days ahead of the recordings. In case it is wrong, "
                "those that it makes too old are deleted gradually, a day's worth an hour.",
                (now - believed) / 86400,
            )
        self.believed = believed if doubting else max(believed, now)
        self._read_at, self._doubting = read_at, doubting
        return min(now, self.believed)
