from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.life.yard import (
    CAR,
    NAMES,
    RIGHT_HALF,
    STEP_S,
    WITH_CAR,
    WITHOUT_CAR,
    Yard,
    assert_paired,
    paste,
    person_at,
)
from tiledet.daemon.outputs.recorder import Present
from tiledet.life import keeper
from tiledet.life.snapshots import take_close_up
from tiledet.life.zones import Zone
from tiledet.tiling.masks import Masks


def test_a_walk_through_a_zone_and_out_of_the_picture():
    yard = Yard()
    yard.walk(200, 400)
    assert yard.present == {(None, "person"): 1, ("gate", "person"): 1}
    yard.walk(400, 100)
    yard.show(4.6)
    assert yard.story == ["arrival", "arrival gate", "departure gate"]
    yard.show(0.6)
    assert yard.story[3:] == ["departure"]
    assert len({event.object_id for event in yard.events}) == 1
    assert yard.events[-1].duration_s == pytest.approx(49 * STEP_S)
    assert yard.present == {}


def test_vanishing_inside_a_zone_leaves_the_zone_first():
    yard = Yard()
    yard.walk(400, 450)
    yard.show(6)
    assert yard.story == ["arrival", "arrival gate", "departure gate", "departure"]


def test_a_confirmed_track_arrives_with_no_further_delay_also_in_its_zone():
    yard = Yard()
    yard.show(STEP_S, (1, "person", person_at(400)))
    assert yard.story == ["arrival", "arrival gate"]


def test_unconfirmed_one_sighting_is_no_arrival_however_long_its_box_is_carried():
    yard = Yard(confirm=False)
    yard.show(STEP_S, (1, "person", person_at(400)))
    yard.show(5, (1, "person", person_at(400)), age_s=1)
    yard.show(10)
    assert yard.story == []


def test_unconfirmed_a_track_that_is_only_kept_alive_is_no_arrival():
    yard = Yard(confirm=False, thresholds={"car": 0.8})
    yard.show(5, (1, "car", CAR))
    assert yard.story == []


def test_arrive_after_s_holds_back_the_arrival():
    yard = Yard(arrive_after_s=2)
    yard.show(1.8, (1, "car", CAR))
    assert yard.story == []
    yard.show(0.6, (1, "car", CAR))
    assert yard.story == ["arrival"]


def test_trembling_on_a_zones_edge_is_one_arrival():
    yard = Yard()
    for x in (323, 316) * 5:
        yard.show(3, (1, "person", person_at(x)))
    assert yard.story == ["arrival", "arrival gate"]


def test_a_zone_takes_only_its_classes():
    yard = Yard(zone_labels=["car", "truck"])
    yard.show(1, (1, "person", person_at(400)), (2, "truck", (400, 10, 500, 90)))
    assert [event.label for event in yard.events if event.zone] == ["truck"]
    assert (yard.present["gate", "truck"], yard.present["gate", "person"]) == (1, 0)


def test_a_parked_car_that_the_model_loses_at_dusk_does_not_alert_again():
    yard = Yard()
    yard.show(60, (1, "car", CAR))
    for track_id in (2, 3):
        yard.show(200, image=WITH_CAR // 4 + 10)
        assert yard.present[None, "car"] == 1
        yard.show(2, (track_id, "truck", CAR))
    assert yard.story == ["arrival"]


def test_a_parked_car_outlasts_a_lorry_in_front_of_it_and_leaves_when_its_place_is_empty():
    yard = Yard()
    yard.show(120, (1, "car", CAR))
    yard.show(20, image=WITHOUT_CAR)
    yard.show(2, (2, "car", CAR))
    assert yard.story == ["arrival"]
    yard.show(32, image=WITHOUT_CAR)
    assert yard.story == ["arrival", "departure"]


def test_a_parked_car_does_not_alert_again_after_the_dark():
    yard = Yard()
    yard.show(60, (1, "car", CAR))
    yard.show(300, image=WITHOUT_CAR // 16)
    yard.show(2, (2, "car", CAR))
    assert yard.story == ["arrival"]


def test_a_parked_car_stays_parked_while_only_a_part_of_it_is_seen():
    yard = Yard()
    yard.show(120, (1, "car", CAR))
    yard.show(1, (1, "car", (100, 100, 130, 160)), image=WITHOUT_CAR)
    yard.show(15, image=WITHOUT_CAR)
    yard.show(2, (2, "car", CAR))
    assert yard.story == ["arrival"]


@pytest.mark.parametrize(("stood_s", "step_s"), [(4.8, STEP_S), (2, 2), (1, 3600)])
def test_a_car_that_goes_as_its_last_box_is_parked_is_not_known_by_its_empty_bay(stood_s, step_s):
    """Frames that a busy host drops, or a recording's gap, make that moment long."""
    yard = Yard()
    yard.show(stood_s, (1, "car", CAR))
    yard.show(2 * step_s, (1, "car", CAR), image=WITHOUT_CAR, age_s=0.2, step_s=step_s)
    yard.show(61, image=WITHOUT_CAR, step_s=1)
    assert yard.story == ["arrival", "departure"]


def test_a_parked_car_that_creeps_out_of_sight_is_not_known_by_its_empty_bay():
    """Behind a wall or the picture's edge its box shrinks within its place, as when something passes."""
    yard = Yard()
    yard.show(60, (1, "car", CAR))
    for right in range(190, 100, -10):
        part = (100, 100, right, 160)
        yard.show(1, (1, "car", part), image=paste(WITHOUT_CAR, part, WITH_CAR))
    yard.show(20, image=WITHOUT_CAR)
    assert yard.story == ["arrival", "departure"]


def test_a_parked_car_that_is_seldom_looked_at_is_known_by_its_last_sighting():
    yard = Yard()
    yard.show(STEP_S, (1, "car", CAR))
    yard.show(30, (1, "car", CAR), age_s=1)
    yard.show(100, step_s=1)
    assert yard.story == ["arrival"]


def test_a_bush_once_taken_for_a_car_is_not_present_for_ever():
    yard = Yard()
    yard.show(6, (1, "car", CAR))
    yard.show(130)
    assert yard.story == ["arrival", "departure"]


def test_someone_who_stood_before_a_fence_leaves_though_the_fence_looks_the_same():
    yard = Yard()
    yard.show(40, (1, "person", person_at(100)))
    yard.show(11)
    assert yard.story == ["arrival", "departure"]


def test_an_object_moves_parks_is_hidden_and_returns_with_no_further_event():
    yard, states = Yard(), []
    for seconds, objects in [(1, [(1, "car", CAR)]), (5, [(1, "car", CAR)]), (2, []), (1, [(1, "car", CAR)])]:
        yard.show(seconds, *objects)
        states += [each.state for each in yard.result.present]
    assert states == ["moving", "parked", "hidden", "parked"] and yard.story == ["arrival"]


def test_a_hidden_walker_is_the_same_by_the_track_alone():
    yard = Yard()
    yard.walk(50, 100)
    yard.show(2)
    yard.walk(160, 200)
    assert yard.story == ["arrival"]
    yard.show(1, (2, "person", person_at(190)))
    assert yard.story == ["arrival", "arrival"]


def test_a_parked_car_keeps_its_id_under_a_new_track_until_its_own_returns():
    yard, elsewhere = Yard(), (120, 300, 220, 360)
    yard.show(10, (1, "car", CAR))
    yard.show(30)
    yard.show(1, (7, "car", CAR))
    assert yard.result.track_ids.tolist() == [1] and yard.story == ["arrival"]
    yard.show(1, (7, "car", elsewhere), (1, "car", CAR))
    assert yard.result.track_ids.tolist() == [7, 1] and yard.story == ["arrival", "arrival"]


@pytest.mark.parametrize(
    ("label", "hidden_s", "covered", "track_id"),
    [
        pytest.param("person", 8, (0, 0, 0, 0), 1, id="the same person"),
        pytest.param("person", 8, CAR, 2, id="another person"),
        pytest.param("car", 1, (150, 0, 640, 480), 1, id="half behind a lorry"),
        pytest.param("car", 1, CAR, 2, id="another car, says the tracker"),
        pytest.param("car", 8, CAR, 1, id="under another light"),
    ],
)
def test_whether_a_new_track_in_a_parked_objects_place_is_that_object(label, hidden_s, covered, track_id):
    yard = Yard()
    yard.show(60, (1, label, CAR), step_s=1)
    yard.show(hidden_s)
    yard.show(1, (2, label, CAR), image=paste(WITH_CAR, covered, WITHOUT_CAR))
    assert yard.result.track_ids.tolist() == [track_id] and len(yard.events) == track_id


def test_a_parked_cars_picture_and_likeness_are_not_of_the_lorry_that_passes_it():
    yard, lorry = Yard(with_snapshots=True), (130, 80, 400, 200)
    yard.show(10, (1, "car", CAR), score=0.6)
    swollen, passing = (100, 90, 230, 170), paste(WITH_CAR, lorry, WITHOUT_CAR)
    yard.show(2, (1, "car", swollen), (2, "truck", lorry), image=passing, score=0.9)
    yard.show(60)
    assert yard.present == {(None, "car"): 1}
    yard.life.end()
    assert yard.events[-1].snapshot == take_close_up(WITH_CAR, CAR)


@pytest.mark.parametrize("box", [(90, 90, 230, 170), (60, 80, 330, 200), (150, 100, 400, 200)])
def test_a_parked_cars_picture_stays_its_own_though_its_box_lands_on_a_passing_one(box):
    yard = Yard(with_snapshots=True)
    yard.show(10, (1, "car", CAR), score=0.6)
    yard.show(STEP_S, (1, "car", box), image=paste(WITH_CAR, box, WITHOUT_CAR), score=0.9)
    assert yard.result.present[0].state == ("parked" if box[0] < CAR[0] else "moving")
    yard.life.end()
    assert yard.events[-1].snapshot == take_close_up(WITH_CAR, CAR)


def test_a_new_mask_ends_a_visit_even_of_one_that_is_hidden():
    yard = Yard()
    yard.show(10, (1, "car", (400, 100, 500, 160)))
    yard.show(1)
    yard.life.revise(masks=Masks([RIGHT_HALF]))
    yard.show(STEP_S)
    assert yard.story == ["arrival", "arrival gate", "departure gate", "departure"]


def test_two_side_by_side_are_two():
    yard = Yard()
    yard.show(1, (1, "person", person_at(100)))
    yard.show(1, (2, "person", person_at(105)), (1, "person", person_at(100)))
    assert yard.present[None, "person"] == 2


def test_a_dog_that_proves_to_be_a_person_arrives_as_one():
    yard = Yard()
    yard.show(1, (1, "dog", CAR))
    yard.show(0.4, (1, "person", CAR))
    yard.show(1, (1, "dog", CAR))
    assert yard.story == ["arrival"]
    yard.show(2, (1, "person", CAR))
    assert yard.present == {(None, "person"): 1}
    assert yard.story == ["arrival", "departure", "arrival"]
    assert [event.label for event in yard.events] == ["dog", "dog", "person"]


def test_objects_outlast_a_restart_at_another_resolution():
    before = Yard()
    before.show(10, (1, "car", CAR), (2, "person", person_at(400)))
    after = before.restart()
    half = cv2.resize(WITH_CAR, (320, 240))
    after.show(3, image=half)
    after.show(3, (2, "car", (50, 50, 100, 80)), (1, "person", (195, 125, 205, 150)), image=half)
    assert after.story == []
    assert after.present == before.present


def test_what_version_0_2_stored_of_this_yard_is_known_again_by_its_look_and_place():
    """It had watched a car, and a person at the gate, for a minute."""
    stored = Present.model_validate_json(Path(__file__).with_name("present-0.2.0.json").read_bytes())
    yard = Yard(scene=stored.cameras["yard"])
    yard.time_s += 65
    yard.show(100, (1, "person", person_at(400)), step_s=1)
    yard.show(1, (1, "person", person_at(400)), (2, "car", CAR))
    assert yard.story == [] and yard.present == {(None, "car"): 1, (None, "person"): 1, ("gate", "person"): 1}
    assert {each.object_id for each in yard.result.present} == {
        v.object_id for v in stored.cameras["yard"].visits
    }


def test_whoever_stands_in_someones_place_after_a_long_break_is_someone_else_but_a_parked_car_is_not():
    before = Yard()
    objects = (1, "car", CAR), (2, "person", person_at(100))
    before.show(10, *objects)
    after = before.restart(break_s=40 * 86400)
    after.show(1, *objects)
    assert [(event.event_type, event.label) for event in after.events] == [
        ("departure", "person"),
        ("arrival", "person"),
    ]
    after.show(10, image=WITHOUT_CAR)
    assert max(event.duration_s for event in after.events) == pytest.approx(11, abs=0.5)


@pytest.mark.parametrize("jump_s", [3 * 86400, -3600])
def test_a_clock_that_jumps_changes_no_duration(jump_s):
    yard = Yard()
    yard.walk(400, 450)
    yard.clock_error_s = jump_s
    yard.walk(450, 500)
    yard.show(6)
    assert [event.duration_s for event in yard.events[2:]] == pytest.approx([9 * STEP_S] * 2, abs=0.01)


def test_a_departure_has_a_score_that_was_seen_and_not_the_threshold():
    yard = Yard(thresholds={"car": 0.3})
    yard.show(1, (1, "car", CAR), score=0.7)
    yard.show(1, (1, "car", CAR), score=0.3)
    yard.show(6)
    assert [event.score for event in yard.events] == [0.7, 0.7]


@pytest.mark.parametrize(("confirmed", "score"), [(True, 0.9), (False, 0.4)])
def test_a_departure_has_the_highest_belief_or_unconfirmed_the_last_score(confirmed, score):
    yard = Yard(confirm=confirmed)
    for each in (0.35, 0.9, 0.4):
        yard.show(1, (1, "car", CAR), score=each)
    yard.show(6)
    assert [event.score for event in yard.events] == pytest.approx([0.35, score])


def test_an_arrival_in_a_zone_has_the_picture_of_that_moment():
    yard = Yard(with_snapshots=True)
    yard.walk(200, 400)
    in_zone = yard.events[1]
    assert in_zone.box == person_at(330)
    assert in_zone.snapshot == take_close_up(WITH_CAR, in_zone.box) != yard.events[0].snapshot


def test_objects_leave_a_zone_that_is_deleted_or_stops_taking_their_class():
    for zones in ([], [Zone("gate", RIGHT_HALF, ["dog"])]):
        yard = Yard()
        yard.show(1, (1, "person", person_at(400)))
        yard.life.revise(zones=zones)
        yard.show(STEP_S, (1, "person", person_at(400)))
        assert yard.story == ["arrival", "arrival gate", "departure gate"]
        assert yard.present == {(None, "person"): 1}


def test_the_departure_has_the_best_snapshot():
    yard = Yard(with_snapshots=True)
    for height in (30, 30, 40, 90, 40, 30):
        yard.show(STEP_S, (1, "person", person_at(100, height)))
    yard.show(6)
    assert [event.snapshot for event in yard.events] == [
        take_close_up(WITH_CAR, person_at(100, h)) for h in (30, 90)
    ]


@pytest.mark.parametrize("box", [(0, 0, 640, 480), (630, 470, 640, 480), (0, 0, 0.2, 0.2)])
def test_a_close_up_fits_wherever_the_object_is(box):
    height, width = cv2.imdecode(
        np.frombuffer(take_close_up(WITH_CAR, box), np.uint8), cv2.IMREAD_COLOR
    ).shape[:2]
    assert 320 <= width <= 640
    assert height == width * 3 / 4


sighting = st.tuples(st.integers(1, 5), st.sampled_from(NAMES), st.sampled_from([100, 130, 318, 322, 500]))
scenes = st.lists(
    st.tuples(st.sampled_from([0.2, 0.6, 3, 6]), st.lists(sighting, unique_by=lambda s: s[0])), max_size=12
)


@given(scenes)
def test_every_arrival_has_one_departure_and_the_counts_agree(scenes):
    yard = Yard(leave_after_s=1)
    for seconds, sightings in scenes:
        yard.show(seconds, *((track_id, label, person_at(x)) for track_id, label, x in sightings))
        assert len(set(yard.result.track_ids)) == len(sightings)
        story = Counter(yard.story)
        assert len(yard.result.present) == story["arrival"] - story["departure"]
        assert (
            sum(len(each.zones) for each in yard.result.present)
            == story["arrival gate"] - story["departure gate"]
        )
    yard.life.end()
    assert_paired(yard.events)


def test_a_consumer_that_stays_away_loses_whole_visits_and_is_told(monkeypatch):
    monkeypatch.setattr(keeper, "MAX_WAITING", 10)
    yard = Yard(leave_after_s=STEP_S)
    for track_id in range(2, 30):
        yard.show(STEP_S, (1, "car", CAR), (track_id, "person", person_at(400)))
    yard.life.end()
    assert len(yard.events) <= 10 and len(yard.events) + yard.life.dropped_events == 2 + 28 * 4
    assert yard.events[0].label == "car"
    assert_paired(yard.events)
