"""Cameras are added, tried, changed and removed over HTTP, with a real RTSP server."""

import base64
import json
import shutil
import socket
import stat
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from tests.conftest import tiledet, wait_until
from tests.daemon.door import DOOR, LEFT, MODEL, InProcess, configure
from tests.sources.test_trust import listener
from tests.support.daemon import Daemon, Subscriber
from tests.support.servers import RtspCamera, free_port, http_server, make_certificate
from tiledet.daemon import hub
from tiledet.daemon.cameras import probe

PASSWORD = "hun@ter #2/%41${HOME}"
YARD = "/api/cameras/yard"


@pytest.fixture(scope="module")
def camera(parcel_clip, tmp_path_factory):
    """Its `url` is encrypted, with a certificate that nobody vouches for."""
    folder = tmp_path_factory.mktemp("camera")
    with RtspCamera(parcel_clip, folder, PASSWORD, certificate=make_certificate(folder)) as camera:
        camera.keys = {
            "source": f"rtsp://{camera.address}/camera",
            "username": "viewer",
            "password": PASSWORD,
        }
        yield camera


@pytest.fixture(scope="module")
def shared_daemon(parcel_clip, tmp_path_factory):
    """For the tests that change nothing."""
    with InProcess(tmp_path_factory.mktemp("daemon"), configure(parcel_clip)) as daemon:
        daemon.send("PUT", f"{DOOR}/detect", {"enabled": False})
        yield daemon


def tell_story(daemon, camera):
    events = daemon.ask(f"/api/events?camera={camera}").json
    return [event["event_type"] for event in events if event["zone"] is None]


def wait_for_parcel(daemon, name):
    wait_until(lambda: (daemon.cameras()[name]["counts"] or {}).get("parcel") == 1, 60)


def refuse(daemon, path, body, status=400, method="PUT"):
    answer = daemon.send(method, path, body)
    assert answer.status == status and "hun" not in answer.json["error"]
    return answer.json["error"]


def test_a_camera_comes_changes_and_goes_while_another_watches_on(
    tmp_path, parcel_clip, camera, broker, monkeypatch
):
    monkeypatch.setattr(hub, "DISCOVERY_S", 0)
    top = f'record.directory = "r"\nmqtt = {{ host = "127.0.0.1", port = {broker.port}, node = "shed" }}'
    with Subscriber(broker) as subscriber, InProcess(tmp_path, configure(parcel_clip, top)) as daemon:
        wait_for_parcel(daemon, "door")
        stream = daemon.hub.cameras["door"].pace.stream
        with daemon.open("/api/stream?kind=event&kind=result") as events:
            keys = camera.keys | {"clips": True, "zones": {"step": {"points": LEFT}}}
            assert daemon.send("PUT", YARD, keys).json["zones"][0]["name"] == "step"
            assert any(b'"camera":"yard"' in line for line in events)
            subscriber.wait_for("tiledet/shed/yard/count/parcel", "1")

            assert daemon.send("PUT", YARD, {"max_fps": 4, "clips": True}).status == 200
            wait_for_parcel(daemon, "yard")
            assert tell_story(daemon, "yard") == ["arrival"]
            running = daemon.hub.cameras["yard"]
            assert daemon.send("PUT", YARD, daemon.ask(YARD).json).json["zones"][0]["name"] == "step"
            assert daemon.hub.cameras["yard"] is running and running.config.max_fps == 4

            assert daemon.send("DELETE", YARD).status == 200
            assert daemon.send("DELETE", YARD).status == 404
            assert any(b'"departure"' in line for line in events)
        assert (tell_story(daemon, "yard"), list(daemon.cameras())) == (["arrival", "departure"], ["door"])
        wait_until(lambda: daemon.ask("/api/objects?camera=yard").json["objects"][0]["clip"])
        assert not daemon.hub.recorder.archive.footage.find("door", 0, 1e10)
        wait_until(
            lambda: not any(v for t, v in subscriber.state.items() if "yard" in t and t[-7:] != "/events")
        )
        assert not [sample for sample in daemon.samples() if sample.labels.get("camera") == "yard"]
        assert daemon.hub.cameras["door"].pace.stream is stream and tell_story(daemon, "door") == ["arrival"]
    assert "hun" not in (tmp_path / "tiledet.state.json").read_text()


class Bare(Daemon):
    """`tiledet serve` with no file, for a user whose home is `folder`."""

    def __init__(self, folder):
        homes = {"XDG_STATE_HOME": str(folder / "state"), "XDG_CONFIG_HOME": str(folder / "config")}
        super().__init__(folder, "", homes)
        self.path, self.env = "--port=0", homes


def test_with_no_file_it_starts_empty_and_keeps_cameras_and_history_privately(tmp_path, camera):
    folder, settings = tmp_path / "state/tiledet", tmp_path / "config/tiledet/tiledet.toml"
    with Bare(tmp_path) as daemon:
        assert "at http://127.0.0.1:" in daemon.log and str(folder) in daemon.log and daemon.cameras() == {}
        assert daemon.send("PUT", YARD, camera.keys).status == 200
        second = tiledet("serve", "--port=0", env=daemon.env)
        assert second.returncode == 1 and "Another tiledet is using" in second.stderr
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "tiledet.state.json")] == [
        0o700,
        0o600,
    ]

    settings.parent.mkdir(parents=True)
    alerts = f'notify = {{ urls = ["json://127.0.0.1:{free_port()}"], cameras = ["yard"] }}'
    settings.write_text(f'detector = {{ model = "{MODEL}", device = "cpu", threads = 1 }}\n{alerts}')
    with Bare(tmp_path) as daemon:
        wait_for_parcel(daemon, "yard")
        wait_until(lambda: list(folder.glob("recordings/*/*-yard-*.jpg")))
        told = [daemon.ask(path).body.decode() for path in (YARD, "/api/cameras", "/healthz", "/page/status")]
    assert json.loads(told[0])["source"] == f"rtsp://***@{camera.address}/camera"
    assert "hun" not in "".join([*told, daemon.log]) and "Traceback" not in daemon.log


def test_a_change_to_the_tomls_camera_holds_until_the_toml_changes_and_copies_no_password(tmp_path, camera):
    source = f"rtsp://viewer:${{WORD}}@{camera.address}/camera"
    config, state = configure(source, camera=f"zones.step.points = {LEFT}"), tmp_path / "tiledet.state.json"

    def start(config, password=PASSWORD):
        return InProcess(tmp_path, config, {"WORD": password})

    with start(config, "hunter1") as daemon:
        assert daemon.send("PUT", DOOR, {"threshold": 0.35}).status == 200
        assert "in the configuration" in refuse(daemon, f"{YARD}?from=door", {}, 409)
        assert "hun" not in state.read_text() and daemon.path.read_text() == config
    with start(config) as daemon:
        wait_for_parcel(daemon, "door")
        assert (daemon.ask(DOOR).json["threshold"], len(daemon.cameras()["door"]["zones"])) == (0.35, 1)
        daemon.send("DELETE", DOOR)
    with start(config) as daemon:
        assert daemon.cameras() == {}
    for later in (f"{config}\nrotate = 90", config):
        with start(later) as daemon:
            assert daemon.ask(DOOR).json["threshold"] is None


def test_a_renamed_camera_keeps_its_login_and_zones_and_its_alerts_are_not_lost_in_silence(
    tmp_path, parcel_clip, camera
):
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        daemon.send("PUT", YARD, camera.keys | {"zones": {"step": {"points": LEFT}}})
    config = configure(
        parcel_clip, 'notify = { urls = ["json://127.0.0.1:1"], cameras = ["yard"], zones = ["a"] }'
    )
    with InProcess(tmp_path, config) as daemon:
        assert "already" in refuse(daemon, f"{DOOR}?from=yard", {}, 409)
        assert daemon.send("PUT", f"/api/cameras/{quote('a/b ü', safe='')}?from=yard", {}).status == 200
    with InProcess(tmp_path, config) as daemon:
        wait_for_parcel(daemon, "a/b ü")
        assert list(daemon.cameras()) == ["door", "a/b ü"] and daemon.cameras()["a/b ü"]["zones"]
        assert "waits for a camera 'yard'" in str(daemon.ask("/healthz").json["problems"])


def test_settings_that_no_longer_fit_leave_the_camera_watching(tmp_path, parcel_clip, camera):
    with InProcess(tmp_path, configure(parcel_clip, 'record.directory = "r"')) as daemon:
        daemon.send("PUT", YARD, camera.keys | {"clips": True})
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        wait_for_parcel(daemon, "yard")
        assert "no longer fit" in str(daemon.ask("/healthz").json["problems"])
        daemon.send("PUT", YARD, {})
        assert "no longer fit" not in str(daemon.ask("/healthz").json["problems"])


def test_a_change_to_a_camera_whose_file_has_gone_names_the_file(tmp_path, parcel_clip):
    with InProcess(tmp_path, configure(shutil.copy(parcel_clip, tmp_path / "gone.mp4"))) as daemon:
        (tmp_path / "gone.mp4").unlink()
        assert "gone.mp4" in refuse(daemon, DOOR, {"max_fps": 2})


@pytest.mark.parametrize("limit", ["inf", "{ parcel = inf }"])
def test_a_size_without_limit_reaches_the_form_and_undoes_no_change(tmp_path, parcel_clip, limit):
    config = configure(parcel_clip, camera=f"max_size = {limit}")
    with InProcess(tmp_path, config) as daemon:
        keys = json.loads(daemon.ask(DOOR).body, parse_constant=pytest.fail)  # as a browser would
        assert daemon.send("PUT", DOOR, keys | {"max_fps": 2}).status == 200
    with InProcess(tmp_path, config) as daemon:
        assert daemon.ask(DOOR).json["max_fps"] == 2
        wait_for_parcel(daemon, "door")


def test_a_stored_password_goes_to_no_changed_address_and_a_change_that_is_not_saved_is_not_made(
    tmp_path, parcel_clip, camera
):
    state = tmp_path / "tiledet.state.json"
    state.write_text('{"version": 1}')
    state.chmod(0o644)
    asking = '401 Unauthorized\r\nWWW-Authenticate: Basic realm="a"'
    with InProcess(tmp_path, configure(parcel_clip)) as daemon, listener(reply=asking) as other:
        daemon.send("PUT", YARD, camera.keys)
        assert stat.S_IMODE(state.stat().st_mode) == 0o600
        shown = daemon.ask(YARD).json["source"]
        for body in (
            {"source": shown.replace(camera.address, other.host)},
            {"source": f"{shown}2"},
            {"source": shown, "verify_tls": False},
            {"verify_tls": False},
        ):
            assert "again" in refuse(daemon, YARD, body)
            assert "again" in refuse(daemon, "/api/probe?camera=yard", body, method="POST")
        assert "again" in refuse(daemon, "/api/cameras/copy", {"source": shown})

        state.with_suffix(".json.part").mkdir()
        refuse(daemon, YARD, None, 507, "DELETE")
        refuse(daemon, "/api/cameras/more", camera.keys, 507)
        assert list(daemon.cameras()) == ["door", "yard"]
        state.with_suffix(".json.part").rmdir()

        daemon.send("PUT", YARD, {"source": f"rtsp://{other.host}/camera"})
        wait_until(lambda: daemon.cameras()["yard"]["state"] == "blind")
    assert other.heard and b"Authorization" not in b"".join(other.heard) and "hun" not in state.read_text()


def test_only_a_cameras_protocol_is_taken(shared_daemon, parcel_clip):
    host = f"127.0.0.1:{free_port()}"
    local = (parcel_clip, f"file://{parcel_clip}", f"FILE:{parcel_clip}", "tiledet.toml", "0", "/dev/video0")
    wrapped = (f"{each}:http://{host}/a" for each in ("concat", "cache", "async", "subfile,,start,0,,"))
    others = (f"{each}://{host}/a" for each in ("tcp", "udp", "ftp", "unix", "hls+http", "crypto+file"))
    malformed = ("rtsp://", "rtsp:///a", f"rtsp://{host}/a\r\nX: y", "rtsp://127.0.0.1:99999", "rtsp://a b/")
    texts = map(str, [*local, *wrapped, *others, *malformed, "picamera2", f"rtsp://{host}/{'a' * 1000}", ""])
    for source in (*texts, 0, [f"rtsp://{host}"]):
        for path in (YARD, DOOR):
            refuse(shared_daemon, path, {"source": source})
        refuse(shared_daemon, "/api/probe", {"source": source}, method="POST")
    assert list(shared_daemon.cameras()) == ["door"] and shared_daemon.ask(DOOR).json["source"] is None


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("yard", {"treshold": 0.5}, "Did you mean threshold?"),
        ("yard", {"classes": ["person"]}, "no class 'person'"),
        ("yard", {"clips": True}, "[record]"),
        ("yard", {"password": "hunter2"}, "user name"),
        ("yard", {"username": "a", "password": "\ud800"}, "one line"),
        ("yard", {"hardware_decode": "vaapi:tiledet.toml"}, "a name such as"),
        ("yard", {"zones": {"a": {"points": LEFT, "classes": ["mover"]}}}, "The zone 'a' is for mover"),
        ("Door", {}, "too alike"),
        ("a" * 65, {}, "1 to 64"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(shared_daemon, name, keys, words):
    assert words in refuse(shared_daemon, f"/api/cameras/{name}", {"source": "rtsp://127.0.0.1:1/a"} | keys)
    assert list(shared_daemon.cameras()) == ["door"]


def test_these_routes_need_the_right_to_change(tmp_path, parcel_clip):
    config = configure(parcel_clip, 'http.token = "look"\nhttp.admin_token = "change"')
    with InProcess(tmp_path, config, token="look") as daemon, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tiledet.daemon.web.routes.cameras.find_cameras", list)
        routes = [
            ("GET", DOOR),
            ("PUT", YARD),
            ("DELETE", DOOR),
            ("POST", "/api/probe"),
            ("POST", "/api/discover"),
        ]
        foreign = {"Authorization": "Bearer change", "Origin": "http://other.example"}
        for method, path in routes:
            assert daemon.send(method, path).status == daemon.ask(path, None, foreign, method).status == 403
        assert daemon.send("DELETE", DOOR, token="change").status == 200


def try_camera(daemon, **keys):
    return daemon.send("POST", "/api/probe", keys).json


def test_a_probe_gives_a_picture_or_the_true_cause(shared_daemon, camera):
    found = try_camera(shared_daemon, source=camera.url, verify_tls=False)
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(found.pop("picture")), np.uint8), cv2.IMREAD_COLOR)
    assert found == {"cause": None, "width": 64, "height": 64} and picture[40, 24, 2] > 200
    for cause, keys in {
        "no_answer": {"source": f"rtsp://127.0.0.1:{free_port()}/camera"},
        "login": {"password": "wrong"},
        "no_stream": {"source": f"rtsp://{camera.address}/other"},
        "certificate": {"source": camera.url},
        "transport": {"transport": "udp"},
    }.items():
        assert try_camera(shared_daemon, **camera.keys | keys)["cause"] == cause


@contextmanager
def no_camera(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 {status} s3cret\r\nServer: s3cret\r\n\r\ns3cret".encode())

    with http_server(Handler) as base:
        yield base


def test_neither_a_probe_nor_a_saved_camera_tells_what_another_server_said(tmp_path, parcel_clip):
    with (
        InProcess(tmp_path, configure(parcel_clip)) as daemon,
        no_camera(200) as page,
        no_camera(418) as error,
    ):
        assert (
            try_camera(daemon, source=page)
            == try_camera(daemon, source=error)
            == probe.NOT_A_CAMERA._asdict()
        )
        daemon.send("PUT", YARD, {"source": error})
        wait_until(lambda: daemon.cameras()["yard"]["state"] == "blind")
        assert daemon.cameras()["yard"]["problem"] == probe.NOT_A_CAMERA.problem


def test_a_camera_that_stops_sending_is_not_said_to_be_no_camera():
    assert probe.find_cause("Cannot read rtsp://yard over TCP: the stream ended.").cause == "no_answer"


def test_a_probe_of_a_silent_server_ends_and_hangs_up(shared_daemon, monkeypatch):
    monkeypatch.setattr(probe, "PROBE_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert (
            try_camera(shared_daemon, source=f"rtsp://127.0.0.1:{silent.getsockname()[1]}")["cause"]
            == "no_answer"
        )
