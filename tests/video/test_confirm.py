"""Each kind of false object, beside the real one that is most like it."""

import cv2
import numpy as np
import pytest

from tests.video.camera import HEIGHT, TILES, WIDTH, ScriptedCamera, Thing, list_objects, make_ground
from tests.video.things import CAR, PERSON, ROCK, VEHICLE, blow_leaves, walk
from tiledet.boxes import iou


def test_a_clear_visitor_is_reported_on_its_first_frame_and_its_score_grows(camera):
    steps = walk(0.7, 6)
    results = [camera.see(step) for step in steps]
    assert all(results) and list_objects(results) == PERSON
    assert 0.5 < results[0][0].score < results[-1][0].score < 1
    assert all(iou(result.xyxy[0], step.box) > 0.8 for result, step in zip(results, steps, strict=True))


def test_a_faint_visitor_is_reported_once_its_sightings_add_up(camera):
    counts = [len(camera.see(step)) for step in walk(0.31, 5)]
    assert counts[0] == 0 and counts[2:] == [1, 1, 1]


def test_an_insect_that_shows_for_a_frame_is_nothing(camera):
    results = []
    for x in range(100, 900, 160):
        results += [camera.see(Thing("animal", 0.32, x, 100, 24, 24, pattern=x)), *camera.watch(1)]
    assert not any(results)


def test_a_rock_is_never_reported_and_costs_nothing():
    results = ScriptedCamera().watch(40, ROCK)
    assert not any(results)
    empty = ScriptedCamera().watch(40)
    assert sum(each.inferences for each in results) <= sum(each.inferences for each in empty) + 2


def test_without_confirming_the_rock_is_reported_with_its_own_score():
    results = ScriptedCamera(confirm=False).watch(2, ROCK)
    assert [result[0].score for result in results] == pytest.approx([0.32] * 10)


def test_a_rock_that_the_model_only_later_takes_for_something_is_still_a_rock():
    camera = ScriptedCamera()
    camera.watch(5, ROCK._replace(score=0))
    assert not any(camera.watch(25, ROCK))


def test_a_rock_stays_unreported_while_somebody_passes_it():
    camera = ScriptedCamera()
    camera.watch(5, ROCK)
    results = [camera.see(ROCK, step) for step in walk(0.8, 20, x=300, y=280)]
    assert list_objects(results + camera.watch(5, ROCK)) == PERSON


def test_a_car_parked_since_before_the_start_is_reported_from_the_start():
    results = ScriptedCamera().watch(30, CAR)
    assert all(results) and list_objects(results) == VEHICLE


@pytest.mark.parametrize("label", ["person", "vehicle", "animal"])
def test_what_stands_alone_and_goes_on_being_seen_is_reported_after_a_second_look(label):
    results = ScriptedCamera().watch(14, CAR._replace(label=label, score=0.41))
    assert not results[0] and all(results[2:]) and list_objects(results) == [(1, label)]


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.9])
def test_a_higher_threshold_asks_no_more_of_what_stands_than_that_it_is_reached(threshold):
    cars = [CAR._replace(x=x, score=threshold + more) for x, more in ((100, 0.02), (400, -0.02))]
    results = ScriptedCamera(threshold=threshold).watch(14, *cars)
    assert [len(result) for result in results[2:]] == [1] * 68


def test_a_lower_threshold_lets_fainter_things_stand():
    assert ScriptedCamera(threshold=0.15).watch(1, ROCK)[-1]


def test_a_faint_car_is_believed_in_a_car_park_but_not_alone_or_among_other_faint_ones():
    faint = CAR._replace(score=0.37, y=100)
    others = [CAR._replace(x=x) for x in range(50, 900, 130)]
    assert len(ScriptedCamera().watch(2, faint, *others)[-1]) == len(others) + 1
    assert not ScriptedCamera().watch(2, faint, *(car._replace(score=0.37) for car in others))[-1]
    people = [Thing("person", 0.8, x, 300) for x in range(50, 900, 130)]
    assert len(ScriptedCamera().watch(2, faint, *people)[-1]) == len(people)


def test_without_confirming_the_same_places_are_searched_and_no_box_is_lost():
    runs = []
    for confirm in (True, False):
        camera = ScriptedCamera(confirm=confirm)
        runs.append(camera.watch(2, ROCK) + [camera.see(ROCK, step) for step in walk(0.35, 12)])
    assert any(runs[0])
    for confirmed, plain in zip(*runs, strict=True):
        assert confirmed.regions.tolist() == plain.regions.tolist()
        assert len(plain) > len(confirmed) and all(
            box in plain.xyxy.tolist() for box in confirmed.xyxy.tolist()
        )


def test_somebody_who_sits_down_stays_reported_with_the_score_of_a_rock(camera):
    steps = walk(0.8, 8)
    results = [camera.see(step) for step in steps] + camera.watch(40, steps[-1]._replace(score=0.32))
    results += [camera.see(step) for step in walk(0.8, 8, x=steps[-1].x)]
    assert [len(result) for result in results] == [1] * 216 and list_objects(results) == PERSON


def test_leaves_in_the_wind_are_nothing_but_somebody_among_them_is(camera):
    rng = np.random.default_rng(0)
    for _ in range(25):
        camera.see(on=blow_leaves(rng))
    shapes = [
        Thing("animal", 0.32 if n > 20 and n % 5 == 4 else 0.2, 570 + n % 3 * 6, 320, 50, 50, pattern=n)
        for n in range(50)
    ]
    results = [camera.see(shape, on=blow_leaves(rng)) for shape in shapes]
    assert not any(results)
    assert sum(result.inferences for result in results) < len(results)
    results = [camera.see(step, on=blow_leaves(rng)) for step in walk(0.5, 22, x=420, y=370)]
    assert all(results[2:]) and list_objects(results) == PERSON


def test_the_digits_of_a_clock_are_nothing(camera):
    results = [camera.see(Thing("person", 0.2, 800, 20, 16, 28))]
    for second in range(20):
        results += camera.watch(
            1, Thing("person", 0.2 if second < 4 else 0.31, 800, 20, 16, 28, pattern=second)
        )
    assert not any(results)


def test_rain_costs_little_and_hides_nobody(camera):
    rng = np.random.default_rng(0)

    def rain(image):
        for x, y in rng.integers(0, (WIDTH, HEIGHT), (60, 2)):
            image[y : y + 7, x : x + 3] = 255
        return image

    assert sum(each.inferences for each in camera.watch(6, light=rain)[5:]) < 15
    assert all([camera.see(step, light=rain) for step in walk(0.7, 8)][1:])


def test_a_shaking_mast_makes_no_objects_costs_little_and_hides_nobody():
    camera, world = ScriptedCamera(), make_ground(size_wh=(WIDTH + 60, HEIGHT + 60))
    camera.watch(3, ROCK, on=world[30:-30, 30:-30])

    def shake(number, *things):
        dx, dy = round(9 * np.sin(2.1 * number)), round(6 * np.sin(2.9 * number))
        moved = (thing._replace(x=thing.x - dx, y=thing.y - dy) for thing in things)
        return camera.see(*moved, on=world[30 + dy :, 30 + dx :][:HEIGHT, :WIDTH])

    results = [shake(number, ROCK) for number in range(50)]
    assert not any(results)
    assert sum(result.inferences for result in results[15:]) < 35
    results = [shake(50 + number, ROCK, step) for number, step in enumerate(walk(0.7, 10))]
    assert all(results[1:]) and list_objects(results) == PERSON


def switch_to_infrared(image):
    return cv2.cvtColor(cv2.convertScaleAbs(image[..., 2], alpha=-0.6, beta=180), cv2.COLOR_GRAY2BGR)


@pytest.mark.parametrize("light", [switch_to_infrared, lambda image: image // 2], ids=["infrared", "dusk"])
def test_a_change_of_light_costs_one_scan_and_makes_nothing_new(light):
    camera, car, stump = ScriptedCamera(sweep_s=1000), CAR._replace(y=100), Thing("person", 0.32, 700, 400)
    before = camera.watch(5, car, ROCK, stump._replace(score=0))
    after = camera.watch(8, car, ROCK, stump, light=light)
    assert all(after) and list_objects(before + after) == VEHICLE
    assert sum(result.inferences for result in after) <= TILES + 3


def test_a_piece_of_a_visitor_and_its_other_name_are_not_more_objects(camera):
    results = []
    for number, step in enumerate(walk(0.45, 12, width=60, height=140)):
        legs = Thing("person", 0.35, step.x + 10, step.y + 90, 30, 50)
        misnamed = step._replace(label="animal", score=0.4, height=110)
        results.append(camera.see(step, *([legs, misnamed] if number > 2 else [])))
    assert list_objects(results) == PERSON


def test_faint_boxes_that_come_and_go_side_by_side_are_not_one_thing_that_travels(camera):
    blots = [
        Thing("vehicle", 0.31 if n == 0 else 0.2, 200 + 45 * n, 200, 50, 30, pattern=n) for n in range(8)
    ]
    assert not any(camera.see(blot) for blot in blots)


def test_the_letters_of_a_caption_do_not_vouch_for_one_another():
    letters = [Thing("vehicle", 0.31 + n % 3 / 100, 40 + 36 * n, 20, 30, 30, pattern=n) for n in range(17)]
    assert not any(ScriptedCamera().watch(12, *letters))


@pytest.mark.parametrize("confirm", [True, False])
def test_a_visitor_who_never_quite_reaches_the_threshold_is_reported_once_it_has_walked_a_way(confirm):
    camera = ScriptedCamera(confirm=confirm)
    camera.watch(4)
    results = [camera.see(step) for step in walk(0.26, 12)]
    assert not results[0] and all(results[6:]) and list_objects(results) == PERSON


def test_a_camera_that_sets_off_reports_what_it_meets_but_not_the_rock_that_it_knew():
    camera, world = ScriptedCamera(), make_ground(size_wh=(1800, HEIGHT))
    camera.watch(14, ROCK, on=world[:, :WIDTH])
    results = [
        camera.see(
            ROCK._replace(x=ROCK.x - shift),
            Thing("person", 0.4, 1100 - shift, 100),
            on=world[:, shift:][:, :WIDTH],
        )
        for shift in range(25, 376, 25)
    ]
    assert list_objects(results) == PERSON
    assert results[-1][0].score == pytest.approx(0.4, abs=0.01)


def test_each_class_has_its_own_threshold():
    camera = ScriptedCamera(threshold={"*": 0.3, "person": 0.9})
    camera.watch(2)
    results = [camera.see(step, step._replace(label="animal", y=400)) for step in walk(0.8, 8)]
    assert list_objects(results) == [(1, "animal")]
