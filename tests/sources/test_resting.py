"""A camera's real packets through its decoder, on a clock of the test's own."""

import functools
import time
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, wait_until
from tests.support.daemon import Daemon
from tests.support.servers import RtspCamera, make_clip
from tiledet.frames import Source
from tiledet.sources.base import SourceOptions
from tiledet.sources.decoding import resting
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.live_decoder import LiveDecoder
from tiledet.sources.frozen import FreezeWatch
from tiledet.sources.packets import Encoding, Packet

FPS, COUNT = 5, 100
START_S = time.monotonic() + 1e6  # ahead, so that no packet is ever stale
YARD = cv2.resize(np.random.default_rng(0).integers(60, 160, (12, 16, 3), np.uint8), (192, 144))


def draw(index, visit=(), side=24, clock=False, noise=2):
    image = cv2.add(YARD, np.random.default_rng(index).integers(0, noise, YARD.shape, np.uint8))
    if index in visit:
        left = 8 + 4 * (index - visit[0])
        image[80 : 80 + side, left : left + side] = np.random.default_rng(1).integers(
            160, 255, (side, side, 1)
        )
    if clock:
        cv2.putText(image, str(index // FPS % 10), (4, 12), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255))
    return image


@functools.cache
def film(codec="h264", interval_s=2, b_frames=0, count=COUNT, **scene):
    name = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{name}", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = 192, 144, "yuv420p", FPS
    settings = f"keyint={interval_s * FPS}:scenecut=0:bframes={b_frames}:b-adapt=0:open-gop=0"
    quietly = ":log-level=none" * (codec == "hevc")
    encoder.options = {"preset": "superfast", f"{name}-params": settings + quietly}
    frames = [av.VideoFrame.from_ndarray(draw(index, **scene), "bgr24") for index in range(count)]
    encoded = [packet for frame in [*frames, None] for packet in encoder.encode(frame)]
    return [
        Packet(bytes(packet), packet.is_keyframe, START_S + index / FPS, packet.pts / FPS, Encoding(codec))
        for index, packet in enumerate(encoded)
    ]


def watch(packets, mode="keyframes", busy=(), stalled=(), full=(), **options):
    """Each capture by its packet's number, and the number of the packet at which it came out."""
    source = Source()
    source.name = "camera"
    live = LiveDecoder(source, SourceOptions(idle_decode=mode, **options), Decoder(packets[0].encoding))
    captures, told = {}, {}
    for now, packet in enumerate(packets):
        source.quiet, source.stalled, source.full = now not in busy, now in stalled, now in full
        for capture in live.decode(packet):
            index = round((capture.clock_s - START_S) * FPS)
            assert index > max(captures, default=-1), "in order, and never twice"
            assert source.resting is True or not capture.resting
            captures[index], told[index] = capture, now
    return captures, told


@pytest.mark.parametrize("scene", [{}, {"clock": True}, {"codec": "hevc"}, {"b_frames": 2}], ids=str)
def test_a_quiet_camera_gives_only_its_key_frames(scene):
    captures, _ = watch(film(**scene))
    assert [(index, capture.resting) for index, capture in captures.items() if index >= 50] == [
        (index, True) for index in range(50, COUNT, 10)
    ]


@pytest.mark.parametrize(
    ("scene", "told_by"),
    [
        ({"visit": range(63, 90)}, 63),
        ({"visit": range(63, 67)}, 63),
        ({"visit": range(63, 90), "side": 6, "noise": 5}, 70),
        ({"visit": range(63, 90), "codec": "hevc"}, 63),
    ],
    ids=["large", "between key frames", "hidden in the noise", "H.265"],
)
def test_a_visit_wakes_it_and_its_start_is_not_lost(scene, told_by):
    (captures, told), (expected, _) = watch(film(**scene)), watch(film(**scene), "all")
    assert captures[60].resting and captures[61].replayed and told[63] <= told_by
    for index in range(61, 70):
        assert np.array_equal(captures[index].picture.image, expected[index].picture.image)


def test_the_stream_wakes_it_and_it_rests_again():
    captures, told = watch(film(), busy=[54])
    assert [told[index] for index in range(51, 56)] == [54, 54, 54, 54, 55]
    assert captures[90].resting and 89 not in captures


@pytest.mark.parametrize(
    ("least_cost", "interval_s", "rests"),
    [(0, 2, True), (1, 2, False), (0, 4, False)],
    ids=["costly", "cheap", "slow"],
)
def test_auto_rests_only_where_that_is_safe_and_worth_it(monkeypatch, least_cost, interval_s, rests):
    monkeypatch.setattr(resting, "LEAST_COST", least_cost)
    assert (len(watch(film(interval_s=interval_s), "auto")[0]) < COUNT) == rests


def test_it_wakes_when_key_frames_stop_or_too_much_is_held(monkeypatch):
    monkeypatch.setattr(resting, "LEAST_COST", 0)
    late = [replace(packet, clock_s=packet.clock_s + 3) for packet in film()[55:60]]
    assert watch(film()[:55] + late, "auto")[1][51] == 55
    monkeypatch.setattr(resting, "MOST_HELD_BYTES", 10)
    assert len(watch(film())[0]) > 90


@pytest.mark.parametrize(("mode", "indexes"), [("auto", [14, 20, 30, 31]), ("all", [14, 15, 16, 17])])
def test_a_stalled_stream_is_left_the_processor(mode, indexes):
    assert list(watch(film(), mode, range(COUNT), range(15, 25))[0])[14:18] == indexes


def test_no_frame_is_converted_for_a_stream_that_is_full():
    assert list(watch(film()[:25], "auto", range(25), range(15, 25), range(3, 22))[0]) == [0, 1, 2, 20]


def test_a_listener_gets_every_packet_even_at_rest():
    heard = []
    watch(film(), on_packet=heard.append)
    assert heard == film()


def test_only_the_jpegs_that_are_searched_are_decoded(monkeypatch):
    decoded, decode = [], Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    jpeg = cv2.imencode(".jpg", YARD)[1].tobytes()
    packets = [Packet(jpeg, True, START_S + index / FPS, 0, Encoding("mjpeg")) for index in range(20)]
    assert list(watch(packets, max_fps=1)[0]) == [0, 5, 10, 15] and len(decoded) == 4


def test_a_repeated_picture_is_a_freeze_and_a_still_scene_is_not():
    def measure(images):
        freeze = FreezeWatch()
        return [freeze.measure_freeze(image, seconds) for seconds, image in enumerate(images)][-1]

    assert measure([YARD] * 71) == 70
    assert measure([draw(min(index % 4, 2)) for index in range(71)]) > 60  # as an encoder gives one picture
    assert measure([draw(index % 4) for index in range(71)]) == 0
    assert measure([draw(index // 4) for index in range(71)]) == 0  # a camera that smooths its noise away
    assert measure([draw(index) for index in range(71)]) == 0
    assert measure([YARD] * 70 + [draw(0, [0])]) == 0


def test_a_daemon_tells_a_resting_camera_from_a_blind_one(tmp_path):
    clip = make_clip(tmp_path / "a.mp4", SAMPLE, 1, ["-vf", "scale=640:360,noise=alls=3:allf=t"])
    with RtspCamera(clip, tmp_path) as camera:
        config = f"""
            detector.device = "cpu"
            http.listen = "127.0.0.1:0"
            cameras.yard = {{ source = "{camera.url}", idle_decode = "keyframes" }}
        """
        with Daemon(tmp_path, config) as daemon:
            wait_until(lambda: daemon.metric("tiledet_camera_resting"), 90)
            wait_until(lambda: daemon.ask("/healthz").json.get("resting") == ["yard"])
            assert daemon.metric("tiledet_camera_up") == 1
            camera.kill()
            wait_until(lambda: not daemon.metric("tiledet_camera_up"))
            assert (daemon.ask("/healthz").status, daemon.metric("tiledet_camera_resting")) == (503, 0)
