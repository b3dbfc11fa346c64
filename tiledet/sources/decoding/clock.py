"""A file's stamps into seconds from its first frame. Gaps are kept, and one odd stamp moves no other."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")

_MOST_ODD = 2  # stamps in a row; more of them are the file's clock
_WITNESSES = 2 * _MOST_ODD  # later stamps by which one is judged. Each holds a frame back
_SAME_S = 1e-6  # times closer than this differ by rounding alone
_PAUSE_STEPS = 10  # a step so many times longer than most is a pause, and says nothing of the rate


class Stamped(NamedTuple):
    number: int  # of the frame in its file
    stamp_s: float | None


def tell_times(
    frames: Iterable[tuple[Stamped, _Item]], period_s: float
) -> Iterator[tuple[int, float, _Item]]:
    """Each frame with its number and time, which only rises. After a join it carries on a period later."""
    clock, rest = _Clock(period_s), iter(frames)
    window = deque(itertools.islice(rest, _WITNESSES))
    while window:
        frame, item = window.popleft()
        window.extend(itertools.islice(rest, 1))
        yield frame.number, clock.tick(frame, [later for later, _ in window]), item


class _Clock:
    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._number, self._time_s = -1, -period_s  # of the last frame
        self._stamp_s = 0.0  # the last one that was not odd
        self._offset_s: float | None = None  # from times to stamps

    def tick(self, frame: Stamped, later: Sequence[Stamped]) -> float:
        self._time_s, self._number = self._place(frame, later), frame.number
        return self._time_s

    def _place(self, frame: Stamped, later: Sequence[Stamped]) -> float:
        steps = frame.number - self._number
        earliest_s, due_s = self._time_s + _SAME_S, self._time_s + steps * self._period_s
        if self._offset_s is None:
            if frame.stamp_s is None:
                return due_s
            self._offset_s = frame.stamp_s - due_s
        # The later frames that lie after the last one: by how many frames they follow this, and their times.
        ahead = [
            (number - frame.number, stamp_s - self._offset_s)
            for number, stamp_s in later
            if stamp_s is not None and stamp_s - self._offset_s > earliest_s
        ]
        if frame.stamp_s is not None:
            own_s = frame.stamp_s - self._offset_s
            if own_s > earliest_s and not self._is_outvoted(own_s, due_s, ahead):
                self._stamp_s = frame.stamp_s
                return own_s
            if frame.stamp_s < self._stamp_s and all(by > _MOST_ODD for by, _ in ahead):  # a join
                self._stamp_s, self._offset_s = frame.stamp_s, frame.stamp_s - due_s
                return due_s
        # Without a stamp to go by, it comes when it is due, or sooner to leave room for the later frames.
        by, next_s = min(ahead, key=lambda each: each[1], default=(0, math.inf))
        return min(due_s, self._time_s + (next_s - self._time_s) * steps / (steps + by))

    def _is_outvoted(self, own_s: float, due_s: float, ahead: Sequence[tuple[int, float]]) -> bool:
        """Whether a stamp jumps past later ones, most of which carry on from the frame before it."""
        if own_s < due_s + self._period_s / 2 or all(time_s > own_s for _, time_s in ahead):
            return False
        implied_s = statistics.median(time_s - by * self._period_s for by, time_s in ahead)
        return abs(implied_s - due_s) < abs(implied_s - own_s)


def measure_rate(stamps_s: Iterable[float]) -> float | None:
    """Frames a second while the camera was recording."""
    steps_s = sorted(later - earlier for earlier, later in itertools.pairwise(sorted(set(stamps_s))))
    if len(steps_s) < 2:
        return None
    usual_s = steps_s[3 * (len(steps_s) - 1) // 4]  # not the median, as frames may come in bursts
    return 1 / statistics.fmean(step_s for step_s in steps_s if step_s <= _PAUSE_STEPS * usual_s)
