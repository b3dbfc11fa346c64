"""Real footage on which tracking or confirming once went wrong, before the built-in model."""

import itertools
import json
from collections import defaultdict

import cv2
import numpy as np
import pytest

from benchmarks.common import tool
from benchmarks.weighing.footage import read_video
from tests.conftest import SAMPLE
from tests.video.camera import ModelCamera
from tiledet import Detector
from tiledet.boxes import iou, share_inside, sizes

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


def hide_for_a_second(walk, rank):
    """Of one of the tallest: each frame's labelled box, with the sighting that has their id from then on."""
    walk, camera, hidden = walk[:45], ModelCamera(budget=1), range(15, 30)
    stayers = [key for key in walk[0][1] if all(key in people for _, people in walk)]
    target = sorted(stayers, key=lambda key: -sizes(walk[0][1][key])[1])[rank]
    for number, (image, people) in enumerate(walk):
        box = people[target]
        if number in hidden:
            x1, y1, x2, y2 = box.clip(0).astype(int)
            image = cv2.rectangle(image.copy(), (x1, y1), (x2, y2), (128, 128, 128), cv2.FILLED)
        result = camera.see(image, WALK_S)
        if number == hidden.start - 1:
            assert iou(result.xyxy, box).max() > 0.3
            track_id = result.track_ids[iou(result.xyxy, box).argmax()]
        elif number >= hidden.start:
            yield box, result.xyxy[(result.track_ids == track_id) & (result.ages_s == 0)]


@pytest.mark.parametrize("rank", [0, 1])
def test_the_id_of_somebody_near_who_is_hidden_for_a_second_goes_to_nobody_else(walk, rank):
    assert all((iou(found, box) > 0.3).all() for box, found in hide_for_a_second(walk, rank))


def test_the_id_of_somebody_far_off_in_a_group_goes_to_nobody_of_another_height(walk):
    """It does stray for a moment to a companion of the same height: to the model both are 7 px wide."""
    ratios = np.concatenate([sizes(found)[:, 1] / sizes(box)[1] for box, found in hide_for_a_second(walk, 2)])
    assert ((ratios > 1 / 1.5) & (ratios < 1.5)).all()


def test_a_still_video_shows_what_its_picture_clearly_does():
    image = cv2.imread(str(SAMPLE))
    with Detector(device="cpu") as detector:
        clear = detector.detect(image).filter(threshold=0.45)
    camera = ModelCamera(classes=None, threshold=0.3)
    last = [camera.see(image, 1) for _ in range(8)][-1]
    assert len(clear) >= 10
    assert (iou(clear.xyxy[:, None], last.xyxy).max(axis=1) > 0.5).mean() >= 0.9


def test_a_far_walker_who_is_too_slow_to_show_motion_is_found_within_ten_seconds(shared):
    """On the tiles, both walkers score under the threshold."""
    labels = json.loads((shared / "data/cameras/beach.json").read_text())
    camera, found = ModelCamera(threshold=0.3), set()
    for number, image in enumerate(itertools.islice(read_video(shared / "data/cameras/beach.mp4"), 50)):
        result = camera.see(image, 0.2)
        visits = tool("alarms")["visits_at"](labels, number)
        found |= {key for key, (_, box) in visits.items() if (iou(result.xyxy, np.array(box)) > 0.3).any()}
    assert found
