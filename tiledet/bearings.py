"""From a pixel to a direction or a place on the ground, through OpenCV's models of a lens."""

import math
from numbers import Real

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tiledet.boxes import Floats
from tiledet.errors import SettingError

_DISTORTION_LENGTHS = (0, 4, 5, 8, 12, 14)  # those that `cv2.calibrateCamera` gives, or none
_REFINEMENTS = 12  # a few to get near in a strong lens's corner; then each doubles the correct digits
_CLOSE_ENOUGH_PX = 0.001
_FISHEYE_ANGLES = np.linspace(0, math.pi, 4096)  # off the axis. Between two, a lens is linear to 0.001 px
_ZERO = np.zeros(3)  # no rotation and no translation


def compute_bearings(rays: Floats) -> Floats:
    """Azimuth and elevation in radians, positive to the left and up, as a pan and then a tilt."""
    right, down, ahead = rays.T
    return np.stack([np.arctan2(-right, ahead), np.arctan2(-down, np.hypot(right, ahead))], axis=1)


def compute_ground_points(rays: Floats, height_m: float, pitch: float) -> Floats:
    """Metres forward and to the left of the point under the camera, where each ray comes down."""
    if not (isinstance(height_m, Real) and 0 < height_m < math.inf):
        raise SettingError(f"The camera's height must be metres above 0, not {height_m!r}.")
    if not (isinstance(pitch, Real) and abs(pitch) <= math.pi / 2 + 1e-3):  # 1.571 is straight down too
        raise SettingError(
            f"The pitch must be radians from -pi/2 to pi/2, positive when looking down; not {pitch!r}. "
            "Convert degrees with math.radians."
        )
    right, down, ahead = rays.T
    forward = ahead * math.cos(pitch) - down * math.sin(pitch)
    drop = ahead * math.sin(pitch) + down * math.cos(pitch)
    return np.stack([forward, -right], axis=1) * height_m / np.where(drop > 0, drop, np.nan)[:, None]


def cast_rays(
    points_xy: Floats, camera_matrix: ArrayLike, distortion: ArrayLike | None, fisheye: bool
) -> Floats:
    """Each pixel's direction as right, down and ahead, at any length."""
    matrix, coefficients = _parse_calibration(camera_matrix, distortion)
    if fisheye and len(coefficients) != 4:
        raise SettingError(f"A fisheye's distortion must be its 4 coefficients, or None; not {distortion!r}.")
    if not len(points_xy):
        return np.zeros((0, 3))
    if fisheye:
        return _undistort_fisheye(points_xy, matrix, coefficients)
    return np.c_[_undistort(points_xy.astype(np.float64), matrix, coefficients), np.ones(len(points_xy))]


def _parse_calibration(camera_matrix: ArrayLike, distortion: ArrayLike | None) -> tuple[Floats, Floats]:
    matrix, coefficients = _flatten(camera_matrix), _flatten(() if distortion is None else distortion)
    if matrix is None or len(matrix) != 9 or matrix[6:].tolist() != [0, 0, 1] or matrix[[0, 4]].min() <= 0:
        raise SettingError(
            "The camera matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels and with fx and fy "
            f"above 0, as a calibration gives it; not {camera_matrix!r}."
        )
    if coefficients is None or len(coefficients) not in _DISTORTION_LENGTHS:
        raise SettingError(
            f"The distortion must be OpenCV's 4, 5, 8, 12 or 14 coefficients, or None; not {distortion!r}."
        )
    return matrix.reshape(3, 3), coefficients if len(coefficients) else np.zeros(4)


def _flatten(values: ArrayLike) -> Floats | None:
    """The values in a row, if all are finite numbers."""
    try:
        row = np.array(values, np.float64).ravel()
    except (TypeError, ValueError):
        return None
    return row if np.isfinite(row).all() else None


def _undistort_fisheye(points_xy: Floats, matrix: Floats, coefficients: Floats) -> Floats:
    """OpenCV's own answer lies on a plane ahead, so it has none for a lens that sees beyond 180 degrees."""
    offsets = np.linalg.solve(matrix[:2, :2], (points_xy - matrix[:2, 2]).T).T
    radii = _FISHEYE_ANGLES * np.polyval([*coefficients[::-1], 1], _FISHEYE_ANGLES**2)
    rising = np.logical_and.accumulate(np.diff(radii, prepend=-1) > 0)  # beyond its chessboards it may turn
    radius = np.hypot(*offsets.T)
    angle = np.interp(radius, radii[rising], _FISHEYE_ANGLES[rising])
    return np.c_[offsets * (np.sin(angle) / radius.clip(1e-12))[:, None], np.cos(angle)]


def _undistort(points_xy: Floats, matrix: Floats, coefficients: Floats) -> Floats:
    """Where each pixel's ray meets the plane one unit ahead.

    OpenCV's own answer can be a degree off in the corners of a wide lens, so Newton's method refines it.
    """

    def project(rays: Floats) -> tuple[Floats, Floats]:
        pixels, slopes = cv2.projectPoints(
            np.c_[rays, np.ones(len(rays))], _ZERO, _ZERO, matrix, coefficients
        )
        # Columns 3 and 4 are the slopes by the translation's x and y, which are also those by the ray's.
        return points_xy - pixels.reshape(-1, 2), np.asarray(slopes[:, 3:5], np.float64).reshape(-1, 2, 2)

    rays = np.asarray(cv2.undistortPoints(points_xy[:, None], matrix, coefficients), np.float64).reshape(
        -1, 2
    )
    strides = np.ones((len(rays), 1))  # the share of each step that is taken, halved after an overshoot
    for _ in range(_REFINEMENTS):
        errors, slopes = project(rays)
        if np.abs(errors).max() < _CLOSE_ENOUGH_PX:
            break
        trials = rays + strides * (np.linalg.pinv(slopes) @ errors[..., None])[..., 0]
        # A calibration may have no ray for a pixel beyond its chessboards. The nearest found then stands.
        better = np.hypot(*project(trials)[0].T) < np.hypot(*errors.T)
        rays, strides = np.where(better[:, None], trials, rays), np.where(better[:, None], 1, strides / 2)
    return rays
