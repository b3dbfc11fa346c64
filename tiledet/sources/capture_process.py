"""The child process that waits on a camera, and the parent's handle on it.

Neither FFmpeg's nor OpenCV's blocking calls can be interrupted from Python, and both print the camera's
address. A child can be killed in mid-hang, and its standard error goes nowhere. For a network camera it only
receives: packets are small, so the parent decodes them.
"""

import errno
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiledet.errors import SourceError
from tiledet.sources.rate_limit import RateLimit

if TYPE_CHECKING:
    from av.container import InputContainer

OPEN_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 5.0
POLL_S = 0.05
REFUSED_LOGIN = "the user name or password was refused"

_START_TIMEOUT_S = 60.0  # for the imports, on a busy Raspberry Pi


class Receiver:
    """Runs this module's readers in a child, which is kept from one attempt to the next unless it hangs."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run(self, reader: str, *arguments: Any) -> Generator[tuple[Any, ...], None, None]:
        """The reader's messages, until it ends or `stop` is set. Its failure or silence is a SourceError."""
        failure = None
        try:
            pipe = self._connect()
            pipe.send((reader, arguments))
            timeout_s = _START_TIMEOUT_S
            while (message := self._receive(pipe, timeout_s)) is not None:
                if message[0] == "end":
                    failure = message[1]
                    break
                timeout_s = OPEN_TIMEOUT_S if message[0] in ("opening", "opened") else READ_TIMEOUT_S
                if message[0] != "opening":
                    yield message
        except (EOFError, OSError):
            self.close()
            raise SourceError("the process that reads it died or could not start") from None
        except BaseException:  # hung, or abandoned in mid-stream
            self.close()
            raise
        if failure:
            raise SourceError(failure)

    def close(self) -> None:
        if self._child is not None:
            (process, pipe), self._child = self._child, None
            process.kill()
            pipe.close()
            with suppress(subprocess.TimeoutExpired):  # stuck in a driver; subprocess reaps it later
                process.wait(2)

    def _connect(self) -> Connection:
        if self._child is None:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-m", __name__],  # the address goes through the pipe, unseen by `ps`
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd=Path(__file__).parents[2],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    start_new_session=True,  # Ctrl-C is the parent's business
                )
            self._child = process, ours
        return self._child[1]

    def _receive(self, pipe: Connection, timeout_s: float) -> tuple[Any, ...] | None:
        deadline_s = time.monotonic() + timeout_s
        while not self._stop.is_set():
            if pipe.poll(POLL_S):
                message: tuple[Any, ...] = pipe.recv()
                return message
            if time.monotonic() > deadline_s:
                raise SourceError(f"it sent nothing for {timeout_s:g} s")
        return None


def open_input(address: str, options: dict[str, str], timeout_s: float | None) -> "InputContainer":
    import av

    # Before version 19, PyAV refuses a file whose title is not UTF-8 unless told otherwise.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    container: InputContainer = av.open(address, "r", options=options, timeout=timeout_s, **lenient)
    return container


def _packets(url: str, transport: str) -> Iterator[tuple[Any, ...]]:
    import av

    # No probing beyond the codec's name, and no waiting for later packets to fill in timestamps.
    options = {"fflags": "-genpts", "fpsprobesize": "0", "analyzeduration": "1000000", "skip_frame": "all"}
    if url.startswith("rtsp"):
        options |= {"rtsp_transport": transport, "allowed_media_types": "video", "probesize": "32"}
        options |= {"buffer_size": "4194304"}  # for UDP: a 1080p key frame overflows the default
    yield ("opening",)
    try:
        # The parent keeps the deadlines. This one only ends a child that has lost its parent.
        with open_input(url, options, 3 * OPEN_TIMEOUT_S) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise SourceError("it sends no video that can be decoded")
            stream = container.streams.video[0]
            kind = container.format.name
            is_recording = kind == "image2" or kind.endswith("_pipe") or bool(container.duration)
            yield "opened", stream.codec_context.name, stream.codec_context.extradata, is_recording
            # FFmpeg knows that one of these frames is complete only when the next begins to arrive.
            is_one_behind = kind == "rtsp" and stream.codec_context.name in ("h264", "hevc")
            start_s, earlier_s = None, None
            for packet in container.demux(stream):
                if (is_recording or kind == "hls") and packet.dts is not None and packet.time_base:
                    # These arrive in bursts, and are played at their own rate.
                    time_s = float(packet.dts * packet.time_base)
                    if start_s is None or abs(start_s + time_s - time.monotonic()) > READ_TIMEOUT_S / 2:
                        start_s = time.monotonic() - time_s
                    time.sleep(max(0, start_s + time_s - time.monotonic()))
                if packet.size:
                    now_s = time.monotonic()
                    yield "packet", bytes(packet), packet.is_keyframe, now_s, earlier_s or now_s
                    earlier_s = now_s if is_one_behind else None
    except av.FFmpegError as error:
        raise SourceError(_explain(error, url, transport)) from None


def _explain(error: Any, url: str, transport: str) -> str:
    import av

    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return REFUSED_LOGIN
    if isinstance(error, av.error.HTTPNotFoundError):
        return "it has no stream at that path"
    if isinstance(error, av.error.InvalidDataError):
        return "what it sends is not video"
    if url.startswith("rtsp") and error.errno == errno.EPROTONOSUPPORT:
        return f"it refuses that transport. Try transport {'udp' if transport == 'tcp' else 'tcp'}"
    if url.startswith(("https", "rtsps", "rtmps")) and error.errno == errno.EIO:
        return "the encrypted connection failed. If its certificate is self-signed, use its plain address"
    return str(error.strerror)  # the error itself quotes the URL


def _pictures(device: int | str, max_fps: float | None) -> Iterator[tuple[Any, ...]]:
    import cv2

    yield ("opening",)
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    try:
        if not camera.isOpened():
            raise SourceError("it is in use by another program, or is not a camera")
        # The default of 640 x 480 loses small objects, and USB 2 carries 1080p only as MJPEG.
        # The driver gives the nearest that it has.
        camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, 1920)
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, 1080)
        camera.set(cv2.CAP_PROP_BUFFERSIZE, 2)
        yield ("opened",)
        limit = RateLimit(max_fps)
        while camera.grab():
            now_s = time.monotonic()
            if not limit.admits(now_s):
                yield ("skipped",)
            elif (image := camera.retrieve()[1]) is not None:
                yield "picture", image, now_s
        raise SourceError("it gives no pictures. It may be unplugged, or in use by another program")
    finally:
        camera.release()


def _serve(pipe: Connection) -> None:
    readers: dict[str, Any] = {"packets": _packets, "pictures": _pictures}
    while True:  # until the parent closes the pipe, which raises
        reader, arguments = pipe.recv()
        try:
            for message in readers[reader](*arguments):
                pipe.send(message)
        except SourceError as error:
            pipe.send(("end", str(error)))
        except Exception as error:  # its text might quote the address
            pipe.send(("end", f"reading it raised {type(error).__name__}"))
        else:
            pipe.send(("end", None))


if __name__ == "__main__":
    _serve(Connection(0))
