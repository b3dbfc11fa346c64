"""How the camera has shaken, and how the light has changed. A few pixels mostly say: not at all."""

import math
from typing import Any

import cv2
import numpy as np

from tiledet.boxes import Floats, Ints
from tiledet.frames import Image

_CELL_PX = 12  # the light is sampled once in each such square
_LIGHT_CELLS = 5  # each way, of which the median counts: a body up to 40 px across leaves that as it is
_SAME_LIGHT = 2  # grey levels, which the ground follows by itself
_MOST_GAIN = 2.0  # from frame to frame, as a thermal camera stretches its range over a warm animal
_ZERO = 128  # of a difference in 8 bits
_CORNERS, _LEAST_CORNERS = 32, 6  # by which a shake is measured. Fewer may all be a visitor's
_FLOW_PX = 400  # at most, for the copy on which that is done
_SHAKEN_SHARE = 0.3  # of the contrast at a corner. Half a pixel changes it by more
_AROUND = np.mgrid[-3:4, -3:4].reshape(2, -1)


def take_cells(grey: Image) -> Any:
    return cv2.resize(grey, [math.ceil(side / _CELL_PX) for side in grey.shape[::-1]])


def take_medians(cells: Image, at: Ints, shape: tuple[int, ...]) -> Ints:
    """The usual grey about each of these pixels of the picture."""
    rows, columns = np.divmod(at, shape[1])
    return cv2.medianBlur(cells, _LIGHT_CELLS)[rows // _CELL_PX, columns // _CELL_PX].astype(np.int16)


def relight(before: Image, cells: Image) -> Any:
    """A picture under the light of a later one: its exposure, thermal level, clouds and glow of lamps."""
    old_cells = take_cells(before)

    def measure_light(gain: float, offset: float) -> Any:
        return cv2.medianBlur(cv2.addWeighted(cells, 1, old_cells, -gain, _ZERO - offset), _LIGHT_CELLS)

    darkest, brightest = cv2.minMaxLoc(measure_light(1, 0))[:2]
    if max(_ZERO - darkest, brightest - _ZERO) <= _SAME_LIGHT:
        return before
    # From the dark and the light quarter, but for their extremes, which a visitor changes.
    (old_low, old_high), (low, high) = (_measure_range(each) for each in (old_cells, cells))
    gain = min(max((high - low + 1) / (old_high - old_low + 1), 1 / _MOST_GAIN), _MOST_GAIN)
    offset = low - gain * old_low
    light = cv2.resize(measure_light(gain, offset), before.shape[::-1])
    return cv2.addWeighted(before, gain, light, 1, offset - _ZERO)


def find_corners(grey: Image) -> Floats:
    """x and y, spread over the picture."""
    small = _shrink(grey)
    corners: Any = cv2.goodFeaturesToTrack(small, _CORNERS, 0.01, math.sqrt(small.size / _CORNERS) / 2)
    return np.zeros((0, 2)) if corners is None else (corners[:, 0] + 0.5) * grey.shape[1] / small.shape[1]


def measure_shift(before: Image, after: Image, corners: Floats) -> Ints:
    """In whole pixels, what most of the corners agree on."""
    if len(corners) < _LEAST_CORNERS or not _is_shaken(before, after, corners):
        return np.zeros(2, int)
    small_before, small = _shrink(before), _shrink(after)
    scale = after.shape[1] / small.shape[1]
    (mean, spread), (new_mean, new_spread) = (
        np.ravel(cv2.meanStdDev(each)) for each in (small_before, small)
    )
    gain = (new_spread + 1) / (spread + 1)
    lit, points = cv2.addWeighted(small_before, gain, small, 0, new_mean - gain * mean), corners / scale - 0.5
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        lit, small, points.astype(np.float32), None, winSize=(11, 11), maxLevel=3, criteria=stop
    )
    flow_xy = (moved - points)[found.ravel() > 0] * scale
    if len(flow_xy) < _LEAST_CORNERS:
        return np.zeros(2, int)
    shift_xy = np.median(flow_xy, axis=0)
    is_agreed = np.median(np.abs(flow_xy - shift_xy).max(axis=1)) < np.abs(shift_xy).max() / 2
    return (np.round(shift_xy) * is_agreed).astype(int)


def _is_shaken(before: Image, after: Image, corners: Floats) -> bool:
    x, y = corners.astype(int).T[..., None] + _AROUND[:, None]
    old, new = (each.take(y * after.shape[1] + x, mode="clip").astype(np.int16) for each in (before, after))
    changes, contrasts = (each.max(axis=1) - each.min(axis=1) for each in (new - old, old))
    return bool(2 * np.count_nonzero(changes > _SHAKEN_SHARE * contrasts) > len(corners))


def _measure_range(cells: Image) -> tuple[float, float]:
    levels = np.sort(cells, axis=None, kind="stable")
    low, high = (
        levels[int(a * len(levels)) : math.ceil(b * len(levels))] for a, b in ((0.1, 0.35), (0.65, 0.9))
    )
    return cv2.mean(low)[0], cv2.mean(high)[0]


def _shrink(grey: Any) -> Any:
    while max(grey.shape) > _FLOW_PX and min(grey.shape) > 1:
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5)
    return grey
