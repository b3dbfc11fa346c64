"""Saying "That is nothing". benchmarks/dismissals.py measures it on real footage."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.conftest import wait_until
from tests.daemon.door import DOOR, InProcess, configure, draw, film, tell_story, wait_for_story
from tiledet.daemon.dismissals import PASSING_S, SETTLED_S, Dismissed, make_dismissal
from tiledet.daemon.snapshots import open_close_up, take_close_up

PLACE, BESIDE = (100, 60, 160, 180), (200, 60, 260, 180)
STEP_S = 0.2


def paint(seed, tint=(0.3, 1, 0.5)):
    grey = cv2.resize(np.random.default_rng(seed).uniform(40, 220, (24, 32)), (320, 240))
    return (grey[..., None] * tint).astype(np.uint8)


BUSH, STRANGER = paint(0), paint(1, (1, 0.4, 0.4))


class Found(SimpleNamespace):
    def __len__(self):
        return len(self.xyxy)


class Garden:
    """Its bush has been dismissed from its close-up."""

    def __init__(self, pixel_aspect=1.0):
        look = open_close_up(take_close_up(BUSH, PLACE, pixel_aspect), PLACE, (320, 240))
        self.dismissed, self.time_s = Dismissed(), 0.0
        self.dismissed.update({"bush": make_dismissal("person", *look, 0)})

    def is_reported(self, image, box=PLACE, track=1, step_s=STEP_S):
        self.time_s += step_s
        found = Found(image=image, xyxy=np.array([box], np.float32), track_ids=np.array([track]))
        return not self.dismissed.hide(found, self.time_s)[0]

    def measure_delay_s(self, image):
        return STEP_S * next(step for step in range(100) if self.is_reported(image))


@pytest.mark.parametrize(
    "image",
    [BUSH, BUSH // 3 + 20, np.roll(BUSH, 6, axis=1), cv2.cvtColor(BUSH[..., 1], cv2.COLOR_GRAY2BGR)],
    ids=["the same", "at dusk", "the camera has swayed", "in grey"],
)
def test_the_same_thing_stays_hidden_whatever_its_track(image):
    garden = Garden()
    assert not any(garden.is_reported(image, track=step // 5) for step in range(30))


def test_it_is_hidden_at_another_resolution_and_with_wide_pixels():
    assert not Garden().is_reported(cv2.resize(BUSH, (640, 480)), np.multiply(PLACE, 2))
    garden = Garden(pixel_aspect=2)
    assert not any(garden.is_reported(BUSH) for _ in range(30))


@pytest.mark.parametrize("box", [BESIDE, (120, 150, 145, 180)], ids=["beside it", "a cat before it"])
def test_other_boxes_are_reported(box):
    assert Garden().is_reported(BUSH, box)


def test_a_visitor_in_its_place_is_reported_even_under_its_track():
    assert Garden().measure_delay_s(STRANGER) == 0
    garden = Garden()
    garden.is_reported(BUSH)
    assert garden.measure_delay_s(STRANGER) <= PASSING_S + STEP_S
    assert not garden.is_reported(BUSH)


def test_leaves_that_never_look_the_same_stay_hidden():
    garden = Garden()
    assert not any(garden.is_reported(paint(step // 3), track=step // 10) for step in range(60))


def test_a_visitor_in_the_colours_of_the_leaves_is_reported_on_walking_in_or_on_standing_still():
    garden = Garden()
    assert garden.is_reported(BUSH, BESIDE)
    assert all(garden.is_reported(paint(step)) for step in range(1, 10))
    assert Garden().measure_delay_s(paint(1)) == pytest.approx(SETTLED_S, abs=2 * STEP_S)


def test_it_stays_hidden_as_the_light_goes_round():
    garden, evening = Garden(), STRANGER
    for share in np.linspace(0, 1, 20):
        assert not garden.is_reported(cv2.addWeighted(BUSH, 1 - share, evening, share, 0), step_s=60)
    assert not garden.is_reported(BUSH, step_s=60)


def test_a_thing_in_view_is_dismissed_for_good_until_that_is_undone(tmp_path, parcel_clip):
    config = configure(parcel_clip, 'record.directory = "recorded"')
    with InProcess(tmp_path, config) as daemon:
        path = f"/api/objects/{wait_for_story(daemon, 'arrival')[0]['object_id']}"
        dismissal = daemon.send("POST", f"{path}/dismiss").json
        assert daemon.send("POST", f"{path}/dismiss").json == dismissal
        assert dismissal["points"][0] == pytest.approx([0.25, 0.5], abs=0.02)
        assert daemon.cameras()["door"]["counts"]["parcel"] == 0
    with InProcess(tmp_path, config) as daemon:
        daemon.wait_for_frames("door", 10)
        assert tell_story(daemon) == ["arrival", "departure"]
        assert daemon.ask(f"{DOOR}/latest").json["detections"] == []
        assert daemon.ask("/api/dismissals").json == [dismissal] and daemon.ask(path).json["dismissed"]
        assert [daemon.send("DELETE", f"{path}/dismiss").status for _ in range(2)] == [200, 404]
        wait_for_story(daemon, "arrival", "departure", "arrival")


def test_a_thing_is_dismissed_by_its_recorded_picture_and_another_in_its_place_arrives(tmp_path, parcel_clip):
    record = 'record.directory = "recorded"'
    with InProcess(tmp_path, configure(parcel_clip, record)) as daemon:
        object_id = wait_for_story(daemon, "arrival")[0]["object_id"]
    with InProcess(tmp_path, configure(parcel_clip, record, name="renamed")) as daemon:
        assert daemon.send("POST", f"/api/objects/{object_id}/dismiss").status == 409
        daemon.send("PUT", "/api/cameras/renamed/detect", {"enabled": False})

    def list_arrivals():
        events = daemon.ask("/api/events?camera=door").json
        return [each["object_id"] for each in events if each["event_type"] == "arrival"]

    with InProcess(tmp_path, configure(film(tmp_path / "empty.mp4", (1, draw())), record)) as daemon:
        assert daemon.send("POST", f"/api/objects/{object_id}/dismiss").status == 200
    with InProcess(tmp_path, configure(parcel_clip, record)) as daemon:
        daemon.wait_for_frames("door", 10)
        assert list_arrivals() == [object_id]
    with InProcess(tmp_path, configure(film(tmp_path / "other.mp4", (1, draw("down"))), record)) as daemon:
        wait_until(lambda: len(list_arrivals()) == 2)
