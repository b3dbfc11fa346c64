"""Cameras at a URL: a child process receives the packets, and they are decoded here."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any, cast

import av

from tiledet.errors import SourceError
from tiledet.sources import capture_process, urls
from tiledet.sources.cameras import Camera, Captures
from tiledet.sources.capture_process import Receiver
from tiledet.sources.rate_limit import RateLimit
from tiledet.sources.video_file import MAX_PIXELS, Converter

STALE_S = 1.0  # a packet that has waited longer is skipped, with all up to the next key frame
KEY_FRAME_TIMEOUT_S = 30.0  # "smart" codecs send one only every 10 s or more
SNAPSHOT_PERIOD_S = 1.0


class NetworkCamera(Camera):
    """A stream. A snapshot or recording is played once, or again and again with `loop`."""

    def __init__(self, url: str, max_fps: float | None, wait: bool, *, transport: str, loop: bool) -> None:
        super().__init__(urls.redact(url), max_fps, wait)
        self._spellings = deque(urls.spellings(url))
        self._transport, self._loop = transport, loop
        if self.name.startswith("rtsp"):
            self._title += f" over {transport.upper()}"

    def _capture(self, child: Receiver, stop: threading.Event) -> Captures:
        spellings_left = len(self._spellings)
        while not stop.is_set():
            next_s = time.monotonic() + (1 / self._max_fps if self._max_fps else SNAPSHOT_PERIOD_S)
            try:
                with closing(child.run("packets", self._spellings[0], self._transport)) as messages:
                    if (opened := next(messages, None)) is None:
                        return
                    _, codec, extradata, is_recording = opened
                    yield from self._decode(codec, extradata, messages)
            except SourceError as error:
                spellings_left -= 1
                if str(error) != capture_process.REFUSED_LOGIN or not spellings_left:
                    raise
                self._spellings.rotate()
                continue
            if not is_recording and not stop.is_set():
                raise SourceError("the stream ended")
            if not self._loop or stop.wait(max(0, next_s - time.monotonic())):
                return

    def _decode(self, codec: str, extradata: bytes | None, packets: Iterator[tuple[Any, ...]]) -> Captures:
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
        decoder.extradata = extradata
        decoder.thread_count = 1  # each further thread would hold a frame back
        decoder.options = {"max_pixels": str(MAX_PIXELS)}
        convert, limit = Converter(), RateLimit(self._max_fps)
        is_sound, seen_s, count = False, time.monotonic(), 0
        for _, payload, is_key, sent_s, clock_s in packets:
            # Frames that build on a skipped or damaged one would be smeared.
            is_sound = (is_sound or is_key) and time.monotonic() - sent_s < STALE_S
            try:
                frames = decoder.decode(av.Packet(payload)) if is_sound else []
            except av.FFmpegError:
                frames, is_sound = [], False
            for frame in frames:
                if is_sound := is_sound and not frame.is_corrupt:
                    seen_s, count = clock_s, count + 1
                    if limit.admits(clock_s):
                        yield convert(frame), clock_s
            if clock_s - seen_s > KEY_FRAME_TIMEOUT_S:
                raise SourceError(f"it sent no whole picture for {KEY_FRAME_TIMEOUT_S:g} s")
            if clock_s - seen_s > capture_process.READ_TIMEOUT_S:
                self.problem = f"Waiting for a whole picture from {self._title}."
        if not count:
            raise SourceError("it sent no whole picture")
