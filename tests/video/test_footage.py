"""Real footage on which tracking or confirming once went wrong, before the built-in model."""

import itertools
import json
from collections import defaultdict

import cv2
import numpy as np
import pytest

from benchmarks.weighing.footage import read_video
from tests.conftest import SAMPLE
from tests.video.camera import ModelCamera
from tiledet import Detector
from tiledet.boxes import iou, share_inside

WALK_S, SHRINK = 1 / 15, 2


@pytest.fixture(scope="module")
def walk(shared):
    """Five seconds from a carried camera at half its size, each frame with its labelled people by id."""
    labels, people = json.loads((shared / "data/walk.json").read_text()), defaultdict(dict)
    frames = {image["id"]: image["frame"] for image in labels["images"]}
    for each in labels["annotations"]:
        x, y, width, height = np.divide(each["bbox"], SHRINK)
        key = -each["id"] if each["iscrowd"] else each["track_id"]
        people[frames[each["image_id"]]][key] = np.array([x, y, x + width, y + height])
    images = itertools.islice(read_video(shared / "data/walk.mp4"), 75)
    return [
        (cv2.resize(image, None, fx=1 / SHRINK, fy=1 / SHRINK), people[n]) for n, image in enumerate(images)
    ]


def test_no_box_stays_on_nobody_while_every_inference_goes_elsewhere(walk):
    camera = ModelCamera(budget=1)
    assert [camera.see(image, WALK_S) for image, _ in walk[:15]][-1]
    camera.planner.look_at((400, 150, 560, 330))
    for image, people in walk[15:]:
        result = camera.see(image, WALK_S)
        for box in result.xyxy[result.ages_s > 1]:
            assert share_inside(box, np.array(list(people.values()))).max() > 0.3


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_the_id_of_somebody_who_is_hidden_for_a_second_goes_to_nobody_else(walk, rank):
    walk, camera, hidden = walk[:45], ModelCamera(budget=1), range(15, 30)
    stayers = [key for key in walk[0][1] if all(key in people for _, people in walk)]
    target = sorted(stayers, key=lambda key: walk[0][1][key][1] - walk[0][1][key][3])[rank]
    for number, (image, people) in enumerate(walk):
        x1, y1, x2, y2 = people[target].clip(0).astype(int)
        if number in hidden:
            image = cv2.rectangle(image.copy(), (x1, y1), (x2, y2), (128, 128, 128), cv2.FILLED)
        result = camera.see(image, WALK_S)
        overlaps = iou(result.xyxy, people[target])
        if number < hidden.start:
            track_id = result.track_ids[overlaps.argmax()] if overlaps.max(initial=0) > 0.5 else None
        else:
            assert track_id and (overlaps[(result.track_ids == track_id) & (result.ages_s == 0)] > 0.3).all()


def test_a_still_video_shows_what_its_picture_clearly_does():
    image = cv2.imread(str(SAMPLE))
    with Detector(device="cpu") as detector:
        clear = detector.detect(image).filter(threshold=0.45)
    camera = ModelCamera(classes=None, threshold=0.3)
    last = [camera.see(image, 1) for _ in range(8)][-1]
    assert len(clear) >= 10
    assert (iou(clear.xyxy[:, None], last.xyxy).max(axis=1) > 0.5).mean() >= 0.9
