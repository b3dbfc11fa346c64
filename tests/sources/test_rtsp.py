import socketserver
import threading

import pytest

from tests.sources.test_cameras import clip, first_frames, nothing_is_left_or_printed  # noqa: F401
from tests.sources.test_playback import HEVC, damage
from tests.support.servers import RtspCamera, ffmpeg
from tiledet import SourceError
from tiledet.sources.live.rtsp import FrameJoiner
from tiledet.sources.packets import Encoding

FIRST_SLICE, LATER_SLICE = b"\0\0\0\1\x41\x9a", b"\0\0\0\1\x41\x20"


def cut(*slices):
    """A frame with slices of these sizes, as RTP's pieces."""
    units = [(LATER_SLICE if place else FIRST_SLICE).ljust(size, b"x") for place, size in enumerate(slices)]
    return [unit[start : start + 1400] for unit in units for start in range(0, len(unit), 1400)]


def join(frames):
    """Each frame that comes out, and the number of the one that was arriving."""
    joiner = FrameJoiner(Encoding("h264"))
    arrivals = ((number, piece) for number, pieces in enumerate(frames) for piece in pieces)
    return [(packet.payload, number) for number, piece in arrivals for packet in joiner.add(piece, 0, 0)]


@pytest.mark.parametrize("slices", [[3000], [300], [3000, 200, 1500]])
def test_a_regular_cameras_frames_do_not_wait_for_the_next(slices):
    payloads, numbers = zip(*join([cut(*slices)] * 30), strict=True)
    assert payloads == (b"".join(cut(*slices)),) * 30
    assert numbers[:5] == (1, 2, 3, 4, 5) and numbers[-5:] == (25, 26, 27, 28, 29)


def test_a_frame_that_fills_its_last_piece_waits_and_is_whole():
    frames = [cut(3000)] * 25 + [cut(2800), cut(3000)]
    assert join(frames)[-2:] == [(b"".join(pieces), 26) for pieces in frames[-2:]]


def test_a_camera_that_breaks_its_pattern_is_never_guessed_at_again():
    frames = [cut(3000)] * 25 + [cut(3000, 3000)] + [cut(3000)] * 25 + [cut(3000, 3000), cut(300)]
    assert join(frames)[-1] == (b"".join(frames[-2]), len(frames) - 1)


def test_a_damaged_h265_stream_gives_only_whole_frames(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=size=320x240:rate=30:d=1.3", *HEVC, tmp_path / "a.mp4")
    whole = {frame.image.tobytes() for frame in first_frames(tmp_path / "a.mp4", 99)}
    with RtspCamera(damage(tmp_path / "a.mp4", tmp_path / "damaged.mp4", b"\xff"), tmp_path) as camera:
        frames = first_frames(camera.url, 40)
    assert all(frame.image.tobytes() in whole for frame in frames)


@pytest.mark.parametrize(
    ("algorithms", "words"),
    [(["SHA-256"], "SHA-256.*allow MD5"), (["MD5", "SHA-256"], "refused"), (["MD5"], "refused")],
)
def test_a_digest_that_ffmpeg_cannot_answer_is_passed_over_or_named(algorithms, words):
    logins = []
    challenges = "".join(
        f'WWW-Authenticate: Digest realm="cam", nonce="n", algorithm="{name}"\r\n' for name in algorithms
    )

    class Refuser(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                logins.extend([line] * line.startswith(b"Authorization"))
                if line.startswith(b"CSeq"):
                    self.wfile.write(b"RTSP/1.0 401 Unauthorized\r\n" + line + challenges.encode() + b"\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuser) as server:
        server.handle_error = lambda *_: None  # FFmpeg may hang up in mid-answer
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            with pytest.raises(SourceError, match=words):
                first_frames(f"rtsp://viewer:hunter2@127.0.0.1:{server.server_address[1]}/a")
        finally:
            server.shutdown()
    assert bool(logins) == ("MD5" in algorithms) and all(b'algorithm="MD5"' in line for line in logins)
