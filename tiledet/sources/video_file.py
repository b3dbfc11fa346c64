"""Video files, read and written through PyAV."""

import itertools
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.frames import Frame, Image, Source
from tiledet.sources.capture_process import READ_TIMEOUT_S, open_input
from tiledet.sources.images import check_pixels
from tiledet.sources.rate_limit import NOMINAL_FPS, RateLimit
from tiledet.sources.urls import is_url

MAX_PIXELS = 8192 * 8192
_MISSING_S = 0.5  # a whole file's last packet may end this long before its stated duration
_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
_MP4_FAMILY = (".mp4", ".m4v", ".mov")
_WRITABLE = (*_MP4_FAMILY, ".mkv", ".avi")
_BT_601 = 6  # AVCOL_SPC_SMPTE170M


class Converter:
    """Decoded frames to upright BGR. It keeps its scaler, which is costly to set up."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Image:
        image = self._reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()
        turn = _TURNS.get(frame.rotation % 360)
        return cast(Image, np.ascontiguousarray(image) if turn is None else cv2.rotate(image, turn))


class VideoFile(Source):
    """Every frame of a file. With `loop`, a camera that plays the file at its own rate for ever."""

    def __init__(self, name: str, *, loop: bool = False, max_fps: float | None = None) -> None:
        self.name = name
        self.kind = "live" if loop else "video"
        # Absolute, or FFmpeg takes the start of "cam:1.mp4" for a protocol.
        self._address = name if is_url(name) else str(Path(name).absolute())
        self._max_fps = max_fps
        with self._open() as container:
            stream = container.streams.video[0]
            # A bare stream has no duration, and its average rate is only FFmpeg's default.
            average = stream.average_rate if container.duration else stream.codec_context.framerate
            self._native_fps = float(average or stream.guessed_rate or NOMINAL_FPS)
            count = stream.frames or (container.duration or 0) / av.time_base * self._native_fps
        self.fps = min(self._native_fps, max_fps or math.inf)
        self.length = None if loop else round(count * self.fps / self._native_fps) or None

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        return self._play(stop) if self.kind == "live" else self._read(stop)

    def _read(self, stop: threading.Event) -> Iterator[Frame]:
        convert, limit = Converter(), RateLimit(self._max_fps)
        for index, (time_s, frame) in enumerate(self._decode()):
            if stop.is_set():
                return
            if limit.admits(time_s):
                yield Frame(convert(frame), self.name, index, time_s, time_s)

    def _play(self, stop: threading.Event) -> Iterator[Frame]:
        convert, limit, indexes = Converter(), RateLimit(self._max_fps), itertools.count()
        start_s = time.monotonic()
        while True:
            due_s = None
            try:
                for time_s, frame in self._decode():
                    start_s = max(start_s, time.monotonic() - time_s - 1)  # do not race after a pause
                    due_s = start_s + time_s
                    image = convert(frame) if limit.admits(due_s) else None
                    if stop.wait(max(0, due_s - time.monotonic())):
                        return
                    if image is not None:
                        yield Frame(image, self.name, next(indexes), time.time(), time.monotonic())
            except SourceError:
                if due_s is None:  # otherwise it is cut short, and its good frames go round
                    raise
            start_s = (due_s or start_s) + 1 / self._native_fps

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        try:
            timeout_s = READ_TIMEOUT_S if is_url(self.name) else None
            container = open_input(self._address, {"max_pixels": str(MAX_PIXELS)}, timeout_s)
        except av.error.ExitError:
            raise SourceError(f"Cannot read {self.name}: it sent nothing for {READ_TIMEOUT_S:g} s.") from None
        except (OSError, av.error.HTTPError, av.error.HTTPClientError) as error:
            raise SourceError(f"Cannot read {self.name}: {error.strerror}.") from None
        except av.FFmpegError:
            raise self._not_video() from None
        with container:
            # FFmpeg offers to film a text file as it scrolls past.
            videos = container.streams.video if container.format.name != "tty" else ()
            if not videos or videos[0].codec_context is None:
                raise self._not_video()
            try:
                check_pixels(videos[0].codec_context.width, videos[0].codec_context.height, MAX_PIXELS)
            except SourceError as error:
                raise type(error)(f"Cannot read {self.name}: {error}") from None
            yield container

    def _not_video(self) -> SourceError:
        return SourceError(
            f"Cannot read {self.name}: it is not a picture or video in a known format, "
            "or its recording was never finished."
        )

    def _decode(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Frames with their time from the first. Damage is reported after the last good one."""
        with self._open() as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            count, damaged, end_s, offset_s, time_s = 0, False, 0.0, None, -1 / self._native_fps
            for packet in _packets(container, stream):
                if packet.pts is not None and packet.time_base:
                    end_s = max(end_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                try:
                    frames = [] if packet.is_corrupt else stream.codec_context.decode(packet)
                except av.FFmpegError:
                    frames, damaged = [], True
                damaged |= packet.is_corrupt or any(frame.is_corrupt for frame in frames)
                for frame in (frame for frame in frames if not frame.is_corrupt):
                    next_s = time_s + 1 / self._native_fps
                    if frame.time is not None and (offset_s is None or frame.time - offset_s <= time_s):
                        offset_s = frame.time - next_s  # the first frame, or a joined file's clock going back
                    time_s = next_s if frame.time is None else frame.time - (offset_s or 0)
                    count += 1
                    yield time_s, frame
            stated_s = (container.duration or 0) / av.time_base
            if not count:
                remedy = " Try downloading it first." if is_url(self.name) else ""  # the server may not seek
                raise SourceError(f"Cannot read {self.name}: no frame of it can be decoded.{remedy}")
            if end_s and stated_s - end_s > max(_MISSING_S, 2 / self._native_fps):
                raise SourceError(
                    f"{self.name} is cut short at {end_s:.1f} of {stated_s:.1f} s. "
                    f"Its first {count} frames were read."
                )
            if damaged:
                raise SourceError(f"{self.name} is damaged or cut short. Its {count} good frames were read.")


def _packets(container: InputContainer, video: av.VideoStream) -> Iterator[Any]:
    """Every stream's packets. A read error becomes a corrupt packet, then the one that drains the decoder."""
    try:
        yield from container.demux()
    except av.FFmpegError:
        for is_corrupt in (True, False):
            packet = av.Packet()
            packet.stream, packet.is_corrupt = video, is_corrupt
            yield packet


class VideoWriter:
    """Writes H.264. The first frame makes the file and sets its size; later ones are scaled to that."""

    def __init__(self, path: str | os.PathLike[str], fps: float | None) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in _WRITABLE:
            raise SettingError(f"Cannot write a video named {path}. End its name with .mp4, .mkv or .mov.")
        self._rate = Fraction(fps or NOMINAL_FPS).limit_denominator(1001)
        self._closing = ExitStack()
        self._count = 0

    def write(self, image: Image) -> None:
        height, width = image.shape[:2]
        if height % 2 or width % 2:  # players need 4:2:0, which needs even sides
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        with self._writing():
            if not self._count:
                self._start(image.shape[1], image.shape[0])
            if image.shape[:2] != self._size_wh[::-1]:
                image = cast(Image, cv2.resize(image, self._size_wh))
            planes = cast(Image, cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420))
            frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
            frame.pts = self._count
            self._count += 1
            self._container.mux(self._stream.encode(frame))  # with "zerolatency", it holds no frame back
            self._file.flush()

    def close(self) -> None:
        with self._writing():
            self._closing.close()

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, width: int, height: int) -> None:
        # Python's file, because FFmpeg's can lose the last fragment to a full disk without a word.
        self._file = self._closing.enter_context(self._path.open("wb"))
        options = {"flush_packets": "1"}
        if self._path.suffix.lower() in _MP4_FAMILY:  # in fragments, it plays even if the process is killed
            options["movflags"] = "frag_keyframe+delay_moov+default_base_moof"
        self._container = av.open(self._file, "w", container_options=options)
        self._closing.callback(self._container.close)
        key_interval = str(math.ceil(2 * self._rate))
        encoding = {"preset": "ultrafast", "crf": "23", "tune": "zerolatency", "g": key_interval}
        self._stream = self._container.add_stream("libx264", self._rate, options=encoding)
        encoder, self._size_wh = self._stream.codec_context, (width, height)
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        encoder.colorspace = _BT_601  # OpenCV's matrix; players assume another for HD

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            with suppress(OSError, av.FFmpegError):
                self._closing.close()
            raise TiledetError(f"Cannot write {self._path}: {error.strerror}.") from None
