"""Cameras at a URL: the capture process receives their packets, and they are decoded here."""

import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing

from tiledet.errors import SourceError
from tiledet.settings import SourceOptions
from tiledet.sources import deadlines, reasons, urls
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.live_decoder import LiveDecoder
from tiledet.sources.live.capture_process import CaptureProcess
from tiledet.sources.live.reconnecting import CONNECTING, Camera, Captures
from tiledet.sources.packets import Packet

KEY_FRAME_TIMEOUT_S = 30.0  # "smart" codecs send one only every 10 s or more
SNAPSHOT_PERIOD_S = 1.0  # unless `max_fps` says: small cameras take about this long to make one
_MISSED_SNAPSHOTS = 3  # in a row, before the camera counts as lost
_BACKLOG = 150  # packets: 5 s at 30 frames a second, which is as late as one is ever decoded

_READER = "tiledet.sources.live.network_reader:read_camera"
_shared_process = CaptureProcess()


class NetworkCamera(Camera):
    """A stream. A snapshot or recording is played once, or again and again with `loop`."""

    def __init__(self, url: str, options: SourceOptions, process: CaptureProcess | None = None) -> None:
        """With a `process` of its own, nothing that the server does can touch another camera."""
        super().__init__(urls.redact(url), options)
        self._process, self._spellings = process or _shared_process, deque(urls.spellings(url))
        self._answer_kind = ""
        if self.name.startswith("rtsp"):
            self._title += f" over {options.transport.upper()}"

    def _capture(self, stop: threading.Event) -> Captures:
        live, started_s = None, time.monotonic()
        with closing(self._receive(stop)) as packets:
            for packet in packets:
                if live is None or packet.encoding != live.encoding:
                    live = LiveDecoder(
                        self, self._options, Decoder(packet.encoding, self._options.hardware_decode)
                    )
                yield from live.decode(packet)
                unseen_s = packet.clock_s - (live.pictured_s or started_s)
                if unseen_s > KEY_FRAME_TIMEOUT_S and not self.resting:
                    raise SourceError(f"{reasons.NO_PICTURE} for {KEY_FRAME_TIMEOUT_S:g} s")
                if unseen_s > deadlines.READ_TIMEOUT_S and not self.resting:
                    is_first = (self.problem or "").startswith(CONNECTING)  # nothing has gone wrong yet
                    state = f"{CONNECTING} {self._title}" if is_first else f"Connected to {self._title}"
                    self.problem = f"{state}, and waiting for a whole picture."
        if not (live and live.pictured_s) and not stop.is_set():
            raise SourceError(reasons.NO_PICTURE)

    def _receive(self, stop: threading.Event) -> Generator[Packet, None, None]:
        """The packets of one connection, or of one request after another."""
        period_s = 1 / self._options.max_fps if self._options.max_fps else SNAPSHOT_PERIOD_S
        self._answer_kind, misses = "", 0
        while True:
            next_s = time.monotonic() + period_s
            try:
                yield from self._log_in_and_read(stop)
                misses = 0
            except SourceError:
                misses += 1
                if self._answer_kind != "snapshot" or not self._options.loop or misses >= _MISSED_SNAPSHOTS:
                    raise
            if self._answer_kind == "stream" and not stop.is_set():
                raise SourceError(reasons.ENDED)
            if not self._options.loop or stop.wait(max(0, next_s - time.monotonic())):
                return

    def _log_in_and_read(self, stop: threading.Event) -> Generator[Packet, None, None]:
        for spellings_left in reversed(range(len(self._spellings))):
            try:
                return (yield from self._read_answer(self._spellings[0], stop))
            except SourceError as error:
                if str(error) != reasons.REFUSED_LOGIN or not spellings_left:
                    raise
                self._spellings.rotate()

    def _read_answer(self, url: str, stop: threading.Event) -> Generator[Packet, None, None]:
        left_behind_s = deadlines.OPEN_TIMEOUT_S + deadlines.READ_TIMEOUT_S
        arguments, count = (url, self._options.transport, self._options.verify_tls, left_behind_s), 0
        with closing(self._process.run(_READER, arguments, _BACKLOG, stop)) as messages:
            for subject, content in messages:
                if subject == "opened":
                    self._answer_kind = content
                else:
                    count += 1
                    yield content
        if not count and not stop.is_set():
            raise SourceError(reasons.NO_PICTURE)
