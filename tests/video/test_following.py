"""Staying with one person. The scenes are scripted, so that each can hold the very stranger who tempts."""

import itertools

import cv2
import numpy as np
import pytest

from tests.video.camera import GROUND, HEIGHT, WIDTH, ScriptedCamera, Thing, make_ground
from tiledet.boxes import iou, share_inside
from tiledet.video.following.odds import share_out

STEP_S, SPEED = 0.2, 55  # pixels a second: a walk, for somebody 70 px tall
PILLAR = (300, 380)


def walker(time_s, start=200, speed=SPEED, pattern=1, y=250, **others):
    return Thing("person", 0.8, start + speed * time_s, y, pattern=pattern, **others)


def to_grey(image):
    return np.dstack([image.mean(axis=2).astype(np.uint8)] * 3)


def play(seconds, cast, pillar=PILLAR, pan=0, light=lambda image: image, **options):
    """Follow the first of the cast from 0.6 s on. Gives the times at which they were the target.

    Nobody else may ever be.
    """
    camera, times_s, track_id = ScriptedCamera(classes=["person"], **options), [], None
    ground = make_ground(size_wh=(2 * WIDTH, HEIGHT)) if pan else GROUND
    for time_s in np.arange(0, seconds, STEP_S).round(1).tolist():
        left, (target, *others) = round(pan * time_s), cast(time_s)
        shown = [each for each in (target, *others) if each and not pillar[0] - 20 < each.x < pillar[1] - 10]
        shown = [each._replace(x=each.x - left) for each in shown]
        # The model misses whoever stands mostly behind a later one.
        shown = [
            each._replace(score=0)
            if any(share_inside(each.box, near.box) > 0.5 for near in shown[n + 1 :])
            else each
            for n, each in enumerate(shown)
        ]
        result = camera.see(*shown, on=ground[:, left : left + WIDTH], after_s=STEP_S, light=light)
        box = target.box - (left, 0, left, 0) if target else np.zeros(4)
        if result.target:
            assert iou(np.array(result.target.box), box) > 0.3, time_s
            assert result.target.track_id == track_id and result.target in list(result)
            times_s.append(time_s)
        if track_id is None and time_s >= 0.6 and len(result):
            track_id = int(result.track_ids[iou(result.xyxy, box).argmax()])
            camera.planner.pursuit.follow(track_id)
        assert len(set(result.track_ids)) == len(result)
    assert times_s
    return times_s


def gap(times_s):
    """The last time before the longest absence, and the first after it."""
    return max(itertools.pairwise(times_s), key=lambda pair: pair[1] - pair[0])


@pytest.mark.parametrize(
    "options", [{}, {"budget": 1}, {"light": to_grey}, {"pan": 40}], ids=lambda options: "".join(options)
)
@pytest.mark.parametrize("hidden_s", [1, 5])
def test_a_person_is_taken_up_again_after_a_pillar(hidden_s, options):
    pillar = (320, 310 + SPEED * hidden_s)
    lost_s, found_s = gap(play(hidden_s + 3.2, lambda t: [walker(t)], pillar, **options))
    assert lost_s == pytest.approx(1.8, abs=0.25) and hidden_s < found_s - lost_s <= hidden_s + 0.8


def test_one_who_turns_back_behind_it_is_found_on_the_side_where_they_went_in():
    times_s = play(6, lambda t: [walker(min(t, 5 - t))], budget=1)
    assert 3.6 <= gap(times_s)[1] <= 4.4


@pytest.mark.parametrize("light", [lambda image: image, to_grey], ids=["colour", "grey"])
@pytest.mark.parametrize("pattern", [2, 3, 4])
def test_a_stranger_who_comes_out_first_at_the_same_pace_is_passed_over(pattern, light):
    def cast(t):
        return [walker(t if t < 2 else max(t - 2, 2)), walker(t, pattern=pattern) if t > 2 else None]

    assert 5 <= gap(play(6.4, cast, light=light))[1] <= 6


def test_a_twin_who_was_seen_beside_the_target_never_takes_their_place():
    def cast(t):
        return [walker(t) if t < 2 else None, walker(t, y=160 + min(max(t - 2, 0), 2) * 45)]

    assert play(6, cast, pillar=(0, 0))[-1] < 2.3


def test_of_two_twins_who_come_out_together_neither_is_chosen():
    def cast(t):
        apart = 40 * (t > 2)
        return [walker(t, y=250 - apart), walker(t, y=250 + apart) if apart else None]

    assert play(5, cast)[-1] < 2


def test_a_child_in_the_same_clothes_is_not_the_target():
    assert (
        play(5, lambda t: [walker(t) if t < 2 else None, walker(t, width=15, height=35) if t > 2 else None])[
            -1
        ]
        < 2
    )


@pytest.mark.parametrize("speed", [-SPEED, 2 * SPEED])
def test_a_stranger_who_crosses_in_front_does_not_carry_the_target_off(speed):
    def cast(t):
        return [walker(t), walker(t - 2.4, start=200 + 2.4 * SPEED, speed=speed, pattern=2, y=253)]

    assert play(4.6, cast, pillar=(0, 0))[-1] == 4.4


def test_one_who_has_stood_still_may_turn_round_and_show_other_colours():
    camera, back = ScriptedCamera(), GROUND.copy()
    walker(0, pattern=2).paint(back)
    camera.planner.pursuit.follow(camera.watch(1, walker(0))[-1][0].track_id)
    camera.watch(2, walker(0))
    for share in np.linspace(0, 1.5, 10).clip(0, 1):
        assert camera.see(
            walker(0), light=lambda front, share=share: cv2.addWeighted(front, 1 - share, back, share, 0)
        ).target


def test_after_an_outage_whoever_stands_there_must_look_like_the_target():
    camera = ScriptedCamera()
    camera.planner.pursuit.follow(camera.watch(1, walker(0))[-1][0].track_id)
    assert camera.watch(1, walker(0))[-1].target
    camera.now_s += 60
    assert not any(result.target for result in camera.watch(1, walker(0, pattern=2)))
    assert camera.watch(1, walker(0, pattern=2), walker(1))[-1].target


def test_the_target_gets_the_first_look_and_a_miss_does_not_lose_it():
    camera = ScriptedCamera(budget=1)
    camera.planner.pursuit.follow(camera.watch(1, walker(0))[-1][0].track_id)
    for step in range(10):
        person = walker(step * STEP_S)._replace(score=0 if step == 6 else 0.8)
        result = camera.see(person)
        assert result.target and result.inferences == 1
        assert share_inside(person.box, result.regions[0]) == 1 and np.ptp(result.regions[0, ::2]) <= 320


@pytest.mark.parametrize("pan", [0, 80])
def test_velocities_are_those_of_the_boxes_in_the_picture(pan):
    camera, ground = ScriptedCamera(), make_ground(size_wh=(2 * WIDTH, HEIGHT))
    for step in range(14):
        left = round(pan * step * STEP_S)
        result = camera.see(walker(step * STEP_S, 400 - left), on=ground[:, left : left + WIDTH])
    assert result.velocities[0] == pytest.approx((SPEED - pan, 0), abs=6)


def test_chances_are_shared_out_as_counting_all_pairings_would():
    # The pairings weigh 1 (none), 4, 2, 6, and 4 * 6 for both.
    assert share_out(np.array([[4.0, 2], [0, 6]])) == pytest.approx(np.array([[28, 2], [0, 30]]) / 37)
