import ast
import runpy
import subprocess
import sys

import cv2
import numpy as np
import pytest

from tests.conftest import ROOT, wait_until
from tests.support import simulated_ros as ros
from tiledet.sources.images import read_image
from tiledet.sources.video_writer import VideoWriter

EXAMPLES = ROOT / "examples"
SAMPLE = ROOT / "docs/sample.jpg"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def scene(left):
    """The sample's photographer, 160 pixels high with the middle of his box at about `left` + 55."""
    image = np.full((320, 320, 3), 150, np.uint8)
    image[140:316, left : left + 160] = cv2.resize(read_image(SAMPLE)[:376, 866:1208], (160, 176))
    return image


def film(path, frames):
    with VideoWriter(path, 10) as writer:
        for image in frames:
            writer.write(image)
    return path


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_each_example_opens_with_its_command(path):
    assert f"python examples/{path.name} " in ast.get_docstring(ast.parse(path.read_text()))


def test_follow_person_turns_after_them_and_stops_at_the_end(reference_model, tmp_path):
    video = film(tmp_path / "walk.mp4", map(scene, range(0, 161, 16)))
    *lines, last = run("follow_person.py", video, "--model", reference_model)
    turns = [float(line.split()[3]) for line in lines]
    assert len(turns) == 11 and turns[0] < -0.5 and turns[-1] > 0.2
    assert 0.1 < float(lines[0].split()[1]) < 0.4
    assert last == "forward 0.00 turn +0.00"


def test_count_async_reports_each_source_once_while_nothing_changes(reference_model, tmp_path):
    busy = film(tmp_path / "busy.mp4", [scene(80)] * 3)
    empty = film(tmp_path / "empty.mp4", [np.zeros((64, 64, 3), np.uint8)] * 3)
    first, second = sorted(run("count_async.py", busy, empty, "--model", reference_model))
    assert first.startswith(f"{busy}: 1 person")
    assert second == f"{empty}: nothing"


def test_the_pycoral_command_line_with_its_shortened_option(reference_model, tmp_path):
    options = "--tile_size 1352x900,500x500 --tile_overlap 50 --score_threshold 0.5 --iou_threshold 0.1"
    files = "--model", reference_model, "--input", SAMPLE, "--output", tmp_path / "found.png"
    lines = run("small_object_detection.py", *files, *options.split())
    heights = [int(line.split()[5]) - int(line.split()[3]) for line in lines if line.startswith("person ")]
    assert min(heights) < 80 and max(heights) > 300
    changed = (read_image(tmp_path / "found.png") != read_image(SAMPLE)).any(axis=2).mean()
    assert 0 < changed < 0.1


def test_the_ros_node_publishes_with_the_images_own_header_in_simulated_ros(reference_model, monkeypatch):
    header = ros.Header(stamp=ros.Time(sec=12, nanosec=345_678_901), frame_id="camera")
    padded = np.pad(scene(80)[..., ::-1].reshape(320, 960), ((0, 0), (0, 64)))
    image = ros.Image(header=header, height=320, width=320, encoding="rgb8", step=1024, data=padded.tobytes())
    nodes = []

    def spin(node):
        nodes.append(node)
        node.receive(image)
        wait_until(lambda: node.published)
        raise KeyboardInterrupt

    ros.install(monkeypatch, spin, model=str(reference_model))
    example = runpy.run_path(EXAMPLES / "ros2_node.py", run_name="__main__")

    (message,) = nodes[0].published
    person = message.detections[0]
    assert nodes[0].qos.depth == 1
    assert message.header is header and person.header is header and person.id.isdecimal()
    assert person.results[0].hypothesis.class_id == "person"
    box = person.bbox.center.position.x, person.bbox.center.position.y, person.bbox.size_x, person.bbox.size_y
    assert box == pytest.approx((133, 238, 106, 152), abs=12)

    pixel = {"bgr8": b"123", "bgra8": b"1234", "rgb8": b"321", "rgba8": b"3214"}
    for encoding, data in pixel.items():
        one = ros.Image(height=1, width=1, encoding=encoding, step=len(data), data=data)
        assert example["to_array"](one).tobytes() == b"123"
