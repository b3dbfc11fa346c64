from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledet import Result
from tiledet.daemon.events import Tally
from tiledet.daemon.presence import Presence
from tiledet.daemon.snapshots import close_up
from tiledet.daemon.zones import Zone, label_groups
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
        zones = [Zone("gate", RIGHT_HALF, label_groups(NAMES, zone_classes))]
        self.visits = Presence("yard", label_groups(NAMES, ["person", "vehicle", "dog"]), zones, **options)
        self.events, self.time_s = [], 1_900_000_000.0

    def show(self, seconds, *objects, image=WITH_CAR, age_s=0.0):
        """Each object is a track id, a label and a box."""
        for _ in range(round(seconds / STEP_S)):
            self.time_s += STEP_S
            result = Result(
                source="yard",
                frame=0,
                timestamp=self.time_s,
                width=image.shape[1],
                height=image.shape[0],
                inferences=1,
                xyxy=np.array([box for _, _, box in objects], np.float32).reshape(-1, 4),
                scores=np.full(len(objects), 0.8),
                class_ids=np.array([NAMES.index(label) for _, label, _ in objects], int),
                track_ids=np.array([track_id for track_id, _, _ in objects], int),
                ages_s=np.full(len(objects), age_s),
                names=NAMES,
                regions=np.zeros((0, 4)),
                image=image,
            )
            self.events += self.visits.update(result, STEP_S)

    def walk(self, start, end, track_id=1):
        for x in range(start, end, 10 if end > start else -10):
            self.show(STEP_S, (track_id, "person", person_at(x)))

    @property
    def story(self):
        return [" ".join(filter(None, (event.event_type, event.zone))) for event in self.events]

    @property
    def present(self):
        return {(tally.zone, tally.label): count for tally, count in self.visits.counts().items() if count}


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


def test_one_sighting_is_no_arrival_however_long_its_box_is_carried():
    yard = Yard()
    yard.show(STEP_S, (1, "person", person_at(400)))
    yard.show(5, (1, "person", person_at(400)), age_s=1)
    yard.show(10)
    assert yard.story == []


def test_a_track_that_is_only_kept_alive_is_no_arrival():
    yard = Yard(threshold=0.8)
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
    assert Tally("gate", "person") not in yard.visits.tallies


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


@pytest.mark.parametrize("change", ["mask", "classes"])
def test_what_is_no_longer_watched_after_a_restart_leaves(change):
    before, after = Yard(), Yard(masks=Masks([[(0, 0), (1, 0), (1, 1), (0, 1)]]))
    if change == "classes":
        after.visits = Presence("yard", label_groups(NAMES, ["person"]))
    before.show(120, (1, "car", CAR))
    after.visits.resume(before.visits.scene())
    after.show(6)
    assert after.story == ["departure"]


def test_a_walker_behind_a_tree_is_the_same_walker_but_one_far_off_is_not():
    yard = Yard()
    yard.walk(50, 100)
    yard.show(2)
    yard.walk(160, 200, track_id=2)
    assert yard.story == ["arrival"]
    yard.walk(20, 60, track_id=3)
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
    after.visits.resume(before.visits.scene())
    half = cv2.resize(WITH_CAR, (320, 240))
    after.show(3, image=half)
    after.show(3, (2, "car", (50, 50, 100, 80)), (1, "person", (195, 125, 205, 150)), image=half)
    assert after.story == []
    assert after.present == before.present


def test_the_departure_has_the_best_snapshot():
    yard = Yard()
    for height in (30, 30, 40, 90, 40, 30):
        yard.show(STEP_S, (1, "person", person_at(100, height)))
    yard.show(6)
    assert [event.snapshot for event in yard.events] == [
        close_up(WITH_CAR, person_at(100, h)) for h in (30, 90)
    ]


@pytest.mark.parametrize("box", [(0, 0, 640, 480), (630, 470, 640, 480), (0, 0, 0.2, 0.2)])
def test_a_close_up_fits_wherever_the_object_is(box):
    height, width = cv2.imdecode(np.frombuffer(close_up(WITH_CAR, box), np.uint8), cv2.IMREAD_COLOR).shape[:2]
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
