"""Do these pixels look the same?"""

import cv2
import numpy as np
import pytest

from tests.video.camera import GROUND, Thing
from tiledet.video.appearance import PATCH_PX, compare_patches, take_patch

BUSH = Thing("animal", 0, 400, 300, 60, 50)


def show(thing, zoom=1):
    image = GROUND.copy()
    thing.paint(image)
    return cv2.resize(image, None, fx=zoom, fy=zoom)


def measure_likeness(before, after, box=BUSH.box):
    return compare_patches(take_patch(before, box), take_patch(after, box, margin_px=2))


@pytest.mark.parametrize("zoom", [1, 4])
def test_a_thing_is_like_itself_under_a_cloud_or_swayed_and_unlike_another(zoom):
    before, box = show(BUSH, zoom), BUSH.box * zoom
    assert measure_likeness(before, before, box) == pytest.approx(1, abs=0.01)
    assert measure_likeness(before, before // 2 + 30, box) > 0.95
    assert measure_likeness(before, show(BUSH._replace(x=404), zoom), box) > 0.9
    assert measure_likeness(before, show(BUSH._replace(pattern=1), zoom), box) < 0.6


def test_a_plain_wall_is_like_itself_and_unlike_a_visitor():
    wall = np.full_like(GROUND, 150)
    assert measure_likeness(wall, wall + 9) == pytest.approx(1)
    assert measure_likeness(wall, show(BUSH)) < 0.2


@pytest.mark.parametrize("box", [(-50, -50, 20, 20), (5, 5, 5, 5), (2000, 0, 3000, 9)])
def test_any_box_gives_a_patch(box):
    assert take_patch(GROUND, box).shape == (PATCH_PX, PATCH_PX)
