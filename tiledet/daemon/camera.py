"""One camera's thread: it takes results from its stream, makes events of them, and knows when it is blind."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tiledet.daemon.config.tables import CameraConfig
from tiledet.daemon.events import Counts, Event
from tiledet.daemon.presence import Presence
from tiledet.daemon.visit import Scene
from tiledet.detector import Detector
from tiledet.errors import SourceError, TiledetError
from tiledet.result import Result
from tiledet.stream import Stream

log = logging.getLogger(__name__)

POLL_S = 0.1
REOPEN_S = 3.0
SILENCE_S = 10.0  # without a result or a stated problem, beyond the time between frames
SCENE_EVERY_S = 60.0
SETTLE_S = 1.0  # before "nothing there" is believed, as an arrival takes two sightings
LONGEST_STEP_S = 1.0  # a longer gap between frames, beyond the configured one, was not watched
COUNTERS = ("frames", "dropped_frames", "inferences", "reconnections")


class Outputs(Protocol):
    """Where a camera's news goes. No method may block."""

    def add_event(self, event: Event) -> None: ...

    def set_counts(self, camera: str, counts: Counts | None) -> None: ...

    def set_scene(self, camera: str, scene: Scene) -> None: ...

    def frame_done(self, camera: str, latency_s: float) -> None: ...


@dataclass(frozen=True, eq=False)
class View:
    """What a camera sees now."""

    result: Result
    counts: Counts


class Camera:
    def __init__(
        self,
        config: CameraConfig,
        visits: Presence,
        detector: Detector,
        outputs: Outputs,
        hide: Callable[[str], str],
    ) -> None:
        self.name, self.config = visits.camera, config
        self.view: View | None = None  # None while blind
        self.fps = 0.0
        self._visits, self._detector, self._outputs, self._hide = visits, detector, outputs, hide
        self._problem = "Starting."
        # The counts of ended streams, and the present stream: swapped as one, so that sums never fall.
        self._streams: tuple[Counter[str], Stream | None] = (Counter(), None)
        self._turned_at = self._result_at = time.monotonic()
        self._scene_at = self._watched_s = 0.0
        self._told: Counts | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tiledet-camera", daemon=True)

    @property
    def problem(self) -> str | None:
        return None if self.view else self._hide(self._problem)

    @property
    def stalled_s(self) -> float:
        """Since the slower of this loop and its stream's last turned. Waiting for a camera is not a stall."""
        stream = self._streams[1]
        return max(time.monotonic() - self._turned_at, stream.status.stalled_s if stream else 0)

    @property
    def counters(self) -> dict[str, int]:
        earlier, stream = self._streams
        totals = {name: earlier[name] for name in COUNTERS}
        if stream:
            status = stream.status
            totals = {name: total + getattr(status, name) for name, total in totals.items()}
            totals["dropped_frames"] += status.dropped_results
        return totals

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._watch()
            except TiledetError as error:
                self._go_blind(str(error))
            except Exception as error:  # a fault of ours in one camera must not end the year's work
                if str(error) not in self._problem:
                    log.exception("Camera %s failed.", self.name)
                self._go_blind(
                    f"It failed unexpectedly ({error}) and is being restarted. Please report this."
                )
            retry_at = time.monotonic() + REOPEN_S
            while time.monotonic() < retry_at and not self._stop.wait(POLL_S):
                self._turned_at = time.monotonic()

    def _watch(self) -> None:
        with self._detector.stream(self.config.source.get_secret_value(), **self._options()) as stream:
            self._streams, self._result_at = (self._streams[0], stream), time.monotonic()
            try:
                while not self._stop.is_set():
                    self._turn(stream)
            except StopIteration:
                raise SourceError("Its source has ended.") from None
            finally:
                self._streams = (Counter(self.counters), None)
                self._outputs.set_scene(self.name, self._visits.scene())
                self._visits.resume(self._visits.scene())  # the next stream numbers its tracks anew

    def _options(self) -> dict[str, Any]:
        chosen = {"classes", "threshold", "max_fps", "budget", "sweep_s", "transport"}
        masks = [mask.points for mask in self.config.masks.values()]
        options = self.config.model_dump(include=chosen, exclude_none=True)
        return options | {"masks": masks, "loop": True, "wait": True, "with_images": True}

    def _turn(self, stream: Stream) -> None:
        result = stream.get(POLL_S)
        self._turned_at = now = time.monotonic()
        silence_s = now - self._result_at - 1 / self.config.max_fps
        if problem := stream.status.problem:
            self._result_at = now
            self._go_blind(problem, logged=True)
        elif result is not None and time.time() - result.timestamp < SILENCE_S:
            self._take(replace(result, source=self.name), now)
        elif silence_s > SILENCE_S:
            self._go_blind(
                "Its results have stopped, or come too late: the devices may be stuck or overloaded."
            )

    def _take(self, result: Result, now: float) -> None:
        elapsed_s = min(now - self._result_at, 1 / self.config.max_fps + LONGEST_STEP_S) if self.view else 0.0
        self._result_at = now
        if elapsed_s:
            self.fps = 1 / (0.9 / self.fps + 0.1 * elapsed_s) if self.fps else self.config.max_fps
        events = self._visits.update(result, elapsed_s)
        before, self.view = self.view, View(result, self._visits.counts())
        if before is None:
            log.info("Camera %s is watching, at %d x %d.", self.name, result.width, result.height)
        self._watched_s += elapsed_s
        settled = self._told is not None or events or self._watched_s >= SETTLE_S + self.config.arrive_after_s
        if settled and self._told != self.view.counts:
            self._told = self.view.counts
            self._outputs.set_counts(self.name, self._told)
        for event in events:
            self._outputs.add_event(event)
        if events or (now >= self._scene_at and any(self.view.counts.values())):
            self._scene_at = now + SCENE_EVERY_S
            self._outputs.set_scene(self.name, self._visits.scene())
        self._outputs.frame_done(self.name, time.time() - result.timestamp)

    def _go_blind(self, problem: str, *, logged: bool = False) -> None:
        """`logged` says that the library has told of the cause already."""
        if self.view or not (logged or problem == self._problem):
            log.warning("Camera %s is blind. %s", self.name, "" if logged else problem)
        self._problem = problem
        if self.view:
            self.view, self._told, self.fps, self._watched_s = None, None, 0.0, 0.0
            self._outputs.set_counts(self.name, None)
