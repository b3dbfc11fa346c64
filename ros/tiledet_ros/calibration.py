"""From `CameraInfo` to the lens of the image at hand, which may be cropped, binned, scaled or rectified."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import CameraInfo

from tiledet import Result, SettingError

_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt")  # ROS's own name, then some drivers'
_SAME_SHAPE = 0.01  # 848 x 480 passes for 16:9


class Lens(NamedTuple):
    matrix: NDArray[np.float64]
    distortion: list[float]
    fisheye: bool


def fit_lens(info: CameraInfo, frame_id: str, size_wh: tuple[int, int], rectified: bool) -> Lens:
    """Raises `SettingError` where directions would be a guess."""
    if not info.k[0]:
        raise SettingError("The camera is not calibrated: run camera_calibration.")
    if frame_id and info.header.frame_id and frame_id != info.header.frame_id:
        raise SettingError(
            f"The calibration is of the frame {info.header.frame_id!r}, and the images of {frame_id!r}: "
            "remap camera_info to this camera's."
        )
    if rectified and info.roi.do_rectify:
        raise SettingError("A region that was cropped and then rectified has moved: use the raw images.")
    to_image = _crop_and_scale(info, size_wh)
    if rectified:
        return Lens(to_image @ np.reshape(info.p, (3, 4))[:, :3], [], fisheye=False)
    if info.distortion_model not in _PINHOLE_MODELS + _FISHEYE_MODELS:
        raise SettingError(
            f"The distortion model {info.distortion_model!r} is unknown: use rectified images, "
            "or calibrate as plumb_bob, rational_polynomial or equidistant."
        )
    fisheye, distortion = info.distortion_model in _FISHEYE_MODELS, list(info.d)
    if fisheye and not any(distortion[4:]):  # some drivers pad its four coefficients to five
        distortion = distortion[:4]
    return Lens(to_image @ np.reshape(info.k, (3, 3)), distortion, fisheye)


def _crop_and_scale(info: CameraInfo, size_wh: tuple[int, int]) -> NDArray[np.float64]:
    """The matrix from the pixels of the calibration to those of the image."""
    (width, height), roi = size_wh, info.roi
    seen_w, seen_h = roi.width or info.width or width, roi.height or info.height or height
    scale_x, scale_y = width / seen_w, height / seen_h
    if not math.isclose(
        scale_x * (info.binning_x or 1), scale_y * (info.binning_y or 1), rel_tol=_SAME_SHAPE
    ):
        raise SettingError(
            f"The calibration is for {seen_w} x {seen_h}, and does not say whether the {width} x {height} "
            "images were cropped or stretched: calibrate at their size."
        )
    # A calibration counts from the centre of the first pixel, and scaling from its corner.
    shift_x, shift_y = (0.5 - roi.x_offset) * scale_x - 0.5, (0.5 - roi.y_offset) * scale_y - 0.5
    return np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y], [0, 0, 1]])


def find_directions(result: Result, lens: Lens) -> NDArray[np.float64]:
    """The point 1 m towards each object, in the optical frame: x to the right, y down and z ahead."""
    azimuth, elevation = result.bearings(lens.matrix, lens.distortion, fisheye=lens.fisheye).T
    level = np.cos(elevation)
    return np.stack([-np.sin(azimuth) * level, -np.sin(elevation), np.cos(azimuth) * level], axis=1)


def find_positions(result: Result, lens: Lens, height_m: float, pitch: float) -> NDArray[np.float64]:
    """Where each object stands on level ground, in the optical frame; NaN above the horizon."""
    on_ground = result.ground_points(lens.matrix, height_m, pitch, lens.distortion, fisheye=lens.fisheye)
    forward, left = on_ground.T
    cos, sin = math.cos(pitch), math.sin(pitch)
    return np.stack([-left, height_m * cos - forward * sin, height_m * sin + forward * cos], axis=1)
