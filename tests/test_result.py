import copy
import json
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tiledet import Detection, Result, SettingError
from tiledet.labels import COCO_80


@pytest.fixture
def result():
    return Result(
        source="yard.mp4",
        frame=12,
        timestamp=1.714,
        width=400,
        height=200,
        inferences=2,
        xyxy=np.float32([[100, 50, 110, 60], [200, 40, 300, 120], [310, 100, 350, 130]]),
        scores=np.float32([0.875, 0.5, 0.375]),
        class_ids=np.array([0, 7, 16]),
        track_ids=np.array([7, 8, 9]),
        ages_s=np.array([0, 1.5, 0]),
        names=COCO_80,
        regions=np.float32([[80, 30, 130, 80]]),
    )


def test_it_iterates_indexes_and_filters(result):
    assert result[0] == Detection("person", 0, 0.875, (100, 50, 110, 60), 7, 0)
    assert [found.label for found in result[result.scores < 0.6]] == ["truck", "dog"]
    assert list(result.filter(classes=["Vehicle", "animal"], threshold=0.4)) == [result[1]]
    assert len(result.filter(threshold=1)) == 0
    assert [found.label for found in result.filter(threshold={"*": 0.6, "animal": 0.375})] == [
        "person",
        "dog",
    ]
    with pytest.raises(ValueError, match="read-only"):
        result.scores[0] = 1


@pytest.mark.parametrize("duplicate", [lambda result: pickle.loads(pickle.dumps(result, 4)), copy.deepcopy])
def test_a_pickled_or_copied_one_is_the_same_and_as_immutable(result, duplicate):
    again = duplicate(result)
    assert again.to_dict() == result.to_dict()
    arrays = [value for value in vars(again).values() if isinstance(value, np.ndarray)]
    assert len(arrays) == 7 and not any(array.flags.writeable for array in arrays)


MATRIX = np.array([[900.0, 0, 950], [0, 910, 530], [0, 0, 1]])


@pytest.mark.parametrize(
    "distortion",
    [
        None,
        np.array([[-0.32, 0.11, 0.001, -0.002, -0.012]]),  # a wide lens, in the shape that OpenCV returns
        [0.25, 0.08, 0, 0],  # pincushion
        np.float32([0.6, 0.05, 0, 0.001, 0, 0.95, 0.2, 0.01]),  # ROS's rational_polynomial
    ],
)
def test_bearings_undo_opencvs_projection(result, distortion):
    azimuth, elevation = np.radians(np.mgrid[-50:51:10, -24:25:8].reshape(2, -1))
    left, up = np.sin(azimuth) * np.cos(elevation), np.sin(elevation)
    rays = np.stack([-left, -up, np.cos(azimuth) * np.cos(elevation)], axis=1)
    coefficients = None if distortion is None else np.float64(distortion)
    pixels = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), MATRIX, coefficients)[0].reshape(-1, 2)
    placed = replace(result, xyxy=np.float32(np.tile(pixels, 2) + np.array([-5, -20, 5, 20])))
    assert placed.bearings(MATRIX, distortion) == pytest.approx(np.c_[azimuth, elevation], abs=1e-5)


def test_bearings_are_positive_to_the_left_and_up_and_take_ros_calibration(result):
    top_left = replace(result[:1], xyxy=np.float32([[40, 0, 60, 20]]))
    ((azimuth, elevation),) = top_left.bearings(MATRIX.ravel().tolist(), [])
    assert azimuth == pytest.approx(np.pi / 4) and elevation > 0
    assert result[:0].bearings(MATRIX).shape == (0, 2)


@pytest.mark.parametrize(
    ("matrix", "distortion"),
    [(np.zeros(9), None), (MATRIX.T, None), (MATRIX[:2], None), ("K", None), (MATRIX, [0.1, 0.2, 0.3])],
)
def test_a_wrong_calibration_is_refused(result, matrix, distortion):
    with pytest.raises(SettingError, match="must be"):
        result.bearings(matrix, distortion)


FISHEYE = np.array([[420.0, 0, 950], [0, 425, 530], [0, 0, 1]]), np.array([-0.03, 0.01, -0.004, 0.0003])


def test_a_fisheye_gives_bearings_even_behind_its_own_plane(result):
    matrix, k = FISHEYE
    azimuth = np.radians([-100, -80, -30, 0, 45, 85, 100])
    bent = -azimuth * (1 + sum(each * azimuth ** (2 * power) for power, each in enumerate(k, 1)))
    pixels = np.c_[950 + 420 * bent, np.full(len(bent), 530)]
    found = replace(result, xyxy=np.tile(pixels, 2)).bearings(matrix, k, fisheye=True)
    assert found == pytest.approx(np.c_[azimuth, 0 * azimuth], abs=1e-5)
    with pytest.raises(SettingError, match="4 coefficients"):
        result.bearings(matrix, [0.1] * 5, fisheye=True)


@pytest.mark.parametrize("pitch", [-0.1, 0, 0.4, np.pi / 2])
@pytest.mark.parametrize("lens", ["plain", "wide", "fisheye"])
def test_ground_points_undo_opencvs_projection(result, lens, pitch):
    ground = np.array([[3, 0], [4, 1.5], [12, -5], [30, 8]]) / (20 if pitch > 1 else 1)
    points = np.c_[-ground[:, 1], np.full(4, 1.2), ground[:, 0]][:, None]  # right, down and ahead
    matrix, k = FISHEYE if lens == "fisheye" else (MATRIX, np.array([-0.3, 0.1, 0, 0]) * (lens == "wide"))
    project = cv2.fisheye.projectPoints if lens == "fisheye" else cv2.projectPoints
    feet = project(points, np.array([pitch, 0.0, 0]), np.zeros(3), matrix, k)[0].reshape(-1, 2)
    placed = replace(result, xyxy=np.tile(feet, 2) + np.array([-9, -70, 9, 0]))
    assert placed.ground_points(matrix, 1.2, pitch, k, fisheye=lens == "fisheye") == pytest.approx(
        ground, abs=0.005
    )


def test_what_stands_above_the_horizon_has_no_ground_point(result):
    assert np.isnan(result.ground_points(MATRIX, 1, 0)).all()
    assert result[:0].ground_points(MATRIX, 1, 0).shape == (0, 2)


@pytest.mark.parametrize(
    ("height_m", "pitch", "words"),
    [(0, 0, "height"), ("1", 0, "height"), (1, 15, "radians"), (1, np.nan, "pitch")],
)
def test_an_impossible_mounting_is_refused(result, height_m, pitch, words):
    with pytest.raises(SettingError, match=words):
        result.ground_points(MATRIX, height_m, pitch)


def test_its_json_line(result):
    assert json.loads(result[:1].to_json()) == {
        "source": "yard.mp4",
        "frame": 12,
        "timestamp": 1.714,
        "width": 400,
        "height": 200,
        "inferences": 2,
        "detections": [
            {
                "label": "person",
                "class_id": 0,
                "score": 0.875,
                "box": [100, 50, 110, 60],
                "track_id": 7,
                "age_s": 0,
            }
        ],
    }


def test_coco_results_use_cocos_own_ids(result):
    assert [entry["category_id"] for entry in result.to_coco(5)] == [1, 8, 18]
    assert result.to_coco(5, {"truck": 2}) == [
        {"image_id": 5, "category_id": 2, "bbox": [200, 40, 100, 80], "score": 0.5}
    ]


def test_supervision_takes_it(result):
    detections = result.to_supervision()
    assert detections["class_name"].tolist() == ["person", "truck", "dog"]
    assert detections.tracker_id.tolist() == [7, 8, 9] and detections.area[0] == 100
    assert len(result[:0].to_supervision()) == 0


def test_drawing_frames_a_tiny_object_without_covering_it(result):
    image = np.full((200, 400, 3), 100, np.uint8)
    drawn = result.draw(image)
    assert (image == 100).all() and (drawn[50:60, 100:110] == 100).all()
    assert (drawn[49, 100:110] != 100).all()
    spotlit = result.draw(image, regions=True)
    assert (spotlit[70, 90] == 100).all() and (spotlit[150, 10] < 100).all()


def test_a_thin_outline_keeps_its_colour_in_a_video(result):
    drawn = result.draw(np.full((200, 400, 3), 100, np.uint8))
    blue, green, red = cv2.resize(drawn, (200, 100), interpolation=cv2.INTER_AREA)[24, 52].tolist()
    assert green - max(blue, red) > 150


def test_drawing_needs_the_right_picture(result):
    with pytest.raises(SettingError, match="with_images"):
        result.draw()
    with pytest.raises(SettingError, match="400 x 200"):
        result.draw(np.zeros((100, 200, 3), np.uint8))
