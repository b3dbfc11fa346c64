"""What a fixed camera remembers: its past pictures, and the habits of its places."""

import cv2
import numpy as np
import pytest

from tests.video.camera import GROUND, Thing
from tiledet.video.moment import Moment
from tiledet.video.motion import Motion
from tiledet.video.past import Past, compare_with_past, remember_picture
from tiledet.video.places import Places, are_amid_weather, are_on_paths, learn_motion, learn_paths

CALM = np.zeros((54, 96), bool)  # cells of 10 px
BUSH = Thing("animal", 0, 400, 300, 60, 50)


def show(thing, zoom=1):
    image = GROUND.copy()
    thing.paint(image)
    return cv2.resize(image, None, fx=zoom, fy=zoom)


def measure_likeness(before, after, box=BUSH.box, shake_px=0):
    past = remember_picture(Past(), Moment(0, before, Motion(CALM)))
    (likeness,) = compare_with_past(past, Moment(5, after, Motion(CALM, shake_px=shake_px)), box, 5)
    return likeness


def test_a_few_pictures_reach_two_minutes_back_and_the_newest_are_closest():
    past = Past()
    for step in range(1500):
        past = remember_picture(past, Moment(step * 0.4, GROUND[:20, :20], Motion(CALM)))
    ages_s = 1499 * 0.4 - np.array(past.times_s)
    assert len(past.pictures) == 7 and 100 < ages_s[0] < 400
    assert ages_s[-1] < 1.2 and ages_s[-2] < 6 and (np.diff(ages_s) < -1).all()


@pytest.mark.parametrize("zoom", [1, 4])
def test_a_thing_is_like_its_past_under_a_cloud_or_swayed_but_not_when_it_is_new(zoom):
    before, box = show(BUSH, zoom), BUSH.box * zoom
    assert measure_likeness(before, before, box) == pytest.approx(1, abs=0.01)
    assert measure_likeness(before, before // 2 + 30, box) > 0.95
    assert measure_likeness(show(BUSH._replace(x=404), zoom), before, box) > 0.9
    assert measure_likeness(show(BUSH._replace(pattern=1), zoom), before, box) < 0.6


def test_a_shaken_camera_searches_further_for_the_past():
    before, after = show(BUSH._replace(x=425)), show(BUSH)
    assert measure_likeness(before, after) < 0.8 < 0.95 < measure_likeness(before, after, shake_px=30)


def test_a_plain_wall_is_like_itself_and_unlike_a_visitor():
    wall = np.full_like(GROUND, 150)
    assert measure_likeness(wall, wall + 9) == pytest.approx(1)
    assert measure_likeness(wall, show(BUSH)) < 0.2


def test_only_pictures_from_before_a_time_are_compared():
    past = remember_picture(Past(), Moment(3, GROUND, Motion(CALM)))
    assert compare_with_past(past, Moment(5, GROUND, Motion(CALM)), BUSH.box, 2) == []


def test_a_place_that_keeps_moving_is_weather_until_the_wind_has_dropped():
    tree, lawn = np.array([(400, 300, 440, 340), (100, 100, 140, 140)], float)
    places, verdicts = learn_motion(Places(), Moment(-0.2, GROUND, Motion(~CALM, new_scene=True))), []
    for step in range(200):
        cells = CALM.copy()
        cells[28:36, 38:46], cells[8:16, 8:16] = step < 50, step % 20 == 10
        moment = Moment(step / 5, GROUND, Motion(cells))
        places = learn_motion(places, moment)
        verdicts.append(are_amid_weather(places, np.array([tree, lawn]), moment).tolist())
    assert [verdicts[step] for step in (0, 10, 70, 199)] == [[0, 0], [1, 0], [1, 0], [0, 0]]


def test_a_path_vouches_later_for_its_own_kind_size_and_place():
    step = np.array([[100, 100, 130, 170]], float)
    places = learn_paths(Places(), step, np.array([1]), np.array([10.0]))
    xyxy = np.array([step[0] + 4, step[0], step[0] + 100, (105, 130, 120, 160)])
    assert are_on_paths(places, xyxy, np.array([1, 0, 1, 1]), 12).tolist() == [True, False, False, False]
    assert not are_on_paths(places, step, np.array([1]), 10.5).any()
