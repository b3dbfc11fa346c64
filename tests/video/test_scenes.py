"""Named video scenes: a real person, cut from the sample, before the built-in model."""

import cv2
import numpy as np
import pytest

from tests.video.camera import GROUND, HEIGHT, PERSON_WH, TILES, WIDTH, ModelCamera, make_ground, scene
from tiledet.boxes import iou


def start(**options):
    """A camera that has seen the ground empty, so that whoever it sees next has come."""
    camera = ModelCamera(**options)
    assert not camera.see(GROUND)
    return camera


def at(result, x, y):
    """The id of the one object found, which must be at this place."""
    (found,) = result
    assert iou(np.array(found.box), np.array([x, y, x + PERSON_WH[0], y + PERSON_WH[1]])) > 0.5
    return found.track_id


def test_a_small_object_enters_is_found_at_once_walks_and_leaves():
    camera = ModelCamera()
    assert [camera.see(GROUND).inferences for _ in range(3)] == [TILES, 0, 0]
    places = [(600 + 8 * step, 300) for step in range(12)]
    results = [camera.see(scene(place)) for place in places]
    assert len({at(result, *place) for result, place in zip(results, places, strict=True)}) == 1
    assert sum(result.inferences for result in results) <= 14
    assert not [camera.see(GROUND, after_s=0.2) for _ in range(4)][-1]


def test_a_parked_object_keeps_one_id_for_ten_minutes_and_tells_its_age():
    camera = start(sweep_s=60)
    image = scene((400, 100))
    results = [camera.see(image, after_s=2) for _ in range(300)]
    assert len({at(result, 400, 100) for result in results}) == 1
    assert 60 < max(result.ages_s[0] for result in results) <= 6 * 60  # its pixels stay, so checks thin out
    assert sum(result.inferences for result in results) < 13 * TILES
    assert not [camera.see(GROUND, after_s=0.2) for _ in range(4)][-1]


def test_an_id_outlasts_a_short_occlusion_and_an_uneven_frame_rate():
    camera, x, ids = start(), 100, set()
    for after_s in [0.1, 0.1, 0.1, 0.3, 0.05, 0.1, 0.2, 0.2, 0.2, 0.2, 0.1, 0.3, 0.1, 0.1]:
        x += round(80 * after_s)
        hidden = 160 < x < 215
        result = camera.see(GROUND if hidden else scene((x, 200)), after_s)
        ids |= set() if hidden else {at(result, x, 200)}
    assert len(ids) == 1


def test_the_lights_switch_on_and_are_dimmed():
    camera = ModelCamera()
    assert not any(camera.see(np.zeros_like(GROUND)) for _ in range(12))
    assert camera.see(GROUND).inferences == TILES
    lit = scene((400, 100))
    before = [camera.see(lit) for _ in range(12)][-1]
    assert at(camera.see(cv2.convertScaleAbs(lit, alpha=0.7)), 400, 100) == at(before, 400, 100)


def test_noise_flicker_daylight_and_a_clock_do_not_use_up_the_budget():
    camera, rng, spent = ModelCamera(sweep_s=1000), np.random.default_rng(0), 0
    grains = [rng.normal(0, 6, GROUND.shape).astype(np.float32) for _ in range(5)]
    for step in range(200):
        image = (
            (GROUND * np.float32(1 - step / 800) + grains[step % 5] + step % 2 * 3)
            .clip(0, 255)
            .astype(np.uint8)
        )
        cv2.putText(image, f"12:00:{step // 5:02}", (20, 40), 0, 1, (255, 255, 255), 2)
        spent += camera.see(image, after_s=0.2).inferences
    assert spent - TILES < 0.1 * 200
    assert at(camera.see(scene((500, 300), on=image)), 500, 300)


def test_someone_who_walks_into_swaying_leaves_is_found_sooner_than_by_the_sweep():
    camera, rng = ModelCamera(), np.random.default_rng(0)

    def windy(*places):
        image = GROUND.copy()
        leaves = cv2.resize(rng.integers(60, 220, (15, 15), np.uint8), (150, 150))
        image[280:430, 560:710] = leaves[..., None]
        return scene(*places, on=image)

    assert not any(camera.see(windy(), after_s=0.2) for _ in range(25))
    assert any(camera.see(windy((620, 320)), after_s=0.2) for _ in range(12))


def test_objects_of_other_classes_are_never_reported():
    camera = ModelCamera(classes=["vehicle"])
    assert not any(camera.see(scene((100 + 8 * step, 200))) for step in range(6))


@pytest.mark.parametrize("budget", [None, 2])
def test_the_whole_frame_is_noise(budget):
    camera, rng = ModelCamera(budget=budget), np.random.default_rng(0)
    results = [camera.see(rng.integers(0, 256, GROUND.shape, np.uint8)) for _ in range(10)]
    assert max(result.inferences for result in results[1:]) <= (budget or 5)
    assert not any(results)


def test_the_resolution_changes_in_mid_stream():
    camera = start()
    image = scene((400, 100))
    before = [camera.see(image) for _ in range(3)][-1]
    after = camera.see(cv2.resize(image, (1440, 810)))
    assert (after.width, after.track_ids.tolist()) == (1440, before.track_ids.tolist())
    assert iou(after.xyxy, before.xyxy * 1.5) > 0.7


@pytest.mark.parametrize("after_s", [0, -500, 1e6, float("nan")])
def test_timestamps_jump_or_stand_still(after_s):
    camera, ids = start(), set()
    for step in range(9):
        result = camera.see(scene((300 + 4 * step, 200)), after_s if 3 < step < 7 else 0.1)
        ids.add(at(result, 300 + 4 * step, 200))
        assert 0 <= result.ages_s[0] < 1
    assert len(ids) == 1


def test_a_moving_camera_is_allowed_for():
    camera = ModelCamera()
    world = scene((700, 200), on=make_ground(size_wh=(1500, HEIGHT)))
    shifts = np.cumsum([0, 25, 40, 40, -30, 45, 45, -20, 40, 40])
    results = [camera.see(world[:, shift : shift + WIDTH]) for shift in shifts]
    best = [result.filter(threshold=result.scores[0]) for result in results[1:]]
    assert len({at(result, 700 - shift, 200) for result, shift in zip(best, shifts[1:], strict=True)}) == 1
    assert all(
        result.inferences == 5 and [0, 0, WIDTH, HEIGHT] in result.regions.tolist() for result in results[1:]
    )


def test_one_near_object_before_a_plain_wall_is_not_a_moving_camera():
    camera, results = ModelCamera(), []
    for step in range(6):
        wall = np.full_like(GROUND, 150)
        wall[:, 100 + 30 * step : 500 + 30 * step] = GROUND[:, :400] * 3
        results.append(camera.see(wall))
    assert not camera.planner._schedule.camera_moving


def test_masked_ground_costs_nothing_and_gives_nothing():
    camera = ModelCamera(masks=[[(0, 0), (0.6, 0), (0.6, 1), (0, 1)]], sweep_s=1000)
    results = [camera.see(scene((100 + 10 * step, 200))) for step in range(5)]
    assert [result.inferences for result in results] == [TILES - 4, 0, 0, 0, 0]
    assert not any(results)


def test_every_tile_runs_the_full_grid_and_still_tracks():
    camera = start(every_tile=True, confirm=False)
    results = [camera.see(scene((100 + 5 * step, 200))) for step in range(3)]
    assert [(result.inferences, result[0].track_id) for result in results] == [(TILES, 1)] * 3
