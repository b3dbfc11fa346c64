import ast
import itertools
import runpy
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import ROOT, SAMPLE, draw_person, wait_until
from tests.support import simulated_ros as ros
from tiledet.sources.pictures.images import read_image
from tiledet.writing.video_writer import VideoWriter

EXAMPLES = ROOT / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def film(path, frames):
    with VideoWriter(path, 10) as writer:
        for image in frames:
            writer.write(image)
    return path


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_each_example_opens_with_its_command(path):
    assert f"python examples/{path.name} " in ast.get_docstring(ast.parse(path.read_text()))


def test_follow_person_turns_after_them_and_stops_at_the_end(tmp_path):
    video = film(tmp_path / "walk.mp4", map(draw_person, range(0, 161, 16)))
    *lines, last = run("follow_person.py", video, "--field-of-view", "90")
    steps = [(float(words[1]), float(words[3])) for words in map(str.split, lines) if float(words[1])]
    assert len(steps) >= 8 and all(0.1 < forward < 0.4 for forward, _ in steps)
    # He ends 55 px right of the middle, and the focal length is 160 px.
    assert steps[0][1] > 15 and steps[-1][1] == pytest.approx(-19, abs=4)
    assert last == "forward 0.00 turn +0.0 degrees"


def test_count_async_reports_each_source_once_while_nothing_changes(tmp_path):
    busy = film(tmp_path / "busy.mp4", map(draw_person, range(40, 100, 10)))
    empty = film(tmp_path / "empty.mp4", [np.zeros((64, 64, 3), np.uint8)] * 3)
    lines = run("count_async.py", busy, empty)
    assert [line for line in lines if "person" in line] == [f"{busy}: 1 person"]
    assert [line for line in lines if str(empty) in line] == [f"{empty}: nothing"]


def test_the_pycoral_command_line_with_its_shortened_option(reference_model, tmp_path):
    options = "--tile_size 1352x900,500x500 --tile_overlap 50 --score_threshold 0.5 --iou_threshold 0.1"
    files = "--model", reference_model, "--input", SAMPLE, "--output", tmp_path / "found.png"
    lines = run("small_object_detection.py", *files, *options.split())
    heights = [int(line.split()[5]) - int(line.split()[3]) for line in lines if line.startswith("person ")]
    assert min(heights) < 80 and max(heights) > 300
    changed = (read_image(tmp_path / "found.png") != read_image(SAMPLE)).any(axis=2).mean()
    assert 0 < changed < 0.1


def test_the_ros_node_publishes_boxes_and_directions_in_simulated_ros(monkeypatch):
    header = ros.Header(stamp=ros.Time(sec=12, nanosec=345_678_901), frame_id="camera")
    info = ros.CameraInfo(distortion_model="plumb_bob", d=[0.0] * 5, k=[200, 0, 160, 0, 200, 160, 0, 0, 1])
    nodes, lefts = [], itertools.cycle([76, 80, 84])

    def show_a_frame(node):
        padded = np.pad(draw_person(next(lefts))[..., ::-1].reshape(320, 960), ((0, 0), (0, 64)))
        sizes = {"height": 320, "width": 320, "step": 1024}
        node.receive["image"](ros.Image(header=header, encoding="rgb8", data=padded.tobytes(), **sizes))
        return any(message.poses for message in node.published["directions"])

    def spin(node):
        nodes.append(node)
        node.receive["camera_info"](info)
        node.receive["look_at"](ros.RegionOfInterest(x_offset=60, y_offset=130, width=160, height=190))
        wait_until(lambda: show_a_frame(node))
        node.receive["look_at"](ros.RegionOfInterest(x_offset=400, width=10, height=10))
        raise KeyboardInterrupt

    ros.install(monkeypatch, spin)
    example = runpy.run_path(EXAMPLES / "ros2_node.py", run_name="__main__")

    (node,) = nodes
    message = next(message for message in node.published["detections"] if message.detections)
    person = message.detections[0]
    assert node.qos["image"].depth == 1
    assert message.header is header and person.header is header and person.id.isdecimal()
    assert person.results[0].hypothesis.class_id == "person"
    x, y = person.bbox.center.position.x, person.bbox.center.position.y
    assert (x, y, person.bbox.size_x, person.bbox.size_y) == pytest.approx((133, 238, 106, 152), abs=20)
    towards = next(message for message in node.published["directions"] if message.poses).poses[0].position
    assert (towards.x / towards.z, towards.y / towards.z) == pytest.approx(((x - 160) / 200, (y - 160) / 200))
    assert ["outside the frame" in warning for warning in node.warnings] == [True]

    pixel = {"bgr8": b"123", "bgra8": b"1234", "rgb8": b"321", "rgba8": b"3214"}
    for encoding, data in pixel.items():
        one = ros.Image(height=1, width=1, encoding=encoding, step=len(data), data=data)
        assert example["to_array"](one).tobytes() == b"123"
