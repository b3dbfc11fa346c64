"""The machine's state for one camera, and the events that wait to be taken."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiledet.frames import Frame
from tiledet.life.dismissals import Dismissal, Dismissed
from tiledet.life.machine import MAX_VISITS, Rules, Step, Tick, advance, prune, resume
from tiledet.life.visits import Scene, Visit
from tiledet.result import Event, Result
from tiledet.settings import StreamOptions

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
        self._dismissed = Dismissed()
        self._tick: Tick | None = None  # of this stream's last frame
        self._is_revised = False
        self._events: list[Event] = []
        self._lock = threading.RLock()

    def begin(self, options: StreamOptions, thresholds: Mapping[str, float]) -> None:
        """A new stream starts, and numbers its tracks anew."""
        with self._lock:
            self._tick = None
            self._dismissed.forget_tracks()
            self._rules = replace(self._rules, options=options, thresholds=thresholds)

    def revise(self, dismissals: Mapping[str, Dismissal] | None = None, **rules: Any) -> None:
        """New `zones`, `lines`, `masks` or dismissals (by object id), from the next frame or `send_away`."""
        with self._lock:
            self._rules, self._is_revised = replace(self._rules, **rules), True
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
            unwanted = self._rules.masks.hide(result.xyxy, size_wh)
            if self._dismissed:
                unwanted |= self._dismissed.hide(result, picture, tick.now_s)
            result = result[~unwanted] if unwanted.any() else result
            self._keep(advance(self._scene, result, picture, tick, self._rules))
            if self._dismissed:  # or one that is parked would stay for as long as its place looks the same
                self._prune(
                    lambda v: v.is_hidden and v.is_parked and self._dismissed.recognise(v, picture),
                    tick,
                )
            return _report(result, self._scene)

    def find_track(self, track_id: int) -> int:
        """The tracker's own id for the object that is reported under this one."""
        with self._lock:
            later = (visit.later_track_id for visit in self._scene.visits if visit.track_id == track_id)
            return next(later, None) or track_id

    def take_events(self, until_frame: float = math.inf) -> tuple[Event, ...]:
        """Each event is given once, in order."""
        with self._lock:
            due = list(itertools.takewhile(lambda event: event.frame <= until_frame, self._events))
            del self._events[: len(due)]
            return tuple(due)

    def take_news(self) -> tuple[Scene, tuple[Event, ...]]:
        """What has arrived and not departed, and the events that have made it so since the last call."""
        with self._lock:
            return self._scene.arrived, self.take_events()

    def _prune(self, is_unwanted: Callable[[Visit], bool], tick: Tick) -> None:
        self._is_revised = False
        self._keep(
            prune(self._scene, lambda v: v.object_id in self._dismissed or is_unwanted(v), self._rules, tick)
        )

    def _keep(self, step: Step) -> None:
        self._scene, events = step
        self._events += events
        if events and (waiting := len(self._events)) > MAX_WAITING:
            self._events = _drop_oldest(self._events, waiting - MAX_WAITING)
            self.dropped_events += waiting - len(self._events)


def _report(result: Result, scene: Scene) -> Result:
    """An object keeps its first id, whichever track follows it now."""
    present = tuple(visit.describe() for visit in scene.visits if visit.object_id)
    best_views = tuple(visit.track_id for visit in scene.visits if visit.is_best_view)
    first_ids = {visit.later_track_id: visit.track_id for visit in scene.visits}
    shown = [] if result.track_ids is None else result.track_ids.tolist()
    track_ids = np.array([first_ids.get(track_id, track_id) for track_id in shown], np.int64)
    return replace(result, present=present, best_views=best_views, track_ids=track_ids)


def _drop_oldest(events: Sequence[Event], count: int) -> list[Event]:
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
    return [event for index, event in enumerate(events) if index not in dropped]
