"""What the camera saw earlier, to tell something that has come from something that was always there."""

import bisect
import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Floats
from tiledet.video.moment import Moment

EVERY_S = 1.0  # daylight and shadows change too little in this time to make scenery look new
_MOST_PICTURES = 7  # ever further apart. They take under 4 MB for a 1080p or 4K camera
_REACH_S = 120.0  # older pictures are under another light, and match nothing
_LONG_SIDE_PX = 1000  # pictures shrink to about this, so that a 16 px object in 1080p keeps 8 px,
_MOST_SHRINK = 4  # and in any larger frame 4 px
_PATCH_PX = 16  # a box is compared at about this size, where its shape counts and stirring leaves do not
_NOISE_LEVELS = 3.0  # of grey. Two patches with less contrast than a camera's noise are alike
_MOST_FADING = 3.0  # a cloud takes this much of a place's contrast. Beyond it, a plain wall has a visitor
_SLACK = 0.1  # of a box's size: how far a branch or a post may have swayed
_MOST_SHAKE = 0.15  # of the frame's width. A wider search takes long, and finds matches by chance


@dataclass(frozen=True, eq=False)
class Past:
    pictures: tuple[NDArray[np.uint8], ...] = ()  # small and grey, oldest first
    times_s: tuple[float, ...] = ()


def remember_picture(past: Past, moment: Moment) -> Past:
    """The past with this frame in it, if one is due."""
    pictures, times_s, now_s = list(past.pictures), list(past.times_s), moment.now_s
    if times_s and now_s - times_s[-1] < EVERY_S:
        return past
    pictures.append(_shrink(moment.image, _choose_step(moment)))
    times_s.append(now_s)
    if len(times_s) > _MOST_PICTURES:
        # The one that leaves the smallest gap for its age goes.
        gaps = [(times_s[n + 1] - times_s[n - 1]) / (now_s - times_s[n]) for n in range(1, _MOST_PICTURES)]
        spare = 0 if now_s - times_s[1] > _REACH_S else 1 + int(np.argmin(gaps))
        del pictures[spare], times_s[spare]
    return Past(tuple(pictures), tuple(times_s))


def compare_with_past(past: Past, moment: Moment, xyxy: Floats, until_s: float) -> list[float]:
    """How like a box's pixels are to its place in each picture up to `until_s`, the likest first.

    1 is the same but for brightness and contrast, and 0 is unrelated.
    """
    pictures = past.pictures[: bisect.bisect(past.times_s, until_s)]
    if not pictures:
        return []
    step, (height, width) = _choose_step(moment), pictures[0].shape
    x1, y1 = np.clip(np.floor(xyxy[:2] / step), 0, (width - 1, height - 1)).astype(int).tolist()
    x2, y2 = np.clip(np.ceil(xyxy[2:] / step), (x1 + 1, y1 + 1), (width, height)).astype(int).tolist()
    patch = _shrink(moment.image[y1 * step : y2 * step, x1 * step : x2 * step], step)
    side = math.sqrt(patch.size)
    cell = min(max(round(side / _PATCH_PX), 1), *patch.shape)
    reach = max(_SLACK * side, min(moment.motion.shake_px / step, _MOST_SHAKE * width))
    margin = math.ceil(reach / cell) * cell
    size_wh, centre_xy = (x2 - x1 + 2 * margin, y2 - y1 + 2 * margin), ((x1 + x2 - 1) / 2, (y1 + y2 - 1) / 2)
    windows = (_average(cv2.getRectSubPix(picture, size_wh, centre_xy), cell) for picture in pictures)
    patch = _average(patch, cell)
    return sorted((_correlate(patch, window) for window in windows), reverse=True)


def _correlate(patch: Any, window: Any) -> float:
    """At the patch's best place in the window."""
    _, likeness, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED))
    there = window[y : y + patch.shape[0], x : x + patch.shape[1]]
    low, high = sorted(cv2.meanStdDev(each)[1].item() for each in (patch, there))
    contrast = high * max(low, high / _MOST_FADING)
    return (likeness * low * high + _NOISE_LEVELS**2) / (contrast + _NOISE_LEVELS**2)


def _choose_step(moment: Moment) -> int:
    return min(math.ceil(max(moment.frame_wh) / _LONG_SIDE_PX), _MOST_SHRINK, *moment.frame_wh)


def _shrink(image: Any, step: int) -> NDArray[np.uint8]:
    return _average(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), step)


def _average(grey: Any, step: int) -> Any:
    """The means of squares of `step` pixels."""
    rows, columns = grey.shape[0] // step, grey.shape[1] // step
    return cv2.resize(grey[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA)
