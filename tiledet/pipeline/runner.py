"""The threads behind a stream. One reads frames; one plans them, hands sheets to the pool and merges."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from tiledet.devices.pool import Batch, Pool
from tiledet.errors import SourceError
from tiledet.frames import Frame, Source
from tiledet.pipeline.channel import POLL_S, Channel
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.settings import StreamOptions
from tiledet.tiling.sheets import Sheet, Sightings

log = logging.getLogger(__name__)

FRAMES_IN_FLIGHT = 2  # the devices have the next frame's sheets while the last one's boxes are merged
RESULTS_HELD = 4
FRESH_S = 0.2  # a live frame may always take this long, however fast the camera
STALE_S = 0.5  # and never longer, however slow
_GLANCE_S = 0.005
_IDLE_S = 2.0


class Planner(Protocol):
    def plan(self, frame: Frame, affordable: int | None) -> Sequence[Sheet]:
        """The sheets to run. `affordable` is how many a live frame has time for."""

    def finish(self, frame: Frame, looks: Sequence[Sightings]) -> Result:
        """Called once for each planned frame, in order."""


def batch_of(search: Search, frame: Frame, sheets: Sequence[Sheet]) -> Batch[Sightings]:
    return Batch(
        len(sheets),
        lambda index: search.prepare(frame.image, sheets[index]),
        lambda index, outputs: search.decode(outputs, sheets[index]),
    )


class Pipeline:
    def __init__(
        self,
        source: Source,
        planner: Planner,
        search: Search,
        options: StreamOptions,
        pool: Pool,
        share: Callable[[], float],
    ) -> None:
        """`share` gives the part of the devices' time that is this pipeline's."""
        self.source, self.live = source, source.kind == "live"
        self.frames: Channel[Frame | SourceError] = Channel(1, lossy=self.live)
        self.results: Channel[Result] = Channel(RESULTS_HELD, lossy=self.live)
        self.stop = threading.Event()
        self.finished_frames = self.inferences = 0
        self.turned_at = time.monotonic()
        self.options, self.pool = options, pool
        self._planner, self._search, self._share = planner, search, share
        self._in_flight: deque[tuple[Frame, Batch[Sightings]]] = deque()
        self._blind = False
        self._interval_s, self._offered_s = FRESH_S, -math.inf
        self._started_at = -math.inf

    @property
    def busy(self) -> bool:
        """Whether it has a claim on the devices' time. A dead camera or an unused feed has none."""
        return bool(self._in_flight) or time.monotonic() - self._started_at < _IDLE_S

    def read(self) -> None:
        for item in self.source.frames(self.stop):
            self.offer(item)

    def offer(self, item: Frame | SourceError) -> None:
        if isinstance(item, Frame):
            self._interval_s += 0.2 * (min(item.clock_s - self._offered_s, STALE_S) - self._interval_s)
            self._offered_s = item.clock_s
        self.frames.put(item)

    def work(self) -> None:
        try:
            while not self.stop.is_set() and (self._in_flight or not self.frames.drained):
                self._turn()
        finally:
            self.pool.withdraw(self)
            self._in_flight.clear()

    def _turn(self) -> None:
        self.turned_at = time.monotonic()
        self._log_blindness()
        if not self._in_flight:
            self._start_next(POLL_S)
        elif self._window_is_full() or self.frames.drained or self._blind:
            self._finish_oldest(POLL_S)
        elif self._in_flight[0][1].done.is_set() or not self._start_next(0):
            self._finish_oldest(_GLANCE_S)  # a result does not wait for the next frame to come

    def _window_is_full(self) -> bool:
        """Stills do not depend on one another, so small ones may run as far ahead as fills every lane."""
        if len(self._in_flight) < FRAMES_IN_FLIGHT or self.source.kind != "stills":
            return len(self._in_flight) >= FRAMES_IN_FLIGHT
        lanes = sum(device.lanes for device in self.pool.devices)
        return sum(batch.count or 1 for _, batch in self._in_flight) >= 2 * lanes

    def _start_next(self, timeout_s: float) -> bool:
        if self.live and self._blind:
            self.stop.wait(timeout_s)  # leave frames to be replaced, so that the first one seen is fresh
            return False
        item = self.frames.get(timeout_s)
        if isinstance(item, SourceError):
            self._unreadable(item)
        elif item:
            self._started_at = time.monotonic()
            sheets = self._planner.plan(item, self._affordable())
            self._in_flight.append((item, self.pool.submit(batch_of(self._search, item, sheets), self)))
        return item is not None

    def _unreadable(self, error: SourceError) -> None:
        while self._in_flight and not self.stop.is_set():
            self._finish_oldest(POLL_S)
        if not self.options.on_error:
            raise error
        self.options.on_error(error)

    def _affordable(self) -> int | None:
        if not self.live:
            return None
        # A fifth of the time is left for the host, and for frames that arrive in a bunch.
        return max(int(0.8 * self.pool.sheets_per_s * self._share() * max(self._interval_s, FRESH_S)), 1)

    def _finish_oldest(self, timeout_s: float) -> None:
        frame, batch = self._in_flight[0]
        if self._is_done(batch, timeout_s):
            self._in_flight.popleft()
            result = self._planner.finish(frame, batch.outcome())
            self.finished_frames += 1
            self.inferences += result.inferences
            self.results.put(replace(result, image=frame.image) if self.options.with_images else result)

    def _is_done(self, batch: Batch[Sightings], timeout_s: float) -> bool:
        """Stills give up on a blind pool as `detect` does. Video waits, even if a frame needs no sheet."""
        if self.source.kind == "stills":
            return self.pool.wait(batch, timeout_s)
        if self._blind and not batch.count:
            self.stop.wait(timeout_s)
            return False
        return batch.done.wait(timeout_s)

    def _log_blindness(self) -> None:
        problem = self.pool.problem
        if problem and not self._blind:
            log.warning("%s is blind until a device returns. %s", self.source.name, problem)
        elif self._blind and not problem:
            log.warning("%s can see again.", self.source.name)
        self._blind = problem is not None
