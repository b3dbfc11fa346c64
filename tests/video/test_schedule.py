"""The scheduler, as the pure function that it is."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiling.test_merge import FRAME
from tests.video.camera import GROUND, TILES, ScriptedCamera, Thing
from tiledet.settings import Tiling
from tiledet.tiling.plan import plan_tiles
from tiledet.video.motion.change import CELL, Background, Motion, grid_of
from tiledet.video.scheduling.needs import crop_for_fixed_camera
from tiledet.video.scheduling.schedule import Allowance, choose_sheets
from tiledet.video.scheduling.state import Schedule, advance
from tiledet.video.tracking.tracks import TRACK

PLAN = plan_tiles(FRAME, (320, 320), Tiling())
GRID = grid_of(FRAME)[::-1]
NO_TRACKS = np.zeros(0, TRACK)
NOISE = np.random.default_rng(0).integers(0, 256, (GRID[0] * CELL + 200, GRID[1] * CELL), np.uint8)


def scheduled(motions, budget, sweep_s, interval_s=0.1, is_changing=True):
    """In a picture that keeps changing, each turn of a tile costs its inference."""
    state, allowance = Schedule.start(PLAN, np.ones(GRID, bool), 0), Allowance(budget, budget, sweep_s)
    for number, motion in enumerate(motions):
        grey = NOISE[number * is_changing :][: GRID[0] * CELL]
        background = Background(grey, grey)
        state, sheets = choose_sheets(
            state, motion, background, NO_TRACKS, NO_TRACKS, number * interval_s, allowance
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


def test_what_has_changed_goes_before_second_looks_at_old_things():
    old, cells = np.zeros(3, TRACK), np.zeros(GRID, bool)
    old["xyxy"] = [(x, 20, x + 40, 60) for x in (20, 120, 220)]
    old["score"], old["visible"], cells[-2, -2] = 0.45, True, True
    state = advance(Schedule.start(PLAN, np.ones(GRID, bool), 0), Motion(cells), 0.1, 10)
    *of_old, of_motion = crop_for_fixed_camera(state, old, old["xyxy"], 10).urgencies
    assert len(of_old) == 3 and of_motion > max(of_old)


def count_inferences(results):
    return sum(result.inferences for result in results)


def test_a_tile_that_stays_the_same_is_searched_only_in_every_thirty_first_sweep():
    counts = [len(sheets) for sheets in scheduled([Motion(np.zeros(GRID, bool))] * 40, 99, 1, 1, False)]
    assert {number: count for number, count in enumerate(counts) if count} == dict.fromkeys(
        (0, 31), len(PLAN.sheets)
    )


def test_what_comes_too_faintly_for_motion_is_found_by_the_sweep():
    camera, thing = ScriptedCamera(sweep_s=2, confirm=False), Thing("person", 0.9, 400, 300)
    assert count_inferences(camera.watch(3)) == TILES
    faint = GROUND.copy()
    faint[300:370, 400:430] += 9
    results = [camera.see(thing, light=lambda _: faint) for _ in range(30)]
    assert not count_inferences(results[:5]) and len(results[-1]) == 1


def test_a_small_change_rides_beside_a_mover_in_place_of_its_tile():
    camera, faint = ScriptedCamera(sweep_s=2), GROUND.copy()
    camera.watch(1)
    faint[60:90, 800:830] += 9
    results = [camera.see(Thing("person", 0.45, 40 + 8 * step, 400), on=faint) for step in range(35)]
    regions = np.concatenate([result.regions for result in results])
    assert max(result.inferences for result in results) == 1
    assert ((regions[:, :2] < (800, 60)) & (regions[:, 2:] > (830, 90))).all(axis=1).any()


@pytest.mark.parametrize(("score", "fps", "looks_a_second"), [(0.9, 5, 5), (0.9, 30, 6), (0.4, 30, 10)])
def test_a_mover_is_searched_as_often_as_it_needs_and_reported_on_every_frame(score, fps, looks_a_second):
    camera = ScriptedCamera(confirm=False)
    camera.watch(0.4)
    walk = [Thing("person", score, 100 + 60 * step / fps, 200) for step in range(3 * fps)]
    results = [camera.see(thing, after_s=1 / fps) for thing in walk]
    assert count_inferences(results[-fps:]) == pytest.approx(looks_a_second, abs=1)
    for thing, result in zip(walk[-fps:], results[-fps:], strict=True):
        assert result.track_ids.tolist() == [1] and result.xyxy[0] == pytest.approx(thing.box, abs=4)


def test_an_idle_frame_keeps_its_objects_and_a_visitor_ends_the_idling_at_once(monkeypatch):
    camera, car, tracked = ScriptedCamera(confirm=False), Thing("vehicle", 0.9, 600, 100, 90, 50), []
    camera.watch(3, car)
    track = camera.planner._track
    monkeypatch.setattr(camera.planner, "_track", lambda *given: tracked.append(1) or track(*given))
    results = [camera.see(car, after_s=1 / 30) for _ in range(25)]
    assert len(tracked) <= 2 and all(len(result) == 1 for result in results)
    assert results[-1].ages_s - results[0].ages_s == pytest.approx(24 / 30)
    assert len(camera.see(car, Thing("person", 0.9, 100, 300), after_s=1 / 30)) == 2
