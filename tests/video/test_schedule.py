"""The scheduler, as the pure function that it is."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiling.test_merge import FRAME
from tiledet.settings import Tiling
from tiledet.tiling.plan import plan_tiles
from tiledet.video.motion.change import Motion, grid_of
from tiledet.video.scheduling.schedule import Allowance, Schedule, choose_sheets
from tiledet.video.tracking.tracks import TRACK

PLAN = plan_tiles(FRAME, (320, 320), Tiling())
GRID = grid_of(FRAME)[::-1]
NO_TRACKS = np.zeros(0, TRACK)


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
