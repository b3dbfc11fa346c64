"""From a pixel to a direction, through OpenCV's model of a lens."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tiledet.boxes import Floats
from tiledet.errors import SettingError

_DISTORTION_LENGTHS = (0, 4, 5, 8, 12, 14)  # those that `cv2.calibrateCamera` gives, or none
_REFINEMENTS = 12  # a few to get near in a strong lens's corner; then each doubles the correct digits
_CLOSE_ENOUGH_PX = 0.001
_ZERO = np.zeros(3)  # no rotation and no translation


def compute_bearings(points_xy: Floats, camera_matrix: ArrayLike, distortion: ArrayLike | None) -> Floats:
    """Azimuth and elevation in radians, positive to the left and up, as a pan and then a tilt."""
    matrix, coefficients = _parse_calibration(camera_matrix, distortion)
    if not len(points_xy):
        return np.zeros((0, 2))
    right, down = _undistort(points_xy.astype(np.float64), matrix, coefficients).T
    return np.stack([np.arctan(-right), np.arctan2(-down, np.hypot(right, 1))], axis=1)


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
