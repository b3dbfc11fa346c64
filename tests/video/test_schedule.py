"""The scheduler and the tracker as the pure functions that they are."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiling.test_merge import FRAME, LEFT, NAMES, RIGHT, view
from tiledet.settings import Tiling
from tiledet.tiling.merge import merge, number_families
from tiledet.tiling.plan import plan_tiles
from tiledet.video.moment import Moment
from tiledet.video.motion import Motion, grid_of
from tiledet.video.schedule import Allowance, Schedule, choose_sheets
from tiledet.video.tracking import report_tracks, update_tracks
from tiledet.video.tracks import LOST_S, TRACK

PLAN = plan_tiles(FRAME, (320, 320), Tiling())
GRID = grid_of(FRAME)[::-1]
NO_TRACKS = np.zeros(0, TRACK)
THRESHOLDS = np.full(len(NAMES), 0.4)
BOX = (100, 100, 180, 150)


def scheduled(motions, budget, sweep_s, interval_s=0.1):
    state = Schedule.start(PLAN, GRID, 0)
    for number, motion in enumerate(motions):
        state, sheets = choose_sheets(
            state, motion, NO_TRACKS, number * interval_s, Allowance(budget, budget, sweep_s)
        )
        yield sheets


def random_motions(seed, count, moving):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield Motion(
            rng.random(GRID) < 0.004, np.eye(2, 3) if rng.random() < moving else None, rng.random() < 0.01
        )


def longest_wait(frames):
    """In frames, of any tile."""
    visits = [
        [-1, *(n for n, sheets in enumerate(frames) if tile in sheets), len(frames)] for tile in PLAN.sheets
    ]
    return max(np.diff(numbers).max() for numbers in visits)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([0, 0.1, 1]))
def test_the_budget_always_holds_and_no_tile_starves(seed, budget, moving):
    frames = list(scheduled(random_motions(seed, 120, moving), budget, sweep_s=2))
    assert max(map(len, frames)) <= budget
    assert longest_wait(frames) <= 5 * len(PLAN.sheets)


@settings(max_examples=20)
@given(st.floats(0.3, 5), st.sampled_from([1 / 15, 0.2, 1.0]))
def test_the_sweep_keeps_its_bound_and_costs_little_more_than_it_must(sweep_s, interval_s):
    frames = list(scheduled([Motion(np.zeros(GRID, bool))] * 160, 99, sweep_s, interval_s))
    assert longest_wait(frames) * interval_s <= max(sweep_s, interval_s) + 1e-6
    rounds = 159 * interval_s / max(sweep_s - interval_s, interval_s)
    assert sum(map(len, frames)) <= (1 + rounds) * len(PLAN.sheets) + 1e-6


def test_motion_that_did_not_fit_is_served_next():
    burst = np.zeros(GRID, bool)
    burst[3::7, 3::9] = True
    still = [Motion(np.zeros(GRID, bool))] * 20
    frames = list(scheduled([*still, Motion(burst), *still], budget=1, sweep_s=1000))[20:]
    regions = [placement.region for sheets in frames for sheet in sheets for placement in sheet]
    assert len(frames[1]) == 1 and not frames[-1]
    for row, column in np.argwhere(burst):
        x, y = (column + 0.5) * FRAME[0] / GRID[1], (row + 0.5) * FRAME[1] / GRID[0]
        assert sum(x1 < x < x2 and y1 < y < y2 for x1, y1, x2, y2 in regions) == 1


def painted(seen, paints):
    image = np.zeros((*FRAME[::-1], 3), np.uint8)
    for (x1, y1, x2, y2), bgr in zip(seen.boxes.xyxy.astype(int), paints, strict=False):
        image[y1:y2, x1:x2] = bgr
    return image


def tracked(*frames, interval_s=0.5, paints=()):
    """For each frame's one view: the label and id of what is shown."""
    tracks, families, next_id, told = NO_TRACKS, number_families(NAMES), 1, []
    for number, seen in enumerate(frames):
        now_s = number * interval_s
        image, merged = painted(seen, paints), merge(seen, FRAME, families)
        moment = Moment(now_s, image, Motion(np.ones(GRID, bool)))
        tracks = update_tracks(tracks, merged, moment, families, THRESHOLDS, next_id)
        next_id = max(next_id, tracks["id"].max(initial=0) + 1)
        boxes, ids, _ = report_tracks(tracks, now_s, FRAME, THRESHOLDS)
        assert (boxes.scores >= 0.4).all()
        told.append(
            [(NAMES[class_id], track_id) for class_id, track_id in zip(boxes.class_ids, ids, strict=True)]
        )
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
