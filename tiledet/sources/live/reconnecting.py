"""Live sources: every wait has a deadline, and a lost camera is sought again for ever."""

import itertools
import logging
import threading
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from tiledet.errors import SourceError
from tiledet.settings import SourceOptions
from tiledet.sources.base import BaseSource, Frames
from tiledet.sources.live.capture_process import CaptureProcess

if TYPE_CHECKING:
    from tiledet.sources.decoding.live_decoder import Capture

CONNECTING = "Connecting to"  # opens the `problem` of a camera whose first attempt is under way
FIRST_RETRY_S = 0.25  # most losses are one dropped connection, and the camera is there at once
LONGEST_RETRY_S = 3.0  # with a wait for a key frame, a camera that is back is seen within 10 s

Captures = Generator["Capture", None, None]

log = logging.getLogger(__name__)


class Camera(BaseSource):
    """The reconnecting loop. A subclass gives the pictures of one connection."""

    kind = "live"

    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        self.fps, self._title, self._process = options.max_fps, name, CaptureProcess()

    def _read(self, stop: threading.Event) -> Frames:
        indexes, retry_s, has_worked, reported = itertools.count(), FIRST_RETRY_S, False, None
        self.problem = f"{CONNECTING} {self._title}."
        with self._process.in_use():
            while not stop.is_set():
                try:
                    with closing(self._capture(stop)) as captures:
                        for capture in captures:
                            if reported:
                                self.reconnections += has_worked
                                log.info("%s is sending pictures.", self._title)
                            self.problem, retry_s, has_worked, reported = None, FIRST_RETRY_S, True, None
                            yield capture.to_frame(self.name, next(indexes))
                    return
                except SourceError as error:
                    if stop.is_set():
                        return
                    self.problem = f"Cannot read {self._title}: {error}."
                    self.resting, self.frozen_s = False, 0.0
                if not (has_worked or self._options.wait):
                    raise SourceError(self.problem)
                if self.problem != reported:  # once for each cause, not for each attempt
                    log.warning("%s Trying again until it is back.", reported := self.problem)
                stop.wait(retry_s)
                retry_s = min(2 * retry_s, LONGEST_RETRY_S)

    def _capture(self, stop: threading.Event) -> Captures:
        """Return if there will be no more; raise SourceError, with the reason alone, to be called again."""
        raise NotImplementedError
