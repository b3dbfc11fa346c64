"""An `onvif://` source: the largest of the camera's streams that this machine can decode."""

import logging
import threading
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from importlib.util import find_spec

from tiledet.errors import SettingError, SourceError
from tiledet.settings import SourceOptions
from tiledet.sources import deadlines, reasons
from tiledet.sources.base import Frames
from tiledet.sources.decoding.live_decoder import MOST_OF_ONE_CORE
from tiledet.sources.live.capture_process import CaptureProcess
from tiledet.sources.live.ip_camera import NetworkCamera
from tiledet.sources.live.reconnecting import Captures
from tiledet.sources.packets import Packet

WINDOW_S = 20.0  # over which decoding is judged: a start, or the replay after a rest, is over sooner
TOO_SLOW = "this machine cannot decode it as fast as it comes"

log = logging.getLogger(__name__)

# Not the process that receives video: ONVIF's definitions take seconds to read, and as much memory again.
_asking_process = CaptureProcess()
_READER = "tiledet.sources.onvif.streams:ask_for_streams"


class OnvifCamera(NetworkCamera):
    def __init__(self, url: str, options: SourceOptions, process: CaptureProcess | None = None) -> None:
        if not (find_spec("onvif") and find_spec("zeep")):
            raise SettingError("An onvif:// camera needs the onvif extra: pip install 'tiledet[onvif]'.")
        super().__init__(url, options, process)
        self._asker = process or _asking_process
        self._asking = ExitStack()  # keeps that process while the camera is away, and is asked anew
        self._streams: list[str] = []  # the largest first
        self._rank = 0

    def _read(self, stop: threading.Event) -> Frames:
        with self._asking:
            yield from super()._read(stop)

    def _capture(self, stop: threading.Event) -> Captures:
        """Each new connection begins with the largest again, as what ailed it may have passed."""
        self._rank, has_shown = 0, False
        passed_over: SourceError | None = None
        while True:
            try:
                with closing(self._capture_in_time(stop)) as captures:
                    for capture in captures:
                        if passed_over:
                            log.warning("Taking a smaller stream of %s: %s.", self.name, passed_over)
                        has_shown, passed_over = True, None
                        self._asking.close()
                        yield capture
                return
            except SourceError as error:
                is_the_streams = str(error).startswith(
                    (TOO_SLOW, reasons.NO_STREAM, reasons.NO_DECODER, reasons.NO_PICTURE)
                )
                if not (is_the_streams and self._has_smaller()):
                    self._streams = self._streams if has_shown else []  # it may have been set up anew
                    raise
                self._rank += 1
                passed_over = error

    def _capture_in_time(self, stop: threading.Event) -> Captures:
        """By this thread's own processor time, so that a busy machine is not taken for a slow one."""
        window = (time.monotonic(), time.thread_time(), self.dropped_frames)
        with closing(super()._capture(stop)) as captures:
            for capture in captures:
                yield capture
                if (elapsed_s := time.monotonic() - window[0]) >= WINDOW_S:
                    is_busy = time.thread_time() - window[1] > MOST_OF_ONE_CORE * elapsed_s
                    if is_busy and self.dropped_frames > window[2] and self._has_smaller():
                        raise SourceError(TOO_SLOW)
                    window = (time.monotonic(), time.thread_time(), self.dropped_frames)

    def _has_smaller(self) -> bool:
        return self._rank + 1 < len(self._streams)

    def _read_answer(self, url: str, stop: threading.Event) -> Generator[Packet, None, None]:
        if not self._streams:
            with self._asker.in_use():
                self._asking.close()
                self._asking.enter_context(self._asker.in_use())
            for _, streams in self._asker.run(_READER, (url, deadlines.OPEN_TIMEOUT_S), 1, stop):
                self._streams = streams
        if not stop.is_set():
            try:
                yield from super()._read_answer(self._streams[self._rank], stop)
            except SourceError as error:
                if str(error) == reasons.REFUSED_LOGIN:  # the password's other spelling is tried next
                    self._streams, self._rank = [], 0
                raise
