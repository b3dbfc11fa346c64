"""The tracker, as the pure function that it is."""

import numpy as np
import pytest

from tests.tiling.test_merge import FRAME, LEFT, NAMES, RIGHT, WHOLE, view
from tiledet.tiling.merge import merge, number_families
from tiledet.video.confirming.weighing import confirm
from tiledet.video.moment import Moment
from tiledet.video.motion.change import Motion, grid_of
from tiledet.video.tracking.objects import name_objects, report_objects
from tiledet.video.tracking.tracks import TRACK, Classes, follow_picture, is_moving, predict_boxes
from tiledet.video.tracking.update import update_tracks

GRID = grid_of(FRAME)[::-1]
NO_TRACKS = np.zeros(0, TRACK)
CLASSES = Classes(number_families(NAMES), np.full(len(NAMES), 0.4))
LOST_S = 3
BOX = (100, 100, 180, 150)


def painted(seen, paints):
    """Each box is a coat over dark trousers."""
    image = np.zeros((*FRAME[::-1], 3), np.uint8)
    for (x1, y1, x2, y2), bgr in zip(seen.boxes.xyxy.astype(int), paints or [200] * 9, strict=False):
        image[y1 : (y1 + y2) // 2, x1:x2] = bgr
    return image


def run(frames, interval_s, paints=(), changed=True):
    """The time and the tracks after each frame's one view, without weighing."""
    tracks, next_id = NO_TRACKS, 1
    for number, seen in enumerate(frames):
        moment = Moment(now_s := number * interval_s, painted(seen, paints), Motion(np.full(GRID, changed)))
        tracks = update_tracks(tracks, merge(seen, FRAME, CLASSES.families), moment, CLASSES, LOST_S)
        tracks = confirm(tracks, now_s, CLASSES, None)
        tracks, next_id = name_objects(tracks, now_s, FRAME, CLASSES.families, next_id)
        yield now_s, tracks


def tracked(*frames, interval_s=0.5, paints=()):
    """For each frame: the label and id of what is shown."""
    told = []
    for now_s, tracks in run(frames, interval_s, paints):
        boxes, ids, _ = report_objects(tracks, now_s, FRAME, CLASSES.thresholds)
        assert (boxes.scores >= 0.4).all()
        told.append([(NAMES[class_id], each) for class_id, each in zip(boxes.class_ids, ids, strict=True)])
    return told


def test_a_lower_score_keeps_a_track_than_starts_one():
    faint, clear = view(LEFT, ("car", 0.25, BOX)), view(LEFT, ("car", 0.5, BOX))
    assert tracked(faint, clear, *[faint] * 20) == [[], *[[("car", 1)]] * 21]


def test_a_label_that_flips_keeps_its_id_and_follows_the_evidence():
    car, truck = view(LEFT, ("car", 0.8, BOX)), view(LEFT, ("truck", 0.7, BOX))
    told = tracked(car, car, truck, car, truck, truck, truck)
    assert told[:5] == [[("car", 1)]] * 5 and told[-1] == [("truck", 1)]


def test_a_track_ages_only_while_its_place_is_looked_at():
    car, frames = view(LEFT, ("car", 0.8, BOX)), round(4 * LOST_S)
    assert tracked(car, car, *[view(RIGHT)] * frames, car)[-1] == [("car", 1)]
    assert tracked(car, car, *[view(LEFT)] * frames, car)[-2:] == [[], [("car", 2)]]


def test_two_that_meet_and_turn_back_are_told_apart_by_their_colours():
    frames = [
        view(
            LEFT,
            ("person", 0.9, (150 - apart, 100, 180 - apart, 170)),
            ("person", 0.8, (150 + apart, 100, 180 + apart, 170)),
        )
        for apart in (70, 58, 46, 34, 22, 10, 22, 34, 46)
    ]
    told = tracked(*frames, interval_s=0.2, paints=[(0, 0, 200), (200, 0, 0)])
    assert told == [[("person", 1), ("person", 2)]] * len(frames)


def follow(*frames, changed=True):
    """The tracks after these frames, a fifth of a second apart."""
    return list(run(frames, 0.2, changed=changed))[-1][1]


def drive(steps):
    return [view(LEFT, ("car", 0.8, np.add(BOX, (10 * step, 4 * step) * 2))) for step in range(steps)]


def test_a_mover_is_expected_where_its_speed_takes_it_and_fades_while_unseen():
    tracks = follow(*drive(10))
    assert tracks["velocity"][0] == pytest.approx((50, 20), rel=0.05)
    boxes, _, ages_s = report_objects(tracks, 2.2, FRAME, CLASSES.thresholds)
    assert boxes.xyxy[0] == pytest.approx(np.add(BOX, (110, 44) * 2), abs=1.5)
    assert (boxes.scores[0], ages_s[0]) == pytest.approx((0.8 * np.exp(-0.4), 0.4))
    assert predict_boxes(tracks, 60) == pytest.approx(predict_boxes(tracks, 2.8))


def test_a_mover_that_stops_comes_to_rest():
    assert is_moving(follow(*drive(6), *drive(6)[-1:] * 3)).all()
    assert not is_moving(follow(*drive(6), *drive(6)[-1:] * 9)).any()


def test_a_score_rises_faster_than_it_falls_and_a_miss_costs_less_in_a_calm_place():
    weak, strong = view(LEFT, ("car", 0.4, BOX)), view(LEFT, ("car", 0.8, BOX))
    assert follow(weak, strong)["score"] == pytest.approx([0.6])
    assert follow(strong, weak)["score"] == pytest.approx([0.68])
    assert follow(strong, view(LEFT))["score"] == pytest.approx([0.48])
    assert follow(strong, view(LEFT), changed=False)["score"] == pytest.approx([0.72])


def test_a_still_box_is_the_average_of_its_sightings():
    frames = [view(LEFT, ("car", 0.8, np.add(BOX, shift))) for shift in (0, 6)]
    assert follow(*frames, changed=False)["xyxy"][0] == pytest.approx(np.add(BOX, 3))


def test_a_look_that_is_too_coarse_is_no_miss():
    far = view(LEFT, ("car", 0.8, (100, 100, 120, 115)))
    assert follow(far, view(WHOLE))["misses"].tolist() == [0]


def test_one_sighting_is_soon_forgotten():
    car, nothing = view(LEFT, ("car", 0.8, BOX)), view(LEFT)
    assert [len(follow(car, *[nothing] * misses)) for misses in (2, 3)] == [1, 0]


def test_one_thing_under_two_names_is_one_track_but_a_rider_and_a_car_are_two():
    assert len(follow(view(LEFT, ("car", 0.8, BOX), ("person", 0.7, (100, 100, 165, 150))))) == 1
    assert len(follow(view(LEFT, ("car", 0.8, BOX), ("person", 0.7, (125, 70, 155, 140))))) == 2


def test_a_lone_tiles_piece_of_a_known_object_starts_no_track():
    bus, piece = ("bus", 0.9, (100, 50, 700, 300)), ("bus", 0.9, (100, 50, 320, 300))
    assert follow(view(WHOLE, bus), view(LEFT, piece))["xyxy"].tolist() == [list(bus[2])]


def test_tracks_go_with_the_camera_and_with_a_new_resolution():
    tracks, image = follow(*drive(3)), np.zeros((*FRAME[::-1], 3), np.uint8)
    zoomed = follow_picture(
        tracks, Moment(1, image, Motion(np.ones(GRID, bool), 2 * np.eye(2, 3) + (0, 0, 5)))
    )
    assert zoomed["xyxy"] == pytest.approx(2 * tracks["xyxy"] + 5)
    larger = follow_picture(tracks, Moment(1, image, Motion(np.ones(GRID, bool)), (2, 2)))
    for field, factor in {"xyxy": 2, "velocity": 2, "scale": 0.5}.items():
        assert larger[field] == pytest.approx(factor * tracks[field])
