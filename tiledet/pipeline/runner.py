"""The one owner of a stream's threads: one reads frames, one works, and one may call the user back."""

import logging
import math
import threading
import time
from collections.abc import Callable

from tiledet.frames import JOIN_S, POLL_S, Source
from tiledet.pipeline.worker import Worker
from tiledet.result import Result
from tiledet.sources.opening import Arrays

log = logging.getLogger(__name__)

OnResult = Callable[[Result], object]

_GENERATOR_JOIN_S = 0.5  # the caller's own generator may be blocked, and cannot be told to stop


class FeedSource(Source):
    """It has no reader: a feed's frames go straight to the worker."""

    name = "feed"
    kind = "live"


class Runner:
    """A stream ends in one way: a channel ends, the worker returns, and that ends everything else.

    The source's end or error ends `frames`, so earlier results still come. `close` abandons `results`.
    """

    def __init__(self, worker: Worker, on_result: OnResult | None, running: set["Runner"]) -> None:
        """It is in `running` until its threads are over and its error, if any, has been taken."""
        self.worker, self.on_result = worker, on_result
        self.failure: str | None = None
        self._error: BaseException | None = None
        self._running = running
        self._stop_reading = threading.Event()
        self._closed_at = math.inf
        self._patience_s: dict[threading.Thread, float] = {}  # how long `close` waits for each
        if not isinstance(worker.source, FeedSource):
            patience_s = _GENERATOR_JOIN_S if isinstance(worker.source, Arrays) else JOIN_S
            self._add_thread("read", self._read, worker.frames.end, patience_s)
        self._add_thread("work", worker.work, self._end_channels, JOIN_S)
        if on_result:
            self._add_thread("callback", self._call_back, worker.results.abandon, JOIN_S)
        self._unfinished = set(self._patience_s)
        running.add(self)
        for thread in self._patience_s:
            thread.start()

    def wait_for_callback(self, timeout_s: float) -> bool:
        """Whether the last result has been handed over in time."""
        *_, thread = self._patience_s
        deadline = time.monotonic() + timeout_s
        while thread.is_alive() and (left_s := deadline - time.monotonic()) > 0:
            thread.join(min(left_s, POLL_S))
        return not thread.is_alive()

    def close(self) -> BaseException | None:
        """Stop at once and wait for the threads. Gives the error that ended the stream, to one caller."""
        self._closed_at = min(self._closed_at, time.monotonic())
        self._end_channels()
        self.worker.results.abandon()
        if threading.current_thread() in self._patience_s:
            return None  # a callback closed its own stream; waiting and errors are for the owner
        for thread, patience_s in self._patience_s.items():
            thread.join(max(self._closed_at + patience_s - time.monotonic(), 0))
        self._running.discard(self)
        error, self._error = self._error, None
        return error

    def _add_thread(
        self, name: str, job: Callable[[], None], then: Callable[[], None], patience_s: float
    ) -> None:
        thread = threading.Thread(target=self._run, args=(job, then), name=f"tiledet-{name}", daemon=True)
        self._patience_s[thread] = patience_s

    def _run(self, job: Callable[[], None], then: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            # Stopping may break a read or an invoke, which is no news. A callback's error always is.
            if not self.failure and (job == self._call_back or not self.worker.results.ended):
                self._error, self.failure = error, f"{type(error).__name__}: {error}"
                if self.on_result:  # its owner may not look before the `with` block ends
                    log.error("%s has stopped. %s", self.worker.source.name, self.failure)
        finally:
            then()
            self._unfinished.discard(threading.current_thread())
            if not (self._unfinished or self._error):
                self._running.discard(self)

    def _read(self) -> None:
        for item in self.worker.source.frames(self._stop_reading):
            self.worker.offer(item)

    def _call_back(self) -> None:
        results = self.worker.results
        while self.on_result and not results.drained:
            if (result := self.worker.take(POLL_S)) is not None:
                self.on_result(result)

    def _end_channels(self) -> None:
        self.worker.results.end()
        self.worker.frames.abandon()
        self._stop_reading.set()
