"""A known point is projected by OpenCV as each kind of camera would see it, and must be found again."""

import cv2
import numpy as np
import pytest
from sensor_msgs.msg import CameraInfo, RegionOfInterest
from std_msgs.msg import Header

from tiledet import Result, SettingError
from tiledet_ros.calibration import find_directions, find_positions, fit_lens

K = np.array([[700.0, 0, 650], [0, 710, 350], [0, 0, 1]])
P = np.array([[560.0, 0, 630, -40], [0, 560, 370, 0], [0, 0, 1, 0]])
D = [-0.25, 0.08, 0.001, -0.002, 0.0]
POINT = np.array([1.5, 0.6, 3.0])
STILL = np.zeros(3), np.zeros(3)

RAW_XY = cv2.projectPoints(POINT[None], *STILL, K, np.array(D))[0].ravel()
FISHEYE_XY = cv2.fisheye.projectPoints(POINT[None, None], *STILL, K, np.array(D[:4]))[0].ravel()


def make_info(**fields):
    usual = {"width": 1280, "height": 720, "k": K.ravel(), "p": P.ravel(), "d": D}
    return CameraInfo(**usual | {"distortion_model": "plumb_bob"} | fields)


def result_at(xy):
    one = {"scores": np.ones(1), "class_ids": np.zeros(1, int), "track_ids": None, "ages_s": np.zeros(1)}
    frame = {"source": "", "frame": 0, "timestamp": 0, "width": 0, "height": 0, "inferences": 0}
    return Result(xyxy=np.tile(xy, (1, 2)), names=("a",), regions=np.zeros((0, 4)), **one, **frame)


@pytest.mark.parametrize(
    ("fields", "size_wh", "xy"),
    [
        ({}, (1280, 720), RAW_XY),
        ({"width": 0, "height": 0}, (1280, 720), RAW_XY),
        ({}, (640, 360), (RAW_XY + 0.5) / 2 - 0.5),
        ({}, (1920, 1080), (RAW_XY + 0.5) * 1.5 - 0.5),
        ({"binning_x": 2}, (640, 720), (RAW_XY + 0.5) / (2, 1) - 0.5),
        (
            {"roi": RegionOfInterest(x_offset=600, y_offset=200, width=400, height=400)},
            (200, 200),
            (RAW_XY - (600, 200) + 0.5) / 2 - 0.5,
        ),
        ({"distortion_model": "equidistant", "d": D[:4]}, (1280, 720), FISHEYE_XY),
        ({"distortion_model": "equidistant"}, (640, 360), (FISHEYE_XY + 0.5) / 2 - 0.5),
    ],
    ids=["plain", "sizeless", "halved", "enlarged", "binned", "cropped", "fisheye", "padded fisheye"],
)
def test_directions(fields, size_wh, xy):
    lens = fit_lens(make_info(**fields), "camera", size_wh, rectified=False)
    assert find_directions(result_at(xy), lens)[0] == pytest.approx(POINT / np.linalg.norm(POINT), abs=1e-4)


def test_a_rectified_image_has_the_projection_matrix_and_no_distortion():
    lens = fit_lens(make_info(), "camera", (1280, 720), rectified=True)
    xy = (P[:, :3] @ POINT)[:2] / POINT[2]
    assert find_directions(result_at(xy), lens)[0] == pytest.approx(POINT / np.linalg.norm(POINT), abs=1e-4)


def test_a_point_on_the_ground_is_found_in_the_cameras_frame():
    pitch = 0.3
    height_m = POINT @ (0, np.cos(pitch), np.sin(pitch))
    lens = fit_lens(make_info(), "camera", (1280, 720), rectified=False)
    assert find_positions(result_at(RAW_XY), lens, height_m, pitch)[0] == pytest.approx(POINT, abs=1e-3)


@pytest.mark.parametrize(
    ("info", "size_wh", "cause"),
    [
        (CameraInfo(), (1280, 720), "not calibrated"),
        (make_info(), (640, 480), "cropped or stretched"),
        (make_info(distortion_model="double_sphere"), (1280, 720), "'double_sphere' is unknown"),
        (make_info(header=Header(frame_id="rear")), (1280, 720), "of the frame 'rear'"),
    ],
)
def test_no_direction_is_guessed(info, size_wh, cause):
    with pytest.raises(SettingError, match=cause):
        fit_lens(info, "camera", size_wh, rectified=False)
