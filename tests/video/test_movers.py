import logging

import cv2
import numpy as np
import pytest

from tests.video.camera import Thing, list_objects, make_ground
from tests.video.specks import LAWN, SIZE_WH, MoverCamera, add_disc, fly, make_sky
from tiledet.boxes import centres

SKY = make_sky()
GRAVEL = cv2.add(
    LAWN,
    cv2.blur(np.random.default_rng(1).integers(0, 70, LAWN.shape[:2], np.uint8), (2, 2))[..., None].repeat(
        3, 2
    ),
)
ONE_MOVER = [(1, "mover")]


def paint_bird(time_s, on=SKY):
    return add_disc(on.copy(), *fly(time_s))


def share_shown(results):
    return np.mean([len(result) > 0 for result in results])


def test_a_bird_of_three_pixels_is_found_in_1080p():
    sky, camera = make_sky((1920, 1080)), MoverCamera(noise=1)
    results = camera.film(2.4, lambda t: add_disc(sky.copy(), *np.multiply(fly(t), 2), 3, 110))
    assert list_objects(results) == ONE_MOVER
    assert np.abs(centres(results[-1].xyxy) - np.multiply(fly(2.2), 2)).max() < 2


@pytest.mark.parametrize("fps", [2, 5, 12, 30])
def test_a_bird_is_one_mover_with_its_place_and_speed_at_any_frame_rate(fps):
    results = MoverCamera(fps).film(4, paint_bird)
    assert list_objects(results) == ONE_MOVER
    assert share_shown(results[len(results) * 5 // 8 :]) == 1
    assert np.abs(centres(results[-1].xyxy) - fly(4 - 1 / fps)).max() < 3
    assert results[-1].velocities[0, 0] == pytest.approx(70, abs=10)


def test_each_bird_of_a_flock_is_a_mover():
    def paint(time_s):
        image = SKY.copy()
        for place in range(7):
            add_disc(image, *np.add(fly(time_s), (-16 * abs(place - 3) + 40, 15 * (place - 3))))
        return image

    results = MoverCamera().film(4, paint)
    assert len(list_objects(results)) == len(results[-1]) == 7


def test_a_slow_warm_animal_that_pauses_is_one_mover_while_the_level_drifts():
    field = make_ground(2, (160, 120)) - 90

    def paint(time_s):
        x = 20 + 4 * (min(time_s, 6) + max(time_s - 36, 0))
        image = add_disc(field.copy(), x, 60 + 3 * np.sin(x / 5), 9, 130)  # it is there from the first frame
        return cv2.convertScaleAbs(image, alpha=1 + 0.3 * np.sin(time_s / 3), beta=25 * (time_s % 8 > 4))

    results = MoverCamera().film(41, paint)
    assert list_objects(results) == ONE_MOVER
    assert share_shown(results[30:]) == 1


def test_a_bird_that_perches_and_bolts_keeps_its_id():
    results = MoverCamera().film(8, lambda t: paint_bird(min(t, 2) + max(t - 6, 0)))
    assert list_objects(results) == ONE_MOVER
    assert len(results[-1]) == 1


def test_an_animal_that_passes_behind_a_stone_keeps_its_id_and_no_box_outlasts_it():
    def paint(time_s):
        image = add_disc(LAWN.copy(), 40 + 12 * time_s, 100, 9) if time_s < 9 else LAWN.copy()
        image[80:120, 90:110] = 190
        return image

    results = MoverCamera().film(11, paint)
    assert list_objects(results) == ONE_MOVER
    assert len(results[43]) == 1 and share_shown(results[48:]) == 0


def shake(image, time_s):
    shift = np.c_[np.eye(2), 3 * np.sin(np.multiply((11, 14), time_s))]
    return cv2.warpAffine(image, shift, SIZE_WH, borderMode=cv2.BORDER_REFLECT)


def test_a_bird_is_found_from_a_shaking_mast():
    ground = np.vstack([SKY[:190], GRAVEL[190:]])
    assert list_objects(MoverCamera().film(4, lambda t: shake(paint_bird(t, ground), t))) == ONE_MOVER


def leaves(time_s):
    y, x = np.mgrid[:240, :400].astype(np.float32)
    sway = np.float32(4 * np.sin(2.5 * time_s + x / 25 + y / 40)) * (x > 220)
    return cv2.remap(GRAVEL, x + sway, y + sway / 2, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def glitter(time_s):
    image, rng = LAWN.copy(), np.random.default_rng(round(5 * time_s))
    for x, y in rng.random((40, 2)) * (400, 80):
        add_disc(image, x, 150 + y, 4, 250)
    return image


def rain(time_s):
    image, rng = LAWN.copy(), np.random.default_rng(round(5 * time_s))
    for x, y in (rng.random((30, 2)) * SIZE_WH).astype(int).tolist():
        cv2.line(image, (x, y), (x + 2, y + 12), (220,) * 3)
    return image


def snow(time_s):
    image = LAWN.copy()
    for x, y, pace in np.random.default_rng(0).random((25, 3)):
        add_disc(image, (400 * x + 12 * time_s) % 400, (240 * y + (40 + 30 * pace) * time_s) % 240, 4, 250)
    return image


def make_pool(time_s, sigma_px):
    y, x = np.ogrid[:240, :400]
    return np.exp(-((x - fly(time_s)[0]) ** 2 + (y - fly(time_s)[1]) ** 2) / (2 * sigma_px**2))[..., None]


def torch(time_s):
    return (LAWN + 70 * make_pool(time_s, 14)).astype(np.uint8)


def shadow(time_s):
    return (GRAVEL * (1 - 0.4 * (2 * make_pool(time_s, 14)).clip(0, 1))).astype(np.uint8)


def sharp_shadow(time_s):
    return (GRAVEL * (1 - 0.4 * (make_pool(time_s, 14) > 0.5))).astype(np.uint8)


def clock_and_lamp(time_s):
    image = cv2.putText(
        LAWN.copy(), f"12:{time_s + 7:05.2f}", (20, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2
    )
    return add_disc(image, 300, 100, 8, 255) if time_s % 1 < 0.5 else image


def poor_codec(time_s):
    noisy = GRAVEL + np.random.default_rng(round(5 * time_s)).normal(0, 5, GRAVEL.shape)
    _, jpeg = cv2.imencode(".jpg", noisy.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 15])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


def cuts(time_s):
    return (GRAVEL, SKY, LAWN[::-1], np.roll(GRAVEL, 30, 1))[int(time_s) % 4]


def shaking(time_s):
    return shake(GRAVEL, time_s)


@pytest.mark.parametrize(
    "paint",
    [leaves, glitter, rain, snow, torch, shadow, sharp_shadow, clock_and_lamp, poor_codec, cuts, shaking],
)
def test_a_nuisance_is_no_mover(paint):
    assert list_objects(MoverCamera().film(5, paint)) == []


def walker(time_s, score=0.8):
    return [Thing("person", score, 40 + 35 * time_s, 40, 24, 56)]


@pytest.mark.parametrize(
    ("offset_xy", "size_px"),
    [((34, 54), 20), ((12, 110), 24), ((-8, 30), 7)],
    ids=["shadow", "reflection", "bag"],
)
def test_what_goes_with_a_named_object_is_no_mover(offset_xy, size_px):
    def paint(time_s):
        return add_disc(LAWN.copy(), *(walker(time_s)[0].box[:2] + offset_xy), size_px)

    camera = MoverCamera()
    camera.film(1, lambda _: LAWN)
    assert list_objects(camera.film(5, paint, walker)) == [(1, "person")]
    assert list_objects(MoverCamera().film(5, paint)) == ONE_MOVER  # as it is by itself


def test_a_bird_above_a_walker_is_a_mover_and_the_walker_is_reported_as_without_the_option():
    def paint(time_s):
        return add_disc(LAWN.copy(), 380 - 60 * time_s, 200)

    off, on = (MoverCamera(movers=movers).film(4, paint, walker) for movers in (False, True))
    assert list_objects(on) == [(1, "person"), (2, "mover")]
    assert [each.to_dict()["detections"] for each in off] == [
        each.filter(classes=["person"]).to_dict()["detections"] for each in on
    ]


def test_a_mover_takes_its_class_under_its_id_and_keeps_it_when_the_model_loses_it():
    def list_things(time_s):
        return [Thing("animal", 0.8 * (3 < time_s < 5), 30 + 25 * time_s, 100, 16, 14, pattern=3)] * int(
            time_s > 0.3
        )

    results = MoverCamera().film(9, lambda _: SKY, list_things)
    assert list_objects(results) == [(1, "animal"), (1, "mover")]
    assert [list_objects([each]) for each in results[12:]] == [ONE_MOVER] * 4 + [[(1, "animal")]] * 29


def test_the_model_gets_a_close_look_at_a_mover_now_and_then_within_the_budget():
    camera, sky, scales = MoverCamera(budget=1), make_sky((960, 540)), []
    plan = camera.planner.plan

    def note_scales(frame):
        sheets = plan(frame)
        assert len(sheets) <= 1
        x, y = fly(camera.now_s - 0.2)
        scales.extend(
            (to[2] - to[0]) / (at[2] - at[0])
            for sheet in sheets
            for at, to in sheet
            if at[0] < x < at[2] and at[1] < y < at[3]
        )
        return sheets

    camera.planner.plan = note_scales
    assert list_objects(camera.film(5, lambda t: paint_bird(t, sky))) == ONE_MOVER
    assert 2 <= sum(scale > 1.5 for scale in scales) <= 4


def test_no_mover_is_found_under_a_mask():
    assert (
        list_objects(MoverCamera(masks=[[(0, 0.2), (1, 0.2), (1, 0.8), (0, 0.8)]]).film(3, paint_bird)) == []
    )


def test_a_moving_camera_has_no_movers_and_says_so_once_and_has_them_again_when_it_stands(caplog):
    wide = np.hstack([GRAVEL, GRAVEL[:, ::-1]])
    wide[70:170] = 170

    def pan(time_s):
        return paint_bird(time_s, np.ascontiguousarray(wide[:, round(40 * time_s) :][:, :400]))

    camera = MoverCamera()
    with caplog.at_level(logging.WARNING):
        assert list_objects(camera.film(4, pan)) == []
    assert [record.getMessage() for record in caplog.records] == [
        "scene moves. Movers are found only while the camera stands still."
    ]
    assert list_objects(camera.film(4, lambda t: paint_bird(t, wide[:, 152:552]))) == ONE_MOVER


@pytest.mark.parametrize("size_wh", [(1, 1), (7, 3), (2400, 2), (1001, 17)])
def test_any_size_of_picture_is_searched_and_the_size_may_change(size_wh):
    camera = MoverCamera(noise=20)
    camera.film(1.6, lambda _: make_sky(size_wh))
    camera.noise = 1
    assert list_objects(camera.film(3, paint_bird)) == ONE_MOVER
