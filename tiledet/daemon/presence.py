"""From tracks to events: one arrival and one departure for each object, and for each zone that it enters.

A track ends whenever the model loses its object for a few seconds. A visit outlasts that: it waits, and takes
up the next track that appears where its object was. All durations are of watched time, so nothing leaves
while the camera is blind.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tiledet.daemon.events import Counts, Event, EventType, Tally, new_id
from tiledet.daemon.visit import (
    PARKED_AFTER_S,
    Scene,
    Stay,
    Visit,
    distance,
    is_in,
    may_still_stand,
    photograph,
    see,
)
from tiledet.daemon.zones import Groups, Zone
from tiledet.result import Detection, Result
from tiledet.tiling.masks import Masks

MAX_VISITS = 1000
MAX_PATIENCE_S = 60.0  # for a parked object that is out of sight: a lorry may stand in front of it
RELABEL_S = 1.0
ZONE_MARGIN = 0.15  # of an object's height: a box that trembles on a zone's edge stays inside
ZONE_LEAVE_S = 1.0


class Presence:
    def __init__(
        self,
        camera: str,
        groups: Groups,
        zones: Sequence[Zone] = (),
        *,
        masks: Masks | None = None,
        threshold: float = 0.0,
        arrive_after_s: float = 0.0,
        leave_after_s: float = 5.0,
    ) -> None:
        self.camera = camera
        self._zones = {zone.name: zone for zone in zones}
        self._groups: dict[str | None, Groups] = {None: groups} | {zone.name: zone.groups for zone in zones}
        self._masks, self._threshold = masks, threshold
        self._arrive_after_s = arrive_after_s
        self._leave_after_s = leave_after_s
        self._size_wh = (0, 0)
        self._by_track: dict[int, Visit] = {}

    @property
    def tallies(self) -> list[Tally]:
        return list(self.counts())

    def counts(self) -> Counts:
        """Every tally, zeros included. A total is always its arrivals less its departures."""
        present = [visit for visit in self._by_track.values() if visit.object_id]
        counts: Counts = {}
        for zone, groups in self._groups.items():
            labels = Counter(v.label for v in present if zone is None or is_in(v, zone))
            counts[Tally(zone, None)] = labels.total()
            for name, members in groups.items():
                tally = Tally(zone, name, is_group=len(members) > 1 or name not in members)
                counts[tally] = sum(labels[member] for member in members)
        return counts

    def scene(self) -> Scene:
        """A copy, safe to hand to another thread."""
        present = (visit for visit in self._by_track.values() if visit.object_id)
        copies = [replace(v, stays={name: replace(stay) for name, stay in v.stays.items()}) for v in present]
        return Scene(self._size_wh, copies)

    def resume(self, scene: Scene) -> None:
        """Expect these objects under new track ids, as after a restart."""
        self._size_wh = scene.size_wh
        self._by_track = {-1 - index: visit for index, visit in enumerate(scene.visits)}

    def update(self, result: Result, elapsed_s: float) -> list[Event]:
        """The events of a frame, which came after `elapsed_s` of watching."""
        self._fit((result.width, result.height))
        found = {each.track_id: each for each in result if each.track_id is not None}
        events: list[Event] = []
        for track_id in self._by_track.keys() - found.keys():
            if self._has_left(self._by_track[track_id], result, elapsed_s):
                events += self._depart(self._by_track.pop(track_id), result)
        for track_id, detection in found.items():
            events += self._follow(track_id, detection, result, elapsed_s)
        return events

    def _fit(self, size_wh: tuple[int, int]) -> None:
        """A camera may come back at another resolution."""
        if size_wh != self._size_wh:
            for visit in self._by_track.values():
                x, y = size_wh[0] / self._size_wh[0], size_wh[1] / self._size_wh[1]
                x1, y1, x2, y2 = visit.box
                visit.box = visit.place = (x1 * x, y1 * y, x2 * x, y2 * y)
            self._size_wh = size_wh

    def _follow(self, track_id: int, found: Detection, result: Result, elapsed_s: float) -> Iterator[Event]:
        visit = self._by_track.get(track_id)
        if visit and visit.mislabelled_s >= RELABEL_S:  # the dog that proves to be a person must alert as one
            yield from self._depart(self._by_track.pop(track_id), result)
            visit = None
        if visit is None:
            if len(self._by_track) >= MAX_VISITS:
                return
            visit = Visit(found.label, found.score, found.box, found.box, result.timestamp, result.timestamp)
            self._by_track[track_id], elapsed_s = visit, 0.0
        see(visit, found, result, elapsed_s)
        if not visit.object_id and (lost := self._lost_one_like(visit)) is not None:
            visit = self._by_track[track_id] = self._by_track.pop(lost)
            see(visit, found, result, elapsed_s)
        # A track that is only being kept alive reports the threshold itself, and is no evidence.
        visit.sightings += found.age_s == 0 and found.score > self._threshold + 1e-4
        if not visit.object_id and (visit.sightings < 2 or visit.seen_s < self._arrive_after_s):
            self._cross_zones(visit, result, elapsed_s)
            return
        photograph(visit, found, result)
        if not visit.object_id:
            visit.object_id = new_id(self.camera, result.timestamp)
            yield self._event("arrival", visit, None, result)
        yield from self._cross_zones(visit, result, elapsed_s)

    def _lost_one_like(self, newcomer: Visit) -> int | None:
        distances = {
            track_id: distance(visit, newcomer)
            for track_id, visit in self._by_track.items()
            if visit.object_id and (visit.unseen_s or track_id < 0)
        }
        nearest = min(distances, key=distances.__getitem__, default=None)
        return nearest if nearest is not None and distances[nearest] <= 1 else None

    def _cross_zones(self, visit: Visit, result: Result, elapsed_s: float) -> list[Event]:
        events = []
        for name, zone in self._zones.items():
            stay = visit.stays.get(name)
            if stay and stay.announced:
                margin = ZONE_MARGIN * (visit.box[3] - visit.box[1])
                outside = zone.depth(visit.box, self._size_wh) < -margin
                stay.outside_s = stay.outside_s + elapsed_s if outside else 0.0
                if stay.outside_s >= min(ZONE_LEAVE_S, self._leave_after_s):
                    events.append(self._event("departure", visit, name, result))
                    del visit.stays[name]
            elif visit.label not in zone.groups or zone.depth(visit.box, self._size_wh) < 0:
                visit.stays.pop(name, None)
            elif stay is None:
                visit.stays[name] = Stay(result.timestamp)
            else:
                stay.inside_s += elapsed_s
                if visit.object_id and stay.inside_s >= self._arrive_after_s:
                    stay.announced = True
                    events.append(self._event("arrival", visit, name, result))
        # A zone that was taken out of the configuration while the daemon was stopped.
        for name in visit.stays.keys() - self._zones.keys():
            if is_in(visit, name):
                events.append(self._event("departure", visit, name, result))
            del visit.stays[name]
        return events

    def _has_left(self, visit: Visit, result: Result, elapsed_s: float) -> bool:
        visit.unseen_s += elapsed_s
        if not visit.object_id or visit.parked_s < PARKED_AFTER_S or self._is_unwatched(visit):
            return visit.unseen_s >= self._leave_after_s
        visit.gone_s = 0.0 if may_still_stand(visit, result) else visit.gone_s + elapsed_s
        return visit.gone_s >= max(self._leave_after_s, min(visit.parked_s / 4, MAX_PATIENCE_S))

    def _is_unwatched(self, visit: Visit) -> bool:
        """The classes and masks may have changed while the daemon was stopped."""
        masked = self._masks and self._masks.hide(np.array([visit.box], np.float32), self._size_wh)[0]
        return bool(masked) or visit.label not in self._groups[None]

    def _depart(self, visit: Visit, result: Result) -> list[Event]:
        zones = [name for name in visit.stays if is_in(visit, name)]
        return [self._event("departure", visit, zone, result) for zone in (*zones, None) if visit.object_id]

    def _event(self, event_type: EventType, visit: Visit, zone: str | None, result: Result) -> Event:
        since = visit.since if zone is None else visit.stays[zone].since
        return Event(
            event_type=event_type,
            object_id=visit.object_id,
            camera=self.camera,
            zone=zone,
            label=visit.label,
            score=visit.score,
            box=visit.box,
            width=result.width,
            height=result.height,
            timestamp=result.timestamp,
            duration_s=max(0.0, visit.last_seen - since) if event_type == "departure" else 0.0,
            snapshot=visit.snapshot,
        )
