"""Whether a feed's frames come from a camera, which cannot wait, or from a log, which can."""

import math

from tiledet.pipeline.clock import GAP_S

REPLAY_FRAMES = 16  # wait in line before `put` does: more than come early as a camera empties its buffer
_REPLAY_SPEED = 1.5  # times real time. No camera's clock is that far off


class Replay:
    """Compares the frames' own times with the time that the caller took to bring them."""

    def __init__(self) -> None:
        self._time_s = self._returned_at = math.nan
        self._played_s = self._taken_s = 0.0

    def is_early(self, time_s: float, now_s: float) -> bool:
        if 0 <= time_s - self._time_s <= GAP_S:  # a clock that was set has played nothing
            self._played_s += time_s - self._time_s
            self._taken_s += now_s - self._returned_at
        self._time_s = time_s
        return self._played_s >= _REPLAY_SPEED * self._taken_s

    def note_return(self, now_s: float) -> None:
        """The time spent in `put` is not the caller's."""
        self._returned_at = now_s
