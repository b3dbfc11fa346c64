"""How much of the time between two frames a camera was watching. Objects age by that alone."""

import math

from tiledet.frames import Frame

_LATE_S = 1.0  # by which a live frame may come later than the last one did. The rest of a gap was a stall


class WatchClock:
    def __init__(self, is_live: bool) -> None:
        self._is_live = is_live
        self._clock_s, self._gap_s = math.inf, 0.0

    def interrupt(self) -> None:
        """The stream is blind, so the time until its next frame does not count."""
        self._clock_s = math.inf

    def tick(self, frame: Frame) -> float:
        """Seconds of watching since the last frame. A recording's gaps count, as do a resting camera's."""
        longest_s = self._gap_s + _LATE_S if self._is_live and not frame.resting else math.inf
        self._gap_s, self._clock_s = max(0.0, frame.clock_s - self._clock_s), frame.clock_s
        return min(self._gap_s, longest_s)
