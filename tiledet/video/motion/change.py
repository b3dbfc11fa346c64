"""What changed since the last frame, and whether the camera itself moved. All on a small grey copy."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Flags, Floats, Size
from tiledet.frames import Picture

CELL = 4  # pixels of the small copy to a cell's side. At 1080p that is 16 px, the smallest object
_LEAST_CHANGE = 10.0  # grey levels; compression flicker stays below this
_NOISE_SIGMAS = 5.0  # noise alone then changes well under one of the small copy's 130,000 pixels
SETTLE_S = 2.0  # changes slower than this, such as daylight's, sink into the background
_LASTING_SHARE = 0.7  # of the change that counts as motion
_LEAST_CELL_PIXELS = 2  # one is a hot pixel
_CAMERA_MOVE_SHARE = 0.06  # of the cells: enough change to ask whether the camera moved
_NEW_SCENE_SHARE = 0.5  # of the cells. Crops round more would cost as much as a full scan
NEW_SCENE_LEVELS = 25.0  # grey levels, in one frame: a lamp or the switch to infrared, and never a cloud
_LEAST_FLOW = 0.12  # pixels of the small copy. Noise alone gives a still picture less
_FLOW_POINTS = 80  # enough that the background outvotes a crowd, in under a millisecond
_AGREEING_SHARE = 0.4  # of those points. With fewer, it is things that moved, and not the camera
_SAMPLE_STEP = 7  # every 49th pixel tells the light and the noise. It is odd, to avoid a codec's blocks
_NOISE_GAIN = 0.1  # a frame, so that one bad frame does not hide the next one's motion
_QUARTILES_SIGMAS = 1.35  # between the quartiles of a normal distribution


@dataclass(frozen=True, eq=False)
class Background:
    last: NDArray[np.uint8]
    settled: Floats
    noise: float = 0.0  # standard deviation, in grey levels

    @property
    def limit(self) -> float:
        """The grey levels by which a pixel must change."""
        return max(_LEAST_CHANGE, _NOISE_SIGMAS * self.noise)


@dataclass(frozen=True, eq=False)
class Motion:
    cells: Flags  # rows x columns over the frame
    camera: Floats | None = None  # the 2 x 3 map from the last frame's pixels to this one's, if it moved
    new_scene: bool = False
    only_shook: bool = False  # the camera's move is one that it will come back from
    shake_px: float = 0.0  # how far it has lately been shaking
    travel_s: float = 0.0  # how long it has lately been travelling
    is_idle: bool = False  # nothing at all goes on, so the frame needs neither search nor tracking

    @property
    def travelling(self) -> bool:
        return self.camera is not None and not self.only_shook


def grid_of(frame_wh: Size) -> Size:
    """Columns and rows of cells. The shrinking stops where a 16 px object would vanish."""
    factor = min(max(math.ceil(max(frame_wh) / 480), 2), 6)
    return max(round(frame_wh[0] / factor / CELL), 1), max(round(frame_wh[1] / factor / CELL), 1)


def make_small_copy(picture: Picture) -> Any:
    columns, rows = grid_of(picture.size_wh)
    return cv2.blur(picture.shrink_grey((columns * CELL, rows * CELL)), (2, 2))


def is_unchanged(background: Background, grey: NDArray[np.uint8], open_cells: Flags) -> bool:
    """The cheapest comparison: whether each pixel of a small copy is, but for noise, as in the last one."""
    limit = background.limit
    if cv2.norm(grey, background.last, cv2.NORM_INF) <= limit:
        return True
    changed = cv2.threshold(cv2.absdiff(grey, background.last), limit, 255, cv2.THRESH_BINARY)[1]
    return not (to_cells(changed) & open_cells).any()


def find_lasting_change(before: NDArray[np.uint8], after: NDArray[np.uint8], limit: float) -> Flags:
    """The cells in which two settled backgrounds differ. They hold little noise, so less change counts."""
    limit *= _LASTING_SHARE
    return to_cells(cv2.threshold(cv2.absdiff(before, after), limit, 255, cv2.THRESH_BINARY)[1])


def find_motion(
    background: Background | None, grey: Any, frame_wh: Size, elapsed_s: float, open_cells: Flags
) -> tuple[Background, Motion]:
    """Compare a frame's small copy with what came before. Only `open_cells` can show motion."""
    if background is None:
        return Background(grey, grey.astype(np.float32)), Motion(open_cells, new_scene=True)

    difference: Any = cv2.subtract(grey, background.settled, dtype=cv2.CV_32F)
    sample = _sample_open_ground(difference, open_cells)
    lower, exposure, upper = sample[np.array([1, 2, 3]) * len(sample) // 4].tolist()
    limit = background.limit
    changed = cv2.bitwise_not(cv2.inRange(difference, exposure - limit, exposure + limit))
    cells = to_cells(changed) & open_cells
    share = cv2.countNonZero(cells.view(np.uint8)) / max(cv2.countNonZero(open_cells.view(np.uint8)), 1)

    camera = (
        _find_camera_move(background.last, grey, frame_wh[0] / grey.shape[1])
        if share > _CAMERA_MOVE_SHARE
        else None
    )
    if camera is not None:
        return Background(grey, grey.astype(np.float32), background.noise), Motion(cells, camera)
    noise = background.noise + _NOISE_GAIN * (
        min((upper - lower) / _QUARTILES_SIGMAS, 2 * background.noise + 2) - background.noise
    )
    if share > _NEW_SCENE_SHARE or abs(exposure) > NEW_SCENE_LEVELS:
        return Background(grey, grey.astype(np.float32), noise), Motion(open_cells, new_scene=True)
    # Changed pixels are taken over at once, so a mover leaves no trail; faint changes add up for a while.
    settled: Any = cv2.scaleAdd(difference, min(elapsed_s / SETTLE_S, 0.5), background.settled)
    cv2.accumulateWeighted(grey, settled, 1, changed)
    return Background(grey, settled, noise), Motion(cells)


def to_cells(changed: Any) -> Flags:
    """From the small copy's pixels, which are 255 where changed, to the cells that hold enough of them."""
    counts = cv2.resize(changed, None, fx=1 / CELL, fy=1 / CELL, interpolation=cv2.INTER_AREA)
    return counts > 255 * (_LEAST_CELL_PIXELS - 0.5) / CELL**2


def _sample_open_ground(difference: Floats, open_cells: Flags) -> Floats:
    """Some of the pixels, sorted. What happens under a mask says nothing of the light elsewhere."""
    sample = difference[::_SAMPLE_STEP, ::_SAMPLE_STEP]
    rows, columns = (np.arange(0, side, _SAMPLE_STEP) // CELL for side in difference.shape)
    is_open = open_cells[rows][:, columns]
    return np.sort(sample[is_open] if is_open.any() else np.zeros(1, np.float32))


def _find_camera_move(before: NDArray[np.uint8], after: NDArray[np.uint8], frame_px: float) -> Floats | None:
    """The shift, turn and zoom that most of the picture agrees on, unless that is none at all."""
    halves: list[Any] = [cv2.pyrDown(before), cv2.pyrDown(after)]
    height, width = halves[0].shape
    spacing = max(math.sqrt(width * height / _FLOW_POINTS), 4)
    points = (
        np.mgrid[spacing / 2 : width : spacing, spacing / 2 : height : spacing]
        .reshape(2, -1)
        .T.astype(np.float32)
    )
    if len(points) < 8:
        return None
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        *halves, points, None, winSize=(11, 11), maxLevel=3, criteria=stop
    )  # type: ignore[call-overload]
    points, moved = points[found.ravel() > 0] * 2, moved[found.ravel() > 0] * 2
    if len(points) < 8 or np.quantile(np.linalg.norm(moved - points, axis=1), 0.35) < _LEAST_FLOW:
        return None
    affine, agree = cv2.estimateAffinePartial2D(points, moved, ransacReprojThreshold=2, maxIters=60)
    if affine is None or agree.mean() < _AGREEING_SHARE:
        return None
    if np.ptp(points[agree.ravel() > 0, 0]) < before.shape[1] / 2:  # one near object before a plain wall
        return None
    if np.abs(points @ affine[:, :2].T + affine[:, 2] - points).max() < 2 * _LEAST_FLOW:
        return None
    return affine * (1, 1, frame_px)
