from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledet import Result
from tiledet.daemon.events import Tally
from tiledet.daemon.presence import Presence
from tiledet.daemon.snapshots import take_close_up
from tiledet.daemon.zones import Zone, group_labels
from tiledet.tiling.masks import Masks

NAMES = ("person", "car", "truck", "dog")
STEP_S = 0.2
RIGHT_HALF = np.array([[0.5, 0], [1, 0], [1, 1], [0.5, 1]], np.float32)
CAR = (100, 100, 200, 160)


def texture(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 255, (36, 48, 3), np.uint8), (640, 480))


WITH_CAR, WITHOUT_CAR = texture(1), texture(2)


def person_at(x, height=50):
    return (x - 10, 300 - height, x + 10, 300)


class Yard:
    def __init__(self, zone_classes=None, **options):
        self.presence = Presence("yard", group_labels(NAMES, ["person", "vehicle", "dog"]), **options)
        self.presence.set_zones([Zone("gate", RIGHT_HALF, group_labels(NAMES, zone_classes))], 0)
        self.events, self.time_s, self.clock_error_s = [], 1_900_000_000.0, 0

    def take_over_from(self, other, break_s=5):
        self.time_s = other.time_s + break_s
        self.presence.resume(other.presence.copy_scene(), self.time_s)

    def show(self, seconds, *objects, image=WITH_CAR, age_s=0.0, score=0.8):
        """Each object is a track id, a label and a box."""
        for _ in range(round(seconds / STEP_S)):
            self.time_s += STEP_S
            result = Result(
                source="yard",
                frame=0,
                timestamp=self.time_s + self.clock_error_s,
                width=image.shape[1],
                height=image.shape[0],
                inferences=1,
                xyxy=np.array([box for _, _, box in objects], np.float32).reshape(-1, 4),
                scores=np.full(len(objects), score),
                class_ids=np.array([NAMES.index(label) for _, label, _ in objects], int),
                track_ids=np.array([track_id for track_id, _, _ in objects], int),
                ages_s=np.full(len(objects), age_s),
                names=NAMES,
                regions=np.zeros((0, 4)),
                image=image,
            )
            self.events += self.presence.update(result, self.time_s, STEP_S)

    def walk(self, start, end, track_id=1):
        for x in range(start, end, 10 if end > start else -10):
            self.show(STEP_S, (track_id, "person", person_at(x)))

    @property
    def story(self):
        return [" ".join(filter(None, (event.event_type, event.zone))) for event in self.events]

    @property
    def present(self):
        return {(tally.zone, tally.label): count for tally, count in self.presence.count().items() if count}


def test_a_walk_through_a_zone_and_out_of_the_picture():
    yard = Yard()
    yard.walk(200, 400)
    assert yard.present == {(None, None): 1, (None, "person"): 1, ("gate", None): 1, ("gate", "person"): 1}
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
    yard = Yard(confirmed=False)
    yard.show(STEP_S, (1, "person", person_at(400)))
    yard.show(5, (1, "person", person_at(400)), age_s=1)
    yard.show(10)
    assert yard.story == []


def test_unconfirmed_a_track_that_is_only_kept_alive_is_no_arrival():
    yard = Yard(confirmed=False, thresholds=[0.3, 0.8, 0.3, 0.3])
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
    yard = Yard(zone_classes=["vehicle"])
    yard.show(1, (1, "person", person_at(400)), (2, "truck", (400, 10, 500, 90)))
    assert [event.label for event in yard.events if event.zone] == ["truck"]
    assert yard.present["gate", "vehicle"] == yard.present["gate", "truck"] == 1
    assert Tally("gate", "person") not in yard.presence.tallies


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


def test_a_hidden_walker_is_the_same_by_the_track_or_the_place_and_not_by_nearness():
    yard = Yard()
    yard.walk(50, 100)
    yard.show(2)
    yard.walk(160, 200)
    yard.show(2)
    yard.show(1, (2, "person", person_at(192)))
    assert yard.story == ["arrival"]
    yard.show(1, (3, "person", person_at(220)))
    assert yard.story == ["arrival", "arrival"]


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
    assert yard.present == {(None, None): 1, (None, "person"): 1}
    assert yard.story == ["arrival", "departure", "arrival"]
    assert [event.label for event in yard.events] == ["dog", "dog", "person"]


def test_objects_outlast_a_restart_at_another_resolution():
    before, after = Yard(), Yard()
    before.show(10, (1, "car", CAR), (2, "person", person_at(400)))
    after.take_over_from(before)
    half = cv2.resize(WITH_CAR, (320, 240))
    after.show(3, image=half)
    after.show(3, (2, "car", (50, 50, 100, 80)), (1, "person", (195, 125, 205, 150)), image=half)
    assert after.story == []
    assert after.present == before.present


def test_whoever_stands_in_someones_place_after_a_long_break_is_someone_else_but_a_parked_car_is_not():
    before, after = Yard(), Yard()
    objects = (1, "car", CAR), (2, "person", person_at(100))
    before.show(10, *objects)
    after.take_over_from(before, break_s=40 * 86400)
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
    yard = Yard(thresholds=[0.3] * 4)
    yard.show(1, (1, "car", CAR), score=0.7)
    yard.show(1, (1, "car", CAR), score=0.3)
    yard.show(6)
    assert [event.score for event in yard.events] == [0.7, 0.7]


@pytest.mark.parametrize(("confirmed", "score"), [(True, 0.9), (False, 0.4)])
def test_a_departure_has_the_highest_belief_or_unconfirmed_the_last_score(confirmed, score):
    yard = Yard(confirmed=confirmed)
    for each in (0.35, 0.9, 0.4):
        yard.show(1, (1, "car", CAR), score=each)
    yard.show(6)
    assert [event.score for event in yard.events] == pytest.approx([0.35, score])


def test_an_arrival_in_a_zone_has_the_picture_of_that_moment():
    yard = Yard()
    yard.walk(200, 400)
    in_zone = yard.events[1]
    assert in_zone.box == person_at(330)
    assert in_zone.snapshot == take_close_up(WITH_CAR, in_zone.box) != yard.events[0].snapshot


def test_objects_leave_a_zone_that_is_deleted_or_stops_taking_their_class():
    for zones in ([], [Zone("gate", RIGHT_HALF, group_labels(NAMES, ["dog"]))]):
        yard = Yard()
        yard.show(1, (1, "person", person_at(400)))
        yard.events += yard.presence.set_zones(zones, yard.time_s)
        assert yard.story == ["arrival", "arrival gate", "departure gate"]
        assert yard.present == {(None, None): 1, (None, "person"): 1}


corners = st.tuples(*[st.sampled_from([0, 0.2, 0.5, 0.7, 0.985, 0.992, 1])] * 2)


@given(
    st.lists(corners, min_size=3, max_size=6), st.integers(10, 630), st.sampled_from([96, 240, 473, 477, 480])
)
def test_whatever_stands_in_a_zone_is_hidden_by_a_mask_with_the_same_points(points, x, feet_y):
    box = (x - 10, feet_y - 50, x + 10, feet_y)
    if Zone("same", points, {}).measure_depth(box, (640, 480)) >= 0:
        assert Masks([points]).hide(np.array([box], np.float32), (640, 480))[0]


@pytest.mark.parametrize(
    ("points", "hidden"),
    [
        pytest.param([(102, 102), (198, 102), (198, 157), (102, 157)], True, id="snug, inside its box"),
        pytest.param([(150, 100), (200, 130), (150, 158), (100, 130)], True, id="four taps round it"),
        pytest.param([(90, 90), (210, 90), (210, 170), (90, 170)], True, id="loose"),
        pytest.param([(0, 0), (640, 0), (640, 155), (0, 155)], False, id="the road behind it"),
        pytest.param([(140, 120), (160, 120), (160, 140), (140, 140)], False, id="a small thing behind it"),
    ],
)
def test_a_mask_drawn_round_an_object_hides_it(points, hidden):
    assert Masks([np.array(points) / (640, 480)]).hide(np.array([CAR], np.float32), (640, 480))[0] == hidden


def test_the_departure_has_the_best_snapshot():
    yard = Yard()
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
    st.tuples(st.sampled_from([0.2, 0.6, 3]), st.lists(sighting, unique_by=lambda s: s[0])), max_size=12
)


@given(scenes)
def test_every_arrival_has_one_departure_and_the_counts_agree(scenes):
    yard = Yard(leave_after_s=1)
    for seconds, sightings in scenes:
        yard.show(seconds, *((track_id, label, person_at(x)) for track_id, label, x in sightings))
        story = Counter(yard.story)
        assert yard.present.get((None, None), 0) == story["arrival"] - story["departure"]
        assert yard.present.get(("gate", None), 0) == story["arrival gate"] - story["departure gate"]
    yard.show(10, image=WITHOUT_CAR)
    for key in {(event.object_id, event.zone) for event in yard.events}:
        kinds = [event.event_type for event in yard.events if (event.object_id, event.zone) == key]
        assert kinds == ["arrival", "departure"] * (len(kinds) // 2 if key[1] else 1)
