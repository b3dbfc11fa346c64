"""`onvif://`, against a simulated camera whose streams come from a real RTSP server."""

from datetime import timedelta
from http.server import BaseHTTPRequestHandler

import pytest

from tests.conftest import wait_until
from tests.sources.test_cameras import first_frames, nothing_is_left_or_printed, watching  # noqa: F401
from tests.support.onvif import OnvifCamera, Profile, discoverable, wrap
from tests.support.servers import RtspCamera, http_server, make_clip
from tiledet import SettingError, SourceError
from tiledet.sources.onvif import camera as onvif_camera
from tiledet.sources.onvif import discovery
from tiledet.sources.opening import open_source

PASSWORD = "hun@ter#2/é"
LARGE, SMALL = (320, 240), (160, 120)


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    """The addresses of a camera's two streams, without the login."""
    folder = tmp_path_factory.mktemp("onvif")
    large, small = (
        make_clip(folder / f"{w}.mp4", f"testsrc2=size={w}x{h}:rate=10") for w, h in (LARGE, SMALL)
    )
    with RtspCamera(large, folder, PASSWORD) as main, RtspCamera(small, folder, PASSWORD) as sub:
        yield [f"rtsp://{each.address}/camera" for each in (main, sub)]


@pytest.fixture
def profiles(streams):
    return [Profile(streams[1], *SMALL), Profile(streams[0], *LARGE)]


def read_size(url):
    return first_frames(url)[0].size_wh


@pytest.mark.parametrize(
    "quirks",
    [{"ahead": timedelta(days=-9000)}, {"http_digest": True, "is_old": True}],
    ids=["clock", "digest"],
)
def test_the_largest_stream_is_taken(profiles, quirks):
    with OnvifCamera(profiles, PASSWORD, **quirks) as camera:
        (frame,) = first_frames(camera.url)
    assert (frame.size_wh, frame.source) == (LARGE, f"onvif://***@{camera.host}")


def test_a_wrong_host_in_its_answers_is_never_asked(streams):
    """Nothing listens on 127.0.0.2, so a picture shows that the user's host was used throughout."""
    astray = Profile(streams[0].replace("127.0.0.1", "admin:other@127.0.0.2"), *LARGE)
    with OnvifCamera([astray], PASSWORD, named_host="127.0.0.2:1") as camera:
        assert read_size(camera.url) == LARGE


def test_streams_that_cannot_be_had_are_passed_over_and_a_hidden_encoder_is_not(streams, tmp_path, caplog):
    profiles = [
        Profile(streams[1], 16000, 9000),
        Profile(f"file://{make_clip(tmp_path / 'a.mp4', 'color=size=64x64')}", 4000, 3000),
        Profile(f"{streams[0]}-off", 1920, 1080),
        Profile(streams[1], *SMALL),
        Profile(streams[0], *LARGE, has_encoder=False),
    ]
    with OnvifCamera(profiles, PASSWORD) as camera:
        assert read_size(camera.url) == LARGE
    assert "Taking a smaller stream" in caplog.text


def test_a_stream_that_the_machine_cannot_keep_up_with_gives_way_to_the_next(profiles, monkeypatch, caplog):
    monkeypatch.setattr(onvif_camera, "WINDOW_S", 0.2)
    monkeypatch.setattr(onvif_camera, "MOST_OF_ONE_CORE", 0)
    with OnvifCamera(profiles, PASSWORD) as camera, watching(source := open_source(camera.url)) as frames:
        wait_until(lambda: frames)
        source.full = True  # so that frames are dropped
        wait_until(lambda: source.dropped_frames)
        source.full = False
        wait_until(lambda: [frame.size_wh for frame in frames[-6:]] == [SMALL] * 6)
    assert frames[0].size_wh == LARGE and camera.heard.count("GetProfiles") == 1
    assert "cannot decode it as fast as it comes" in caplog.text


def test_a_recorders_channel_can_be_chosen(streams):
    with OnvifCamera(
        [Profile(streams[0], *LARGE), Profile(streams[1], *SMALL, "second")], PASSWORD
    ) as camera:
        assert read_size(f"{camera.url}?channel=2") == SMALL


def test_a_wrong_password_is_named_and_tried_once(profiles):
    with OnvifCamera(profiles, "another") as camera, pytest.raises(SourceError, match="password was refused"):
        first_frames(f"onvif://viewer:hunter2@{camera.host}")
    assert camera.heard == ["GetSystemDateAndTime", "GetServices"]


def test_a_redirect_takes_no_login_to_another_host(profiles):
    class Redirector(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            there = f"http://{camera.host.replace('127.0.0.1', 'localhost')}{self.path}"
            self.wfile.write(f"HTTP/1.0 307 Moved\r\nLocation: {there}\r\n\r\n".encode())

    with (
        OnvifCamera(profiles, "hunter2") as camera,
        http_server(Redirector) as base,
        pytest.raises(SourceError, match="does not answer as an ONVIF camera"),
    ):
        first_frames(base.replace("http://", "onvif://viewer:hunter2@"))
    assert camera.heard == []


def test_without_the_library_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(onvif_camera, "find_spec", lambda name: None)
    with pytest.raises(SettingError, match=r"tiledet\[onvif\]"):
        open_source("onvif://127.0.0.1:1")


def test_cameras_are_found_once_each_at_the_address_that_answered(monkeypatch):
    cameras = [
        ("http://127.0.0.2/onvif/device_service", "Back%20yard"),
        ("http://[::1]/onvif/device_service http://127.0.0.1:8899/onvif/other", "%3Cb%3EShed%0A"),
    ]
    with discoverable(monkeypatch, *cameras, noise=[b"\xff", b"<a/>", wrap("")]) as heard:
        assert discovery.find_cameras() == [
            ("onvif://127.0.0.1", "Back yard", "X1"),
            ("onvif://127.0.0.1:8899/onvif/other", "<b>Shed", "X1"),
        ]
    assert set(heard) == {"dn:NetworkVideoTransmitter", "tds:Device"}
