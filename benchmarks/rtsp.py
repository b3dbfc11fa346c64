"""What tiledet adds to FFmpeg's RTSP client: the tunnel's cost, and how much sooner a frame is whole.

    python -m benchmarks.rtsp

It needs ffmpeg and mediamtx, and takes about a minute.
"""

import itertools
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from tests.support.servers import RtspCamera, make_clip
from tiledet.sources import tunnel
from tiledet.sources.live import network_reader, rtsp

FPS, FRAMES, WARM_UP = 15, 150, 45
BIT_RATE = ["-b:v", "4M", "-maxrate", "4M", "-bufsize", "4M", "-g", FPS]


def receive(url):
    """The share of a core that receiving takes, and the seconds that a frame waits after its last piece."""
    last_piece_s, waits_s, add = {}, [], rtsp.FrameJoiner.add

    def note(joiner, piece, clock_s, shown_s):
        last_piece_s[shown_s] = clock_s
        return add(joiner, piece, clock_s, shown_s)

    with (
        patch.object(rtsp.FrameJoiner, "add", note),
        closing(network_reader.read_camera(url, "tcp", True, 30)) as messages,
    ):
        list(itertools.islice(messages, WARM_UP))
        began = time.process_time()
        for _, packet in itertools.islice(messages, FRAMES):
            waits_s.append(time.monotonic() - last_piece_s[packet.shown_s])
        return (time.process_time() - began) * FPS / FRAMES, statistics.median(waits_s)


def main():
    with tempfile.TemporaryDirectory() as name:
        pattern = f"testsrc2=size=640x360:rate={FPS},noise=alls=30:allf=t"
        clip = make_clip(Path(name, "clip.mp4"), pattern, 3, BIT_RATE)
        with RtspCamera(clip, Path(name), "password") as camera:
            rows = {"As it is": receive(camera.url)}
            with patch.object(tunnel, "is_needed", lambda *_: False):
                rows["Without the tunnel"] = receive(camera.url)
            with patch.object(rtsp.FrameJoiner, "_is_trusted", lambda _: False):
                rows["Waiting for the next frame"] = receive(camera.url)
    print(f"| 4 Mbit/s at {FPS} frames a second | Share of a core | A frame's wait |\n|---|---|---|")
    for title, (share, wait_s) in rows.items():
        print(f"| {title} | {share:.1%} | {1000 * wait_s:.0f} ms |")


if __name__ == "__main__":
    main()
