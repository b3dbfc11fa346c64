"""How well a camera keeps up: its counters, its rate, and the frames that it misses."""

import time
from collections import Counter

from tiledet.stream import Stream

COUNTERS = ("frames", "dropped_frames", "inferences", "reconnections")
RATE_GAIN = 0.1  # of each frame in the mean rate, which so settles within a few seconds
WINDOW_S = 10.0  # over which dropped frames are judged: a start or a full scan drops a few
MAX_DROPPED = 0.5  # beyond this share, a quick visitor can pass unseen
FEWEST_FRAMES = 10  # in a window, for the share to mean anything
OVERLOAD = (
    "Most of its frames are dropped, as they are damaged or the machine cannot keep up. "
    "Lower the camera's resolution or rate, or max_fps."
)


class Pace:
    def __init__(self, max_fps: float) -> None:
        self.fps = 0.0
        self.overload: str | None = None
        self._max_fps = max_fps
        # The counts of ended streams, and the present stream: swapped as one, so that sums never fall.
        self._streams: tuple[Counter[str], Stream | None] = (Counter(), None)
        self._window: tuple[float, dict[str, int]] | None = None  # its start, and the counters then

    @property
    def stream(self) -> Stream | None:
        return self._streams[1]

    @property
    def counters(self) -> dict[str, int]:
        earlier, stream = self._streams
        totals = {name: earlier[name] for name in COUNTERS}
        if stream:
            status = stream.status
            totals = {name: total + getattr(status, name) for name, total in totals.items()}
            totals["dropped_frames"] += status.dropped_results
        return totals

    def set_stream(self, stream: Stream | None) -> None:
        self._streams = (Counter(self.counters), stream)

    def reset(self) -> None:
        self.fps, self.overload, self._window = 0.0, None, None

    def count_frame(self, elapsed_s: float) -> None:
        period_s = 1 / (self.fps or self._max_fps)
        self.fps = 1 / (period_s + RATE_GAIN * (elapsed_s - period_s)) if self.fps else self._max_fps
        now = time.monotonic()
        if self._window and now - self._window[0] < WINDOW_S:
            return
        counters = self.counters
        if self._window:
            searched, dropped = (counters[key] - self._window[1][key] for key in ("frames", "dropped_frames"))
            if searched + dropped < FEWEST_FRAMES:
                return
            self.overload = OVERLOAD if dropped > MAX_DROPPED * (searched + dropped) else None
        self._window = (now, counters)
