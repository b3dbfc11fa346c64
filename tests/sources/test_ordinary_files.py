"""The same picture gives the same objects, however it was saved."""

import cv2
import numpy as np
import PIL.Image
import pytest

from tests.conftest import ROOT, json_lines, tiledet
from tests.support.servers import RtspCamera, ffmpeg, make_clip
from tiledet import Detector
from tiledet.sources.pictures.images import read_image

# The photographer beside a row of parked cars: wider than tall, and needing tiles.
BGR = np.ascontiguousarray(read_image(ROOT / "docs/sample.jpg")[56:376, 866:1506])
PICTURE = PIL.Image.fromarray(BGR[..., ::-1])


def turned(path):
    exif = PIL.Image.Exif()
    exif[274] = 6
    PICTURE.rotate(90, expand=True).save(path, exif=exif, quality=98)


EXACT = {
    "alpha.png": lambda path: PICTURE.convert("RGBA").save(path),
    "really a png.JPG": lambda path: PICTURE.save(path, "PNG"),
    "двор 庭.webp": lambda path: PICTURE.save(path, lossless=True),
    "cmyk.tif": lambda path: PICTURE.convert("CMYK").save(path),
    "16 bits.png": lambda path: cv2.imwrite(str(path), BGR.astype(np.uint16) * 257),
    "12 bits.tiff": lambda path: cv2.imwrite(str(path), BGR.astype(np.uint16) << 4),
    "turned.png": turned,
}
LOSSY = {
    "turned.jpg": turned,
    "progressive.jpeg": lambda path: PICTURE.save(path, progressive=True, quality=95),
    "cmyk.jpg": lambda path: PICTURE.convert("CMYK").save(path, quality=95),
    "palette.png": lambda path: PICTURE.quantize().save(path),
    "grey.png": lambda path: PICTURE.convert("L").save(path),
}


@pytest.fixture(scope="module")
def detector(reference_model):
    with Detector(reference_model) as detector:
        yield detector


@pytest.fixture(scope="module")
def expected(detector):
    found = detector.detect(BGR).to_dict()["detections"]
    assert {"person", "car"} <= {each["label"] for each in found}
    return found


def assert_has_the_clearest(found, expected):
    for label in ("person", "car"):
        box = next(each["box"] for each in expected if each["label"] == label)
        assert any(each["label"] == label and np.allclose(each["box"], box, atol=15) for each in found), label


def test_files_on_the_command_line(reference_model, expected, tmp_path):
    for name, save in (EXACT | LOSSY).items():
        save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("not a picture")
    done = tiledet(tmp_path, "-m", reference_model, "--json")
    found = {line["source"].rpartition("/")[2]: line["detections"] for line in json_lines(done.stdout)}
    assert done.returncode == 0 and found.keys() == (EXACT | LOSSY).keys()
    for name in EXACT:
        assert found[name] == expected, name
    for name in LOSSY:
        assert_has_the_clearest(found[name], expected)


def test_arrays_bytes_and_pillow_images(detector, expected):
    rgba = np.asarray(PICTURE.convert("RGBA"))
    for image in (PICTURE, cv2.imencode(".png", BGR)[1].tobytes(), rgba, BGR[..., ::-1] / 255):
        assert detector.detect(image, color="rgb").to_dict()["detections"] == expected


def test_a_video_that_is_cut_short_gives_results_and_status_1(reference_model, expected, tmp_path):
    PICTURE.save(tmp_path / "a.png")
    ffmpeg("-i", make_clip(tmp_path / "a.mp4", tmp_path / "a.png"), "-c", "copy", tmp_path / "a.mkv")
    content = (tmp_path / "a.mkv").read_bytes()
    (tmp_path / "a.mkv").write_bytes(content[: len(content) * 6 // 10])
    done = tiledet(tmp_path / "a.mkv", "-m", reference_model, "--json")
    lines = json_lines(done.stdout)
    assert done.returncode == 1 and "a.mkv is cut short" in done.stderr.splitlines()[-1]
    assert f"first {len(lines)} frames" in done.stderr
    assert_has_the_clearest(lines[-1]["detections"], expected)


def test_a_camera_gives_the_same_objects(detector, expected, tmp_path):
    PICTURE.save(tmp_path / "a.png")
    clip = make_clip(tmp_path / "a.mp4", tmp_path / "a.png")
    with (
        RtspCamera(clip, tmp_path, "hun@ter#2") as camera,
        detector.stream(camera.url, every_tile=True) as stream,
    ):
        result = next(stream)
    assert_has_the_clearest(result.to_dict()["detections"], expected)
    assert "hun" not in result.to_json() + repr(result)
