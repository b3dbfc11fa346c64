"""Results one after another: by iterating, by `async for`, or through a callback."""

import itertools
import math
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from types import FrameType
from typing import Any

import numpy as np

from tiledet.errors import SettingError, SourceError
from tiledet.frames import JOIN_S, POLL_S, Frame, rotate_image
from tiledet.life.shapes import make_lines, make_zones
from tiledet.pipeline.channel import Channel
from tiledet.pipeline.closing import Closable
from tiledet.pipeline.forks import Home
from tiledet.pipeline.replay import Replay
from tiledet.pipeline.runner import FeedSource, Runner
from tiledet.pipeline.steering import clip_to_frame
from tiledet.result import Event, Result
from tiledet.settings import Polygon, Shapes, parse_box, parse_masks
from tiledet.sources.pictures.depth import Scale
from tiledet.sources.pictures.images import read_image
from tiledet.sources.rate_limit import RateLimit
from tiledet.tiling.masks import Masks

_NOW: Any = object()  # any value is a valid stamp, None included
_SILENCE_S = 2.0  # with no frame, after which a feed is blind. One frame a second stays clear of it


@dataclass(frozen=True, kw_only=True)
class Status:
    """How a stream is doing. The counts run from its start."""

    frames: int
    inferences: int
    dropped_frames: int  # replaced by a newer one before their turn came
    dropped_results: int  # replaced by newer ones before the consumer came
    reconnections: int
    device_restarts: int
    source_problem: str | None
    device_problem: str | None
    failure: str | None  # the error that ended the stream
    stalled_s: float  # since the working loop last turned
    resting: bool = False  # nothing happens before the camera, so only its key frames are decoded
    frozen_s: float = 0.0  # how long the camera has been sending the very same picture
    dropped_events: int = 0  # arrivals with their departures, once thousands waited for the consumer

    @property
    def problem(self) -> str | None:
        """Why no results are coming, or None."""
        return self.failure or self.source_problem or self.device_problem

    @property
    def blind(self) -> bool:
        return self.problem is not None


class Stream(Closable):
    """Made by `Detector.stream`. Leaving its loop or its `with` block ends its threads."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._worker, self._home = runner, runner.worker, Home()
        self._last_events: tuple[Event, ...] = ()
        self._told_of_end: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        if not runner.on_result:  # once this handle is dropped, nobody can take the results
            self._end_when_dropped(runner.worker.results)

    @property
    def status(self) -> Status:
        worker = self._worker
        return Status(
            frames=worker.finished_frames,
            inferences=worker.inferences,
            dropped_frames=worker.frames.dropped + worker.source.dropped_frames,
            dropped_results=worker.results.dropped,
            reconnections=worker.source.reconnections,
            device_restarts=sum(device.restarts for device in worker.pool.devices),
            source_problem=worker.source.problem,
            device_problem=worker.pool.problem,
            failure=self._runner.failure,
            stalled_s=time.monotonic() - worker.turned_at,
            resting=worker.source.resting,
            frozen_s=worker.source.frozen_s,
            dropped_events=worker.life.dropped_events,
        )

    @property
    def last_events(self) -> tuple[Event, ...]:
        """Once it has stopped, the events that no result carried: the departures of what was still there."""
        self._last_events += self._worker.take_last_events()
        return self._last_events

    def look_at(self, box: Iterable[float] | None) -> None:
        """From the next frame on, search x1, y1, x2, y2 first and in full detail, until `look_at(None)`.

        Any thread may call it. A box partly outside the frame is clipped, and an empty one is refused.
        """
        xyxy = None if box is None else np.array(parse_box(box), np.float32)
        frame_wh = self._worker.frame_wh or (sys.maxsize, sys.maxsize)
        if xyxy is not None and clip_to_frame(xyxy, frame_wh) is None:
            raise SettingError(f"The box {box!r} lies outside the frame: give x1, y1, x2, y2 in its pixels.")
        self._worker.steering.box, self._worker.steering.used = xyxy, True

    def follow(self, track_id: int | None) -> None:
        """Stay with this object until `follow(None)`: it gets the first look, and is each result's `target`.

        Any thread may call it, and calling it again with the same id changes nothing.
        """
        if track_id is not None and (isinstance(track_id, bool) or not isinstance(track_id, Integral)):
            raise SettingError(f"`follow` takes an object's `track_id` or None, not {track_id!r}.")
        if track_id is not None and self._worker.source.kind == "stills":
            raise SettingError("Nothing can be followed through still pictures: give a video or a camera.")
        self._worker.steering.follow(None if track_id is None else int(track_id))

    def set_masks(self, polygons: Iterable[Polygon]) -> None:
        """Replace the `masks` option from the next frame on. Any thread may call it."""
        self._worker.steering.masks = masks = Masks(parse_masks(polygons))
        self._worker.life.revise(masks=masks)

    def set_zones(self, zones: Shapes) -> None:
        """Replace the `zones` option from the next frame on. Any thread may call it."""
        self._worker.life.revise(zones=make_zones(zones, self._worker.names))

    def set_lines(self, lines: Shapes) -> None:
        """Replace the `lines` option from the next frame on. Any thread may call it."""
        self._worker.life.revise(lines=make_lines(lines, self._worker.names))

    def get(self, timeout_s: float) -> Result | None:
        """The next result, or None if there was none in time. Raises `StopIteration` at the end."""
        try:
            return self._take(timeout_s)
        except StopIteration:
            # An `await` takes any StopIteration for a return of None, which here means "ask again". So it
            # gets a RuntimeError, as Python itself arranges from 3.12.
            thread = threading.current_thread()
            if _is_awaited(thread, sys._getframe(1), asks_again=thread in self._told_of_end):
                raise RuntimeError("The stream has ended. `async for` stops there by itself.") from None
            self._told_of_end.add(thread)
            raise

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the source ended and the callback finished in time. Raises what they raised."""
        self._home.check()
        if not self._runner.on_result:
            raise SettingError("Nothing takes this stream's results: loop over it, or give it `on_result`.")
        if finished := self._runner.wait_for_callback(math.inf if timeout_s is None else timeout_s):
            self.close()
        return finished

    def __next__(self) -> Result:
        while (result := self._take(POLL_S)) is None:
            pass
        return result

    def __iter__(self) -> Iterator[Result]:
        try:
            while (result := next(self, None)) is not None:
                yield result
        finally:
            self._close_quietly()

    async def __aiter__(self) -> AsyncIterator[Result]:
        import asyncio  # a caller of this method has loaded it already; others need not

        results = self._claim_results()
        try:
            while not results.drained:
                await asyncio.to_thread(results.wait, POLL_S)
                if (result := self._worker.take(0)) is not None:
                    yield result
        finally:
            results.end()  # at once, in case the event loop is shutting down
            error = await asyncio.to_thread(self._close_quietly)
        if error:
            raise error

    def _take(self, timeout_s: float) -> Result | None:
        results = self._claim_results()
        result = self._worker.take(timeout_s)
        if result is None and results.drained:
            self.close()
            raise _EndOfStream
        return result

    def _close_quietly(self) -> BaseException | None:
        """A caller that leaves early has no use for an error in frames that it never asked for."""
        return self._runner.close() if self._home.is_here else None

    def _claim_results(self) -> Channel[Result]:
        self._home.check()
        if self._runner.on_result:
            raise SettingError(
                "This stream's results go to its callback: use it in a `with` block, or wait()."
            )
        return self._worker.results

    def _end_when_dropped(self, channel: Channel[Any]) -> None:
        home = self._home
        weakref.finalize(self, lambda: channel.end() if home.is_here else None)


class Feed(Stream):
    """Made by `Detector.feed`: a stream whose frames the caller brings."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._limit, self._indexes = RateLimit(runner.worker.options.max_fps), itertools.count()
        self._scale = Scale()  # one for all frames of more than 8 bits, so that a glint changes no others
        self._replay, self._put_at, self._clock_s = Replay(), time.monotonic(), -math.inf
        self._end_when_dropped(runner.worker.frames)

    @property
    def status(self) -> Status:
        silent_s = time.monotonic() - self._put_at
        if silent_s < _SILENCE_S or self._worker.results.ended:
            return super().status
        return replace(super().status, source_problem=f"No frame has been put for {_SILENCE_S:g} s or more.")

    def put(self, image: Any, timestamp: Any = _NOW, *, time_s: float | None = None) -> None:
        """Offer a frame, which replaces one still waiting. The caller may reuse its buffer.

        `timestamp` comes back untouched in the result; by default it is the Unix time now. Tracking goes by
        `time_s`, the moment of capture on any clock, or else by the time of the call. A camera's frames never
        block. Those of a log that plays faster than its `time_s` wait their turn, unless with `low_latency`.
        """
        if time_s is not None and not (isinstance(time_s, Real) and math.isfinite(time_s)):
            raise SettingError(f"`time_s` must be the moment of capture in seconds, not {time_s!r}.")
        self._home.check()
        if self._worker.results.ended:
            self.close()
            raise SourceError("This feed is closed: make a new one.")
        now_s, index, options = time.monotonic(), next(self._indexes), self._worker.options
        clock_s = now_s if time_s is None else float(time_s)
        if clock_s < self._clock_s:  # the log has begun again
            self._limit = RateLimit(options.max_fps)
        self._put_at, self._clock_s = now_s, clock_s
        if not self._limit.admits(clock_s):
            return
        pixels = rotate_image(read_image(image, options.color, scale=self._scale), options.rotate)
        if pixels is image or not pixels.flags.owndata:
            pixels = np.array(pixels)
        frame = Frame(
            pixels, FeedSource.name, index, time.time() if timestamp is _NOW else timestamp, clock_s
        )
        self._worker.is_timed = time_s is not None
        can_wait = time_s is not None and not options.low_latency and self._replay.is_early(clock_s, now_s)
        self._worker.offer(frame, can_wait)
        self._put_at = time.monotonic()
        self._replay.note_return(self._put_at)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        if not error and self._runner.on_result and self._home.is_here:
            self._worker.frames.end()  # the last frame put still gets its result
            self.wait(JOIN_S)
        super().__exit__(kind, error, traceback)


class _EndOfStream(StopIteration):
    """Before Python 3.12, an asyncio future that is given a plain `StopIteration` never completes."""


def _is_awaited(thread: threading.Thread, caller: FrameType, asks_again: bool) -> bool:
    """Whether the end of a stream is on its way to an `await`, where nobody can catch it.

    That is sure for `asyncio.to_thread(stream.get, 1)`. Through a function or an executor of the caller's
    own, it shows only when the same thread asks again.
    """
    is_asyncios = thread.name.startswith("asyncio")
    if asks_again:
        return is_asyncios or thread.name.startswith("ThreadPoolExecutor")
    return is_asyncios and caller.f_globals.get("__name__") == "concurrent.futures.thread"
