"""Recordings with `idle_decode="keyframes"`, beside the same recordings with every frame decoded."""

import functools
import threading

import av
import numpy as np
import pytest

from tests.conftest import json_lines, tiledet
from tests.sources.test_resting import FPS, draw
from tests.support.servers import ffmpeg
from tests.support.watching import BlindWatcher
from tests.video.camera import scene
from tiledet import Detector, SourceError
from tiledet.sources.opening import open_source

H264 = ("libx264", "x264-params", "")
WITH_B_FRAMES = ("libx264", "x264-params", ":bframes=2:b-adapt=0")
OPEN_GOP = ("libx265", "x265-params", ":bframes=3:b-adapt=0:open-gop=1:log-level=none")


def record(path, images, codec=H264):
    """With a key frame every ten frames."""
    name, option, settings = codec
    with av.open(path, "w") as video:
        options = {"preset": "superfast", option: f"keyint=10:min-keyint=10:scenecut=0:bframes=0{settings}"}
        stream = video.add_stream(name, FPS, options)
        stream.height, stream.width = images[0].shape[:2]
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        video.mux(stream.encode())
    return path


@functools.cache
def draw_all(visit=()):
    return [draw(index, visit) for index in range(60)]


def read(path, mode="keyframes", busy=(), frames=None, **options):
    source, frames = open_source(path, idle_decode=mode, **options), {} if frames is None else frames
    source.watcher = BlindWatcher()
    for frame in source.frames(threading.Event()):
        assert frame.index > max(frames, default=-1), "in order, and never twice"
        frames[frame.index], source.watcher.quiet = frame, frame.index not in busy
        source.watcher.see(frame.picture, frame.clock_s)
    return frames


def assert_as_in_full(frames, path, **options):
    full = read(path, "all", **options)
    for index, frame in frames.items():
        assert frame.timestamp == pytest.approx(full[index].timestamp)
        assert np.array_equal(frame.image, full[index].image), index


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", H264),
        ("a.h264", H264),
        ("a.mkv", WITH_B_FRAMES),
        ("a.ts", WITH_B_FRAMES),
        ("a.mp4", OPEN_GOP),
    ],
)
def test_it_goes_back_for_a_visit_and_each_frame_has_its_own_number_and_time(tmp_path, name, codec):
    frames = read(path := record(tmp_path / name, draw_all(range(34, 46)), codec), busy=range(34, 46))
    assert [index for index in frames if 10 <= index <= 30] == [10, 20, 30] and frames[20].resting
    assert set(range(31, 46)) <= frames.keys() and not frames[31].resting and 59 in frames
    assert_as_in_full(frames, path)


def test_a_visit_between_two_key_frames_is_missed_but_not_one_after_the_last(tmp_path):
    frames = read(record(tmp_path / "a.mp4", draw_all(range(32, 38))))
    assert list(frames) == [*range(11), 20, 30, *range(40, 60)]


def test_nothing_is_left_out_while_the_stream_is_busy_or_without_being_asked(tmp_path):
    path = record(tmp_path / "a.mp4", draw_all())
    assert len(read(path, busy=range(60))) == len(read(path, "auto")) == 60
    assert {21, 29} <= read(path, busy=[20]).keys()


def test_a_turned_recording_with_a_gap_rests_too(tmp_path):
    ffmpeg(
        "-i",
        record(tmp_path / "a.mp4", draw_all()),
        "-c",
        "copy",
        "-bsf:v",
        "setts=ts=TS+gte(N\\,25)*60/TB",
        tmp_path / "b.mkv",
    )
    frames = read(tmp_path / "b.mkv", rotate=90)
    assert 25 not in frames and frames[30].timestamp > 60
    assert_as_in_full(frames, tmp_path / "b.mkv", rotate=90)


def test_a_recording_that_is_cut_short_is_told_after_its_good_frames(tmp_path):
    whole, frames = record(tmp_path / "a.mkv", draw_all()), {}
    (path := tmp_path / "cut.mkv").write_bytes(whole.read_bytes()[: int(0.8 * whole.stat().st_size)])
    with pytest.raises(SourceError, match="cut short"):
        read(path, frames=frames)
    assert 20 in frames and 15 not in frames
    assert_as_in_full(frames, whole)


def test_a_visit_has_the_times_of_a_full_search(tmp_path):
    walk = [scene(*[(100 + 9 * index, 200)] * (index in range(34, 47)))[:360, :640] for index in range(80)]
    path = record(tmp_path / "a.mp4", walk)
    with Detector(threshold=0.25, classes=["person"]) as detector:
        full = [result.frame for result in detector.stream(path) if len(result)]
    options = ["--idle-decode", "keyframes", "--threshold", 0.25, "--classes", "person", "--json"]
    lines = json_lines(tiledet(path, *options).stdout)
    assert [line["frame"] for line in lines if line["detections"]] == full and len(full) > 8
    assert not {line["frame"] for line in lines} & set(range(21, 30))
