"""However deep pixels are stored, they give the 8-bit picture that they were made from."""

import threading

import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, draw_person
from tests.support.servers import ffmpeg
from tiledet import Detector
from tiledet.sources.opening import open_source
from tiledet.sources.pictures.depth import Scale
from tiledet.sources.pictures.images import read_image

GREY = cv2.normalize(cv2.imread(str(SAMPLE), cv2.IMREAD_GRAYSCALE)[::4, ::4], None, 0, 255, cv2.NORM_MINMAX)
THERMAL = 29_300 + 5 * GREY.astype(np.uint16)


def with_value(pixels, where, value):
    changed = pixels.copy()
    changed[where] = value
    return changed


def error(image):
    return np.abs(image[40:, 40:, 0].astype(int) - GREY[40:, 40:]).mean()


FORMS = {
    "hundredths of a kelvin": THERMAL,
    "14 bits with an offset": THERMAL - 22_000,
    "a glint": with_value(THERMAL, np.s_[:8, :8], 65_535),
    "a glint over 12 bits": with_value(GREY.astype(np.uint16) << 4, np.s_[:2, :2], 65_535),
    "a black border": with_value(THERMAL, np.s_[:30], 0),
    "a fire": with_value(THERMAL, np.s_[:18], 45_000 + 80 * GREY[:18].astype(np.uint16)),
    "a dim sensor": GREY.astype(np.uint16) // 4,
    "normalised for a network": (GREY / 255 - 0.45) / 0.225,
    "degrees": GREY / np.float32(10) + 12,
    "degrees below zero": GREY / np.float32(10) - 20,
    "signed": GREY.astype(np.int16) * 3 - 400,
    "divided by 65535": THERMAL / np.float32(65_535),
    "more than 16 bits": GREY.astype(np.int32) * 100_000,
    "reflectance": GREY.astype(np.uint16) * 17,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_range_of_values_gives_the_picture(form):
    pixels = FORMS[form]
    assert error(read_image(pixels)) < 3  # the range is found from a sample
    assert error(read_image(cv2.imencode(".tif", pixels)[1].tobytes())) < 3


def test_a_thermal_png():
    assert error(read_image(cv2.imencode(".png", THERMAL)[1].tobytes())) < 3


def test_a_thermal_picture_gives_the_objects_of_its_8_bit_form():
    grey = cv2.normalize(cv2.cvtColor(draw_person(), cv2.COLOR_BGR2GRAY), None, 0, 255, cv2.NORM_MINMAX)
    thermal = with_value(29_300 + 5 * grey.astype(np.uint16), np.s_[:2, :2], 65_535)
    with Detector(device="cpu", tile="none", threads=1) as detector:
        expected, found = detector.detect(grey), detector.detect(thermal)
    assert len(expected) and found.xyxy == pytest.approx(expected.xyxy, abs=4)


GROUND = np.random.default_rng(0).normal(29_300, 5, (240, 320)).astype(np.uint16)


def test_a_small_warm_body_on_even_ground_stands_out_and_keeps_its_shading():
    body = np.linspace(29_600, 29_700, 12)[:, None]
    image = read_image(with_value(GROUND, np.s_[100:112, 100:105], body))[..., 0]
    assert image[:100].max() < 50 < image[100, 102] < image[111, 102] - 40


def test_an_empty_view_is_not_stretched_into_snow():
    assert read_image(GROUND).std() < 5


@pytest.mark.parametrize("glint", [31_000, 65_535])
@pytest.mark.parametrize("pixels", [THERMAL, GREY.astype(np.uint16) << 4], ids=["thermal", "12 bits"])
def test_a_glint_changes_nothing_else_in_a_stream(pixels, glint):
    scale = Scale()
    before = read_image(pixels, scale=scale)
    after = read_image(with_value(pixels, np.s_[:4, :4], glint), scale=scale)
    assert np.array_equal(before[4:], after[4:])


@pytest.mark.parametrize(("channels", "layout"), [(1, "gray16le"), (3, "gbrp16le")])
def test_a_16_bit_video_that_uses_a_sliver_of_its_range(tmp_path, channels, layout):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([THERMAL] * channels))
    ffmpeg("-i", tmp_path / "a.png", "-c:v", "ffv1", "-pix_fmt", layout, tmp_path / "a.mkv")
    (frame,) = open_source(tmp_path / "a.mkv").frames(threading.Event())
    assert error(frame.image) < 3


def test_a_glinting_pixel_costs_a_stream_no_inference():
    still = GREY.astype(np.uint16) << 4
    counts = []
    with Detector(device="cpu", threads=1) as detector:
        for second in (still, with_value(still, (5, 5), 65_535)):
            with detector.stream([still, second] * 6) as stream:
                counts.append([result.inferences for result in stream])
    assert counts[0] == counts[1] and 0 in counts[0]


@pytest.mark.parametrize("first", [THERMAL * 0, THERMAL + 3_000], ids=["a closed shutter", "a warmer day"])
def test_a_stream_that_leaves_its_range_gets_a_new_one(first):
    scale = Scale()
    read_image(first, scale=scale)
    assert error(read_image(THERMAL, scale=scale)) < 3
