"""Network cameras, against real servers."""

import base64
import itertools
import logging
import re
import socket
import threading
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from http.server import BaseHTTPRequestHandler
from typing import ClassVar

import cv2
import psutil
import pytest

from tests.conftest import wait_until
from tests.sources.test_images import BGR, assert_like
from tests.support.servers import RtspCamera, free_port, http_server, make_clip
from tests.writing.packets import film
from tiledet import SourceError
from tiledet.sources import deadlines, redaction, urls
from tiledet.sources.decoding import live_decoder
from tiledet.sources.live.reconnecting import CONNECTING
from tiledet.sources.opening import open_source

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

PASSWORD = "hun@ter#2%/?é"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return make_clip(tmp_path_factory.mktemp("clip") / "clip.mp4")


def receivers():
    found = []
    for child in psutil.Process().children():
        if child.status() != psutil.STATUS_ZOMBIE and "tiledet.sources.live.capture_child" in child.cmdline():
            found.append(child)
    return found


@pytest.fixture(autouse=True)
def nothing_is_left_or_printed(capfd, caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert receivers() == []
    assert tuple(capfd.readouterr()) == ("", "")
    assert "hun" not in " ".join(record.getMessage() for record in caplog.get_records("call"))


def first_frames(source, count=1, **options):
    with closing(open_source(source, **options).frames(threading.Event())) as frames:
        return list(itertools.islice(frames, count))


@contextmanager
def watching(source):
    """Collect frames in a thread. Leaving the block stops it, which must work whatever the camera does."""
    frames, stop = [], threading.Event()
    thread = threading.Thread(target=lambda: frames.extend(source.frames(stop)), daemon=True)
    thread.start()
    try:
        yield frames
    finally:
        stop.set()
        thread.join(20)
    assert not thread.is_alive()


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://cam:554/live?channel=1&subtype=0", "rtsp://cam:554/live?channel=1&subtype=0"),
        ("rtsp://admin:hunter2@cam/live", "rtsp://***@cam/live"),
        ("RTSP://admin:hun@ter#2%/?x@10.0.0.2:554", "rtsp://***@10.0.0.2:554"),
        ("rtsp://admin:1234/hunter@cam/live", "rtsp://***@cam/live"),
        ("rtsp://admin:hun@t.er/2x@cam/live", "rtsp://***@cam/live"),
        ("rtsp://me@mail.example:hunter2@[::1]:554/a", "rtsp://***@[::1]:554/a"),
        ("https://hunter2@cam/a", "https://***@cam/a"),
        (
            "http://cam.example:81/a.cgi?u=me@mail.example&p=hun&ter",
            "http://cam.example:81/a.cgi?u=***&p=***&***",
        ),
        ("http://cam/a?pwd=12&size=2", "http://cam/a?pwd=***&size=2"),
        ("rtsp://cam/user=admin&password=hunter2&channel=1", "rtsp://cam/user=***&password=***&channel=1"),
        (
            "rtsp://cam/user=admin_password=hunter2_channel=1.sdp",
            "rtsp://cam/user=***_password=***_channel=1.sdp",
        ),
        ("rtsps://nvr:7441/Kq3v9XbT2mWz", "rtsps://nvr:7441/***~HASH"),
        ("https://cam/Kq3v9XbT2mWz.m3u8", "https://cam/***~HASH.m3u8"),
        ("rtsp://cam/Streaming/Channels/101", "rtsp://cam/Streaming/Channels/101"),
        ("rtsp://cam/h264Preview_01_main", "rtsp://cam/h264Preview_01_main"),
        ("https://cam/images/IMG_20310517_060000.JPG", "https://cam/images/IMG_20310517_060000.JPG"),
        ("srt://cam:9000?passphrase=hunter2", "srt://cam:9000?passphrase=***"),
        (" rtsp://admin:hunter2@cam/live\n", "rtsp://***@cam/live"),
        ("admin:hunter2@cam/live", "***@cam/live"),
        ("photos/12:30 logo@2x.png", "photos/12:30 logo@2x.png"),
    ],
)
def test_names_hold_no_secret(url, name):
    shown = urls.redact(url)
    assert re.sub("~[0-9a-f]{6}", "~HASH", shown) == name
    assert urls.redact(shown) == shown


@pytest.mark.parametrize("machine_id", [None, "", "uninitialized\n", "0123456789abcdef" * 2 + "\n"])
def test_a_guess_at_a_key_cannot_be_checked_on_another_machine(tmp_path, monkeypatch, machine_id):
    def run(machine_id):
        monkeypatch.setattr(redaction, "MACHINE_ID", tmp_path / "id")
        monkeypatch.setattr(redaction, "_choose_key", cache(redaction._choose_key.__wrapped__))
        if machine_id is not None:
            redaction.MACHINE_ID.write_text(machine_id)
        (name,) = {urls.redact("rtsp://cam/live?token=482113&key=sesame") for _ in range(2)}
        return name

    first, second, elsewhere = run(machine_id), run(machine_id), run("f" * 32)
    assert first != elsewhere
    assert (first == second) == (len(machine_id or "") > 32)


@pytest.mark.parametrize(
    "form",
    [
        "rtsps://nvr:7441/{}?enableSrtp",
        "rtmp://nvr/live/{}",
        "https://nvr/{}/live/index.m3u8",
        "https://nvr/snapshot/{}.jpg",
        "rtsp://nvr/{}==",
        "rtsp://nvr/{}=x/live",
        "rtsp://nvr/live;id={}",
        "http://nvr/video?{}",
        "http://nvr/video?user=a&password=b&src={}",
        "http://nvr/video#{}",
    ],
)
def test_a_key_is_hidden_wherever_it_stands_and_cameras_still_differ(form):
    keys = [
        "Kq3v9XbT2mWz",
        "kqevoxbitamu",
        "829174650318",
        "3f9a1c07e5b2",
        "OpenSesame",
        str(uuid.UUID(int=7**45)),
    ]
    names = [urls.redact(form.format(key)) for key in keys]
    files = [urls.name_file(form.format(key)) for key in keys]
    assert not any(key[:6] in "".join(names + files) for key in keys)
    assert len(set(names)) == len(keys) and list(map(urls.redact, names)) == names
    assert "*" not in "".join(files)


@pytest.mark.parametrize(
    ("url", "spellings"),
    [
        ("rtsp://a:b@c#/d@cam/live", ["rtsp://a:b%40c%23%2Fd@cam/live"]),
        ("rtsp://a:b%40@cam", ["rtsp://a:b%40@cam", "rtsp://a:b%2540@cam"]),
        (
            "http://cam.example:81/a?u=me@mail.example&p=a#b",
            ["http://cam.example:81/a?u=me@mail.example&p=a%23b"],
        ),
        ("http://cam:81/a?u=me@mail.example", ["http://cam:81/a?u=me@mail.example"]),
    ],
)
def test_what_ffmpeg_is_given(url, spellings):
    assert urls.spellings(url) == spellings


def test_a_camera_is_followed_through_a_freeze_a_crash_and_a_new_size(clip, tmp_path, monkeypatch, caplog):
    larger = make_clip(tmp_path / "larger.mp4", "testsrc2=size=480x270:rate=10")
    monkeypatch.setattr(deadlines, "READ_TIMEOUT_S", 2)
    with RtspCamera(clip, tmp_path, PASSWORD) as camera:
        source, start_s = open_source(camera.url), time.time()
        with watching(source) as frames:
            wait_until(lambda: frames)
            assert "with TCP" in camera.log
            assert "hun" not in repr(source) + " ".join(receivers()[0].cmdline())

            camera.freeze()
            assert "over TCP: it sent nothing for 2 s" in wait_until(lambda: source.problem)
            camera.thaw()
            wait_until(lambda: source.problem is None)

            camera.kill()
            wait_until(lambda: "Connection refused" in (source.problem or ""))
            camera.start(larger)
            wait_until(lambda: frames[-1].image.shape == (270, 480, 3))

            count = source.reconnections
            receivers()[0].kill()
            wait_until(lambda: source.reconnections > count)
    assert source.reconnections >= 3
    assert "Connection refused" in caplog.text
    assert {frame.source for frame in frames} == {f"rtsp://***@{camera.address}/camera"}
    assert [frame.index for frame in frames] == list(range(len(frames)))
    assert all(start_s < frame.timestamp < time.time() for frame in frames)


def test_stop_needs_no_deadline_to_end_a_hung_read_or_open(clip, tmp_path, monkeypatch):
    for name in ("OPEN_TIMEOUT_S", "READ_TIMEOUT_S"):
        monkeypatch.setattr(deadlines, name, 3600)
    with RtspCamera(clip, tmp_path) as camera, watching(open_source(camera.url)) as frames:
        wait_until(lambda: frames)
        camera.freeze()
        time.sleep(0.3)
        frozen = watching(open_source(camera.url))
        with frozen:
            wait_until(lambda: [len(child.net_connections()) for child in receivers()] == [2])


def test_a_server_that_never_answers_meets_the_deadline(monkeypatch):
    monkeypatch.setattr(deadlines, "OPEN_TIMEOUT_S", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(SourceError, match="sent nothing"):
        first_frames(f"rtsp://127.0.0.1:{silent.getsockname()[1]}/camera")


def test_udp_with_a_digest_login_and_errors_that_name_the_transport(clip, tmp_path):
    with RtspCamera(clip, tmp_path, "hun@ter#2", transports=("udp",), digest=True) as camera:
        assert first_frames(camera.url, transport="udp")[0].image.shape == (240, 320, 3)
        with pytest.raises(SourceError, match=r"over TCP: it refuses that transport\. Try transport udp"):
            first_frames(camera.url)


def test_a_slow_reader_gets_no_stale_or_smeared_frame(clip, tmp_path, monkeypatch):
    whole = {frame.image.tobytes() for frame in first_frames(clip, 20)}
    with (
        RtspCamera(clip, tmp_path) as camera,
        closing(open_source(camera.url).frames(threading.Event())) as live,
    ):
        next(live)
        paused_s = time.time()
        time.sleep(live_decoder.STALE_S + 1.3)
        frames = list(itertools.islice(live, 3))
    assert frames[0].timestamp > paused_s + 0.5  # the next in line dates from before the pause
    assert all(frame.image.tobytes() in whole for frame in frames)


def test_a_first_failure_raises_without_the_password_anywhere():
    with pytest.raises(SourceError, match="Connection refused") as caught:
        first_frames(f"rtsp://viewer:{PASSWORD}@127.0.0.1:{free_port()}/a?token=hunter2")
    assert "hun" not in repr([caught.value, caught.value.__cause__, caught.value.__context__])


def test_waiting_backs_off_to_a_cap_and_reports_each_cause_once(caplog):
    class Impatient(threading.Event):
        waits: ClassVar = []

        def wait(self, timeout):
            self.waits.append(timeout)
            if len(self.waits) == 7:
                self.set()

    source = open_source(f"rtsp://127.0.0.1:{free_port()}/a", wait=True)
    assert list(source.frames(Impatient())) == []
    assert Impatient.waits == [0.25, 0.5, 1, 2, 3, 3, 3]
    assert caplog.text.count("Connection refused") == 1


def test_a_camera_is_still_connecting_until_its_first_key_frame(monkeypatch):
    source, problems = open_source("rtsp://127.0.0.1:1/a"), []

    def receive(stop):
        """With 8 s between key frames, as "smart" codecs have. It is joined just after one."""
        start_s = time.monotonic()
        for packet in film(count=82, settings="keyint=80")[1:]:
            problems.append(source.problem)
            yield replace(packet, clock_s=start_s + packet.clock_s)

    monkeypatch.setattr(source, "_receive", receive)
    assert first_frames(source) and "a whole picture" in problems[79]
    assert all(problem.startswith(CONNECTING) for problem in problems[:80])


class WebCamera(BaseHTTPRequestHandler):
    """Snapshots and multipart JPEG behind a password that reads like an escape."""

    def do_GET(self):
        picture = cv2.imencode(".jpg", BGR)[1].tobytes()
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"viewer:hun%41ter").decode():
            self.answer(401, {"WWW-Authenticate": 'Basic realm="camera"', "Content-Length": 0})
        elif self.path.startswith("/snapshot"):
            self.answer(200, {"Content-Type": "image/jpeg", "Content-Length": len(picture)}, picture)
        elif self.path == "/":
            self.answer(200, {"Content-Type": "text/html", "Content-Length": 6}, b"<html>")
        else:
            part = b"--part\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
            headers = {"Content-Type": "multipart/x-mixed-replace; boundary=part"}
            self.answer(200, headers, part % (len(picture), picture) * 5)

    def answer(self, status, headers, body=b""):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def web_camera():
    with http_server(WebCamera) as base:
        yield base.replace("//", "//viewer:hun%41ter@")


def test_mjpeg_over_http_is_opened_again_when_it_ends(web_camera):
    frames = first_frames(f"{web_camera}/video", 8)
    assert len(frames) == 8
    assert_like(frames[-1].image, BGR, 4)


def test_a_snapshot_is_read_once_or_polled(web_camera):
    assert len(first_frames(f"{web_camera}/snapshot.jpg", 3)) == 1
    assert len(first_frames(f"{web_camera.replace('%', '%25')}/snapshot.cgi", 3, loop=True, max_fps=20)) == 3


def test_a_wrong_password_or_path(web_camera):
    with pytest.raises(SourceError, match="user name or password was refused"):
        first_frames(f"{web_camera.replace('ter', 'gry')}/video")
    with pytest.raises(SourceError, match="not video"):
        first_frames(f"{web_camera}/")


def test_a_password_that_is_not_utf_8_keeps_its_bytes():
    assert urls.spellings("rtsp://u:\udce9@127.0.0.1/a") == ["rtsp://u:%E9@127.0.0.1/a"]
