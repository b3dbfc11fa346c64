"""Which of an object's views becomes its crop."""

import os
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

from tests.life.yard import STEP_S, WITH_CAR, Yard
from tiledet.batch.answers.visit_log import Visit, VisitLog
from tiledet.batch.reading.inputs import Input
from tiledet.batch.saving.crops import Crops
from tiledet.batch.saving.pixels import Pixels
from tiledet.batch.searching.local import Found
from tiledet.sources.opening import open_source

GOOD = [100, 100, 140, 180]


def save_crops(frames, labels):
    yard, crops = Yard(with_images=True), Crops(Path("crops"), "a", ())
    item = Input("a.mp4", "a.mp4", None, False, None, "a.mp4", "a")
    for boxes, label in zip(frames, labels, strict=False):
        yard.show(STEP_S, *((track, label, box) for track, box in enumerate(boxes)))
        result = replace(yard.result, image=WITH_CAR)
        crops.write(result, Pixels(item, Found(result), 0))


@pytest.mark.parametrize(
    ("later", "width"),
    [
        ([[[300, 100, 360, 220]]], 60),
        ([[[0, 100, 60, 220]]], 40),
        ([[[300, 100, 360, 220], [290, 90, 350, 220]]], 40),
        ([[], [[100, 100, 110, 120]]], 40),
    ],
    ids=["larger", "cut by the edge", "covered", "back from hiding, and smaller"],
)
def test_only_a_better_view_replaces_a_crop(later, width):
    save_crops([[GOOD], *later], ["person"] * 3)
    assert cv2.imread("crops/person/a_0.jpg").shape[1] == width


def test_a_car_that_is_called_a_truck_keeps_its_one_crop():
    save_crops([[GOOD], [[300, 100, 360, 220]]], ["car", "truck"])
    assert [cv2.imread(str(path)).shape[1] for path in Path("crops").glob("*/*")] == [60]


@pytest.mark.parametrize(("gap_s", "label"), [(30, "person"), (0, "car")], ids=["returns", "is renamed"])
def test_two_visits_of_one_track_each_keep_their_crop(gap_s, label):
    yard, crops, visits = Yard(with_images=True), Crops(Path("crops"), "a", ()), []
    item = Input("a.mp4", "a.mp4", None, False, None, "a.mp4", "a")
    visit_log = VisitLog(open_source([WITH_CAR]))
    for seconds, shown in ((1, [(0, "person", GOOD)]), (gap_s, []), (8, [(0, label, GOOD)])):
        for _ in range(round(seconds / STEP_S)):
            yard.show(STEP_S, *shown)
            result = replace(yard.result, image=WITH_CAR, events=yard.life.take_events())
            paths = crops.write(result, Pixels(item, Found(result), 0))
            visits += visit_log.follow(result, list(map(str, paths)))
    files = [each.crop for each in (*visits, *visit_log.finish()) if isinstance(each, Visit)]
    assert files == ["crops/person/a_0.jpg", f"crops/{label}/a_0-2.jpg"] and all(map(os.path.isfile, files))
