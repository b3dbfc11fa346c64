"""What a fixed camera shows when nothing passes, finely enough to keep a 3 px object.

Every pass over the picture costs, so all is in 8 bits, and what changes slowly is not redone for each frame.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from tiledet.boxes import Floats, Ints
from tiledet.frames import Image
from tiledet.video.movers.steadying import relight, take_cells, take_medians

_LEAST_CHANGE = 6  # grey levels. A key frame alters plain ground by less
_FLICKER_TIMES = 4.0  # the mean change from frame to frame. For noise, that is 4.5 standard deviations
_EDGE_SHARE = 0.3  # of the contrast round a pixel: the ground is put in line only to half a pixel
_FLICKER_S = 8.0  # it is averaged over this long, which bridges the lull between two gusts
_FIRST_FRAMES = 6  # after a start, each of which renews the limits
_SLOW_EVERY = 4  # frames, for the limits and the changed pixels
_GONE_SHARE = 0.5  # of the ground's contrast with its surroundings. With less left, something has gone
_MOST_PIXELS = 20_000  # changed ones that are looked at. More are thinned out evenly
_CUT_SHARE = 0.4  # of the pixels. With more changed, it is another view
_SQUARE = np.ones((3, 3), np.uint8)


class Change(NamedTuple):
    """A frame against the ground. Pixels are known by their flat indexes."""

    grey: Image
    expected: Image  # the ground under this frame's light
    limits: Image
    covered: Ints  # the changed pixels on which something has come
    uncovered: Ints  # and those from which something has gone
    is_cut: bool


@dataclass(frozen=True, eq=False)
class Ground:
    grey: Image  # a running median
    flicker: Floats  # each pixel's mean change from frame to frame: noise, leaves and water
    limits: Image  # the most that each pixel may differ by itself
    last: tuple[Image, Image]  # the last frame, and what was expected of it
    frames: int = 0

    @staticmethod
    def start(grey: Image) -> "Ground":
        flicker = np.zeros(grey.shape, np.float32)
        return Ground(grey, flicker, _choose_limits(grey, flicker), (grey, grey))


def shift_ground(ground: Ground, grey: Image, shift_xy: Ints) -> Ground:
    """The ground moved to where this frame shows it. Whole pixels blur nothing."""
    matrix, size_wh = np.c_[np.eye(2), shift_xy], grey.shape[::-1]

    def move(pixels: Any, onto: Any = grey) -> Any:
        return cv2.warpAffine(pixels, matrix, size_wh, onto.copy(), cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)

    flicker, limits = (move(each, each) for each in (ground.flicker, ground.limits))
    last = (move(ground.last[0]), move(ground.last[1]))
    return replace(ground, grey=move(ground.grey), flicker=flicker, limits=limits, last=last)


def compare(ground: Ground, grey: Image) -> Change:
    cells = take_cells(grey)
    expected = relight(ground.grey, cells)
    at = np.flatnonzero(cv2.absdiff(grey, expected) > ground.limits)
    is_cut = len(at) > _CUT_SHARE * grey.size and ground.frames > 0  # at first, it may all be noise
    at = at[:: 1 + len(at) // _MOST_PIXELS]
    # What has come stands out from its surroundings. Where something has gone, it is the ground that does.
    around = take_medians(cells, at, grey.shape)
    is_covered = np.abs(grey.take(at) - around) > _GONE_SHARE * np.abs(expected.take(at) - around)
    return Change(grey, expected, ground.limits, at[is_covered], at[~is_covered], is_cut)


def learn(ground: Ground, change: Change, held: Ints, elapsed_s: float) -> Ground:
    """The ground a grey level nearer to the frame, but for the `held` boxes, in which a body may pause."""
    now, expected, frames = change.grey, change.expected, ground.frames + 1
    grey: Any = expected + (now > expected).view(np.uint8)
    grey -= (now < expected).view(np.uint8)
    is_due = frames % _SLOW_EVERY == 0
    if not is_due:  # or a slow body would sink in as it came
        grey.put(change.covered, expected.take(change.covered))
    # An animal that was there from the start leaves no hole.
    is_calm = (
        np.abs(now.take(change.uncovered) - ground.last[0].take(change.uncovered).astype(int)) < _LEAST_CHANGE
    )
    grey.put(change.uncovered[is_calm], now.take(change.uncovered[is_calm]))
    boxes = [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in held.clip(0).tolist()]
    for box in boxes:
        grey[box] = expected[box]

    flicker, limits = ground.flicker, ground.limits
    if is_due or frames <= _FIRST_FRAMES:
        renewals = min(frames, _FIRST_FRAMES + frames // _SLOW_EVERY)
        gain = max(1 / renewals, 1 - math.exp(-_SLOW_EVERY * elapsed_s / _FLICKER_S))
        flicker = cv2.accumulateWeighted(_measure_flicker(ground, change), flicker.copy(), gain)  # type: ignore[assignment]
        for box in boxes:
            flicker[box] = ground.flicker[box]
        limits = _choose_limits(grey, flicker)
    return Ground(grey, flicker, limits, (now, expected), frames)


def _measure_flicker(ground: Ground, change: Change) -> Any:
    """A body that passes counts only up to the limit, or it would blind the place for the next."""
    before, now = (
        cv2.addWeighted(a, 1, b, -1, 128) for a, b in (ground.last, (change.grey, change.expected))
    )
    return cv2.min(cv2.absdiff(now, before), change.limits)


def _choose_limits(grey: Image, flicker: Floats) -> Any:
    edges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _SQUARE)
    restless = cv2.blur(cv2.convertScaleAbs(flicker, alpha=_FLICKER_TIMES), (3, 3))
    return cv2.max(restless, cv2.convertScaleAbs(edges, alpha=_EDGE_SHARE, beta=_LEAST_CHANGE))
