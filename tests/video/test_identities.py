"""An id stays with its object, and a box ends with it."""

import itertools

import numpy as np
import pytest

from tests.promises.write_daemon import set_scene
from tests.video.camera import (
    WIDTH,
    ScriptedCamera,
    Thing,
    list_objects,
)
from tests.video.things import CAR, PERSON, VEHICLE, walk
from tiledet import Detector
from tiledet.boxes import iou


def test_a_parked_car_that_drives_off_keeps_its_id_and_leaves_nothing_behind():
    camera = ScriptedCamera()
    results = camera.watch(6, CAR) + [camera.see(CAR._replace(x=400 + 2 * n * n)) for n in range(15)]
    assert all(len(result) == 1 for result in results) and list_objects(results) == VEHICLE
    assert not camera.watch(2)[-1]


def test_a_visit_keeps_its_id_and_class_through_misses_wrong_labels_and_a_hiding(camera):
    steps = walk(0.8, 30)
    steps[4] = steps[4]._replace(score=0)
    steps[7] = steps[7]._replace(label="animal")
    results = [
        camera.see(step) if not 12 <= number < 20 else camera.see() for number, step in enumerate(steps)
    ]
    assert list_objects(results) == PERSON
    assert all(results[:12]) and not any(results[12:20]) and all(results[20:])


@pytest.mark.parametrize(("pattern", "ids"), [(0, 1), (5, 2)], ids=["the same coat", "another coat"])
def test_somebody_who_turns_back_while_hidden_is_known_by_their_colours(camera, pattern, ids):
    results = [camera.see(step) for step in walk(0.8, 10, step_px=16)] + camera.watch(2)
    results += [camera.see(step) for step in walk(0.8, 4, x=255, step_px=-16, pattern=pattern)]
    assert len(list_objects(results)) == ids


def test_somebody_who_comes_in_where_another_has_left_gets_a_new_id(camera):
    results = [camera.see(step) for step in walk(0.8, 8, x=WIDTH - 150, step_px=18)] + camera.watch(1.4)
    results += [camera.see(step) for step in walk(0.8, 4, x=WIDTH - 70, step_px=-18)]
    assert len(list_objects(results)) == 2


def test_a_first_class_that_was_wrong_is_outvoted_under_the_same_id(camera):
    steps = walk(0.8, 8)
    results = [camera.see(steps[0]._replace(label="animal", score=0.6)), *map(camera.see, steps[1:])]
    assert list_objects(results[:1]) == [(1, "animal")] and list_objects(results[1:]) == PERSON


def test_an_id_does_not_move_to_somebody_of_half_the_height(camera):
    results = [camera.see(step) for step in walk(0.8, 8, width=50, height=140)] + camera.watch(1)
    results += [camera.see(step) for step in walk(0.8, 4, x=260, y=235)]
    assert len(list_objects(results)) == 2


def test_a_parked_car_does_not_lend_its_id_to_a_longer_one_that_passes_before_it():
    camera = ScriptedCamera()
    camera.watch(6, CAR)
    for x in range(180, 620, 40):
        van = CAR._replace(x=x, y=295, width=190, height=60)
        result = camera.see(CAR._replace(score=0.8 * (not 280 <= x <= 420)), van)
        assert all(found.box[2] - found.box[0] < 100 for found in result if found.track_id == 1)
    assert list_objects(camera.watch(2, CAR)[-1:]) == VEHICLE


def test_a_parked_car_does_not_lend_its_id_to_another_of_its_size_that_drives_over_its_place():
    camera = ScriptedCamera()
    camera.watch(6, CAR)
    for x in range(200, 700, 20):
        result = camera.see(CAR._replace(score=0.8 * (abs(x - CAR.x) > 50)), CAR._replace(x=x, pattern=5))
        assert all(iou(np.array(found.box), CAR.box) > 0.8 for found in result if found.track_id == 1)
    assert list_objects(camera.watch(2, CAR)[-1:]) == VEHICLE


def test_an_id_does_not_move_to_a_tree_beside_which_its_walker_has_vanished(camera):
    results = [camera.see(step) for step in walk(0.8, 8)]
    after = camera.watch(4, Thing("person", 0.2, 215, 190, pattern=4))
    assert list_objects(results) == PERSON and not any(after)


def test_no_box_is_left_on_the_road_by_a_car_that_drives_out_of_the_picture(camera):
    results = [camera.see(CAR._replace(x=x)) for x in range(WIDTH - 410, WIDTH - 80, 40)]
    assert all(results) and not any(camera.watch(2))


def test_a_box_ends_with_its_object_but_follows_one_that_only_the_model_has_lost(camera):
    steps = [step._replace(score=0.8 * (number < 6)) for number, step in enumerate(walk(0.8, 9))]
    last = [camera.see(step) for step in steps][-1]
    assert iou(last.xyxy[0], steps[-1].box) > 0.8 and last.ages_s[0] == pytest.approx(0.6)
    assert not camera.see()


def test_a_time_lapse_leaves_no_boxes_where_people_were(camera):
    for number, (x, y) in enumerate([(100, 100), (500, 300), (250, 400), (800, 80), (650, 420)]):
        person = Thing("person", 0.7, x, y, pattern=number)
        (found,) = camera.see(person, after_s=1 / 30)
        assert iou(np.array(found.box), person.box) > 0.8


@pytest.mark.parametrize("intervals_s", [(0.005, 0.395), (0.598, 0.001, 0.001), (0, 0, 0, 0.8)])
def test_frames_that_were_stamped_in_bunches_split_no_track(intervals_s):
    camera, steps = ScriptedCamera(), zip(walk(0.8, 20), itertools.cycle(intervals_s))
    results = [camera.see(step, after_s=after_s) for step, after_s in steps]
    assert all(results) and list_objects(results) == PERSON


def test_a_parked_car_stays_reported_while_a_lorry_passes_before_it():
    camera = ScriptedCamera()
    camera.watch(8, CAR)
    for x in (300, 360):
        result = camera.see(Thing("vehicle", 0, x, 260, 220, 130, pattern=3))
        assert [found.track_id for found in result] == [1]


def test_a_parked_car_that_vanishes_has_no_box_after_two_seconds_even_at_a_low_frame_rate():
    camera = ScriptedCamera()
    assert camera.watch(4, CAR, after_s=0.5)[-1]
    assert not any(camera.watch(2, after_s=0.5)[3:])


def test_somebody_in_the_same_coat_far_away_is_somebody_else(camera):
    results = [camera.see(step) for step in walk(0.8, 6)] + camera.watch(1)
    assert len(list_objects(results + [camera.see(step) for step in walk(0.8, 3, x=700)])) == 2


def test_a_still_thing_whose_box_shrinks_and_grows_with_the_look_stays_one_object(tmp_path):
    set_scene(tmp_path, [True] * 3)  # its small model boxes a 16 px parcel at 12 to 20 px
    with Detector(tmp_path / "trained.tflite", device="cpu", tile="64", overlap="0") as detector:
        assert len(list_objects(detector.stream(tmp_path / "door.mp4"))) == 3


def test_a_van_whose_cab_gets_a_box_of_its_own_stays_one_object():
    camera, results = ScriptedCamera(confirm=False), []
    for step in range(12):
        van = Thing("vehicle", 0.7, 100 + 3 * step, 200, 90, 80)
        results += [camera.see(van, van._replace(score=0.5, y=235, height=45, pattern=1))]
    results += camera.watch(4, van, van._replace(score=0.5, y=235, height=45, pattern=1))
    assert list_objects(results) == VEHICLE
