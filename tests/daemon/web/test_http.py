import io
import json
import socket
from contextlib import ExitStack
from urllib.parse import quote

import PIL.Image
import pytest

from tests.conftest import ROOT, tiledet, wait_until
from tests.daemon.conftest import ODD_LABEL, ODD_NAME, odd_config
from tests.support.daemon import Daemon
from tiledet.daemon.web.routes.live import MAX_STREAMS, MAX_UPLOADS
from tiledet.daemon.web.server import MAX_CONNECTIONS

CAMERA = f"/api/cameras/{quote(ODD_NAME, safe='')}"
RESULT_KEYS = {"source", "frame", "timestamp", "width", "height", "inferences", "detections"}
METRICS = {
    "tiledet_frames_total": "camera",
    "tiledet_dropped_frames_total": "camera",
    "tiledet_inferences_total": "camera",
    "tiledet_reconnections_total": "camera",
    "tiledet_encoded_frames_total": "camera",
    "tiledet_camera_up": "camera",
    "tiledet_camera_enabled": "camera",
    "tiledet_camera_resting": "camera",
    "tiledet_latency_seconds_bucket": "camera le",
    "tiledet_latency_seconds_count": "camera",
    "tiledet_latency_seconds_sum": "camera",
    "tiledet_objects": "camera label zone",
    "tiledet_events_total": "camera event_type zone",
    "tiledet_device_up": "device",
    "tiledet_device_restarts_total": "device",
    "tiledet_output_up": "output",
    "tiledet_lost_events_total": "output",
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, reference_model, bus_clip):
    folder = tmp_path_factory.mktemp("http")
    settings = """max_upload_mb = 1
        max_upload_megapixels = 2
        allowed_hosts = ["Shed.lan"]
        [record]
        directory = "labels.txt/not a folder"
        """
    with Daemon(
        folder, odd_config(folder, reference_model, bus_clip) + settings, {"STREAM_KEY": "s3cr3t"}
    ) as daemon:
        wait_until(lambda: len(daemon.ask("/api/events").json) >= 6, 60)
        yield daemon
    assert daemon.process.returncode == 0
    assert "Traceback" not in daemon.log


def connect(daemon, request=""):
    client = socket.create_connection(("127.0.0.1", daemon.port), 60)
    client.sendall(request.encode())
    return client


def upload_head(framing):
    return f"POST /api/detect HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n"


def png(size_wh):
    PIL.Image.new("1", size_wh).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_cameras(daemon):
    seeing, dead = daemon.ask("/api/cameras").json
    keys = """name available problem width height fps frames dropped_frames inferences reconnections
        counts zones masks lines enabled state resting age_s warning frozen labels pixel_aspect"""
    assert list(seeing) == list(dead) == keys.split()
    assert (seeing["name"], seeing["available"], seeing["width"], seeing["height"]) == (
        ODD_NAME,
        True,
        240,
        320,
    )
    assert list(seeing["counts"]) == [ODD_LABEL]
    assert seeing["zones"][0]["counts"][ODD_LABEL] >= 3
    assert seeing["masks"] == [{"name": "sky", "points": [[0, 0], [1, 0], [1, 0.1]], "origin": "config"}]
    assert (dead["available"], dead["counts"]) == (False, None)


def test_health_names_each_problem_while_detection_goes_on(daemon):
    wait_until(lambda: "refused" in daemon.cameras()["dead"]["problem"])
    answer = daemon.ask("/healthz")
    assert (answer.status, answer.json["status"]) == (503, "degraded")
    assert " ".join(answer.json) == "status problems tiledet model devices mqtt record off resting"
    camera, recording = answer.json["problems"]
    assert camera.startswith("Camera dead is blind. Cannot read rtsp://")
    assert recording.endswith("has stopped: not a directory. Detection goes on.")
    daemon.wait_for_frames(ODD_NAME, 1)


def test_no_secret_shows_anywhere(daemon):
    wait_until(lambda: "refused" in daemon.log)
    texts = [
        daemon.ask(path).body.decode()
        for path in ("/healthz", "/api/cameras", "/metrics", "/api/cameras/dead/latest")
    ]
    assert not any(secret in text for text in (*texts, daemon.log) for secret in ("hunter2", "s3cr3t"))


def test_latest_and_snapshots(daemon):
    latest = daemon.ask(f"{CAMERA}/latest").json
    assert latest.keys() == RESULT_KEYS | {"regions"}
    assert latest["source"] == ODD_NAME
    assert {found["label"] for found in latest["detections"]} == {ODD_LABEL}
    boxed, plain, small = (
        daemon.ask(f"{CAMERA}/snapshot.jpg{query}") for query in ("", "?boxes=0", "?width=120")
    )
    assert [PIL.Image.open(io.BytesIO(each.body)).size for each in (boxed, small)] == [(240, 320), (120, 160)]
    assert len(boxed.body) > len(plain.body)
    assert int(boxed.headers["Tiledet-Frame"]) >= latest["frame"]
    event = daemon.ask("/api/events").json[0]
    assert daemon.ask(f"/api/objects/{event['object_id']}/snapshot.jpg").body.startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/cameras/dead/latest", 503),
        ("/api/cameras/dead/snapshot.jpg", 503),
        ("/api/cameras/dead/live.mjpg", 503),
        ("/api/cameras/nope/latest", 404),
        ("/api/objects/..%2F..%2Flabels.txt/snapshot.jpg", 404),
        ("/page/nope.js", 404),
        ("/page/..%2Fconfig.py", 404),
        ("/api/detect", 405),
        (f"{CAMERA}/snapshot.jpg?width=0", 400),
        ("/api/stream?kind=nope", 400),
    ],
)
def test_errors_are_json(daemon, path, status):
    answer = daemon.ask(path)
    assert (answer.status, list(answer.json)) == (status, ["error"])


def test_metrics_are_fixed_and_in_the_manual(daemon):
    ours = {s.name: " ".join(sorted(s.labels)) for s in daemon.samples() if s.name.startswith("tiledet_")}
    assert ours == METRICS
    manual = (ROOT / "docs/http.md").read_text()
    assert all(name in manual for name in METRICS if "latency" not in name)
    assert daemon.metric("tiledet_objects", camera=ODD_NAME, zone=ODD_NAME, label=ODD_LABEL) >= 3
    assert daemon.metric("tiledet_camera_up", camera=ODD_NAME) == daemon.metric("tiledet_camera_up") == 1
    assert daemon.metric("tiledet_output_up", output="record") == 0


def test_the_event_stream(daemon):
    heard = {}
    with daemon.open("/api/stream") as stream:
        assert stream.headers["Content-Type"] == "text/event-stream"
        while len(heard.get("result", ())) < 2:
            kind, data, _ = (stream.readline().decode().partition(": ")[2].strip() for _ in range(3))
            heard.setdefault(kind, []).append(json.loads(data))
    assert heard.keys() >= {"result", "cameras", "health"}
    assert heard["result"][0]["frame"] < heard["result"][1]["frame"]
    with daemon.open("/api/stream?kind=result&camera=dead") as stream:
        assert stream.readline() == b":\n"


def test_mjpeg_is_encoded_only_while_it_is_watched(daemon):
    with daemon.open(f"{CAMERA}/live.mjpg") as stream:
        assert stream.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=frame"
        for _ in range(2):
            boundary, _, length, _ = (stream.readline() for _ in range(4))
            assert boundary == b"--frame\r\n"
            assert PIL.Image.open(io.BytesIO(stream.read(int(length.split()[1]) + 2))).size == (240, 320)
    daemon.wait_for_frames(ODD_NAME)
    encoded = daemon.metric("tiledet_encoded_frames_total")
    daemon.wait_for_frames(ODD_NAME)
    assert daemon.metric("tiledet_encoded_frames_total") == encoded >= 2


def test_detect(daemon, bus):
    result = daemon.ask("/api/detect", bus.read_bytes()).json
    assert result.keys() == RESULT_KEYS
    assert (result["width"], result["height"]) == (810, 1080)
    assert {"bus", ODD_LABEL} <= {found["label"] for found in result["detections"]}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        pytest.param(b"", 400, "empty", id="empty"),
        pytest.param(b"hello", 400, "not a picture", id="text"),
        pytest.param(bytes(ROOT / "docs/sample.jpg"), 400, "not a picture", id="a path is not opened"),
        pytest.param(png((500, 500))[:60], 400, "cut short", id="cut"),
        pytest.param(png((2000, 1001)), 413, "2 megapixels", id="pixels"),
        pytest.param(bytes(1_000_001), 413, "1 MB", id="bytes"),
    ],
)
def test_bad_uploads(daemon, body, status, words):
    answer = daemon.ask("/api/detect", body)
    assert answer.status == status
    assert words in answer.json["error"]


def test_a_picture_that_needs_too_many_tiles_is_refused(tmp_path):
    with Daemon(
        tmp_path, 'detector = { device = "cpu", tile = "16" }\nhttp.listen = "127.0.0.1:0"'
    ) as daemon:
        answer = daemon.ask("/api/detect", png((2000, 2000)))
    assert answer.status == 413 and "tiles" in answer.json["error"]


def test_a_large_upload_is_refused_before_it_has_all_come(daemon):
    with connect(daemon, upload_head("Content-Length: 9000000000")) as client:
        assert client.recv(12) == b"HTTP/1.1 413"
    with connect(
        daemon, upload_head("Transfer-Encoding: chunked") + "fffffff\r\n" + "x" * 1_100_000
    ) as client:
        assert client.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "shed.lan"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "rebound.example:8080"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_other_sites_are_refused(daemon, headers, status):
    answer = daemon.ask("/api/cameras", headers=headers)
    assert answer.status == status
    assert answer.headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert "Access-Control-Allow-Origin" not in answer.headers


def test_another_sites_form_cannot_post(daemon):
    headers = {"Origin": "http://other.example", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert daemon.ask("/api/detect", png((8, 8)), headers).status == 403


def test_clients_are_bounded_and_stalled_ones_hold_up_nothing(daemon):
    with ExitStack() as clients:
        for _ in range(MAX_STREAMS):
            stream = wait_until(lambda: (each := daemon.open("/api/stream")).status == 200 and each)
            clients.enter_context(stream)
        assert daemon.ask("/api/stream").status == 503
        for _ in range(MAX_UPLOADS + 1):
            clients.enter_context(connect(daemon, upload_head("Content-Length: 10")))
        wait_until(lambda: daemon.ask("/api/detect", b"x").status == 503)
        for _ in range(MAX_CONNECTIONS + 50):
            clients.enter_context(connect(daemon))
        daemon.wait_for_frames(ODD_NAME)
        wait_until(lambda: daemon.metric("process_open_fds") < MAX_CONNECTIONS + 30)
    wait_until(lambda: daemon.ask("/api/detect", b"x").status == 400)
    wait_until(lambda: daemon.open("/api/stream").status == 200)


def test_a_port_in_use_is_one_sentence_and_a_status_that_systemd_retries(daemon, tmp_path):
    (tmp_path / "second.toml").write_text(f'http.listen = "127.0.0.1:{daemon.port}"')
    done = tiledet("serve", tmp_path / "second.toml")
    assert done.returncode == 1
    assert done.stderr.startswith(
        f"tiledet: Cannot listen on 127.0.0.1:{daemon.port}: Address already in use."
    )
