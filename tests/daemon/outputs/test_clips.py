"""A visit's clip, from a real daemon."""

import io
import time

import av
import pytest

from tests.conftest import wait_until
from tests.daemon.door import DOOR, FPS, InProcess, configure, draw, film, wait_for_story
from tests.daemon.outputs.cinema import Cinema
from tests.support.daemon import Daemon
from tests.support.servers import RtspCamera
from tests.writing import packets

RECORD = 'record = { directory = "recorded", clips = true }'
WITHOUT_CAMERAS = configure("", 'record.directory = "recorded"').partition("[cameras")[0]
VISIT = [(1.5, draw()), (1, draw("across")), (3, draw())]


def locate(object_id):
    return f"/api/objects/{object_id}/clip.mp4"


def watch(clip):
    """Its codec, and for each frame its time and whether the parcel is there."""
    with av.open(io.BytesIO(clip)) as video:
        frames = [(f.time, f.to_ndarray(format="bgr24")[40, 24, 2] > 150) for f in video.decode(video=0)]
        return video.streams.video[0].codec_context.name, frames


def list_packets(file):
    with av.open(file) as video:
        return [bytes(packet) for packet in video.demux(video=0) if packet.size]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_clip_is_ready_when_its_visit_ends_and_is_encoded_only_for_who_needs_that(tmp_path, codec):
    source = film(tmp_path / "visit.mp4", *VISIT, codec=codec)
    with InProcess(tmp_path, configure(source, RECORD)) as daemon:
        object_id = wait_for_story(daemon, "arrival", "departure")[0]["object_id"]
        clip, as_sent = (daemon.ask(locate(object_id) + query) for query in ("", "?copy=h264,hevc"))
        assert daemon.ask(f"/api/objects/{object_id}").json["clip"]
        assert daemon.ask(locate(object_id) + "?copy=gif").status == 400
    name, frames = watch(clip.body)
    shown = [time_s for time_s, has_parcel in frames if has_parcel]
    assert (name, frames[0][1], len(shown) >= FPS) == ("h264", False, True)
    copied = [
        set(list_packets(io.BytesIO(each.body))) <= set(list_packets(source)) for each in (clip, as_sent)
    ]
    assert copied == [codec == "libx264", True]


def test_a_clip_answers_every_form_of_range(tmp_path):
    with InProcess(tmp_path, configure(film(tmp_path / "visit.mp4", *VISIT), RECORD)) as daemon:
        path = locate(wait_for_story(daemon, "arrival", "departure")[0]["object_id"])
        whole, head = daemon.ask(path), daemon.ask(path, method="HEAD")
        size = len(whole.body)
        assert (whole.headers["Content-Type"], whole.headers["Accept-Ranges"]) == ("video/mp4", "bytes")
        assert (head.status, head.headers["Content-Length"]) == (200, str(size))
        ranges = {"4-7": (4, 8), "100-": (100, size), "-9": (size - 9, size), f"0-{2 * size}": (0, size)}
        for words, (start, stop) in ranges.items():
            part = daemon.ask(path, headers={"Range": f"bytes={words}"})
            assert (part.status, part.body) == (206, whole.body[start:stop])
            assert part.headers["Content-Range"] == f"bytes {start}-{stop - 1}/{size}"
        for words in (f"{size}-", "x"):
            assert daemon.ask(path, headers={"Range": f"bytes={words}"}).status == 416
    with InProcess(tmp_path, WITHOUT_CAMERAS) as daemon:
        assert daemon.ask(path).body == whole.body  # so a player may go on after it has been joined anew
        for segment in tmp_path.glob("recorded/*/*.mkv"):
            segment.unlink()
        assert not daemon.ask(path.removesuffix("/clip.mp4")).json["clip"]


def test_an_ip_cameras_clip_is_ready_when_it_is_switched_off(tmp_path, parcel_clip):
    with (
        RtspCamera(parcel_clip, tmp_path) as camera,
        InProcess(tmp_path, configure(camera.url, RECORD)) as daemon,
    ):
        path = locate(wait_for_story(daemon, "arrival")[0]["object_id"])
        assert "when its visit is over" in daemon.ask(path).json["error"]
        daemon.send("PUT", f"{DOOR}/detect", {"enabled": False})
        _, frames = watch(wait_until(lambda: (answer := daemon.ask(path)).status == 200 and answer).body)
    assert frames and all(has_parcel for _, has_parcel in frames)


@pytest.mark.parametrize(("how", "codec"), [("stop", "libx265"), ("kill", "libx264")])
def test_an_open_clip_outlasts_the_daemon(tmp_path, how, codec):
    source = film(tmp_path / "parcel.mp4", (2, draw("across")), codec=codec)
    with Daemon(tmp_path, configure(source, RECORD)) as daemon:
        arrival = wait_for_story(daemon, "arrival")[0]
        daemon.wait_for_frames("door", 2 * FPS)
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("recorded/*/*.mkv")))
        getattr(daemon, how)()
        assert daemon.process.returncode == {"stop": 0, "kill": -9}[how]
    with InProcess(tmp_path, WITHOUT_CAMERAS) as daemon:
        _, frames = watch(daemon.ask(locate(arrival["object_id"])).body)
        assert daemon.ask("/api/history").json["events_since"] == arrival["timestamp"]
    assert len(frames) >= (2 * FPS if how == "stop" else 1)


def test_a_visitor_who_arrived_in_the_second_that_a_kill_lost_has_the_lead_for_a_clip(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path / "recorded", monkeypatch, epoch_s=time.time() - 100)
    cinema.play(packets.film())
    arrival = cinema.arrive(late_s=-0.9)
    cinema.stop()
    cinema.archive.append([arrival.to_dict()])
    with InProcess(tmp_path, WITHOUT_CAMERAS) as daemon:
        assert len(watch(daemon.ask(locate(arrival.object_id)).body)[1]) >= 3 * FPS
