"""An HTTP source is what its answer says, whatever its address looks like."""

import gzip
import hashlib
import itertools
import re
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.test_cameras import first_frames, nothing_is_left_or_printed  # noqa: F401
from tests.sources.test_images import BGR, assert_like
from tests.support.servers import http_server, make_clip
from tiledet import SourceError
from tiledet.sources.http import pictures as http_pictures
from tiledet.sources.opening import open_source

JPEG, PNG, WEBP = (cv2.imencode(suffix, BGR)[1].tobytes() for suffix in (".jpg", ".png", ".webp"))
THUMBNAIL = b"\xff\xe9" + (len(JPEG) + 2).to_bytes(2, "big") + JPEG  # a segment that holds a whole picture
MULTIPART = "multipart/x-mixed-replace;boundary=part"
PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(JPEG) + JPEG


def answer(body, kind="image/jpeg", status=200, length=True, **headers):
    headers |= {"Content_Type": kind} | ({"Content_Length": len(body)} if length else {})
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Said\r\n{lines}\r\n".encode() + body


@contextmanager
def serving(*answers, hangs_up=True, certificate=None):
    """Give the answers in turn, as raw bytes. An answer may be a function of the request's headers."""
    turns = itertools.cycle(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(each(self.headers) if callable(each := next(turns)) else each)
                self.rfile.read(not hangs_up)

    with http_server(Handler, certificate) as base:
        yield base


def test_mjpeg_as_firmwares_send_it():
    bodies = {
        "boundary after each frame": answer((PART + b"\r\n--part\r\n") * 3, MULTIPART, length=False),
        "another boundary, no lengths": answer((b"--x\n\n" + JPEG) * 3, MULTIPART, length=False),
        "a wrong length": answer(
            (b"--part\r\nContent-Length: 9\r\n\r\n" + JPEG) * 3, MULTIPART, length=False
        ),
        "bare pictures": answer(JPEG * 3, "video/x-motion-jpeg", length=False),
        "PNG": answer((b"--part\r\n\r\n" + PNG) * 3, MULTIPART, length=False),
        "chunks": answer(
            b"%x\r\n%s\r\n" % (len(PART), PART) * 3, MULTIPART, 200, False, Transfer_Encoding="chunked"
        ),
    }
    with (
        serving(bodies["PNG"], hangs_up=False) as first,
        closing(open_source(first).frames(threading.Event())) as kept,
    ):
        next(kept)  # which keeps the capture process for all the cases
        for case, body in bodies.items():
            with serving(body, hangs_up=False) as base:
                frames = first_frames(f"{base}/looks-like-a.jpg", 3)
            assert [frame.index for frame in frames] == [0, 1, 2], case
            assert_like(frames[-1].image, BGR, 4)


@given(st.lists(st.integers(1, 900), min_size=1))
def test_pictures_are_found_wherever_the_chunks_end(sizes):
    pictures = [JPEG, JPEG[:2] + THUMBNAIL + JPEG[2:], PNG]
    rest = iter(b"\r\n--part\r\n".join([*pictures[:2], JPEG[:-40], JPEG, PNG]))
    chunks = itertools.takewhile(
        bool, (bytes(itertools.islice(rest, size)) for size in itertools.cycle(sizes))
    )
    assert list(http_pictures.split_pictures(chunks)) == [*pictures[:2], JPEG, PNG]


@pytest.mark.parametrize(
    ("path", "answers"),
    [
        ("/snap.jpg", [answer(JPEG, length=False)]),
        ("/image?id=7", [answer(PNG, "application/octet-stream")]),
        ("/video.mp4", [answer(WEBP, "text/plain")]),
        ("/moved", [answer(b"", status=302, Location="/a"), answer(JPEG)]),
        ("/busy.jpg", [answer(b"", status=503), answer(JPEG)]),
        ("/packed.jpg", [answer(gzip.compress(JPEG), Content_Encoding="gzip")]),
    ],
)
def test_a_picture_is_a_still(path, answers):
    with serving(*answers, hangs_up=False) as base:
        source = open_source(base + path)
        (frame,) = source.frames(threading.Event())
    assert source.kind == "stills"
    assert_like(frame.image, BGR, 4)


def test_a_snapshot_may_end_by_hanging_up_but_not_halfway():
    with serving(answer(JPEG[:-2], length=False), answer(JPEG[:-100], length=False)) as base:
        (frame,), (error,) = (list(open_source(base).frames(threading.Event())) for _ in range(2))
    assert_like(frame.image, BGR, 4)
    assert "cut short" in str(error)


def test_a_recording_is_a_video_with_every_frame(tmp_path):
    with serving(answer(make_clip(tmp_path / "a.mkv", seconds=1).read_bytes(), "text/plain")) as base:
        source = open_source(f"{base}/download.jpg?token=hunter2")
        assert (source.kind, len(list(source.frames(threading.Event())))) == ("video", 10)


@pytest.mark.parametrize(
    "answers",
    [
        [answer(JPEG, length=False)],
        [
            answer(JPEG),
            answer(b"", status=503),
            answer(JPEG[:300]),
            b"",
            answer(JPEG),
            answer(b"", status=404),
        ],
        [answer(WEBP, "image/webp")],
    ],
    ids=["no length and no end", "unreliable", "WebP"],
)
def test_a_polled_snapshot_camera_stays_available(answers, caplog):
    with serving(*answers, hangs_up=len(answers) > 1 or b"webp" in answers[0]) as base:
        frames = first_frames(f"{base}/snap.jpg", 4, loop=True, max_fps=20)
    assert len(frames) == 4 and "Trying again" not in caplog.text
    assert_like(frames[-1].image, BGR, 4)


@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_a_digest_login(algorithm):
    def digest(*parts):
        return hashlib.new(algorithm.replace("-", ""), ":".join(parts).encode()).hexdigest()

    def check(headers):
        said = dict(re.findall(r'(\w+)="?([^",]*)', headers["Authorization"] or "nc=0, cnonce=0"))
        steps = (
            digest("viewer", "cam", "hun@ter"),
            "n",
            said["nc"],
            said["cnonce"],
            "auth",
            digest("GET", "/a"),
        )
        challenge = f'Digest realm="cam", nonce="n", qop="auth", algorithm={algorithm}'
        is_right = said.get("response") == digest(*steps)
        return answer(JPEG) if is_right else answer(b"", status=401, WWW_Authenticate=challenge)

    with serving(check) as base:
        assert_like(first_frames(base.replace("//", "//viewer:hun@ter@") + "/a")[0].image, BGR, 4)
        with pytest.raises(SourceError, match="password was refused"):
            first_frames(base.replace("//", "//viewer:hungry@") + "/a")
