"""Saying "That is nothing". benchmarks/dismissals.py measures it on real footage."""

import cv2
import numpy as np
import pytest

from tests.life.yard import STEP_S, Yard, paste
from tiledet.daemon.cameras.dismissals import make_dismissal
from tiledet.life.dismissals import PASSING_S, Dismissal
from tiledet.life.snapshots import open_close_up, take_close_up

PLACE, BESIDE = (100, 60, 160, 180), (200, 60, 260, 180)


def paint(seed, tint=(0.3, 1, 0.5)):
    grey = cv2.resize(np.random.default_rng(seed).uniform(40, 220, (24, 32)), (320, 240))
    return (grey[..., None] * tint).astype(np.uint8)


BUSH, STRANGER = paint(0), paint(1, (1, 0.4, 0.4))


class Garden(Yard):
    """Its bush has been dismissed from its close-up."""

    def __init__(self, pixel_aspect=1.0):
        super().__init__()
        look = open_close_up(take_close_up(BUSH, PLACE, pixel_aspect), PLACE, (320, 240))
        stored = make_dismissal("person", *look, 0)
        self.life.revise(dismissals={"bush": Dismissal(stored.label, stored.box, stored.pixels)})

    def is_reported(self, image, box=PLACE, track=1, step_s=STEP_S, label="person", age_s=0):
        self.show(step_s, (track, label, box), image=image, step_s=step_s, age_s=age_s)
        return len(self.result) == 1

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


@pytest.mark.parametrize(("box", "label"), [(BESIDE, "person"), ((120, 150, 145, 180), "dog")])
def test_boxes_beside_it_and_small_ones_of_another_kind_are_reported(box, label):
    assert Garden().is_reported(BUSH, box, label=label)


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
    assert Garden().measure_delay_s(paint(1)) == pytest.approx(PASSING_S, abs=2 * STEP_S)


def test_it_stays_hidden_as_the_light_goes_round():
    garden, evening = Garden(), STRANGER
    for share in np.linspace(0, 1, 20):
        assert not garden.is_reported(cv2.addWeighted(BUSH, 1 - share, evening, share, 0), step_s=60)
    assert not garden.is_reported(BUSH, step_s=60)


@pytest.mark.parametrize("lorry", [(130, 0, 320, 240), (0, 0, 130, 240), (0, 120, 320, 240)])
@pytest.mark.parametrize("box", [PLACE, (100, 60, 130, 120)], ids=["whole", "a corner"])
def test_it_stays_hidden_under_any_track_for_as_long_as_a_lorry_half_covers_it(lorry, box):
    garden, image = Garden(), paste(BUSH, lorry, STRANGER)
    assert not any(garden.is_reported(image, box, track=step // 10) for step in range(60))


def test_a_visitor_who_walks_in_and_half_covers_it_is_reported():
    garden = Garden()
    assert garden.is_reported(BUSH, BESIDE)
    assert garden.is_reported(paste(BUSH, (130, 0, 320, 240), STRANGER), (130, 60, 170, 180))


def test_a_guess_at_it_behind_a_lorry_is_no_visitor():
    garden = Garden()
    garden.is_reported(BUSH)
    assert not any(garden.is_reported(STRANGER, age_s=1) for _ in range(30))
