"""Telling a camera that repeats one picture from a scene in which nothing moves."""

import zlib
from typing import Any

import cv2
import numpy as np

from tiledet.frames import Picture

LEAST_FROZEN_S = 30.0  # a working camera may repeat itself from one key frame to the next, never past it

_SAMPLE_WH = (320, 180)  # each from four pixels at most, since averaging more would hide the noise
_MOVED_LEVELS, _MOVED_SAMPLES = 64, 5  # more than an encoder's flicker at sharp edges
_MOST_CHECKSUMS = 2048  # a minute at 30 frames a second
_RECUR_S = 10.0  # an encoder fed one picture cycles through a few versions of it, each within this time


class FreezeWatch:
    """A sensor's noise never gives the very same pixels twice, so pixels that come back are a freeze."""

    def __init__(self) -> None:
        self._first_seen_s: dict[int, float] = {}
        self._first_sample: Any = None
        self._last_checksum = 0
        self._age_s = self._aged_at_s = self._stood_at_s = 0.0

    def measure_freeze(self, picture: Picture, clock_s: float) -> float:
        """For how many seconds the camera has sent this picture and nothing else, or 0 if it has not."""
        sample = picture.shrink_grey(_SAMPLE_WH)
        first = self._first_sample  # and not the last, from which slow motion differs too little
        if first is None or np.count_nonzero(cv2.absdiff(first, sample) > _MOVED_LEVELS) > _MOVED_SAMPLES:
            self._first_sample, self._first_seen_s, self._age_s = sample, {}, 0.0
        checksum = zlib.crc32(sample.data)
        if checksum == self._last_checksum:
            self._stood_at_s = clock_s
        self._last_checksum, age_s = checksum, clock_s - self._first_seen_s.setdefault(checksum, clock_s)
        if len(self._first_seen_s) > _MOST_CHECKSUMS:
            del self._first_seen_s[next(iter(self._first_seen_s))]
        if age_s >= self._age_s or clock_s - self._aged_at_s > _RECUR_S:
            self._age_s, self._aged_at_s = age_s, clock_s
        has_stood = clock_s - self._stood_at_s <= _RECUR_S  # a quiet recording that goes round never does
        return self._age_s if has_stood and self._age_s >= LEAST_FROZEN_S else 0.0
