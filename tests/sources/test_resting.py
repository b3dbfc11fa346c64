"""A camera's real packets through its decoder, on a clock of the test's own."""

import functools
import time
from dataclasses import replace
from types import SimpleNamespace
from weakref import WeakValueDictionary

import av
import cv2
import numpy as np
import pytest
from av.video.frame import PictureType

from tests.conftest import SAMPLE, wait_until
from tests.support.daemon import Daemon
from tests.support.servers import RtspCamera, make_clip
from tests.support.watching import BlindWatcher
from tiledet import SettingError
from tiledet.frames import Picture, Source
from tiledet.settings import SourceOptions
from tiledet.sources import hardware
from tiledet.sources.decoding import decoder as decoder_module
from tiledet.sources.decoding import live_decoder, nal_units, resting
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


def watch(packets, mode="keyframes", busy=(), stalled=(), full=(), hardware=None, scanning=(), **options):
    """Each capture by its packet's number, and the number of the packet at which it came out."""
    source = Source()
    source.name, source.watcher = "camera", BlindWatcher()
    live = LiveDecoder(
        source, SourceOptions(idle_decode=mode, **options), Decoder(packets[0].encoding, hardware)
    )
    captures, told = {}, {}
    for now, packet in enumerate(packets):
        source.watcher.quiet, source.stalled, source.full = now not in busy, now in stalled, now in full
        source.watcher.has_scanned = now not in scanning
        for capture in live.decode(packet):
            index = round((capture.clock_s - START_S) * FPS)
            assert index > max(captures, default=-1), "in order, and never twice"
            assert source.resting is True or not capture.resting
            captures[index], told[index] = capture, now
            source.watcher.see(capture.picture, capture.clock_s)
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


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("repeats_header", [True, False])
def test_at_rest_frames_are_freed_only_if_key_frames_repeat_the_header(monkeypatch, codec, repeats_header):
    def strip_header(packet):
        units = nal_units.split_units(packet.payload, packet.encoding)
        slices = [unit for unit in units if not nal_units.holds_no_picture([unit], codec)]
        return replace(packet, payload=nal_units.join_units(slices, packet.encoding))

    first, *rest = film(codec)
    created, create = [], Decoder._create_context
    monkeypatch.setattr(Decoder, "_create_context", lambda *given: created.append(1) or create(*given))
    captures, _ = watch([first, *(rest if repeats_header else map(strip_header, rest))])
    assert captures[90].resting and (len(created) > 1) == repeats_header


def test_dropped_colours_come_back_the_same():
    picture = watch(film()[:1])[0][0].picture
    image = picture.image
    assert picture.image is image
    picture.drop_colours()
    assert picture.image is not image and np.array_equal(picture.image, image)


def test_the_stream_wakes_it_and_it_rests_again():
    captures, told = watch(film(), busy=[54])
    assert [told[index] for index in range(51, 56)] == [54, 54, 54, 54, 55]
    assert captures[90].resting and 89 not in captures


@pytest.mark.parametrize(
    ("least_cost", "interval_s", "cores", "rests"),
    [(0, 1, 99, True), (99, 1, 99, False), (0, 2, 99, False), (0, 2, 0, True), (0, 4, 0, False)],
    ids=["costly", "cheap", "a visit fits between", "no room", "slow"],
)
def test_auto_rests_only_where_that_is_safe_or_needed(
    monkeypatch, caplog, least_cost, interval_s, cores, rests
):
    monkeypatch.setattr(resting, "LEAST_COST", least_cost)
    monkeypatch.setattr(live_decoder, "CORES", cores)
    assert (len(watch(film(interval_s=interval_s), "auto")[0]) < COUNT) == rests
    assert caplog.text.count("may be missed") == (rests and interval_s > 1)


@pytest.mark.parametrize("interval_s", [1, 2])
def test_auto_sees_a_brief_visit_that_a_constant_bit_rate_hides(monkeypatch, interval_s):
    monkeypatch.setattr(resting, "LEAST_COST", 0)
    monkeypatch.setattr(live_decoder, "CORES", 99)
    visit = range(61, 69)
    padded = [
        replace(packet, payload=(packet.payload + b"\0\0\1\x0c").ljust(9000, b"\xff") + b"\x80")
        for packet in film(interval_s=interval_s, visit=visit, side=8)
    ]
    assert set(visit) <= watch(padded, "auto")[0].keys()
    assert (61 in watch(padded, "keyframes")[0]) == (interval_s == 1)


def test_no_more_cameras_rest_than_must(monkeypatch):
    monkeypatch.setattr(live_decoder, "CORES", 2)
    monkeypatch.setattr(live_decoder, "_rules", WeakValueDictionary())
    monkeypatch.setattr(resting.RestRule, "add_cost", lambda rule, _: rule._current.costs_s.append(0.3 / FPS))
    sources = [Source() for _ in range(5)]
    for source in sources:
        source.name, source.watcher = "camera", BlindWatcher()
    cameras = [
        LiveDecoder(each, SourceOptions(idle_decode="auto"), Decoder(Encoding("h264"))) for each in sources
    ]
    for packet in film():
        for source, camera in zip(sources, cameras, strict=True):
            for capture in camera.decode(packet):
                source.watcher.see(capture.picture, capture.clock_s)
    assert [source.resting for source in sources] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("scene", "busy", "given"),
    [
        ({"clock": True}, range(35), [0, *range(20, COUNT, 10)]),
        ({}, range(COUNT), [0, 20, 30, 40, *range(50, COUNT)]),
        ({"visit": range(73, 79)}, range(25), [0, *range(20, 71, 10), *range(71, 81)]),
    ],
    ids=["quiet", "busy", "visited"],
)
def test_one_of_many_cameras_starts_at_rest(monkeypatch, scene, busy, given):
    monkeypatch.setattr(live_decoder, "CORES", 0)
    assert list(watch(film(**scene), busy=busy, scanning=range(15))[0])[: len(given)] == given


def test_a_camera_with_room_starts_awake(monkeypatch):
    monkeypatch.setattr(live_decoder, "CORES", 99)
    assert list(watch(film()[:15], scanning=range(15))[0]) == list(range(15))


def test_a_camera_that_keeps_falling_behind_rests(monkeypatch):
    monkeypatch.setattr(resting, "LEAST_COST", 0)
    monkeypatch.setattr(live_decoder, "CORES", 99)
    now_s = [0.0]
    monkeypatch.setattr(
        live_decoder, "time", SimpleNamespace(monotonic=lambda: now_s[0], thread_time=time.thread_time)
    )

    class Lagging(list):
        def __iter__(self):
            for index, packet in enumerate(film()):
                now_s[0] = packet.clock_s + 2 * (index % 10 == 9)
                yield packet

    assert watch(Lagging(film()), "auto")[0][90].resting


class SimulatedV4l2:
    """As FFmpeg's: a flush does nothing, and no frame has a type."""

    def __init__(self):
        vars(self)["real"] = av.CodecContext.create("h264", "r")

    def __getattr__(self, name):
        return (lambda: None) if name == "flush_buffers" else getattr(self.real, name)

    def decode(self, packet):
        frames = self.real.decode(packet)
        for frame in frames:
            frame.pict_type = PictureType.NONE
        return frames


def test_a_simulated_v4l2_decoder_goes_on_after_a_stall_and_rests(monkeypatch):
    monkeypatch.setattr(decoder_module, "create_hardware_decoder", lambda *_: SimulatedV4l2())
    captures, _ = watch(film(), busy=range(40), stalled=range(15, 25), hardware="v4l2m2m")
    assert {14, 20, 30, 31} <= captures.keys() and captures[90].resting


def test_hardware_that_a_unit_may_forbid_names_the_unit(monkeypatch):
    monkeypatch.setenv("INVOCATION_ID", "1")
    monkeypatch.setattr(hardware, "hwdevices_available", lambda: ["cuda"])
    with pytest.raises(SettingError, match=r"DeviceAllow in tiledet\.service"):
        hardware.check_hardware("cuda:99")


def test_it_wakes_when_key_frames_stop_or_too_much_is_held(monkeypatch):
    monkeypatch.setattr(resting, "LEAST_COST", 0)
    monkeypatch.setattr(live_decoder, "CORES", 0)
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
        return [freeze.measure_freeze(Picture(image), seconds) for seconds, image in enumerate(images)][-1]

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
