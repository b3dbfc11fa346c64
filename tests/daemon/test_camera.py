"""A camera's keys at work, and what the daemon says of a camera that rests, freezes or falls behind."""

import io
import time
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

from tests.conftest import wait_until
from tests.daemon.door import DOOR, RIGHT, InProcess, configure, draw, film, tell_story, wait_for_story
from tests.support.servers import RtspCamera, make_clip
from tiledet.daemon.cameras import camera, pace
from tiledet.sources import frozen
from tiledet.sources.decoding import resting
from tiledet.stream import Stream


def test_each_camera_has_its_own_limits_by_class_and_its_own_turn(tmp_path, parcel_clip):
    keys = {
        "strict": "threshold = { parcel = 1 }",
        "strict_for_others": 'threshold = { "*" = 1, parcel = 0.3 }',
        "large": "min_size.parcel = 20",
        "small": "max_size = 10",
        "unconfirmed": "confirm = false",
        "turned": "rotate = 90",
    }
    tables = "".join(f'[cameras.{name}]\nsource = "{parcel_clip}"\n{key}\n' for name, key in keys.items())
    with InProcess(tmp_path, configure(parcel_clip) + tables) as daemon:
        wait_until(lambda: all(each["state"] == "watching" for each in daemon.cameras().values()))
        wait_until(lambda: len({event["camera"] for event in daemon.ask("/api/events").json}) >= 4)
        boxes = {event["camera"]: event["box"] for event in daemon.ask("/api/events").json}
    assert boxes.keys() == {"door", "strict_for_others", "unconfirmed", "turned"}
    assert boxes["turned"] == pytest.approx([16, 16, 32, 32], abs=1)


def test_a_camera_with_wide_pixels_says_so_and_its_close_ups_have_their_true_shape(tmp_path, parcel_clip):
    squeezed = make_clip(tmp_path / "squeezed.mp4", parcel_clip, options=["-vf", "scale=32:64,setsar=2"])
    with InProcess(tmp_path, configure(squeezed)) as daemon:
        (arrival,) = wait_for_story(daemon, "arrival")
        close_up = daemon.ask(f"/api/objects/{arrival['object_id']}/snapshot.jpg").body
        assert (daemon.cameras()["door"]["pixel_aspect"], arrival["width"]) == (2, 32)
    assert PIL.Image.open(io.BytesIO(close_up)).size == (64, 64)


def test_a_resting_camera_is_healthy_and_a_dead_one_is_blind(tmp_path, monkeypatch):
    monkeypatch.setattr(resting, "QUIET_S", 0.3)
    source = film(tmp_path / "quiet.mp4", (2, np.tile(draw(), (2, 3, 1))), options={"bf": "0"})

    def read_signs():
        health = daemon.ask("/healthz").json
        gauges = (daemon.metric(f"tiledet_camera_{name}") for name in ("up", "resting"))
        return health["status"], health["resting"], daemon.cameras()["door"]["state"], *gauges

    with (
        RtspCamera(source, tmp_path) as ip_camera,
        InProcess(tmp_path, configure(ip_camera.url, camera='idle_decode = "keyframes"')) as daemon,
    ):
        wait_until(lambda: read_signs() == ("ok", ["door"], "watching", 1, 1) or time.sleep(0.2))
        ip_camera.kill()
        wait_until(lambda: read_signs() == ("blind", [], "blind", 0, 0))


def test_a_visit_is_told_however_long_ago_the_waking_camera_replays_it(tmp_path, monkeypatch):
    monkeypatch.setattr(resting, "QUIET_S", 0.3)
    monkeypatch.setattr(resting, "_LEAST_SLACK_BYTES", 1e9)  # so that only a key frame wakes it
    monkeypatch.setattr(camera, "SILENCE_S", 0.5)  # as key frames that are 20 s apart are to the true one
    scenes = [(7.6, draw()), (4.4, draw("across"))]
    source = film(tmp_path / "late.mp4", *scenes, options={"bf": "0", "g": "15", "sc_threshold": "0"})
    with InProcess(tmp_path, configure(source, camera='idle_decode = "keyframes"')) as daemon:
        wait_until(lambda: daemon.cameras()["door"]["resting"])
        arrival = wait_for_story(daemon, "arrival")[0]
        assert time.time() - arrival["timestamp"] > 1.5 * camera.SILENCE_S


def test_only_new_masks_make_the_stream_start_afresh(tmp_path, parcel_clip, monkeypatch):
    given = []
    monkeypatch.setattr(Stream, "set_masks", lambda _, masks: given.append(masks))
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        (arrival,) = wait_for_story(daemon, "arrival")
        for path in ("zones/step", "masks/hedge", "masks/hedge", "zones/mat"):
            assert daemon.send("PUT", f"{DOOR}/{path}", {"points": RIGHT}).status == 200
        assert daemon.send("POST", f"/api/objects/{arrival['object_id']}/dismiss").status == 200
    assert given == [[[*map(tuple, RIGHT)]]]


def test_a_camera_that_repeats_one_picture_is_told(tmp_path, parcel_clip, monkeypatch, caplog):
    monkeypatch.setattr(frozen, "LEAST_FROZEN_S", 1)
    monkeypatch.setattr(camera, "FROZEN_S", 1)
    with (
        RtspCamera(parcel_clip, tmp_path) as ip_camera,
        InProcess(tmp_path, configure(ip_camera.url)) as daemon,
    ):
        assert "may be frozen" in wait_until(lambda: daemon.cameras()["door"]["warning"])
        assert daemon.ask("/healthz").json["status"] == "degraded"
    assert caplog.text.count("may be frozen") == 1


@pytest.mark.parametrize(("searched", "is_told"), [(7, True), (60, False)])
def test_a_camera_that_loses_most_of_its_frames_is_told(monkeypatch, searched, is_told):
    status = SimpleNamespace(**dict.fromkeys([*pace.COUNTERS, "dropped_results"], 0))
    now_s, keeping_up = 0.0, pace.Pace(5)
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now_s))
    keeping_up.set_stream(SimpleNamespace(status=status))
    for now_s in np.linspace(0, 15, searched):  # of 75 frames
        status.frames += 1
        status.dropped_frames = round(5 * now_s) + 1 - status.frames
        keeping_up.count_frame(15 / searched)
    assert bool(keeping_up.overload) == is_told


@pytest.mark.parametrize("jump_s", [3 * 86400, -3600])
def test_a_clock_that_is_set_spoils_no_duration_or_latency(tmp_path, parcel_clip, monkeypatch, jump_s):
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        wait_for_story(daemon, "arrival")
        true_time = time.time
        monkeypatch.setattr(time, "time", lambda: true_time() + jump_s)
        daemon.wait_for_frames("door", 5)
        assert tell_story(daemon) == ["arrival"]
        daemon.send("PUT", f"{DOOR}/masks/all", {"points": [[0, 0], [1, 0], [1, 1], [0, 1]]})
        (departure,) = (e for e in daemon.ask("/api/events").json if e["event_type"] == "departure")
        assert 0 < departure["duration_s"] < 60
        assert 0 < daemon.metric("tiledet_latency_seconds_sum") < 600
