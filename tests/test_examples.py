import ast
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import ROOT, SAMPLE, draw_person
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
