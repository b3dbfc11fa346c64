"""What gets another look, and what keeps a camera from resting."""

import numpy as np

from tests.video.camera import HEIGHT, WIDTH, ScriptedCamera, Thing
from tests.video.things import ROCK, blow_leaves, walk
from tiledet.boxes import iou


def test_doubts_about_scenery_keep_no_camera_awake(camera):
    camera.watch(12, ROCK._replace(score=0))
    for _ in range(60):  # the sweep comes upon it
        camera.see(ROCK)
        assert camera.planner.quiet


def test_a_clocks_slow_digit_keeps_no_camera_awake(camera):
    quiet = []
    for pattern in (1, 2, 1, 2):
        digit = Thing("person", 0, 40, 40, 16, 24, pattern)
        camera.see(digit)
        quiet.append(camera.planner.quiet)
        camera.watch(10, digit)
    assert (quiet[0], quiet[-1]) == (False, True)


def test_a_camera_may_rest_only_while_nothing_is_under_way(camera):
    assert camera.planner.quiet
    steps = walk(0.8, 5)
    for step in steps:
        camera.see(step)
        assert not camera.planner.quiet
    camera.watch(4, steps[-1])
    assert camera.planner.quiet


def test_scenery_gets_another_look_now_and_then_on_a_sheet_that_goes_anyway():
    camera = ScriptedCamera(sweep_s=1000)
    camera.watch(3, ROCK)
    results = [camera.see(ROCK, step) for step in walk(0.8, 20, y=50)]
    assert all(result.inferences == 1 for result in results)
    looks = [region for result in results for region in result.regions if iou(region, ROCK.box) > 0]
    assert 4 <= len(looks) <= 8


def test_a_fine_tile_looks_at_weather_every_two_seconds(camera):
    rng = np.random.default_rng(0)
    results = [camera.see(on=blow_leaves(rng)) for _ in range(70)][20:]
    leaves, tiles = np.array([500, 250, 700, 450]), camera.search.plan((WIDTH, HEIGHT)).levels[-1].sheets
    tile = list(max((sheet[0].region for sheet in tiles), key=lambda region: iou(np.array(region), leaves)))
    assert 4 <= sum(tile in result.regions.tolist() for result in results) <= 6


def test_an_unfinished_scan_keeps_no_camera_awake():
    camera = ScriptedCamera(budget=1)
    assert [result.inferences for result in camera.watch(0.6)] == [1] * 3 and camera.planner.quiet
