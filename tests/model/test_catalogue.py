"""Downloads, from a mirror on this machine."""

import hashlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.conftest import json_lines, tiledet
from tiledet import Detector, ModelError
from tiledet.devices.choose import find_model
from tiledet.model import catalogue, download
from tiledet.model.catalogue import Entry
from tiledet.model.download import Remote

COMPILED, PLAIN = b"compiled " * 20_000, b"hello world\n"
PAIR = Entry(
    "pair",
    320,
    1,
    "MIT",
    ("thing",),
    compiled=Remote(
        "http://127.0.0.1:9/a/x_edgetpu.tflite", f"sha256:{hashlib.sha256(COMPILED).hexdigest()}"
    ),
    plain=Remote(
        "http://127.0.0.1:9/a/x.tflite", "blob:3b18e512dba79e4c8300dd08aeb37f8e728b8dad"
    ),  # from git
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, name = self.server, self.path.rpartition("/")[2]
        mirror.asked.append(self.path)
        fault = mirror.fault if name == "x.tflite" else None
        if name not in mirror.files or fault == "missing":
            return self.send_error(404)
        if fault == "moved" and not self.path.startswith("/moved"):
            self.send_response(302)
            self.send_header("Location", f"/moved/{name}")
            return self.end_headers()
        content = mirror.files[name]
        self.send_response(200)
        if fault not in ("endless", "dripping"):
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(
                {"cut": content[:5], "altered": content.upper(), "stalled": b""}.get(fault, content)
            )
            if fault == "stalled":
                mirror.over.wait(60)
            while fault in ("endless", "dripping") and not mirror.over.wait(0.01):
                self.wfile.write(bytes(2**20 if fault == "endless" else 1))
        return None

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.asked = {"x_edgetpu.tflite": COMPILED, "x.tflite": PLAIN}, []
    server.fault, server.over = None, threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("TILEDET_MIRROR", f"http://127.0.0.1:{server.server_port}/models/")
    monkeypatch.setenv("TILEDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


def test_both_files_come_together_and_only_once(mirror, tmp_path):
    mirror.fault = "moved"  # as GitHub's releases are
    assert PAIR.path(PAIR.plain) == tmp_path / "cache/v1/pair/x.tflite"
    assert [path.read_bytes() for path in PAIR.get()] == [COMPILED, PLAIN]
    assert mirror.asked == ["/models/x_edgetpu.tflite", "/models/x.tflite", "/moved/x.tflite"]
    assert len(list(PAIR.folder.iterdir())) == 2


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("cut", "cut off after 5 of 12 bytes"),
        ("altered", "does not match its checksum"),
        ("missing", "404"),
        ("stalled", "timed out"),
        ("dripping", "took over"),
        ("endless", "over the limit of 2 MB"),
    ],
)
def test_a_bad_download_leaves_nothing_behind(mirror, tmp_path, monkeypatch, fault, words):
    mirror.fault = fault
    monkeypatch.setattr(download, "MAX_BYTES", 2 * 2**20)
    if limit := {"stalled": "STALL_S", "dripping": "LIMIT_S"}.get(fault):
        monkeypatch.setattr(download, limit, 0.5)
    with pytest.raises(ModelError, match=words):
        PAIR.get()
    assert not (tmp_path / "cache").exists()


def test_offline_it_says_what_to_put_where_and_then_takes_that(monkeypatch):
    monkeypatch.delenv("TILEDET_MIRROR")
    with pytest.raises(ModelError) as raised:
        PAIR.get()
    assert all(
        part in str(raised.value) for part in (PAIR.compiled.origin, PAIR.plain.origin, str(PAIR.folder))
    )
    PAIR.folder.mkdir(parents=True)
    (PAIR.folder / "x.tflite").write_bytes(PLAIN[:-1])
    with pytest.raises(ModelError, match=r"x\.tflite does not match its checksum"):
        download.fetch([PAIR.plain], PAIR.folder)
    (PAIR.folder / "x.tflite").write_bytes(PLAIN)
    assert PAIR.path(PAIR.plain).read_bytes() == PLAIN  # without the compiled file


def test_a_damaged_file_is_fetched_again():
    PAIR.get()[1].write_bytes(b"")
    assert PAIR.path(PAIR.plain).read_bytes() == PLAIN


def test_several_callers_at_once():
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: PAIR.path(PAIR.compiled).read_bytes(), range(4))) == {COMPILED}
    assert len(list(PAIR.folder.iterdir())) == 2


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(ModelError, match="set TILEDET_CACHE"):
        PAIR.get()


def test_a_mirror_may_be_a_folder(tmp_path, monkeypatch, mirror):
    for name, content in mirror.files.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setenv("TILEDET_MIRROR", tmp_path.as_uri())
    assert PAIR.get()[0].read_bytes() == COMPILED


def test_a_name_is_fetched_on_first_use(mirror, shared, bus):
    entry = catalogue.find("YOLOX-nano-320")
    mirror.files[entry.plain.name] = (shared / "models/detectors/yolox_nano_320.tflite").read_bytes()
    done = tiledet(bus, "-m", entry.name, "--tile", "none", "--json")
    assert done.returncode == 0
    assert f"Downloading {entry.plain.name}" in done.stderr
    assert {"person", "bus"} <= {found["label"] for found in json_lines(done.stdout)[0]["detections"]}

    assert tiledet("model", "get", entry.name).stdout == f"{entry.folder / entry.plain.name}\n"
    assert len(mirror.asked) == 1
    listed = tiledet("model", "list").stdout
    assert re.search(r"yolox-nano-320 +CPU +320x320 .* 80 of COCO +0.3 +BSD.* yes\n", listed)
    assert re.search(r"yolov9s-512 +Coral +512x512 .* 17 of COCO +0.2 +GPL-3.0 +no\n", listed)
    assert re.search(r"mobiledet-320 +both .* 0.5 +Apache-2.0 +no\n", listed)
    assert "tiny-yolov3-416: Not recommended" in listed and "states no licence" in listed


def test_an_entrys_threshold_is_the_default(mirror, shared, bus, monkeypatch):
    entry = replace(catalogue.find("yolox-nano-320"), threshold=0.7)
    monkeypatch.setitem(catalogue.ENTRIES, entry.name, entry)
    mirror.files[entry.plain.name] = (shared / "models/detectors/yolox_nano_320.tflite").read_bytes()
    lowest = []
    for options in ({}, {"threshold": 0.3}):
        with Detector(entry.name, tile="none", threads=1, **options) as detector:
            lowest.append(detector.detect(bus).scores.min())
    assert lowest[0] >= 0.7 > lowest[1]


def test_wrong_names_and_devices_are_refused_before_any_download(mirror):
    with pytest.raises(ModelError, match="did you mean mobiledet-320"):
        find_model("mobiledet")
    with pytest.raises(ModelError, match=r"Cannot read the model nowhere/x\.tflite"):
        find_model("nowhere/x.tflite")
    with pytest.raises(ModelError, match="Cannot read the model ~no-such-user"):
        find_model("~no-such-user/x.tflite")
    with pytest.raises(ModelError, match="a CPU cannot run it"):
        find_model("yolov9s-320", device="cpu")
    assert not mirror.asked


def test_the_entries_agree_with_the_published_table(shared):
    table = (shared / "models/README.md").read_text()
    for entry in catalogue.ENTRIES.values():
        (row,) = [line for line in table.splitlines() if line.startswith(f"| `{entry.name}`")]
        digests = [remote.digest.partition(":")[2] for remote in reversed(entry.files)]
        assert (
            re.findall(r"`([0-9a-f]{40,64})`", row.split(" | ")[2]) == digests
            or entry.name == "yolox-nano-320"
        )
        assert (entry.plain or entry.compiled).name in row
    names = re.search(r"17 classes:\s(.*)\.", table)[1].split(", ")
    assert list(catalogue.ENTRIES["yolov9s-320"].names) == names
