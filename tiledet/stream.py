"""Results one after another: by iterating, by `async for`, or through a callback."""

import itertools
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Frame, Source
from tiledet.pipeline.channel import POLL_S
from tiledet.pipeline.runner import Pipeline
from tiledet.result import Result
from tiledet.sources.images import read_image
from tiledet.sources.opening import Arrays
from tiledet.sources.rate_limit import RateLimit

OnResult = Callable[[Result], object]
_Self = TypeVar("_Self", bound="Stream")

log = logging.getLogger(__name__)

JOIN_S = 5.0
_GENERATOR_JOIN_S = 0.5  # the caller's own generator may be blocked, and cannot be told to stop
_NOW: Any = object()  # any value is a valid stamp, None included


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

    @property
    def problem(self) -> str | None:
        """Why no results are coming, or None."""
        return self.failure or self.source_problem or self.device_problem

    @property
    def blind(self) -> bool:
        return self.problem is not None


class Stream:
    """Made by `Detector.stream`. Leaving its loop or its `with` block ends its threads."""

    def __init__(self, pipeline: Pipeline, on_result: OnResult | None, open_streams: set["Stream"]) -> None:
        self._pipeline, self._on_result, self._open_streams = pipeline, on_result, open_streams
        self._errors: list[BaseException] = []
        self._failure: str | None = None
        self._halted_at = math.inf
        jobs = [] if isinstance(pipeline.source, Pushed) else [("read", pipeline.read, pipeline.frames.end)]
        jobs.append(("work", pipeline.work, self._end_of_work))
        if on_result:
            jobs.append(("callback", self._call_back, self._halt))
        self._threads = [
            threading.Thread(target=self._run, args=(job, then), name=f"tiledet-{name}", daemon=True)
            for name, job, then in jobs
        ]
        for thread in self._threads:
            thread.start()
        open_streams.add(self)

    @property
    def status(self) -> Status:
        pipeline = self._pipeline
        return Status(
            frames=pipeline.finished_frames,
            inferences=pipeline.inferences,
            dropped_frames=pipeline.frames.dropped,
            dropped_results=pipeline.results.dropped,
            reconnections=pipeline.source.reconnections,
            device_restarts=sum(device.restarts for device in pipeline.pool.devices),
            source_problem=pipeline.source.problem,
            device_problem=pipeline.pool.problem,
            failure=self._failure,
            stalled_s=time.monotonic() - pipeline.turned_at,
        )

    def get(self, timeout_s: float) -> Result | None:
        """The next result, or None if there was none in time. Raises `StopIteration` at the end."""
        self._refuse_if_called_back()
        result = self._pipeline.results.get(timeout_s)
        if result is None and self._pipeline.results.drained:
            self.close()
            raise StopIteration
        return result

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the source ended and the callback finished in time. Raises what they raised."""
        if not self._on_result:
            raise SettingError("Nothing takes this stream's results: loop over it, or give it `on_result`.")
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while self._threads[-1].is_alive() and (left_s := deadline - time.monotonic()) > 0:
            self._threads[-1].join(min(left_s, POLL_S))
        if self._threads[-1].is_alive():
            return False
        self.close()
        return True

    def close(self) -> None:
        """Stop at once, and raise any error that has not reached the caller yet."""
        self._halt()
        self._join()
        if self._errors and threading.current_thread() not in self._threads:
            error, self._errors = self._errors[0], []
            raise error

    def __next__(self) -> Result:
        while (result := self.get(POLL_S)) is None:
            pass
        return result

    def __iter__(self) -> Iterator[Result]:
        try:
            while (result := next(self, None)) is not None:
                yield result
        finally:
            self._abandon()

    async def __aiter__(self) -> AsyncIterator[Result]:
        import asyncio  # a caller of this method has loaded it already; others need not

        self._refuse_if_called_back()
        results = self._pipeline.results
        try:
            while not results.drained:
                await asyncio.to_thread(results.wait, POLL_S)
                if (result := results.get(0)) is not None:
                    yield result
        finally:
            self._halt()
            await asyncio.to_thread(self._join)
        self.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error:
            self._abandon()
        else:
            self.close()

    def _refuse_if_called_back(self) -> None:
        if self._on_result:
            raise SettingError(
                "This stream's results go to its callback: use it in a `with` block, or wait()."
            )

    def _run(self, job: Callable[[], None], then: Callable[[], None]) -> None:
        """An error waits until the results from before it have been handed over."""
        try:
            job()
        except BaseException as error:
            if job == self._call_back or not self._pipeline.stop.is_set():
                self._errors.append(error)
                self._failure = self._failure or f"{type(error).__name__}: {error}"
                if self._on_result:  # its owner may not look before the `with` block ends
                    log.error("%s has stopped. %s", self._pipeline.source.name, self._failure)
        finally:
            then()

    def _end_of_work(self) -> None:
        self._pipeline.stop.set()
        self._pipeline.frames.abandon()
        self._pipeline.results.end()

    def _call_back(self) -> None:
        results = self._pipeline.results
        while self._on_result and not results.drained:
            if (result := results.get(POLL_S)) is not None:
                self._on_result(result)

    def _halt(self) -> None:
        self._halted_at = min(self._halted_at, time.monotonic())
        self._end_of_work()
        self._pipeline.results.abandon()

    def _join(self) -> None:
        for thread in self._threads:
            in_generator = thread is self._threads[0] and isinstance(self._pipeline.source, Arrays)
            deadline = self._halted_at + (_GENERATOR_JOIN_S if in_generator else JOIN_S)
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
        if threading.current_thread() not in self._threads:
            self._open_streams.discard(self)

    def _abandon(self) -> None:
        """Stop for a caller that has left, and has no use for an error in frames that it never asked for."""
        self._halt()
        self._join()
        self._errors = []


class Pushed(Source):
    """The source of a feed. Its frames go straight into the pipeline."""

    name = "feed"
    kind = "live"


class Feed(Stream):
    """Made by `Detector.feed`: a stream whose frames the caller brings."""

    def __init__(self, pipeline: Pipeline, on_result: OnResult | None, open_streams: set[Stream]) -> None:
        self._limit, self._indexes = RateLimit(pipeline.options.max_fps), itertools.count()
        super().__init__(pipeline, on_result, open_streams)

    def put(self, image: Any, timestamp: Any = _NOW) -> None:
        """Offer a frame, which replaces one still waiting. Never blocks; the caller may reuse its buffer.

        `timestamp` comes back untouched in the result; by default it is the Unix time now.
        """
        if self._pipeline.stop.is_set():
            self.close()
            raise SourceError("This feed is closed: make a new one.")
        now_s, index = time.monotonic(), next(self._indexes)
        if not self._limit.admits(now_s):
            return
        pixels = read_image(image, self._pipeline.options.color)
        if pixels is image or not pixels.flags.owndata:
            pixels = np.array(pixels)
        self._pipeline.offer(
            Frame(pixels, Pushed.name, index, time.time() if timestamp is _NOW else timestamp, now_s)
        )

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not error and self._on_result:
            self._pipeline.frames.end()  # the last frame put still gets its result
            self.wait(JOIN_S)
        super().__exit__(kind, error, traceback)
