"""Takes a shaking mast, rain and insects out of a frame's motion, so that they cost no inferences."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Flags, Floats, Size
from tiledet.video.motion.change import NEW_SCENE_LEVELS, Background, Motion, to_cells

# A camera that shakes keeps coming back, so it drifts little for the way that it covers.
_SWAY_S = 3.0  # a few swings of a mast. Moves older than this are forgotten
_DRIFT_SHARE = 0.25  # of the way covered. Swinging once a second gives 0.08, and a pan gives 1
_LEAST_DRIFT, _MOST_DRIFT = 0.005, 0.08  # of the frame's longer side: less is never a turn, more always is
_TRAVEL_S = 1.0  # travel is added up over this long, so that a hand's pause does not end it
_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])

# A drop of rain changes a cell twice, as it comes and as it goes. A visitor keeps changing it.
_LASTING_FRAMES = 3
_LASTING_CELLS = 3  # side by side, as a far person covers. In one or two, a drop often follows another
_MOST_SPECKS = 12  # a frame, which is about what one sheet holds. Fewer are each worth a look
_SPECKS_S = 1.0  # the time over which they are counted: a gust or a passing flock is over sooner
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Weather:
    drift_xy: Floats = field(default_factory=lambda: np.zeros((4, 2)))  # of the frame's corners
    way_px: float = 0.0
    shake_px: float = 0.0
    travel_s: float = 0.0
    runs: NDArray[np.uint8] | int = 0  # for each cell, the frames on end in which it has changed
    specks: float = 0.0


def remove_shake(
    weather: Weather,
    motion: Motion,
    backgrounds: tuple[Background, Background],
    frame_wh: Size,
    elapsed_s: float,
) -> tuple[Weather, Motion]:
    """If the camera only shook between these two backgrounds, the motion that is left besides."""
    kept = math.exp(-elapsed_s / _SWAY_S)
    drift_xy, way_px, shake_px = weather.drift_xy * kept, weather.way_px * kept, weather.shake_px * kept
    if motion.camera is not None:
        corners = _CORNERS * frame_wh
        step_xy = corners @ motion.camera[:, :2].T + motion.camera[:, 2] - corners
        drift_xy, step_px = drift_xy + step_xy, float(np.abs(step_xy).max())
        way_px, drift_px = way_px + step_px, float(np.abs(drift_xy).max())
        share = np.clip(_DRIFT_SHARE * way_px / max(frame_wh), _LEAST_DRIFT, _MOST_DRIFT)
        if drift_px < share * max(frame_wh):
            cells = _compare_aligned(*backgrounds, motion.camera, frame_wh) & motion.cells
            motion, shake_px = replace(motion, cells=cells, only_shook=True), max(shake_px, drift_px, step_px)
    if motion.new_scene and shake_px > _LEAST_DRIFT * max(frame_wh):
        # Under the same light, it is a jolt too blurred to be measured.
        before, after = (cv2.mean(each.last)[0] for each in backgrounds)
        motion = replace(motion, new_scene=abs(after - before) > NEW_SCENE_LEVELS)
    travel_s = weather.travel_s * math.exp(-elapsed_s / _TRAVEL_S) + elapsed_s * motion.travelling
    weather = replace(weather, drift_xy=drift_xy, way_px=way_px, shake_px=shake_px, travel_s=travel_s)
    return weather, replace(motion, shake_px=shake_px, travel_s=travel_s)


def remove_specks(weather: Weather, motion: Motion, elapsed_s: float) -> tuple[Weather, Motion]:
    """While many small changes come and go, only those that are large or last count as motion."""
    if motion.new_scene or motion.travelling:
        return replace(weather, runs=0), motion
    runs = (np.minimum(weather.runs + 1, _LASTING_FRAMES) * motion.cells).astype(np.uint8)
    lasting = cv2.boxFilter((runs == _LASTING_FRAMES).view(np.uint8), -1, (3, 3), normalize=False)
    solid = cv2.erode(motion.cells.view(np.uint8), _SQUARE) | (lasting >= _LASTING_CELLS)
    cells = motion.cells & (cv2.dilate(solid, _SQUARE) > 0)
    count = cv2.connectedComponents((motion.cells & ~cells).view(np.uint8))[0] - 1
    specks = count + (weather.specks - count) * math.exp(-elapsed_s / _SPECKS_S)
    is_raining = min(specks, count) > _MOST_SPECKS
    return replace(weather, runs=runs, specks=specks), replace(motion, cells=cells) if is_raining else motion


def _compare_aligned(before: Background, after: Background, camera: Floats, frame_wh: Size) -> Flags:
    """The cells that differ by more than being a pixel out of line would explain."""
    height, width = after.last.shape
    move = camera * (1, 1, width / frame_wh[0])
    aligned: Any = after.last.copy()
    cv2.warpAffine(before.last, move, (width, height), aligned, borderMode=cv2.BORDER_TRANSPARENT)
    brighter = cv2.subtract(after.last, cv2.dilate(aligned, _SQUARE))
    darker = cv2.subtract(cv2.erode(aligned, _SQUARE), after.last)
    return to_cells(cv2.threshold(cv2.max(brighter, darker), after.limit, 255, cv2.THRESH_BINARY)[1])
