"""The time that tracking goes by. It runs steadily forward, whatever a source's stamps do."""

import math
from itertools import pairwise
from typing import NamedTuple

GAP_S = 10.0  # after an outage or a clock that was set, nothing is guessed: the whole picture is scanned
_KEPT_STAMPS = 64  # enough to span a stall of two seconds, and the bunch that follows it
_BUNCHED_S = (
    0.012  # frames that come closer, from a slower camera, were stamped on arrival and not on capture
)


class Clock(NamedTuple):
    now_s: float = 0.0
    stamps_s: tuple[float, ...] = (math.nan,)  # the source's latest
    interval_s: float = 1 / 30  # their mean. The first is a guess


def tick(clock: Clock, stamp_s: float, is_resting: bool) -> Clock:
    """The clock at the next frame. A resting camera's key frames are far apart, and that is no outage."""
    now_s, stamps_s, interval_s = clock
    elapsed_s = stamp_s - stamps_s[-1]
    if is_resting and elapsed_s > 0:
        return Clock(now_s + elapsed_s, (stamp_s,), interval_s)
    if not 0 <= elapsed_s <= GAP_S:
        return Clock(now_s + min(interval_s, 1.0), (stamp_s,), interval_s)
    stamps_s = (*stamps_s[1 - _KEPT_STAMPS :], stamp_s)
    interval_s = (stamp_s - stamps_s[0]) / (len(stamps_s) - 1) or interval_s
    is_bunched = min(b - a for a, b in pairwise(stamps_s)) < min(_BUNCHED_S, interval_s / 2)
    return Clock(now_s + (interval_s if is_bunched else elapsed_s), stamps_s, interval_s)
