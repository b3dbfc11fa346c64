"""No login or key goes to a server that was not verified, by any protocol, redirect or playlist."""

import base64
import re
import socketserver
import ssl
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tests.sources.test_cameras import clip, first_frames, nothing_is_left_or_printed  # noqa: F401
from tests.sources.test_links import JPEG, answer
from tests.support.servers import RtspCamera, ffmpeg, free_port, http_server, make_certificate, make_clip
from tiledet import SourceError
from tiledet.sources.remote import open_remote

LOGIN = "Basic " + base64.b64encode(b"viewer:hunter2").decode()
REFUSAL = "certificate is not trusted.*verify_tls"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    good, forged = make_certificate(folder, "good"), make_certificate(folder, "forged")
    misnamed = make_certificate(folder, "misnamed", "DNS:other.example")
    (folder / "authorities").write_text(good[0].read_text() + misnamed[0].read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(folder / "authorities"))
        yield SimpleNamespace(good=good, forged=forged, misnamed=misnamed)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A picture, a recording whose index is at its end, and playlists: plain, of byte ranges, encrypted."""
    folder = tmp_path_factory.mktemp("files")
    video = make_clip(folder / "a.mp4", "testsrc2=size=320x240:rate=30", options=["-qp", 5])
    (folder / "a.jpg").write_bytes(JPEG)
    (folder / "a.key").write_bytes(bytes(range(16)))
    (folder / "keys").write_text(f"a.key\n{folder}/a.key\n")
    for name, options in {
        "a": [],
        "ranges": ["-hls_flags", "single_file", "-hls_segment_type", "fmp4"],
        "locked": ["-hls_key_info_file", folder / "keys"],
    }.items():
        ffmpeg(
            "-i",
            video,
            "-c",
            "copy",
            "-hls_time",
            0.5,
            "-hls_list_size",
            0,
            *options,
            folder / f"{name}.m3u8",
        )
    return {f"/{path.name}": path.read_bytes() for path in folder.iterdir()}


@contextmanager
def site(pages, certificate=None, wants_login=True):
    """A page is bytes, or the address to which it redirects. `heard` has each request's path and login."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.path, self.headers["Authorization"]))
            page, kind = pages.get(self.path), "application/octet-stream"
            if wants_login and self.headers["Authorization"] != LOGIN:
                reply = answer(b"", status=401, WWW_Authenticate='Basic realm="camera"')
            elif not isinstance(page, bytes):
                reply = answer(b"", status=302, Location=page) if page else answer(b"", status=404)
            elif span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
                start, end = int(span[1]), min(int(span[2] or len(page)), len(page) - 1)
                reply = answer(
                    page[start : end + 1], kind, 206, Content_Range=f"bytes {start}-{end}/{len(page)}"
                )
            else:
                reply = answer(page, kind)
            with suppress(OSError):
                self.wfile.write(reply)

    with http_server(Handler, certificate) as base:
        yield SimpleNamespace(base=base, url=base.replace("//", "//viewer:hunter2@"), heard=heard)


@contextmanager
def listener(certificate=None, reply="", record_bytes=4096):
    """A server of any protocol, which keeps all that it is told, and may answer as RTSP does."""
    heard = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            link = self.request
            with suppress(OSError):
                if certificate:
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                    context.load_cert_chain(*certificate)
                    link = context.wrap_socket(link, server_side=True)
                with link:
                    if request := link.recv(4096):
                        heard.append(request)
                        head = f"RTSP/1.0 {reply}\r\nCSeq: 1\r\n\r\n".encode()
                        for start in range(0, len(head), record_bytes):
                            link.sendall(head[start : start + record_bytes])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield SimpleNamespace(host=f"127.0.0.1:{server.server_address[1]}", heard=heard)
        finally:
            server.shutdown()


def assert_refused(url, words=REFUSAL, **options):
    with pytest.raises(SourceError, match=words) as refusal:
        for item in first_frames(url, 999, **options):
            if isinstance(item, SourceError):
                raise item
    assert "hunter2" not in str(refusal.value)


def lead_to(base, playlist, names=rb"a\d\.ts"):
    return re.sub(names, lambda name: f"{base}/".encode() + name[0], playlist)


@pytest.mark.parametrize("kind", ["forged", "misnamed"])
def test_an_unverified_server_is_told_nothing(certificates, kind):
    with listener(getattr(certificates, kind)) as server:
        for end in ("a.jpg", "a.mp4", "a.m3u8", "video"):
            assert_refused(f"https://viewer:hunter2@{server.host}/{end}")
        for scheme in ("https", "rtsps", "rtmps", "tls"):
            assert_refused(f"{scheme}://viewer:hunter2@{server.host}/live/hunter2", loop=True)
        assert_refused(f"rtmpts://viewer:hunter2@{server.host}/live/a", "cannot be verified.*verify_tls")
    assert server.heard == []


@pytest.mark.parametrize("is_verified", [True, False])
def test_a_verified_or_accepted_site_is_read(certificates, files, is_verified):
    pages = files | {
        "/old/moved": "/a.m3u8",
        "/main": b"#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1\r\nold/moved\r\n",
    }
    with site(pages, certificates.good if is_verified else certificates.forged) as server:
        for name, count in {
            "a.jpg": 1,
            "a.mp4": 60,
            "main": 20,
            "ranges.m3u8": 20,
            "locked.m3u8": 20,
        }.items():
            frames = first_frames(f"{server.url}/{name}", count, verify_tls=is_verified)
            assert len(frames) == count and frames[-1].image.any(), name


def test_a_redirect_or_playlist_leads_to_no_unverified_server(certificates, files):
    with listener(certificates.forged) as forged:
        there = f"https://viewer:hunter2@{forged.host}"
        pages = files | {
            "/moved": f"https://{forged.host}/video",
            "/segments": lead_to(there, files["/a.m3u8"]),
            "/last-segment": lead_to(there, files["/a.m3u8"], rb"a3\.ts"),
            "/key": lead_to(there, files["/locked.m3u8"], rb"a\.key"),
            "/main": f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{there}/a.m3u8\n".encode(),
        }
        with site(pages, certificates.good) as server:
            for name in ("moved", "segments", "key", "main"):
                assert_refused(f"{server.url}/{name}")
            with (
                pytest.raises(SourceError, match=REFUSAL),
                open_remote(f"{server.url}/last-segment", {}, True, 30) as container,
            ):
                assert list(container.demux())
    assert forged.heard == []


def test_a_login_goes_neither_to_another_host_nor_out_of_encryption(certificates, files):
    with site(files) as plain:
        elsewhere = plain.base.replace("127.0.0.1", "localhost")
        pages = {"/down": f"{plain.base}/a.mp4", "/list": lead_to(plain.base, files["/a.m3u8"])}
        with site(pages, certificates.good) as secure, site({"/away": f"{elsewhere}/a.mp4"}) as other:
            for url in (f"{secure.url}/down", f"{secure.url}/list", f"{other.url}/away"):
                assert_refused(url, "another host or not encrypted")
    assert plain.heard and not any(login for _, login in plain.heard)


def test_a_login_follows_a_redirect_into_encryption(certificates, files):
    with site(files, certificates.good) as secure, site({"/up": f"{secure.base}/a.mp4"}) as plain:
        assert len(first_frames(f"{plain.url}/up", 99)) == 60


def test_a_server_that_bends_http_is_read_and_leads_to_no_unverified_one(certificates, files):
    class Bent(BaseHTTPRequestHandler):
        def do_GET(self):
            moved = f"HTTP/1.0 302Moved\r\nLocation: https://a:b@{forged.host}/\r\n\r\n".encode()
            with suppress(OSError):
                self.wfile.write(moved if self.path == "/moved" else b"ICY 200 OK\r\n\r\n" + files["/a0.ts"])

    with listener(certificates.forged) as forged, http_server(Bent) as base:
        assert first_frames(f"{base}/video")[0].size_wh == (320, 240)
        assert_refused(f"{base}/moved")
    assert forged.heard == []


def test_the_relay_serves_only_ffmpeg_and_ignores_a_proxy(files, monkeypatch):
    with site(files) as server, listener() as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.host}")
        monkeypatch.setenv("no_proxy", "localhost")
        with open_remote(server.url.replace("127.0.0.1", "localhost") + "/a.m3u8", {}, True, 30) as container:
            assert sum(packet.size > 0 for packet in container.demux()) == 60
            monkeypatch.delenv("http_proxy")
            before = len(server.heard)
            with pytest.raises(OSError):
                urllib.request.urlopen(re.sub("[0-9a-f]{32}", "guess", container.name), timeout=30)
    assert len(server.heard) == before and proxy.heard == []


@pytest.mark.parametrize(("kind", "digest"), [("good", False), ("good", True), ("forged", False)])
def test_a_verified_or_accepted_rtsps_camera_is_read(certificates, clip, tmp_path, kind, digest):  # noqa: F811
    with RtspCamera(
        clip, tmp_path, "hunter2", digest=digest, certificate=getattr(certificates, kind)
    ) as camera:
        frames = first_frames(camera.url, 8, verify_tls=kind == "good", transport="udp")
    assert [frame.size_wh for frame in frames] == [(320, 240)] * 8


def test_a_verified_rtmps_stream_is_read(certificates, clip, tmp_path):  # noqa: F811
    address, (certificate, key) = f"127.0.0.1:{free_port()}", map(str, certificates.good)
    rtmps = {
        "rtmpEncryption": "strict",
        "rtmpsAddress": address,
        "rtmpServerCert": certificate,
        "rtmpServerKey": key,
    }
    with RtspCamera(clip, tmp_path, rtmp=True, **rtmps):
        assert first_frames(f"rtmps://{address}/camera")[0].size_wh == (320, 240)


@pytest.mark.parametrize(("status", "record_bytes"), [("302 Moved", 4096), ("302 Moved", 7), ("301", 4096)])
def test_an_rtsp_redirect_is_followed_only_where_the_login_may_go(certificates, status, record_bytes):
    with (
        listener() as plain,
        listener(certificates.forged) as forged,
        listener(certificates.good, "404 Not Found") as good,
    ):
        for certificate, location, words in [
            (certificates.good, f"rtsp://{plain.host}", "another host or not encrypted"),
            (certificates.good, f"rtsps://{forged.host}", REFUSAL),
            (None, f"rtsps://{forged.host}", REFUSAL),
            (certificates.good, f"rtsps://{good.host}", "no stream at that path"),
        ]:
            with listener(certificate, f"{status}\r\nLocation: {location}/b", record_bytes) as first:
                assert_refused(f"rtsp{'s' * bool(certificate)}://viewer:hunter2@{first.host}/a", words)
    assert plain.heard == forged.heard == []
    assert good.heard[0].startswith(f"OPTIONS rtsps://{good.host}/b ".encode())


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_an_unverified_rtsp_login_follows_a_redirect_to_its_own_host_alone(
    certificates,
    clip,  # noqa: F811
    tmp_path,
    transport,
):
    with listener() as other, RtspCamera(clip, tmp_path, "hunter2", [transport], digest=True) as camera:
        elsewhere = f"rtsp://{other.host.replace('127.0.0.1', 'localhost')}/b"
        for certificate, header in [
            (None, f"Location: {elsewhere}"),
            (None, f"LOCA\rTION:{elsewhere}"),
            (certificates.forged, f"Location: {elsewhere.replace('rtsp', 'rtsps')}"),
        ]:
            with listener(certificate, f"302 Moved\r\n{header}", 5) as first:
                url = f"rtsp{'s' * bool(certificate)}://viewer:hunter2@{first.host}/a"
                assert_refused(url, "another host", transport=transport, verify_tls=not certificate)
        with listener(reply=f"302 Moved\r\nLocation: rtsp://{camera.address}/camera") as first:
            assert first_frames(f"rtsp://viewer:hunter2@{first.host}/a", transport=transport)[0].image.any()
    assert other.heard == []


@pytest.mark.parametrize("verify_tls", [True, False])
def test_a_servers_list_leads_to_no_file_and_no_other_protocol(files, tmp_path, verify_tls):
    (tmp_path / "a.ts").write_bytes(files["/a0.ts"])
    with listener() as other:
        targets = (f"file://{tmp_path}/a.ts", f"crypto+file:{tmp_path}/a.ts", f"ftp://{other.host}/a.ts")
        pages = {
            f"/{n}.m3u8": re.sub(rb"a\d\.ts", to.encode(), files["/a.m3u8"]) for n, to in enumerate(targets)
        }
        pages["/list"] = f"ffconcat version 1.0\nfile '{targets[0]}'\n".encode()
        with site(pages) as server:
            for name in pages:
                words = "names a file" if name.endswith("m3u8") else "Cannot read"
                assert_refused(server.url + name, words, loop=True, verify_tls=verify_tls)
    assert other.heard == []
