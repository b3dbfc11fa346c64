"""Crossings and loitering, in a yard whose tracker reports whatever a test says."""

import itertools

import pytest

from tests.daemon.door import MODEL
from tests.life.yard import CAR, NAMES, RIGHT_HALF, STEP_S, Yard, person_at
from tiledet import Detector, SettingError
from tiledet.life import keeper
from tiledet.life.shapes import make_lines, make_zones

DOWN = [(0.5, 0.5), (0.5, 0.75)]  # at x = 320, from y = 240 to 360. Its left is the picture's right


def make_yard(line=DOWN, **options):
    yard = Yard(**options)
    yard.life.revise(zones=[], lines=make_lines({"gate": line}, NAMES))
    return yard


def follow(yard, *corners):
    """A person walks from corner to corner, in ten steps each."""
    for (x1, y1), (x2, y2) in itertools.pairwise(corners):
        for step in range(11):
            x, y = x1 + (x2 - x1) * step / 10, y1 + (y2 - y1) * step / 10
            yard.show(STEP_S, (1, "person", (x - 10, y - 50, x + 10, y)))


def list_directions(yard):
    yard.life.end()
    assert yard.events[0].event_type == "arrival" and yard.events[-1].event_type == "departure"
    return [event.direction for event in yard.events if event.event_type == "crossing"]


@pytest.mark.parametrize(
    ("xs", "directions"),
    [
        pytest.param([200, 400], ["left"], id="across"),
        pytest.param([400, 200], ["right"], id="the other way"),
        pytest.param([200, 400, 200, 400], ["left", "right", "left"], id="to and fro"),
        pytest.param([200, 332, 308, 332, 308, 400], ["left"], id="dawdling"),
        pytest.param([200, 322, 318, 322, 200], [], id="up to the line and back"),
        pytest.param([319, 321, 319, 321], [], id="trembling on it"),
        pytest.param([318, 400], ["left"], id="first seen beside it"),
        pytest.param([200, 321], ["left"], id="last seen just past it"),
        pytest.param([200, 320, 400], ["left"], id="a step exactly on it"),
    ],
)
def test_a_walk_is_counted(xs, directions):
    follow(yard := make_yard(), *((x, 300) for x in xs))
    assert list_directions(yard) == directions


@pytest.mark.parametrize(
    ("corners", "directions"),
    [
        ([(200, 400), (400, 400)], []),
        ([(200, 300), (300, 400), (340, 400), (400, 300)], []),
        ([(200, 300), (400, 300), (400, 400), (200, 400)] * 2, ["left", "left"]),
        ([(200, 400), (400, 400), (400, 300), (200, 300)], ["right"]),
    ],
)
def test_going_round_an_end_is_no_crossing(corners, directions):
    follow(yard := make_yard(), *corners)
    assert list_directions(yard) == directions


def test_down_the_picture_is_right_for_a_line_drawn_from_left_to_right():
    follow(yard := make_yard([(0, 0.5), (1, 0.5)]), (100, 100), (100, 400))
    assert list_directions(yard) == ["right"] and yard.events[1].line == "gate"


def test_somebody_hidden_while_crossing_counts_and_a_foreseen_box_does_not():
    hidden, foreseen = make_yard(), make_yard()
    hidden.walk(200, 290)
    hidden.show(3)
    hidden.walk(360, 400)
    foreseen.walk(200, 310)
    foreseen.show(1, (1, "person", person_at(350)), age_s=0.5)
    assert list_directions(hidden) == ["left"] and list_directions(foreseen) == []


def test_a_crossing_waits_for_its_arrival_and_takes_only_its_classes():
    late, other = make_yard(arrive_after_s=3), make_yard({"points": DOWN, "classes": ["vehicle"]})
    for yard in (late, other):
        yard.walk(300, 500)
    assert list_directions(late) == ["left"] and list_directions(other) == []


def test_a_parked_car_whose_box_swells_crosses_nothing():
    yard = make_yard([(0, 0.35), (1, 0.35)])
    yard.show(6, (1, "car", CAR))
    yard.show(1, (1, "car", (*CAR[:3], 260)))
    assert list_directions(yard) == []


def test_a_line_that_is_moved_past_somebody_or_removed_counts_nothing():
    yard = make_yard()
    yard.walk(200, 300)
    yard.life.revise(lines=make_lines({"gate": [(0.1, 0), (0.1, 1)]}, NAMES))
    yard.walk(300, 63)
    yard.show(STEP_S, (1, "person", person_at(63)))
    yard.life.revise(lines=[])
    assert list_directions(yard) == []


def test_crossings_that_nobody_takes_are_bounded(monkeypatch):
    monkeypatch.setattr(keeper, "MAX_WAITING", 4)
    follow(yard := make_yard(), *[(200, 300), (400, 300)] * 5)
    assert yard.story == ["arrival", *["crossing"] * 3] and yard.life.dropped_events == 6


def test_only_a_loiterer_arrives_in_a_zone_with_a_wait():
    passer, loiterer = Yard(), Yard()
    for yard in (passer, loiterer):
        yard.life.revise(zones=make_zones({"gate": {"points": RIGHT_HALF, "after_s": 10}}, NAMES))
    follow(passer, (200, 300), (400, 300), (200, 300), (200, 300), (400, 300), (400, 300), (400, 300))
    follow(loiterer, (200, 300), *[(325, 300), (317, 300)] * 4)  # on its very edge
    assert passer.story == ["arrival"] and loiterer.story == ["arrival", "arrival gate"]
    loiterer.life.end()
    assert loiterer.events[2].duration_s > 15  # from when they came in


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([DOWN], "names with their two points"),
        ({"road": [(0, 360), (1280, 360)]}, "'road'.*Divide pixels"),
        ({"road": [(0.5, 0.5), (0.5, 0.5)]}, "no length"),
        ({"road": RIGHT_HALF}, "two points"),
        ({"road": [(0, float("nan")), (1, 1)]}, "two points"),
        ({"road": {"points": DOWN, "class": "parcel"}}, "choose from points, classes"),
        ({"road": {"points": DOWN, "classes": ["cow"]}}, "no class 'cow'"),
        ({str(number): DOWN for number in range(101)}, "up to 100"),
    ],
)
def test_wrong_lines_are_refused(lines, words):
    with Detector(MODEL, device="cpu", threads=1) as detector:
        with pytest.raises(SettingError, match=words):
            detector.feed(lines=lines)
        with detector.feed() as feed, pytest.raises(SettingError, match=words):
            feed.set_lines(lines)
