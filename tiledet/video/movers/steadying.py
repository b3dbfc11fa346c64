"""How far the camera has shaken from the ground, and how the light has changed."""

import math
from typing import Any

import cv2
import numpy as np

from tiledet.boxes import Ints
from tiledet.frames import Image

_CELL_PX = 12  # the light is sampled once in each such square
_LIGHT_CELLS = 5  # each way, of which the median counts: a body up to 40 px across leaves that as it is
_SAME_LIGHT = 2  # grey levels, which the ground follows by itself
_MOST_GAIN = 2.0  # from frame to frame, as a thermal camera stretches its range over a warm animal
_RANGE = (0.2, 0.8)  # the quantiles by which that is measured: a visitor changes the extremes
_ZERO = 128  # of a difference in 8 bits
_CORNERS, _LEAST_CORNERS = 32, 6  # by which a shake is measured. Fewer may all be a visitor's
_FLOW_PX = 400  # at most, for the copy on which that is done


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
    (old_low, low), (old_high, high) = np.quantile([old_cells, cells], _RANGE, axis=(1, 2)).tolist()
    gain = min(max((high - low + 1) / (old_high - old_low + 1), 1 / _MOST_GAIN), _MOST_GAIN)
    offset = low - gain * old_low
    light = cv2.resize(measure_light(gain, offset), before.shape[::-1])
    return cv2.addWeighted(before, gain, light, 1, offset - _ZERO)


def measure_shift(ground: Image, grey: Image) -> Ints:
    """In whole pixels, what most corners agree on. Ego-motion from frame to frame would add up to a drift."""
    before, after = _shrink(relight(ground, take_cells(grey))), _shrink(grey)
    corners: Any = cv2.goodFeaturesToTrack(before, _CORNERS, 0.01, math.sqrt(before.size / _CORNERS) / 2)
    if corners is None:
        return np.zeros(2, int)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(11, 11))
    flow_xy = (moved - corners)[found > 0] * grey.shape[1] / after.shape[1]
    if len(flow_xy) < _LEAST_CORNERS:
        return np.zeros(2, int)
    shift_xy = np.median(flow_xy, axis=0)
    is_agreed = np.median(np.abs(flow_xy - shift_xy).max(axis=1)) < np.abs(shift_xy).max() / 2
    return (np.round(shift_xy) * is_agreed).astype(int)


def _shrink(grey: Any) -> Any:
    while max(grey.shape) > _FLOW_PX and min(grey.shape) > 1:
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5)
    return grey
