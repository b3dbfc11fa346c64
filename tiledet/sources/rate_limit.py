"""Thinning frames to a rate."""

NOMINAL_FPS = 30.0  # for frames that do not say how fast they come


class RateLimit:
    """Admits at most `max_fps` frames a second on average, evenly spread."""

    def __init__(self, max_fps: float | None) -> None:
        self._period_s = 1 / max_fps if max_fps else 0.0
        self._due_s: float | None = None

    def is_due(self, time_s: float) -> bool:
        # Files round their times to milliseconds.
        return self._due_s is None or not self._period_s or time_s >= self._due_s - 0.001

    def admits(self, time_s: float) -> bool:
        if not self.is_due(time_s):
            return False
        due_s = time_s if self._due_s is None else self._due_s
        # A late frame leaves up to a period in hand, so a camera at just the limit loses nothing to jitter.
        self._due_s = max(due_s + self._period_s, time_s)
        return True
