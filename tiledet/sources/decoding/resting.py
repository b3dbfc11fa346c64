"""When a camera may rest on its key frames, and what wakes it. Pure: packets and the stream's verdicts in.

The stream judges the pictures, since it knows the masks, the tracks and which motion is harmless. The sizes
of the packets between them are judged here.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tiledet.sources.packets import Packet

QUIET_S = 3.0  # before resting: someone who pauses for a step is still there
LONGEST_INTERVAL_S = {
    "auto": 3.0,  # between key frames: an arrival is late by this at worst. Cameras default to 1 or 2 s
    "keyframes": 25.0,  # just within the time after which a camera without pictures is given up
}
LEAST_COST = 0.05  # of a core: under this, "auto" saves too little to be worth any delay
BRIEFEST_VISIT_S = 1.1  # with key frames no further apart, one of them shows anybody who stays for a second
MOST_HELD_BYTES = 16_000_000  # 8 s of a 4K camera's usual 16 Mbit/s

_GRACE_KEY_FRAMES = 4  # of a start at rest. It takes two looks to learn that a clock is harmless
_START_INTERVALS = 3  # quiet ones, before it heeds the sizes of packets: a false alarm would wake them all
_MOST_HARMLESS = 0.1  # of the picture. With more, a visitor could cross unseen among the leaves
_INTERVALS_KEPT = 12  # quiet ones, from which the usual sizes of packets are learnt
_MOST_LAGS = 4  # of those intervals, after which it cannot keep up. A busy moment makes one or two
_LAG_REMEMBERED_S = 600.0  # then it tries again, at the price of some dropped frames
_USUAL_SHARE = 0.75  # of those intervals set the usual excess, so that a burst or two blunts nothing
_EXCESS_FACTOR = 2.0  # times the usual excess. Noise seldom reaches it, whatever the rate control
_LEAST_SLACK, _LEAST_SLACK_BYTES = 0.1, 64  # besides: of the usual size, and for packets of a few bytes


@dataclass
class _Interval:
    """From one key frame up to the next."""

    start_s: float
    sizes: list[int] = field(default_factory=list)  # of the packets after the key frame
    costs_s: list[float] = field(default_factory=list)  # of each packet that was decoded
    has_lagged: bool = False  # packets were dropped, since decoding fell behind


class RestRule:
    """It rests only at a key frame, so a false alarm costs one interval, and teaches it what is usual."""

    def __init__(self, mode: str, has_room: Callable[["RestRule"], bool] = lambda _: True) -> None:
        """`has_room` says whether the processor could keep this camera awake beside the others that are."""
        self.is_resting, self._has_room = False, has_room
        self.cost = 0.0  # of decoding every frame, in cores
        self.interval_s = math.inf  # between the last two key frames
        self._is_auto, self._longest_s = mode == "auto", LONGEST_INTERVAL_S[mode]
        self._now_s, self._quiet_since_s = 0.0, math.inf
        self._current: _Interval | None = None
        self._ended: _Interval | None = None  # its closing key frame is being decoded
        self._unjudged: _Interval | None = None  # the stream may not have seen all of its frames yet
        self._quiet_sizes: deque[list[int]] = deque(maxlen=_INTERVALS_KEPT)
        self._size_limits = [0.0]
        self._lags: deque[bool] = deque(maxlen=_INTERVALS_KEPT)
        self._lagged_s = -math.inf
        self._is_starting = self._has_woken = False  # at rest, before it has learnt what is usual
        self._grace = 0

    def start_at_rest(self) -> None:
        """For a camera that starts with many others. Awake, they would only drop one another's frames."""
        if not self._has_woken:
            self.is_resting = self._is_starting = True
            self._grace = _GRACE_KEY_FRAMES

    def add_cost(self, seconds: float) -> None:
        if self._current:
            self._current.costs_s.append(seconds)

    def add_lag(self) -> None:
        if self._current:
            self._current.has_lagged = True

    @property
    def is_watchful(self) -> bool:
        """Whether a small visitor who passes quickly would wake it.

        Only key frames are sure to. Such a visitor adds as little as 80 bytes to a packet, which noise
        swamps, and which a constant bit rate takes from the rest of the picture.
        """
        return self.interval_s <= BRIEFEST_VISIT_S

    @property
    def may_miss_visits(self) -> bool:
        """For longer than its start."""
        return not (self.is_watchful or self._is_starting)

    def see_packet(self, packet: Packet, is_quiet: bool) -> None:
        self._now_s = packet.clock_s
        self._quiet_since_s = min(self._quiet_since_s, self._now_s) if is_quiet else math.inf
        if packet.is_key:
            self.interval_s = self._now_s - self._current.start_s if self._current else math.inf
            self._ended, self._current = self._current, _Interval(self._now_s)
            if self._ended:
                self._weigh(self._ended)
        elif self._current:
            self._current.sizes.append(len(packet.payload))
        if self.is_resting and not ((is_quiet or self._grace) and self._is_uneventful()):
            self.wake()

    def see_key_frame(self, is_news: bool, harmless_share: float) -> None:
        """Give the stream's verdict on each key packet's frame."""
        ended, self._ended = self._ended, None
        if ended:
            judged, self._unjudged = self._unjudged, ended
            was_quiet = judged is not None and self._quiet_since_s <= judged.start_s
            if judged and was_quiet and judged.sizes:
                self._quiet_sizes.append(judged.sizes)
                self._size_limits = _choose_size_limits(self._quiet_sizes)
            self._is_starting &= len(self._quiet_sizes) < _START_INTERVALS
            if self._is_starting and (self._grace or not is_news):
                self._grace = max(self._grace - 1, 0)
            elif was_quiet and not is_news and self._may_rest(ended, harmless_share):
                self.is_resting, self._grace = True, 0
            else:
                self.wake()

    def wake(self) -> None:
        self._has_woken |= self.is_resting
        self.is_resting, self._is_starting, self._grace = False, False, 0

    def _is_uneventful(self) -> bool:
        assert self._current
        sizes = self._current.sizes
        if not sizes:
            return True
        limit = self._size_limits[min(len(sizes), len(self._size_limits)) - 1]
        is_overdue = self._now_s - self._current.start_s > self._longest_s or sum(sizes) > MOST_HELD_BYTES
        return (sizes[-1] <= limit or self._is_starting) and not is_overdue

    def _weigh(self, ended: _Interval) -> None:
        """The cost is kept while it rests. Lags count only while all is quiet, and no search causes them."""
        count = len(ended.sizes) + 1
        if 2 * len(ended.costs_s) > count and self.interval_s > 0:
            self.cost = sum(ended.costs_s) / len(ended.costs_s) * count / self.interval_s
        self._lags.append(ended.has_lagged and self._quiet_since_s <= ended.start_s)
        if sum(self._lags) >= _MOST_LAGS:
            self._lagged_s = self._now_s

    def _may_rest(self, ended: _Interval, harmless_share: float) -> bool:
        if self._now_s - self._quiet_since_s < QUIET_S:
            return False
        if not ended.sizes or self.interval_s > self._longest_s:
            return False
        if not self._is_auto:
            return True
        must_rest = self._now_s < self._lagged_s + _LAG_REMEMBERED_S or not self._has_room(self)
        is_worth_it = self.cost >= LEAST_COST and harmless_share <= _MOST_HARMLESS
        return is_worth_it and (self.is_watchful or must_rest)


def _choose_size_limits(intervals: Sequence[list[int]]) -> list[float]:
    """The size over which a packet is news, for each place after the key frame: encoders have a rhythm."""
    count = max(map(len, intervals))
    sizes = np.array([each + each[-1:] * (count - len(each)) for each in intervals])
    usual = np.median(sizes, axis=0)
    excess = np.quantile((sizes - usual).max(axis=1), _USUAL_SHARE)
    return list(usual * (1 + _LEAST_SLACK) + _EXCESS_FACTOR * excess + _LEAST_SLACK_BYTES)
