"""What a fixed camera remembers of its past."""

import numpy as np
import pytest

from tests.video.camera import GROUND
from tests.video.test_appearance import BUSH, show
from tiledet.video.confirming.past import Past, measure_novelty, remember_picture
from tiledet.video.moment import Moment
from tiledet.video.motion.change import Motion

CALM = Motion(np.zeros((54, 96), bool))


def measure(*images, box=BUSH.box, motion=CALM, since_s=0):
    """The novelty in the last of these pictures, which are a second apart."""
    past = Past()
    for now_s, image in enumerate(images[:-1]):
        past = remember_picture(past, Moment(now_s, image, CALM))
    return measure_novelty(past, Moment(len(images) - 1, images[-1], motion), box, since_s)


def test_a_few_pictures_reach_two_minutes_back_and_the_newest_are_closest():
    past = Past()
    for step in range(1500):
        past = remember_picture(past, Moment(step * 0.4, GROUND[:20, :20], CALM))
    ages_s = 1499 * 0.4 - np.array(past.times_s)
    assert len(past.pictures) == 7 and 100 < ages_s[0] < 400
    assert ages_s[-1] < 1.2 and ages_s[-2] < 6 and (np.diff(ages_s) < -1).all()


@pytest.mark.parametrize("zoom", [1, 4])
def test_a_thing_is_old_under_a_cloud_and_another_in_its_place_is_new(zoom):
    before, box = show(BUSH, zoom), BUSH.box * zoom
    assert measure(before, before // 2 + 30, box=box) == 0
    assert measure(show(BUSH._replace(pattern=1), zoom), before, box=box) == 1


def test_a_shaken_camera_searches_further_for_the_past():
    before, after = show(BUSH._replace(x=426)), show(BUSH)
    assert measure(before, after) > 0.5 > 0.1 > measure(before, after, motion=Motion(CALM.cells, shake_px=30))


def test_what_has_come_is_new_for_a_while_and_nothing_is_without_a_past():
    assert [measure(GROUND, *[show(BUSH)] * seconds) for seconds in (1, 2, 3)] == [1, 1, 0]
    assert measure(show(BUSH)) == 0
