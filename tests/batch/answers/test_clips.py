"""The stretches that are cut out of a recording."""

import subprocess
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest

from tests.batch.answers.road import record, record_two_trips, search, travel, wait
from tests.life.yard import CAR, STEP_S, Yard, person_at
from tiledet.batch.answers.clips import AFTER_S, BEFORE_S, Stretches
from tiledet.life.visits import PARKED_AFTER_S


def decode(path):
    with av.open(path) as video:
        return [(frame.to_ndarray(format="bgr24"), frame.rotation) for frame in video.decode(video=0)]


def list_clips():
    return sorted(Path("clips").iterdir())


def add_noise(path, *options):
    """A real sensor's, without which a container's header outweighs its frames."""
    noisy = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        record_two_trips("clean.mp4"),
        "-vf",
        "noise=alls=6:allf=t",
        "-g",
        "10",
    ]
    subprocess.run([*noisy, "-b:v", "100k", "-threads", "1", *options, path], check=True)
    return Path(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.ts", "libx264"),
        ("a.mkv", "libx265"),
        ("a.avi", "mpeg4"),
        ("a.avi", "mjpeg"),
        ("a.webm", "libvpx-vp9"),
    ],
)
def test_each_visit_is_copied_to_the_pixel_with_a_little_before_and_after(name, codec):
    video = add_noise(
        name,
        "-c:v",
        codec,
        "-x265-params",
        "log-level=none:pools=none",
        "-preset",
        "veryfast",
        "-cpu-used",
        "8",
    )
    summary = search(video, clips="clips")
    assert not summary.errors and list_clips()[1].name in ("a_00h00m14s.mp4", "a_00h00m15s.mp4")
    frames = [image for image, _ in decode(video)]
    for path, first in zip(list_clips(), (40, 180), strict=True):
        clip = [image for image, _ in decode(path)]
        (start,) = (index for index, image in enumerate(frames) if np.array_equal(image, clip[0]))
        assert start == pytest.approx(first - 10 * BEFORE_S, abs=5)
        assert len(clip) == pytest.approx(10 * (BEFORE_S + 2 + AFTER_S), abs=8)
        assert all(map(np.array_equal, clip[:60], frames[start:]))
    assert sum(path.stat().st_size for path in list_clips()) < 0.8 * video.stat().st_size


def test_a_phones_turned_video_is_copied_and_stays_upright():
    turn = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        add_noise("a.mp4"),
        "-c",
        "copy",
        "-metadata:s:v",
        "rotate=180",
        "b.mp4",
    ]
    if b"display_rotation" in subprocess.run(["ffmpeg", "-h", "full"], capture_output=True).stdout:
        turn = [*turn[:3], "-display_rotation", "180", *turn[3:7], "b.mp4"]
    subprocess.run(turn, check=True)
    search("b.mp4", clips="clips")
    image, rotation = decode(list_clips()[0])[0]
    assert abs(rotation) == 180 and any(np.array_equal(image, each) for each, _ in decode("a.mp4"))


def test_visits_that_build_on_one_key_frame_share_a_clip():
    search(add_noise("a.mp4", "-g", "1000", "-sc_threshold", "0"), clips="clips")
    assert len(list_clips()) == 1


def test_clips_are_never_larger_than_their_source_and_a_quiet_one_has_none():
    busy = record("night/busy.h264", travel())
    record("night/quiet.mp4", wait(2))
    search("night", clips="clips")
    assert [path.read_bytes() for path in list_clips()] == [busy.read_bytes()]


def list_stretches(*scenes):
    """Each scene is its seconds and its objects."""
    yard, stretches = Yard(), Stretches()
    yard.time_s = 0.0
    for seconds, *objects in scenes:
        for _ in range(round(seconds / STEP_S)):
            yard.show(STEP_S, *objects)
            stretches.follow(replace(yard.result, events=yard.life.take_events()))
    return [pytest.approx(span, abs=0.5) for span in stretches.spans]


def test_a_parked_car_holds_no_clip_open_and_overlapping_visits_share_one():
    car, first, second = (1, "car", CAR), (2, "person", person_at(300)), (3, "person", person_at(400))
    stretches = list_stretches(
        (20, car), (2, car, first), (2, car, first, second), (2, car, second), (20, car)
    )
    assert stretches == [(0, PARKED_AFTER_S + AFTER_S), (20 - BEFORE_S, 26 + AFTER_S)]


@pytest.mark.parametrize(
    ("label", "pause_s", "count"), [("person", 30, 1), ("person", 90, 2), ("car", 30, 2)]
)
def test_a_caller_who_waits_a_while_is_in_one_clip(label, pause_s, count):
    assert (
        len(list_stretches((pause_s, (1, label, person_at(300))), (1, (1, label, person_at(400))))) == count
    )
