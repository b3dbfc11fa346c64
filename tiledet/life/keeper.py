"""The machine's state for one camera, and the events that wait to be taken."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiledet.frames import Frame
from tiledet.life.dismissals import Dismissal, Dismissed
from tiledet.life.lines import Line
from tiledet.life.machine import MAX_VISITS, Rules, Step, Tick, advance, prune, resume
from tiledet.life.visits import Scene, Visit
from tiledet.life.zones import Zone
from tiledet.result import Event, Result
from tiledet.settings import StreamOptions
from tiledet.tiling.masks import Masks

MAX_WAITING = 2 * MAX_VISITS  # events: a full scene can arrive and depart before any is dropped


class Life:
    """Any thread may use it. A stream has its own, and the daemon hands one from stream to stream."""

    def __init__(
        self,
        scene: Scene | None = None,
        name_object: Callable[[Any], str] | None = None,
        epoch_s: float = 0.0,
    ) -> None:
        """`scene` is what an earlier run left, whose times are the frames' clock plus `epoch_s`."""
        numbers = itertools.count(1)
        self.dropped_events = 0
        self._scene, self._epoch_s = scene or Scene(), epoch_s
        self._rules = Rules(name_object=name_object or (lambda _: str(next(numbers))))
        self._masks, self._dismissed = Masks(), Dismissed()
        self._tick: Tick | None = None  # of this stream's last frame
        self._is_revised = False
        self._events: deque[Event] = deque()
        self._lock = threading.Lock()

    def begin(self, options: StreamOptions, thresholds: Mapping[str, float]) -> None:
        """A new stream starts, and numbers its tracks anew."""
        with self._lock:
            self._tick = None
            self._dismissed.forget_tracks()
            self._rules = replace(
                self._rules,
                arrive_after_s=options.arrive_after_s,
                leave_after_s=options.leave_after_s,
                confirmed=bool(options.confirm),
                thresholds=thresholds,
                with_snapshots=bool(options.with_snapshots),
                rates_views=bool(options.with_snapshots or options.with_images),
            )

    def revise(
        self,
        *,
        zones: Sequence[Zone] | None = None,
        lines: Sequence[Line] | None = None,
        masks: Masks | None = None,
        dismissals: Mapping[str, Dismissal] | None = None,
    ) -> None:
        """What this shuts out departs with the next frame, or at `send_away`. Dismissals go by object id."""
        with self._lock:
            self._is_revised = True
            if zones is not None:
                self._rules = replace(self._rules, zones=zones)
            if lines is not None:
                self._rules = replace(self._rules, lines=lines)
            if masks is not None:
                self._masks = masks
            if dismissals is not None:
                self._dismissed.update(dismissals)

    def send_away(self, is_unwanted: Callable[[Visit], bool], timestamp: Any) -> None:
        """Between two frames, these objects depart, with whatever `revise` has shut out."""
        with self._lock:
            self._prune(is_unwanted, Tick(self._scene.size_wh, timestamp))

    def end(self) -> None:
        """Everything departs, on the last frame."""
        with self._lock:
            if self._tick:
                self._prune(lambda _: True, self._tick)

    def follow(self, result: Result, frame: Frame, elapsed_s: float) -> Result:
        """The result with what is present, and without what is dismissed. Its events wait to be taken."""
        picture, size_wh = frame.picture, frame.stored_wh
        aspect = frame.size_wh[0] / size_wh[0] * size_wh[1] / frame.size_wh[1]
        tick = Tick(size_wh, result.timestamp, result.frame, frame.clock_s + self._epoch_s, elapsed_s, aspect)
        with self._lock:
            if self._tick is None:
                self._scene = resume(self._scene, tick.now_s, self._rules)
            if self._is_revised:
                self._prune(lambda _: False, tick._replace(size_wh=self._scene.size_wh))
            self._tick = tick
            # The masks again, for a frame that was already on its way when they changed.
            unwanted = self._masks.hide(result.xyxy, size_wh)
            if self._dismissed:
                unwanted |= self._dismissed.hide(result, picture.stored, tick.now_s)
            result = result[~unwanted] if unwanted.any() else result
            before = self._scene
            self._keep(advance(self._scene, result, picture, tick, self._rules))
            if self._dismissed:  # or one that is parked would stay for as long as its place looks the same
                self._prune(
                    lambda v: v.is_hidden and v.is_parked and self._dismissed.recognise(v, picture.stored),
                    tick,
                )
            if self._rules.rates_views:
                result = replace(result, best_views=_list_best_views(before, self._scene))
            return _report(result, self._scene)

    def find_track(self, track_id: int) -> int:
        """The tracker's own id for the object that is reported under this one."""
        with self._lock:
            heirs = (visit.heir_id for visit in self._scene.visits if visit.track_id == track_id)
            return next(heirs, None) or track_id

    def take_events(self, until_frame: int | None = None) -> tuple[Event, ...]:
        """Each event is given once, in order."""
        with self._lock:
            return self._take(until_frame)

    def take_news(self) -> tuple[Scene, tuple[Event, ...]]:
        """What has arrived and not departed, and the events that have made it so since the last call."""
        with self._lock:
            return self._scene.arrived, self._take(None)

    def _take(self, until_frame: int | None) -> tuple[Event, ...]:
        taken = []
        while self._events and (until_frame is None or self._events[0].frame <= until_frame):
            taken.append(self._events.popleft())
        return tuple(taken)

    def _prune(self, is_unwanted: Callable[[Visit], bool], tick: Tick) -> None:
        visits = self._scene.visits
        xyxy = np.array([visit.box for visit in visits]).reshape(-1, 4)
        masked = set(itertools.compress(visits, self._masks.hide(xyxy, self._scene.size_wh)))

        def must_go(visit: Visit) -> bool:
            return visit in masked or visit.object_id in self._dismissed or is_unwanted(visit)

        self._is_revised = False
        self._keep(prune(self._scene, must_go, self._rules, tick))

    def _keep(self, step: Step) -> None:
        self._scene = step.scene
        self._events += step.events
        if step.events and (excess := len(self._events) - MAX_WAITING) > 0:
            kept = _drop_oldest(self._events, excess)
            self.dropped_events += len(self._events) - len(kept)
            self._events = kept


def _list_best_views(before: Scene, scene: Scene) -> tuple[int | None, ...]:
    """An object's first view is its best too."""
    merits = {(visit.track_id, visit.since): visit.merit for visit in before.visits}
    return tuple(
        each.track_id for each in scene.visits if each.merit != merits.get((each.track_id, each.since))
    )


def _report(result: Result, scene: Scene) -> Result:
    """An object keeps its first id, whichever track follows it now."""
    present = tuple(visit.describe() for visit in scene.visits if visit.object_id)
    first_ids = {visit.heir_id: visit.track_id for visit in scene.visits if visit.heir_id}
    if not first_ids or result.track_ids is None:
        return replace(result, present=present)
    track_ids = np.array([first_ids.get(each, each) for each in result.track_ids.tolist()], np.int64)
    return replace(result, present=present, track_ids=track_ids)


def _drop_oldest(events: Sequence[Event], count: int) -> deque[Event]:
    """Without that many of the oldest. An arrival goes only with its departure, so the rest stay paired."""
    arrivals: dict[tuple[str, str | None], int] = {}
    dropped: set[int] = set()
    for index, event in enumerate(events):
        key = (event.object_id, event.zone)
        if event.event_type == "arrival":
            arrivals[key] = index
        elif event.event_type == "departure" and key in arrivals and len(dropped) < count:
            dropped |= {arrivals.pop(key), index}
    crossings = (index for index, event in enumerate(events) if event.event_type == "crossing")
    dropped.update(itertools.islice(crossings, max(0, count - len(dropped))))  # last, as counts rest on them
    return deque(event for index, event in enumerate(events) if index not in dropped)
