"""The command line, as a subprocess."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, json_lines, tiledet
from tiledet.writing.video_writer import VideoWriter

QUICK = ("--tile", "none", "--threshold", "0.15")


def clip(path, frames):
    picture = cv2.resize(cv2.imread(str(SAMPLE)), (640, 360), interpolation=cv2.INTER_AREA)
    with VideoWriter(path, 10) as writer:
        for step in range(frames):
            writer.write(np.roll(picture, 2 * step, axis=1))
    return path


def frame_count(path):
    with av.open(str(path)) as video:
        return sum(1 for _ in video.decode(video=0))


@pytest.fixture(scope="module")
def short_clip(tmp_path_factory):
    return clip(tmp_path_factory.mktemp("clips") / "short.mp4", 6)


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return clip(tmp_path_factory.mktemp("clips") / "long.mp4", 300)


def start(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "tiledet", *map(str, arguments)], text=True, **options)


def test_a_picture_needs_no_option_and_says_what_ran(tmp_path):
    run = tiledet(SAMPLE, "-o", tmp_path / "new folder/found.png")
    assert run.returncode == 0
    assert (
        run.stderr.startswith("Model builtin.tflite")
        and "on cpu" in run.stderr
        and run.stderr.count("\n") == 1
    )
    assert "person" in run.stdout and "27 tiles" in run.stdout
    assert cv2.imread(str(tmp_path / "new folder/found.png")).shape == (1080, 1920, 3)


def test_json_is_all_that_standard_output_holds(short_clip, tmp_path):
    run = tiledet(
        SAMPLE, short_clip, "--json", "--budget", 2, "--threshold", 0.15, "-o", tmp_path, "--draw-regions"
    )
    still, *frames = json_lines(run.stdout)
    assert set(still["detections"][0]) == {"label", "class_id", "score", "box", "age_s"}
    assert [(line["frame"], line["timestamp"]) for line in frames] == [
        (n, pytest.approx(n / 10)) for n in range(6)
    ]
    assert max(line["inferences"] for line in frames) == 2
    assert all("track_id" in found for found in frames[-1]["detections"]) and frames[-1]["detections"]
    assert frame_count(tmp_path / "short.mp4") == 6 and (tmp_path / "sample.jpg").exists()


def test_limits_by_class_add_up_when_they_are_repeated(reference_model):
    def find(*options):
        (line,) = json_lines(tiledet(SAMPLE, "-m", reference_model, "--json", "--tile", 900, *options).stdout)
        return line["detections"]

    def measure(found):
        return max(found["box"][2] - found["box"][0], found["box"][3] - found["box"][1])

    everything = find("--threshold", 0.2)
    limits = ["--threshold", "0.9,person=0.5", "--threshold", 0.2, "--min-size", 40, "--max-size", "cow=300"]
    kept = find(*limits)
    assert 0 < len(kept) < len(everything) and min(map(measure, kept)) >= 39.9
    assert min(each["score"] for each in kept if each["label"] == "person") >= 0.5
    assert min(each["score"] for each in kept) < 0.5
    assert all(measure(each) <= 300 for each in kept if each["label"] == "cow")


def test_a_video_gets_a_summary(short_clip):
    run = tiledet(short_clip, *QUICK)
    assert "6 frames, 1.00 inferences a frame" in run.stdout and "1 tile to a full scan" in run.stderr


def test_bad_sources_are_each_named_once_and_the_rest_are_done(tmp_path, short_clip):
    bad = [tmp_path / name for name in ("absent.jpg", "empty.jpg", "text.png", "text.mp4", "nothing here")]
    bad[1].touch()
    bad[2].write_text("not a picture")
    bad[3].write_text("not a video")
    bad[4].mkdir()
    run = tiledet(*bad[:2], SAMPLE, *bad[2:], short_clip, "--json", "--threads", "1", *QUICK)
    assert run.returncode == 1 and len(json_lines(run.stdout)) == 7
    complaints = [line for line in run.stderr.splitlines() if line.startswith("tiledet: ")]
    told = [bad[4], *bad[:4]]  # folders are listed before any file is read
    assert [path.name in line for path, line in zip(told, complaints, strict=True)] == [True] * 5
    assert len(run.stderr.splitlines()) == 7


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--treshold", "0.5"], "--threshold"),
        (["--threshold", "50"], "from 0 to 1"),
        (["--threshold", "0.3,persn=0.5"], "no class 'persn'"),
        (["--min-size", "100", "--max-size", "50"], "at least 100 px and at most 50 px"),
        (["--rotate", "45"], "'45' is not one of"),
        (["--classes", "person,vehical"], "vehicle"),
        (["--tile", "huge"], "not understood"),
        (["--budget", "0"], "1 or more"),
        (["--device", "gpu"], "gpu"),
        (["-m", "absent.tflite"], "absent.tflite"),
        (["-m", SAMPLE], "not a TFLite model"),
        (["--labels", "absent.txt"], "absent.txt"),
        (["-o", "found.mp4"], "Cannot write a picture"),
        (["--draw-regions"], "add -o"),
        (["-o", "found.jpg", "--coco", "found.jpg"], "both write"),
        ([SAMPLE.with_name("sample.md"), "-o", "one.jpg"], "name a folder"),
    ],
)
def test_a_wrong_option_gives_one_line_and_status_2(tmp_path, arguments, words):
    run = tiledet(SAMPLE, *arguments, cwd=tmp_path)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert words in run.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["-o", "."], ["-o", "link.jpg"], ["--coco", "a.jpg"]])
@pytest.mark.parametrize("as_url", [False, True])
def test_an_input_is_never_overwritten(tmp_path, arguments, as_url):
    shutil.copy(SAMPLE, tmp_path / "a.jpg")
    (tmp_path / "link.jpg").symlink_to("a.jpg")
    run = tiledet((tmp_path / "a.jpg").as_uri() if as_url else "a.jpg", *arguments, cwd=tmp_path)
    assert run.returncode == 2 and "overwrite an input" in run.stderr
    assert (tmp_path / "a.jpg").read_bytes() == SAMPLE.read_bytes()


def test_inputs_with_one_name_get_outputs_of_their_own(tmp_path):
    for name in ("one/庭 a.JPG", "two/庭 a.JPG", "two/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(SAMPLE, tmp_path / name)
    assert tiledet("one", "two", "-o", "out", *QUICK, cwd=tmp_path).returncode == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["庭 a-2.JPG", "庭 a.JPG"]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), ("closed pipe", 0)])
def test_an_early_end_is_quiet_and_leaves_a_playable_video(long_clip, tmp_path, how, status):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(long_clip, "--json", "-o", tmp_path / "out.mp4", **pipes) as process:
        for _ in range(3):
            process.stdout.readline()
        process.stdout.close() if how == "closed pipe" else process.send_signal(how)
        assert process.wait(60) == status
        assert len(process.stderr.read().strip().splitlines()) == 2  # the model, and the video's size
    assert 3 <= frame_count(tmp_path / "out.mp4") < 300


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_a_full_disk_gets_one_sentence():
    with Path("/dev/full").open("w") as full:
        process = start(SAMPLE, "--json", *QUICK, stdout=full, stderr=subprocess.PIPE)
    complaint = process.communicate(timeout=60)[1].splitlines()[1:]
    assert complaint == ["tiledet: Cannot write the results: No space left on device."]
    assert process.returncode == 1


def test_a_picture_behind_a_link_can_be_annotated(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SAMPLE.parent)
    ) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        run = tiledet(f"http://127.0.0.1:{web.server_port}/sample.jpg", "-o", tmp_path, *QUICK)
        web.shutdown()
    assert run.returncode == 0 and [path.name for path in tmp_path.iterdir()] == ["sample.jpg"]


def test_a_picture_without_a_coco_id_does_not_stop_the_others(tmp_path):
    ids = {"images": [{"id": 7, "file_name": "sample.jpg"}], "categories": [{"id": 1, "name": "animal"}]}
    (tmp_path / "ids.json").write_text(json.dumps(ids))
    shutil.copy(SAMPLE, tmp_path / "other.jpg")
    run = tiledet("other.jpg", SAMPLE, "--coco", "found.json", "--coco-ids", "ids.json", *QUICK, cwd=tmp_path)
    assert run.returncode == 1 and "no image for 'other.jpg'" in run.stderr
    assert {entry["image_id"] for entry in json.loads((tmp_path / "found.json").read_text())} == {7}


def test_long_work_on_a_terminal_shows_progress(long_clip):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=theirs, check=True)
    with start(long_clip, "--every-tile", stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown, progress = b"", re.compile(rb"\d% of the video searched .* \d\d:\d\d left")
        with contextlib.suppress(OSError):
            while not progress.search(shown):
                shown += os.read(ours, 1000)
        process.kill()
    os.close(ours)
    assert progress.search(shown)


def test_coco_results_are_accepted_by_pycocotools(shared, reference_model, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels = shared / "data/everyday.json"
    pictures = sorted((shared / "data/everyday").iterdir())[:8]
    run = tiledet(*pictures, "-m", reference_model, "--coco", tmp_path / "found.json", "--coco-ids", labels)
    assert run.returncode == 0
    truth = COCO()
    truth.dataset = json.loads(labels.read_text()) | {"info": {}}
    for number, box in enumerate(truth.dataset["annotations"], 1):
        box.update(id=number, area=box["bbox"][2] * box["bbox"][3])
    truth.createIndex()
    found = truth.loadRes(str(tmp_path / "found.json"))
    evaluation = COCOeval(truth, found, "bbox")
    evaluation.params.imgIds = sorted({entry["image_id"] for entry in found.anns.values()})
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[1] > 0.4


def test_plan_counts_and_draws(tmp_path, short_clip):
    run = tiledet("plan", "1920x1080", "-o", tmp_path / "plan.png")
    assert "27 inferences a picture" in run.stdout and "projection" in run.stdout
    assert cv2.imread(str(tmp_path / "plan.png")).std() > 0
    assert "640 x 360" in tiledet("plan", short_clip, "--min-object", 40).stdout


@pytest.mark.parametrize("with_source", [False, True])
def test_bench_times_each_stage_and_labels_its_projection(short_clip, with_source):
    run = tiledet("bench", *[short_clip] * with_source, "--frames", 2, "--tile", 1000)
    assert run.returncode == 0
    assert all(
        word in run.stdout for word in ("inferences a frame", "invoke", "merge", "Pipelined", "a projection")
    )


def test_help_has_examples_and_version_has_the_version():
    from tiledet import __version__

    assert "Examples:" in tiledet("--help").stdout
    assert tiledet("--version").stdout == f"tiledet {__version__}\n"
