"""Motion, the camera's own moves, and what is cut out round them."""

import cv2
import numpy as np
import pytest

from tests.video.camera import GROUND, HEIGHT, WIDTH, make_ground
from tiledet.boxes import centres, sizes
from tiledet.frames import Picture
from tiledet.settings import Tiling
from tiledet.tiling.plan import plan_tiles
from tiledet.video.motion.cells import any_within, cell_spans, outline_patches
from tiledet.video.motion.change import find_motion, grid_of, make_small_copy
from tiledet.video.motion.weather import Weather, remove_shake
from tiledet.video.scheduling.crops import crop_motion, crop_objects

OPEN = np.ones(grid_of((WIDTH, HEIGHT))[::-1], bool)
CELL_WH = np.divide((WIDTH, HEIGHT), OPEN.shape[::-1])
WORLD = make_ground(size_wh=(1500, 800))
PLAN = plan_tiles((1920, 1080), (320, 320), Tiling())


def find_motions(images, open_cells=OPEN):
    """The motion of each image after the first, with any shaking taken out."""
    greys = [make_small_copy(Picture(image)) for image in images]
    before, weather, motions = find_motion(None, greys[0], (WIDTH, HEIGHT), 0.2, open_cells)[0], Weather(), []
    for grey in greys[1:]:
        after, motion = find_motion(before, grey, (WIDTH, HEIGHT), 0.2, open_cells)
        weather, motion = remove_shake(weather, motion, (before, after), (WIDTH, HEIGHT), 0.2)
        before, motions = after, [*motions, motion]
    return motions


def with_patch(image, x, y, side=16):
    image = image.copy()
    image[y : y + side, x : x + side] = 20
    return image


def view(x, y=100):
    return WORLD[y : y + HEIGHT, x : x + WIDTH]


@pytest.mark.parametrize(("frame_wh", "grid"), [((320, 240), (40, 30)), ((1920, 1080), (120, 68))])
def test_the_grid_is_as_fine_as_the_smallest_object(frame_wh, grid):
    assert grid_of(frame_wh) == grid


@pytest.mark.parametrize("brighter", [0, 18, -18])
def test_a_small_mover_shows_where_it_is_whatever_the_exposure(brighter):
    moved = cv2.add(with_patch(GROUND, 400, 300), np.full(4, float(brighter)))
    (came,) = find_motions([GROUND, moved])
    (patch,) = outline_patches(came.cells, CELL_WH)
    assert centres(patch) == pytest.approx((408, 308), abs=6) and sizes(patch).max() <= 48
    assert not (came.new_scene or came.travelling)


def test_a_mover_that_has_stopped_leaves_no_trail():
    moved = with_patch(GROUND, 400, 300)
    assert not find_motions([GROUND, moved, moved])[-1].cells.any()


def test_a_noisy_camera_goes_quiet_and_still_shows_a_mover():
    grain = np.random.default_rng(0).normal(0, 14, (HEIGHT + 90, WIDTH, 1)).astype(np.float32).repeat(3, 2)
    noisy = [cv2.add(GROUND, grain[top : top + HEIGHT], dtype=0) for top in range(0, 90, 2)]
    first, *_, quiet, mover = find_motions([*noisy[:-1], with_patch(noisy[-1], 400, 300)])
    assert quiet.cells.sum() < first.cells.sum() / 100 and mover.cells[38, 51]


@pytest.mark.parametrize("brighter", [40.0, -40.0])
def test_a_lamp_makes_a_new_scene_once(brighter):
    lit = cv2.add(GROUND, np.full(4, brighter))
    assert [motion.new_scene for motion in find_motions([GROUND, lit, lit])] == [True, False]


def test_a_pan_is_measured_in_frame_pixels_and_counts_as_travel():
    motions = find_motions([view(20 * step, 100 + 6 * step) for step in range(6)])
    assert motions[-1].camera == pytest.approx(np.array([[1, 0, -20], [0, 1, -6]]), abs=0.7)
    assert all(motion.travelling for motion in motions)
    assert motions[-1].travel_s == pytest.approx(0.7, abs=0.02) and motions[-1].shake_px == 0


def test_a_shake_is_no_travel_and_leaves_only_the_mover():
    images = [view(100 + 12 * (step % 2)) for step in range(14)]
    *_, shaken, mover = find_motions([*images, with_patch(view(100), 400, 300)])
    assert shaken.only_shook and not shaken.cells.any() and shaken.shake_px == pytest.approx(12, abs=1)
    (patch,) = outline_patches(mover.cells, CELL_WH)
    assert centres(patch) == pytest.approx((408, 308), abs=6)


def test_a_rectangle_finds_just_the_cells_that_it_touches():
    cells = np.zeros((5, 6), bool)
    cells[0, 0] = cells[2, 3] = True
    xyxy = np.array([(31, 21, 39, 29), (20, 10, 30, 40), (25, 15, 31, 21), (40, 30, 99, 99), (-9, -9, 1, 1)])
    spans = cell_spans(xyxy, np.array([10.0, 10.0]), cells.shape)
    assert any_within(cells, spans).tolist() == [True, False, True, False, True]


def test_a_crop_suits_its_objects_size_and_allows_for_a_turn():
    expected = np.array([(100, 100, 110, 120), (500, 100, 600, 420), (900, 100, 940, 180)], float)
    last_seen = expected - [(0, 0, 0, 0), (0, 0, 0, 0), (50, 0, 50, 0)]
    xyxy, scales = crop_objects(expected, last_seen, PLAN)
    finest = PLAN.levels[-1].scale
    assert scales == pytest.approx([finest, 0.25, min(finest, 1)])
    assert centres(xyxy) == pytest.approx(centres(expected))
    assert sizes(xyxy)[:2] * scales[:2, None] == pytest.approx(np.array([(56, 56), (61.5, 116.5)]))
    assert np.subtract(*sizes(xyxy - np.tile(expected[:, :2], 2))[2]) == pytest.approx(40 - 80 + 30)
    assert crop_objects(expected, last_seen, PLAN, 1.5)[1][:2] == pytest.approx([1.5 * finest, 0.25])


def test_a_long_thin_patch_of_motion_is_shown_in_detail_and_a_broad_one_is_not():
    xyxy, scales = crop_motion(np.array([(0, 0, 600, 48), (0, 0, 600, 480)], float), PLAN)
    assert scales == pytest.approx([PLAN.levels[-1].scale, 0.25])
    assert sizes(xyxy)[1] == pytest.approx((648, 528))
