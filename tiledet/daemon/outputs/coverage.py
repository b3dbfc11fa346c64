"""When each camera was watching, so that an outage never passes for a time in which nothing came."""

from bisect import bisect_right
from collections.abc import Sequence

MAX_SPANS = 500  # of a camera, in 20 kB: a month of one that drops out every other hour
LONGEST_STEP_S = 120.0  # between frames. Beyond it, the clock was set or the machine was asleep

Spans = dict[str, list[tuple[float, float]]]  # by camera, the Unix times from and to, oldest first


class Coverage:
    """A camera's spans are changed by its own thread alone, in single steps, so any thread may read them."""

    def __init__(self) -> None:
        self.spans: Spans = {}
        self._watching: set[str] = set()

    def note_frame(self, camera: str, timestamp: float) -> None:
        spans = self.spans.setdefault(camera, [])
        while spans and spans[-1][0] > timestamp + LONGEST_STEP_S:  # the clock has been set back
            spans.pop()
        end = spans[-1][1] if spans else 0.0
        if spans and timestamp - end <= (LONGEST_STEP_S if camera in self._watching else 0):
            spans[-1] = spans[-1][0], max(end, timestamp)
        else:
            spans[:] = [*spans, (timestamp, timestamp)][-MAX_SPANS:]
        self._watching.add(camera)

    def interrupt(self, camera: str) -> None:
        """It has gone blind or frozen, or been switched off."""
        self._watching.discard(camera)

    def measure(self, camera: str, edges: Sequence[float]) -> list[int | None]:
        """The seconds watched in each interval, or None for one from before its record begins."""
        spans = list(self.spans.get(camera, ()))
        watched_s = [0.0] * (len(edges) - 1)
        for start, end in spans:
            for index in range(max(0, bisect_right(edges, start) - 1), len(watched_s)):
                if edges[index] >= end:
                    break
                watched_s[index] += min(end, edges[index + 1]) - max(start, edges[index])
        is_known = (bool(spans) and edge > spans[0][0] for edge in edges[1:])
        return [round(seconds) if known else None for seconds, known in zip(watched_s, is_known, strict=True)]
