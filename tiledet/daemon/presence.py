"""From tracks to events: one arrival and one departure for each object, and for each zone that it enters.

The tracker follows an object through short hidings. A visit outlasts even its track, over a night or a
restart: it waits, and takes up a new track that appears in its very place. Waiting is counted in watched
time, so nothing leaves while the camera is blind or off.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tiledet.boxes import Size
from tiledet.daemon.events import Counts, Event, EventType, Tally, new_id
from tiledet.daemon.snapshots import take_close_up
from tiledet.daemon.visit import Scene, Stay, Visit, find_in_place, may_still_stand, note_sighting, photograph
from tiledet.daemon.zones import Groups, Zone
from tiledet.result import Detection, Result

MAX_VISITS = 1000  # at a time. Only a broken model or threshold gives more
PATIENCE = 0.25  # of the time that a parked object stood, for which it may be out of sight
MAX_PATIENCE_S = 60.0  # long enough for a lorry to stand in front of it
MAX_BREAK_S = 600.0  # in watching. After a longer one, whoever stands in someone's place is someone else
RELABEL_S = 1.0  # under a label of another kind: one stray frame must not raise an alarm
ZONE_MARGIN = 0.15  # of an object's height: a box that trembles on a zone's edge stays inside
ZONE_LEAVE_S = 1.0  # and so does one that is wrong for a few frames
UNCONFIRMED_SIGHTINGS = 2  # before an arrival, where the tracker does not confirm: most flukes come once
_SCORE_ERROR = 1e-4  # of float32


class Presence:
    """What is present at one camera."""

    def __init__(
        self,
        camera: str,
        groups: Groups,
        *,
        thresholds: Sequence[float] = (),
        confirmed: bool = True,
        arrive_after_s: float = 0.0,
        leave_after_s: float = 5.0,
    ) -> None:
        """`thresholds` go by class id. `confirmed` says that the tracker reports only what it is sure of."""
        self.camera, self.groups = camera, groups
        self.size_wh: Size = (0, 0)
        self.pixel_aspect = 1.0  # a pixel's width over its height
        self._thresholds, self._confirmed = thresholds, confirmed
        self._arrive_after_s, self._leave_after_s = arrive_after_s, leave_after_s
        self._zones: dict[str, Zone] = {}
        self._by_track: dict[int, Visit] = {}  # negative for those that await a new track

    @property
    def tallies(self) -> list[Tally]:
        return list(self.count())

    def count(self) -> Counts:
        """Every tally, zeros included. A total is always its arrivals less its departures."""
        present, counts = self._list_present().values(), Counts()
        for zone, groups in [(None, self.groups), *((z.name, z.groups) for z in self._zones.values())]:
            labels = Counter(visit.label for visit in present if zone is None or zone in visit.zones)
            counts[Tally(zone, None)] = labels.total()
            for name, members in groups.items():
                tally = Tally(zone, name, is_group=len(members) > 1 or name not in members)
                counts[tally] = sum(labels[member] for member in members)
        return counts

    def describe(self) -> list[dict[str, Any]]:
        """The objects that are counted, ready for JSON."""
        return [
            {
                "object_id": visit.object_id,
                "label": visit.label,
                "score": round(visit.score, 3),
                "box": [round(side, 1) for side in visit.box],
                "track_id": track_id if track_id >= 0 else None,
                "seen": track_id >= 0 and not visit.unseen_s,
                "zones": visit.zones,
            }
            for track_id, visit in self._list_present().items()
        ]

    def copy_scene(self) -> Scene:
        """Safe to hand to another thread."""
        present = self._list_present().values()
        copies = [replace(v, stays={name: replace(stay) for name, stay in v.stays.items()}) for v in present]
        return Scene(self.size_wh, copies)

    def resume(self, scene: Scene, now_s: float) -> None:
        """Expect these objects under new track ids, as after a restart."""
        self.size_wh = scene.size_wh
        self._by_track = {-1 - index: visit for index, visit in enumerate(scene.visits)}
        for visit in scene.visits:
            break_s = now_s - visit.last_seen - visit.unseen_s
            if abs(break_s) > MAX_BREAK_S:  # or the clock was set, so it counts towards no duration
                _shift_times(visit, break_s)
                if visit.is_creature or not visit.is_parked:
                    visit.parked_s, visit.unseen_s = 0.0, self._leave_after_s

    def set_zones(self, zones: Sequence[Zone], timestamp: float) -> list[Event]:
        """Objects leave a zone that has gone, or that no longer takes their class."""
        self._zones, events = {zone.name: zone for zone in zones}, []
        for visit in self._by_track.values():
            for name in list(visit.stays):
                if name not in self._zones or visit.label not in self._zones[name].groups:
                    events += self._leave_zone(visit, name, timestamp)
        return events

    def dismiss(self, is_unwanted: Callable[[Visit], bool], timestamp: float) -> list[Event]:
        """Make these objects leave at once."""
        tracks = [track_id for track_id, visit in self._by_track.items() if is_unwanted(visit)]
        return [event for track_id in tracks for event in self._depart(track_id, timestamp)]

    def update(self, result: Result, now_s: float, elapsed_s: float) -> list[Event]:
        """The events of a frame that was taken at `now_s`, after `elapsed_s` of watching."""
        self._fit((result.width, result.height))
        found = {each.track_id: each for each in result if each.track_id is not None}
        events: list[Event] = []
        for track_id, visit in list(self._by_track.items()):
            # The dog that proves to be a person must alert as one.
            if visit.mislabelled_s >= RELABEL_S or (
                track_id not in found and self._has_left(visit, result, elapsed_s)
            ):
                events += self._depart(track_id, result.timestamp)
        for track_id, detection in found.items():
            is_new = track_id not in self._by_track
            if visit_of_track := self._find_visit(track_id, detection, now_s, found):
                note_sighting(visit_of_track, detection, now_s, 0.0 if is_new else elapsed_s)
                events += self._follow(visit_of_track, detection, result, elapsed_s)
        return events

    def _list_present(self) -> dict[int, Visit]:
        return {track_id: visit for track_id, visit in self._by_track.items() if visit.object_id}

    def _fit(self, size_wh: Size) -> None:
        """A camera may come back at another resolution."""
        if size_wh != self.size_wh:
            for visit in self._by_track.values():
                x, y = size_wh[0] / self.size_wh[0], size_wh[1] / self.size_wh[1]
                x1, y1, x2, y2 = visit.box
                visit.box = visit.place = (x1 * x, y1 * y, x2 * x, y2 * y)
            self.size_wh = size_wh

    def _find_visit(
        self, track_id: int, found: Detection, now_s: float, in_view: dict[int, Detection]
    ) -> Visit | None:
        """The track's own, or a lost one in whose place it is, or a new one."""
        visit = self._by_track.get(track_id)
        if visit and visit.object_id:
            return visit
        lost = {other: each for other, each in self._list_present().items() if other not in in_view}
        if (index := find_in_place(list(lost.values()), found)) is not None:
            visit = self._by_track.pop(list(lost)[index])
        elif visit is None and len(self._by_track) < MAX_VISITS:
            visit = Visit(found.label, found.score, found.box, found.box, now_s, now_s)
        if visit:
            self._by_track[track_id] = visit
        return visit

    def _follow(self, visit: Visit, found: Detection, result: Result, elapsed_s: float) -> list[Event]:
        # A track that is only being kept alive reports the threshold itself, which is no evidence.
        threshold = self._thresholds[found.class_id] if self._thresholds else 0.0
        if not found.age_s and found.score > threshold + _SCORE_ERROR:
            visit.sightings += 1
            # A belief fades as its object walks out of sight, which makes the visit no less real.
            visit.score = max(visit.score, found.score) if self._confirmed else found.score
        events = []
        is_real = self._confirmed or visit.sightings >= UNCONFIRMED_SIGHTINGS
        is_due = is_real and visit.seen_s >= self._arrive_after_s
        if arriving := is_due and not visit.object_id:
            visit.object_id = new_id(self.camera, result.timestamp)
            events.append(self._make_event("arrival", visit, None, result.timestamp))
        if visit.object_id:
            photograph(visit, found, result, self.pixel_aspect)
        for zone in self._zones.values():
            events += self._cross(zone, visit, result.timestamp, elapsed_s, arriving)
        if result.image is not None and any(event.event_type == "arrival" for event in events):
            picture = take_close_up(result.image, visit.box, self.pixel_aspect)
            events = [replace(e, snapshot=picture) if e.event_type == "arrival" else e for e in events]
        return events

    def _cross(
        self, zone: Zone, visit: Visit, timestamp: float, elapsed_s: float, arriving: bool
    ) -> list[Event]:
        if visit.label not in zone.groups:
            return self._leave_zone(visit, zone.name, timestamp)
        depth, stay = zone.measure_depth(visit.box, self.size_wh), visit.stays.get(zone.name)
        if stay and stay.announced:
            outside = depth < -ZONE_MARGIN * (visit.box[3] - visit.box[1])
            stay.outside_s = stay.outside_s + elapsed_s if outside else 0.0
            has_left = stay.outside_s >= min(ZONE_LEAVE_S, self._leave_after_s)
            return self._leave_zone(visit, zone.name, timestamp) if has_left else []
        if depth < 0:
            return self._leave_zone(visit, zone.name, timestamp)
        # One who walks in must be inside on two frames. One who is first reported there has waited already.
        is_sure = stay is not None or arriving
        if stay:
            stay.inside_s += elapsed_s
        else:
            stay = visit.stays[zone.name] = Stay(visit.last_seen)
        stay.announced = is_sure and bool(visit.object_id) and stay.inside_s >= self._arrive_after_s
        return [self._make_event("arrival", visit, zone.name, timestamp)] if stay.announced else []

    def _has_left(self, visit: Visit, result: Result, elapsed_s: float) -> bool:
        visit.unseen_s += elapsed_s
        if not (visit.object_id and visit.is_parked):
            return visit.unseen_s >= self._leave_after_s
        visit.gone_s = 0.0 if may_still_stand(visit, result) else visit.gone_s + elapsed_s
        return visit.gone_s >= max(self._leave_after_s, min(PATIENCE * visit.parked_s, MAX_PATIENCE_S))

    def _leave_zone(self, visit: Visit, zone: str, timestamp: float) -> list[Event]:
        events = [self._make_event("departure", visit, zone, timestamp)] if zone in visit.zones else []
        visit.stays.pop(zone, None)
        return events

    def _depart(self, track_id: int, timestamp: float) -> list[Event]:
        visit = self._by_track.pop(track_id)
        places = (*visit.zones, None) if visit.object_id else ()
        return [self._make_event("departure", visit, zone, timestamp) for zone in places]

    def _make_event(self, event_type: EventType, visit: Visit, zone: str | None, timestamp: float) -> Event:
        since = visit.since if zone is None else visit.stays[zone].since
        return Event(
            event_type=event_type,
            object_id=visit.object_id,
            camera=self.camera,
            zone=zone,
            label=visit.label,
            score=visit.score,
            box=visit.box,
            width=self.size_wh[0],
            height=self.size_wh[1],
            timestamp=timestamp,
            duration_s=max(0.0, visit.last_seen - since) if event_type == "departure" else 0.0,
            snapshot=visit.snapshot,
        )


def _shift_times(visit: Visit, by_s: float) -> None:
    visit.since += by_s
    visit.last_seen += by_s
    for stay in visit.stays.values():
        stay.since += by_s
