"""Which of an object's views becomes its crop."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.batch.conftest import make_result
from tiledet.batch.saving.crops import Crops

GOOD = [100, 100, 140, 180]


@pytest.mark.parametrize(
    ("later", "width"),
    [
        ([[[100, 100, 160, 220]]], 60),
        ([[[0, 100, 60, 220]]], 40),
        ([[[100, 100, 160, 220], [90, 90, 150, 220]]], 40),
        ([[], [[100, 100, 110, 120]]], 40),
    ],
    ids=["larger", "cut by the edge", "covered", "back from hiding, and smaller"],
)
def test_only_a_better_view_replaces_a_crop(later, width):
    crops = Crops(Path("crops"), "a", ())
    pixels = SimpleNamespace(cut=lambda rect: np.zeros((rect[3] - rect[1], rect[2] - rect[0], 3), np.uint8))
    for boxes in ([GOOD], *later):
        crops.write(replace(make_result(boxes, (320, 240)), track_ids=np.arange(len(boxes))), pixels)
    assert cv2.imread("crops/person/a_0.jpg").shape[1] == width
