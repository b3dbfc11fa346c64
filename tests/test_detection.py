"""The main job, from end to end, with only the built-in model and the project's own pictures."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.conftest import ROOT, SAMPLE, json_lines, tiledet
from tests.video.camera import PERSON_WH, make_ground, scene
from tiledet import Detector
from tiledet.boxes import centres, iou
from tiledet.devices.interpreter import Interpreter
from tiledet.model.catalogue import BUILTIN
from tiledet.model.loading import load_model
from tiledet.pipeline.steps import Search
from tiledet.settings import Tiling
from tiledet.tiling.packing import Crops, pack

KNOWN = [  # model-labelled, and checked against the picture
    ("animal", (185, 465, 752, 890)),  # larger than a tile
    ("animal", (101, 473, 161, 523)),
    ("animal", (463, 415, 504, 440)),
    ("person", (1294, 997, 1317, 1071)),
    ("person", (1885, 1010, 1907, 1058)),
    ("person", (1011, 993, 1027, 1041)),
    ("vehicle", (1365, 299, 1446, 341)),
    ("vehicle", (1427, 322, 1562, 372)),
]
NUDGES = np.array([(0, 0), (3, 5), (5, 3)])  # a box varies with the object's place among the model's cells


@pytest.fixture(scope="module")
def detector():
    with Detector() as detector:
        yield detector


def test_known_objects_are_found_at_their_places(detector):
    result = detector.detect(SAMPLE)
    for label, box in KNOWN:
        assert (iou(result.filter(classes=[label]).xyxy, np.array(box)) > 0.65).sum() == 1, (label, box)
    sky_and_palace = np.array([900, 390, 1900, 930])
    assert (iou(result.xyxy, sky_and_palace) < 0.002).all()


def test_the_model_is_given_red_green_and_blue_in_that_order(monkeypatch):
    tensors, invoke = [], Interpreter._invoke
    monkeypatch.setattr(
        Interpreter, "_invoke", lambda self, rgb: (tensors.append(rgb.copy()), invoke(self, rgb))
    )
    orange_bgr = np.full((320, 320, 3), (10, 120, 250), np.uint8)
    with Detector(device="cpu") as detector:
        tensors.clear()
        detector.detect(orange_bgr)
        detector.detect(orange_bgr[..., ::-1], color="rgb")
        detector.detect(cv2.imencode(".png", orange_bgr)[1].tobytes())
    assert [tensor[0, 160, 160].tolist() for tensor in tensors] == [[250, 120, 10]] * 3


@pytest.mark.parametrize(
    ("size_wh", "x", "y"),
    [((320, 320), 100, 120), ((320, 130), 200, 40), ((960, 540), 850, 430), ((960, 540), 290, 200)],
    ids=["one sheet", "letterboxed", "in a far tile", "on a seam"],
)
def test_a_box_lies_on_its_object_within_two_pixels(detector, size_wh, x, y):
    errors_px = []
    for place in np.add((x, y), NUDGES):
        box = detector.detect(scene(place, on=make_ground(size_wh=size_wh))).xyxy[0]
        errors_px.append(centres(box) - place - np.divide(PERSON_WH, 2))
    assert np.abs(np.mean(errors_px, axis=0)).max() < 2


def test_a_box_from_a_packed_sheet_lies_on_its_object_within_two_pixels():
    search, size_wh = Search.of(load_model(BUILTIN), Tiling(), "seam", 0.3, None), (1280, 720)
    places = np.array([(1100, 80), (200, 300), (700, 500)]) + NUDGES
    image = scene(*places, on=make_ground(size_wh=size_wh))
    xyxy = np.column_stack([places - 25, places + PERSON_WH + 30])
    (sheet,) = pack(Crops(xyxy, np.ones(3), np.ones(3), np.zeros(3, bool)), size_wh, (320, 320), 1)
    seen = search.merge(search.decode(Interpreter(BUILTIN).run(search.prepare(image, sheet)), sheet), size_wh)
    found = centres(seen.boxes.xyxy[search.keeps(seen.boxes)])
    errors_px = found[np.argsort(found[:, 1])] - places - np.divide(PERSON_WH, 2)
    assert np.abs(errors_px.mean(axis=0)).max() < 2


def test_the_sample_videos_walker_is_followed_within_the_budget_under_one_id(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/make_sample_video.py", tmp_path / "yard.mp4"], check=True
    )
    results = json_lines(tiledet(tmp_path / "yard.mp4", "--json", "--budget", 2).stdout)
    assert len(results) == 100 and max(result["inferences"] for result in results) <= 2
    found = [(result["frame"], each) for result in results for each in result["detections"]]
    assert sorted({(each["track_id"], each["label"]) for _, each in found}) == [(1, "person"), (2, "animal")]
    lefts = {frame: each["box"][0] for frame, each in found if each["label"] == "person"}
    assert len(lefts) >= 95 and all(abs(left - 10 * frame) < 8 for frame, left in lefts.items())
    # The bison enters at frame 41. Only its motion can lead the search there so soon.
    assert min(frame for frame, each in found if each["label"] == "animal") <= 52
