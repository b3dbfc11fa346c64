"""A stream's working loop: it plans each frame, hands the sheets to the pool, and merges what comes back."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tiledet.boxes import Size, stretch
from tiledet.devices.pool import Batch, Pool
from tiledet.errors import SettingError, SourceError
from tiledet.frames import JOIN_S, POLL_S, Frame, Source
from tiledet.life.keeper import Life
from tiledet.life.shapes import make_lines, make_zones
from tiledet.pipeline.channel import Channel
from tiledet.pipeline.replay import REPLAY_FRAMES
from tiledet.pipeline.steering import Steering
from tiledet.pipeline.steps import Search
from tiledet.pipeline.still_planner import StillPlanner
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.pipeline.watch import WatchClock
from tiledet.result import Event, Result
from tiledet.settings import NO_MOVERS_IN_STILLS, StreamOptions
from tiledet.sources.opening import Arrays
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings

log = logging.getLogger(__name__)

FRAMES_IN_FLIGHT = 2  # the devices have the next frame's sheets while the last one's boxes are merged
RESULTS_HELD = 4  # enough to ride out a consumer's hiccup; each may hold a whole frame
_AHEAD_FRAMES = 8  # of a recording are decoded during an inference, which would otherwise leave a core idle
_AHEAD_PIXELS = 17_000_000  # in all of them, which is 25 MB
FRESH_S = 0.2  # a live frame may always take this long, however fast the camera
STALE_S = 0.5  # and never longer, however slow
_DEVICE_SHARE = 0.8  # of a frame's time; the rest is for the host, and for frames that arrive in a bunch
_SMOOTHING = 0.2  # the time between frames is averaged over about five, so that jitter changes no plan
_GLANCE_S = 0.005  # a wait on the devices while a new frame may come, which delays that frame by as much
_REPLAY_PATIENCE_S = 1.0  # a waking camera's frames hold a visit's start, so they queue, unless we are stuck
_STALL_S = 1.0  # a stream that takes frames more seldom gains little from those between key frames
_HEAD_START_S = 0.5  # ample for a caller's next few lines, and short beside the work of reading ahead
_END_PATIENCE_S = 0.05  # from a frame's start, for a generator to tell that it was the last
_IDLE_S = 2.0  # with no frame for this long, a stream gives up its share of the devices


@dataclass(eq=False)
class _Job:
    """A frame on its way through the devices."""

    frame: Frame
    watched_s: float  # since the frame before
    sightings: list[Sightings] = field(default_factory=list)  # of each sheet that has come back
    rounds: int = 0


def make_planner(
    source: Source, search: Search, options: StreamOptions
) -> tuple[StillPlanner | VideoPlanner, Search]:
    """The planner that suits the source, and the search that decodes its sheets."""
    if source.kind == "stills":
        if options.movers:
            raise SettingError(NO_MOVERS_IN_STILLS)
        planner = StillPlanner(search, Masks(options.masks), options.quick)
        return planner, planner.search
    return VideoPlanner(search, Masks(options.masks), options), search


def make_batch(search: Search, frame: Frame, sheets: Sequence[Sheet]) -> Batch[Sightings]:
    return Batch(
        len(sheets),
        lambda index: search.prepare(frame.image, sheets[index]),
        lambda index, outputs: search.decode(outputs, sheets[index]),
    )


def _present(result: Result, frame: Frame, with_image: bool) -> Result:
    """The result in the pixels of the frame as it was recorded, which is what the caller has."""
    if frame.stored_wh != frame.size_wh:
        width, height = frame.stored_wh
        xyxy, regions = (
            stretch(each, frame.size_wh, (width, height)) for each in (result.xyxy, result.regions)
        )
        velocities = result.velocities * np.divide((width, height), frame.size_wh, dtype=np.float32)
        result = replace(
            result, width=width, height=height, xyxy=xyxy, regions=regions, velocities=velocities
        )
    return replace(result, image=frame.picture.stored) if with_image else result


def _keep_target(tracked: Result, reported: Result) -> Result:
    """The target as it is reported: a mask may have hidden it, and an object goes by its first id."""
    if tracked.target is None:
        return reported
    box = next(found.box for found in tracked if found.track_id == tracked.target.track_id)
    return replace(reported, target=next((found for found in reported if found.box == box), None))


class Worker:
    """Turns `frames` into `results`, in order, until either channel ends."""

    def __init__(
        self,
        source: Source,
        search: Search,
        options: StreamOptions,
        pool: Pool,
        share: Callable[[], float],
        life: Life | None = None,
    ) -> None:
        """`share` gives the part of the devices' time that is this stream's.

        A caller that brings a `life` takes the events from it, and its objects outlast the stream. Its
        results have a `picture`.
        """
        self.names = search.model.names
        zones, lines = make_zones(options.zones, self.names), make_lines(options.lines, self.names)
        if (zones or lines) and source.kind == "stills":
            raise SettingError(
                "Nothing arrives or departs in still pictures: give zones and lines a video or a camera."
            )
        self.life, self._owns_life, self._clock = (
            life or Life(),
            life is None,
            WatchClock(source.kind == "live"),
        )
        self.life.begin(options, dict(zip(search.names, search.thresholds.tolist(), strict=True)))
        if zones or lines:
            self.life.revise(zones=zones, lines=lines)
        self.source, self.options, self.pool = source, options, pool
        self._live = source.kind == "live"
        self.frames: Channel[Frame | SourceError] = Channel(1, lossy=self._live)
        self.results: Channel[Result] = Channel(RESULTS_HELD, lossy=self._live)
        self.steering = Steering()
        self.is_timed = False  # the caller gives each frame's time, as a log does
        self.finished_frames = self.inferences = 0
        self.frame_wh: Size | None = None  # of the latest frame
        self.turned_at = time.monotonic()
        self._planner, self._search = make_planner(source, search, options)
        if isinstance(self._planner, VideoPlanner) and not options.movers:  # they pass between key frames
            source.watcher = self._planner
        self._share = share
        self._jobs: deque[_Job] = deque()  # in the order of their frames
        self._batches: dict[_Job, Batch[Sightings]] = {}  # in the order that the pool got them
        self._blind = False
        self._interval_s, self._offered_s, self._started_at = FRESH_S, -math.inf, -math.inf

    @property
    def busy(self) -> bool:
        """Whether it has a claim on the devices' time. A dead camera or an unused feed has none."""
        return not self.results.ended and (bool(self._jobs) or time.monotonic() - self._started_at < _IDLE_S)

    def offer(self, item: Frame | SourceError, can_wait: bool = False) -> None:
        if isinstance(item, Frame):
            self._interval_s += _SMOOTHING * (min(item.clock_s - self._offered_s, STALE_S) - self._interval_s)
            self._offered_s, self.frame_wh = item.clock_s, item.stored_wh
        if can_wait and not self._blind:
            self.frames.put(item, JOIN_S, REPLAY_FRAMES)
        elif self.source.may_run_ahead and self.frame_wh:
            self.frames.put(item, capacity=min(_AHEAD_PIXELS // math.prod(self.frame_wh), _AHEAD_FRAMES))
        else:
            self.frames.put(item, _REPLAY_PATIENCE_S if isinstance(item, Frame) and item.replayed else 0)

    def take(self, timeout_s: float) -> Result | None:
        """The next result, with its events and those of the results that were dropped before it."""
        result = self.results.get(timeout_s)
        if result is not None and self._owns_life and (events := self.life.take_events(result.frame)):
            result = replace(result, events=events)
        return None if result is None else self.steering.correct(result)

    def take_last_events(self) -> tuple[Event, ...]:
        """Those that no result will carry."""
        return self.life.take_events() if self._owns_life and self.results.drained else ()

    def work(self) -> None:
        if not self._live:  # so that a `look_at` ahead of the caller's loop holds for a file's first frame
            self.results.wait_for_receiver(_HEAD_START_S)
        try:
            while not self.results.ended and (self._jobs or not self.frames.drained):
                self._turn()
        finally:
            self.pool.withdraw(self)
            self._jobs.clear()
            self._batches.clear()
            if self._owns_life:
                self.life.end()

    def _turn(self) -> None:
        self.turned_at = time.monotonic()
        self._note_blindness()
        is_full = self._live and bool(self._jobs) and self._window_is_full()
        self.source.full = is_full and self._is_crowded()
        self.source.stalled = is_full and self.turned_at - self._started_at > _STALL_S
        if not self._jobs:
            self._start_next(POLL_S)
        elif self._window_is_full() or self.frames.drained or self._blind:
            self._collect(POLL_S)
        elif next(iter(self._batches.values())).done.is_set() or not self._start_next(0):
            self._collect(_GLANCE_S)  # a result does not wait for the next frame to come

    @property
    def _in_step(self) -> bool:
        """A file that is steered waits for its consumer, whose answer to one frame is meant for the next."""
        return self.steering.used and not self._live

    def _is_crowded(self) -> bool:
        """Whether other cameras keep the devices busy, so that a second frame would only take memory."""
        return self._live and 2 * self._share() * sum(device.lanes for device in self.pool.devices) < 1

    def _window_is_full(self) -> bool:
        # Where to look for a target depends on the frame before.
        if self._in_step or self.options.low_latency or self.steering.is_following or self._is_crowded():
            return True
        if len(self._jobs) < FRAMES_IN_FLIGHT or self.source.kind != "stills":
            return len(self._jobs) >= FRAMES_IN_FLIGHT
        # Stills do not depend on one another, so small ones may run as far ahead as fills every lane twice.
        sheets = sum(batch.count - 1 for batch in self._batches.values() if batch.count) + len(self._jobs)
        return sheets >= 2 * sum(device.lanes for device in self.pool.devices)

    def _start_next(self, timeout_s: float) -> bool:
        if self._live and self._blind:
            time.sleep(timeout_s)  # leave frames to be replaced, so that the first one seen is fresh
            return False
        if self._in_step and not self.results.wait_for_receiver(timeout_s):
            return False
        item = self.frames.get(timeout_s)
        if isinstance(item, SourceError):
            self._report_unreadable(item)
        elif item:
            self._started_at = time.monotonic()
            self.steering.apply(self._planner, item, self._follow)
            self._jobs.append(job := _Job(item, self._clock.tick(item)))
            self._submit(job, self._planner.plan(item, self._count_affordable()))
        return item is not None

    def _follow(self, track_id: int | None) -> None:
        if isinstance(self._planner, VideoPlanner):
            self._planner.pursuit.follow(None if track_id is None else self.life.find_track(track_id))

    def _report_unreadable(self, error: SourceError) -> None:
        while self._jobs and not self.results.ended:
            self._collect(POLL_S)
        if not self.options.on_error:
            raise error
        self.options.on_error(error)

    def _count_affordable(self) -> int | None:
        """How many sheets a live frame has time for. A log's plans must repeat, unless it has lost frames."""
        if not self._live or (self.is_timed and not self.frames.dropped):
            return None
        time_s = _DEVICE_SHARE * self._share() * max(self._interval_s, FRESH_S)
        return max(int(time_s * self.pool.sheets_per_s), 1)

    def _submit(self, job: _Job, sheets: Sequence[Sheet]) -> None:
        job.rounds += 1
        self._batches[job] = self.pool.submit(make_batch(self._search, job.frame, sheets), self)

    def _collect(self, timeout_s: float) -> None:
        """Take in the oldest batch if it is done in time, and hand over the frames that are then complete."""
        job, batch = next(iter(self._batches.items()))
        if not self._wait(batch, timeout_s):
            return
        job.sightings += self._batches.pop(job).outcome()
        if (
            job.rounds == 1
            and isinstance(self._planner, StillPlanner)
            and (sheets := self._planner.plan_closer_look(job.frame, job.sightings))
        ):
            self._submit(job, sheets)
        while self._jobs and self._jobs[0] not in self._batches:
            self._finish(self._jobs.popleft())

    def _wait(self, batch: Batch[Sightings], timeout_s: float) -> bool:
        """Stills give up on a blind pool as `detect` does. Video waits, even if a frame needs no sheet."""
        if self.source.kind == "stills":
            return self.pool.wait(batch, timeout_s)
        if self._blind and not batch.count:
            time.sleep(timeout_s)
            return False
        return batch.done.wait(timeout_s)

    def _finish(self, job: _Job) -> None:
        result = self._planner.finish(job.frame, job.sightings)
        self.finished_frames += 1
        self.inferences += result.inferences
        result = _present(result, job.frame, self.options.with_images)
        if self.source.kind != "stills":
            result = _keep_target(result, self.life.follow(result, job.frame, job.watched_s))
            if result.present and self._owns_life and self._was_last_frame():
                self.life.end()
                result = replace(result, present=())
        job.frame.picture.drop_colours()  # they are twice its size, and a resting camera holds it for seconds
        self.results.put(result if self._owns_life else replace(result, picture=job.frame.picture))

    def _was_last_frame(self) -> bool:
        """A file's reader soon tells. A caller's generator may itself be waiting for this frame's result."""
        if self._jobs:
            return False
        if isinstance(self.source, Arrays) and self.source.length is None:
            self.frames.wait(self._started_at + _END_PATIENCE_S - time.monotonic())
        elif not self._live:
            self.frames.wait(JOIN_S)
        return self.frames.drained

    def _note_blindness(self) -> None:
        problem = self.pool.problem
        if problem and not self._blind:
            log.warning("%s is blind until a device returns. %s", self.source.name, problem)
        elif self._blind and not problem:
            log.warning("%s can see again.", self.source.name)
        self._blind = problem is not None
        if self._blind or self.source.problem:
            self._clock.interrupt()
