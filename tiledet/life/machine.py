"""The state machine, as pure functions: a scene and a frame's objects give the next scene and the events.

    reported --arrival--> moving <--> parked
                             \\         /
                              hidden (until it returns) --departure--> gone

Each arrival, in the picture or in a zone, gets exactly one departure. Time counts only while the camera is
watching, so nothing departs while it is blind.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tiledet.boxes import Size, stretch
from tiledet.frames import Picture
from tiledet.labels import MOVER
from tiledet.life.lines import Crossings, Line, finish_crossings, keep_passages, pass_lines
from tiledet.life.parking import are_in_place, find_in_place, may_still_stand, measure_patience_s
from tiledet.life.snapshots import measure_cover, rate_visit, take_close_up
from tiledet.life.visits import Scene, Stay, Visit, name_kind
from tiledet.life.zones import Zone, follow_stay
from tiledet.result import Detection, Event, EventType, Result
from tiledet.settings import LEAVE_AFTER_S
from tiledet.tiling.masks import locate_feet, measure_depths
from tiledet.video.appearance import take_patch

MAX_VISITS = 1000  # at a time. Only a broken model or threshold gives more
MAX_BREAK_S = 600.0  # in watching. After a longer one, whoever stands in someone's place is someone else
RELABEL_S = 1.0  # under a label of another kind: one stray frame must not raise an alarm
UNCONFIRMED_SIGHTINGS = 2  # before an arrival, where the tracker does not confirm: most flukes come once
_CLEAR_SHARE = 0.1  # of its box that others may overlap, while an object still counts as in full view
_SCORE_ERROR = 1e-4  # of float32


@dataclass(frozen=True, kw_only=True)
class Rules:
    name_object: Callable[[Any], str]  # gives a new id, from the timestamp of an arrival
    zones: Sequence[Zone] = ()
    lines: Sequence[Line] = ()
    arrive_after_s: float = 0.0
    leave_after_s: float = LEAVE_AFTER_S
    confirmed: bool = True  # the tracker reports only what it is sure of
    thresholds: Mapping[str, float] = field(default_factory=dict)
    with_snapshots: bool = False
    rates_views: bool = False  # for snapshots, or for a caller that has the frames


class Tick(NamedTuple):
    """When and where something happens."""

    size_wh: Size
    timestamp: Any
    frame: int = 0
    now_s: float = 0.0  # by a steady clock
    elapsed_s: float = 0.0  # of watching, since the last frame
    pixel_aspect: float = 1.0


class Step(NamedTuple):
    scene: Scene
    events: list[Event]


def advance(scene: Scene, result: Result, picture: Picture, tick: Tick, rules: Rules) -> Step:
    """What one frame's objects make of the scene."""
    if not (len(result) or scene.visits):  # as on most of a camera's frames
        return Step(Scene(tick.size_wh, []), [])
    detections = list(result)
    seen, hidden, events = _follow_tracks(_fit(scene, tick.size_wh).visits, detections, picture, tick, rules)
    new, hidden = _meet_new_tracks(seen.keys(), hidden, detections, picture, tick, rules)
    indexes, earlier = [*seen, *new], [*seen.values(), *new.values()]

    # The geometry of all at once, as NumPy is slow on single boxes.
    xyxy = result.xyxy[indexes]
    feet, in_place = locate_feet(xyxy, tick.size_wh), are_in_place(earlier, xyxy).tolist()
    covers = measure_cover(xyxy, np.array([visit.is_parked for visit in earlier], bool)).tolist()
    depths_px = [measure_depths(zone.points, feet, tick.size_wh).tolist() for zone in rules.zones]

    visits = []
    for index, before, is_in_place, cover, (x, y), *depths in zip(
        indexes, earlier, in_place, covers, feet.tolist(), *depths_px, strict=True
    ):
        watched = tick._replace(elapsed_s=0.0) if index in new else tick
        visit = _see(before, detections[index], is_in_place, cover, watched, rules)
        visit = _picture(visit, detections[index], cover, picture, watched, rules)
        visit = _move_among_zones(visit, bool(before.object_id), depths, watched, rules)
        events += _tell_changes(before, visit, picture, tick, rules)
        if rules.lines and not detections[index].age_s:  # a box that is only foreseen crosses nothing
            visit, crossings = pass_lines(visit, (x, y), rules.lines, tick.size_wh)
            events += _tell_crossings(visit, crossings, tick)
        visits.append(visit)
    return Step(Scene(tick.size_wh, visits + hidden), events)


def depart(visit: Visit, tick: Tick) -> list[Event]:
    """It ends any crossing that it had begun, and leaves its zones and then the picture."""
    departures = [_tell("departure", visit, zone, tick) for zone in (*visit.zones, None) if visit.object_id]
    return _tell_crossings(visit, finish_crossings(visit), tick) + departures


def prune(scene: Scene, is_unwanted: Callable[[Visit], bool], rules: Rules, tick: Tick) -> Step:
    """These objects depart at once, and the others leave each zone that has gone or no longer takes them."""
    visits, events = [], []
    for visit in scene.visits:
        is_going, visit = is_unwanted(visit), keep_passages(visit, rules.lines)
        if is_going:
            events += depart(visit, tick)
            continue
        names = {zone.name for zone in rules.zones if zone.takes(visit.label)}
        events += [_tell("departure", visit, name, tick) for name in visit.zones if name not in names]
        stays = {name: stay for name, stay in visit.stays.items() if name in names}
        visits.append(visit if len(stays) == len(visit.stays) else replace(visit, stays=stays))
    return Step(Scene(scene.size_wh, visits), events)


def resume(scene: Scene, now_s: float, rules: Rules) -> Scene:
    """The scene of an earlier stream, whose objects now await new tracks."""
    visits = []
    for stored in scene.arrived.visits:
        visit = replace(stored, track_id=None, heir_id=None, is_hidden=True)
        if not visit.is_parked:  # earlier releases counted this only for what is parked
            visit = replace(visit, gone_s=visit.unseen_s)
        break_s = now_s - visit.last_seen - visit.unseen_s
        if abs(break_s) > MAX_BREAK_S:  # or the clock was set, so it counts towards no duration
            stays = {name: replace(stay, since=stay.since + break_s) for name, stay in visit.stays.items()}
            visit = replace(
                visit, since=visit.since + break_s, last_seen=visit.last_seen + break_s, stays=stays
            )
            if visit.is_creature or not visit.is_parked:
                visit = replace(visit, parked_s=0.0, gone_s=rules.leave_after_s)
        visits.append(visit)
    return Scene(scene.size_wh, visits)


def _fit(scene: Scene, size_wh: Size) -> Scene:
    """A camera may come back at another resolution."""
    if size_wh == scene.size_wh:
        return scene
    visits = []
    for visit in scene.visits:
        box, place = stretch(np.array([visit.box, visit.place]), scene.size_wh, size_wh).tolist()
        visits.append(replace(visit, box=tuple(box), place=tuple(place)))
    return Scene(size_wh, visits)


def _follow_tracks(
    visits: Sequence[Visit], detections: Sequence[Detection], picture: Picture, tick: Tick, rules: Rules
) -> tuple[dict[int, Visit], list[Visit], list[Event]]:
    """The visits that are reported, by their detections' indexes; the hidden; and the rest's departures."""
    unclaimed = {found.track_id: index for index, found in enumerate(detections)}
    seen, hidden, events = {}, [], []
    for visit in visits:
        if visit.mislabelled_s >= RELABEL_S:  # the dog that proves to be a person must alert as one
            events += depart(visit, tick)
        elif visit.track_id in unclaimed:  # and an heir, if it had one, was something else
            seen[unclaimed.pop(visit.track_id)] = replace(visit, heir_id=None) if visit.heir_id else visit
        elif visit.heir_id in unclaimed:
            seen[unclaimed.pop(visit.heir_id)] = visit
        elif (missed := _miss(visit, picture, tick)).gone_s < measure_patience_s(visit, rules.leave_after_s):
            hidden.append(missed)
        else:
            events += depart(visit, tick)
    return seen, hidden, events


def _meet_new_tracks(
    claimed: Collection[int],
    hidden: Sequence[Visit],
    detections: Sequence[Detection],
    picture: Picture,
    tick: Tick,
    rules: Rules,
) -> tuple[dict[int, Visit], list[Visit]]:
    """Each takes up a hidden visit or starts one. Gives those by detection, and the ones still hidden."""
    new: dict[int, Visit] = {}
    rest, now_s = list(hidden), tick.now_s
    for index, (label, _, score, box, track_id, _) in enumerate(detections):
        if index in claimed:
            continue
        if lost := find_in_place(rest, detections[index], picture.stored, rules.leave_after_s):
            rest.remove(lost)
            new[index] = (
                replace(lost, track_id=track_id) if lost.track_id is None else replace(lost, heir_id=track_id)
            )
        elif len(claimed) + len(rest) + len(new) < MAX_VISITS:
            new[index] = Visit(label, score, box, box, now_s, now_s, track_id=track_id)
    return new, rest


def _miss(visit: Visit, picture: Picture, tick: Tick) -> Visit:
    unseen_s, was_held = visit.unseen_s + tick.elapsed_s, visit.unseen_s > 0 and not visit.gone_s
    is_held = (was_held and not _is_look_due(unseen_s, tick)) or may_still_stand(visit, picture.stored)
    gone_s = 0.0 if is_held else visit.gone_s + tick.elapsed_s
    return replace(visit, is_hidden=True, is_in_full_view=False, unseen_s=unseen_s, gone_s=gone_s)


def _see(visit: Visit, found: Detection, is_in_place: bool, cover: float, tick: Tick, rules: Rules) -> Visit:
    """The visit with its object reported once more. It arrives if that is due."""
    # A track that is only being kept alive reports the threshold itself, which is no evidence.
    is_sighted = not found.age_s and found.score > rules.thresholds.get(found.label, 0) + _SCORE_ERROR
    # A belief fades as its object walks out of sight, which makes the visit no less real.
    score = max(visit.score, found.score) if rules.confirmed else found.score
    # A mover was never called anything else, so it takes its class with no second arrival.
    label = visit.label if visit.object_id and visit.label != MOVER else found.label
    sightings, seen_s = visit.sightings + is_sighted, visit.seen_s + tick.elapsed_s
    is_due = (rules.confirmed or sightings >= UNCONFIRMED_SIGHTINGS) and seen_s >= rules.arrive_after_s
    return replace(
        visit,
        object_id=visit.object_id or (rules.name_object(tick.timestamp) if is_due else ""),
        label=label,
        score=score if is_sighted else visit.score,
        box=found.box,
        place=visit.place if is_in_place else found.box,
        parked_s=(visit.parked_s + tick.elapsed_s) * is_in_place,
        likeness=visit.likeness * is_in_place,
        mislabelled_s=(visit.mislabelled_s + tick.elapsed_s) * (name_kind(label) != name_kind(found.label)),
        sightings=sightings,
        seen_s=seen_s,
        last_seen=tick.now_s,
        unseen_s=0.0,
        gone_s=0.0,
        is_hidden=False,
        is_in_full_view=cover < _CLEAR_SHARE,
    )


def _picture(
    visit: Visit, found: Detection, cover: float, picture: Picture, tick: Tick, rules: Rules
) -> Visit:
    """With its best snapshot, and a likeness of its place that follows the light."""
    is_rated = rules.rates_views and visit.object_id
    if is_rated and (merit := rate_visit(visit, found, cover, picture.stored)) is not None:
        close_up = (
            take_close_up(picture.stored, visit.box, tick.pixel_aspect) if rules.with_snapshots else None
        )
        visit = replace(visit, merit=merit, snapshot=close_up)
    # Only from a sighting: a box that is foreseen may lie on the empty ground, which would hold it for ever.
    is_due = visit.is_in_full_view and (not visit.is_parked or _is_look_due(visit.parked_s, tick))
    if not found.age_s and (is_due or not visit.likeness):
        visit = replace(visit, likeness=take_patch(picture.stored, visit.place).tobytes())
    return replace(visit, has_parked=True) if visit.is_parked and not visit.has_parked else visit


def _is_look_due(duration_s: float, tick: Tick) -> bool:
    """A parked object's pixels are read once a second, or a car park would cost more than its inference."""
    return int(duration_s) > int(duration_s - tick.elapsed_s)


def _move_among_zones(
    visit: Visit, had_arrived: bool, depths_px: Sequence[float], tick: Tick, rules: Rules
) -> Visit:
    stays = {}
    for zone, depth_px in zip(rules.zones, depths_px, strict=True):
        stay, elapsed_s = visit.stays.get(zone.name), tick.elapsed_s
        if stay is None and visit.object_id and not had_arrived:  # it has waited to be reported at all
            stay, elapsed_s = Stay(tick.now_s), 0.0
        stay = follow_stay(stay, zone, visit, depth_px, elapsed_s, rules.arrive_after_s, rules.leave_after_s)
        if stay and zone.takes(visit.label):
            stays[zone.name] = stay
    return visit if stays == visit.stays else replace(visit, stays=stays)


def _tell_crossings(visit: Visit, crossings: Crossings, tick: Tick) -> list[Event]:
    return [
        replace(_tell("crossing", visit, None, tick), line=line, direction=direction)
        for line, direction in crossings.items()
    ]


def _tell_changes(before: Visit, visit: Visit, picture: Picture, tick: Tick, rules: Rules) -> list[Event]:
    if visit.object_id == before.object_id and visit.stays is before.stays:
        return []
    left = replace(visit, stays=before.stays, last_seen=before.last_seen)
    events = [_tell("departure", left, zone, tick) for zone in before.zones if zone not in visit.zones]
    entered: list[str | None] = [None] if visit.object_id != before.object_id else []
    entered += [zone for zone in visit.zones if zone not in before.zones]
    if entered and rules.with_snapshots and before.object_id:  # of this moment, not its best
        visit = replace(visit, snapshot=take_close_up(picture.stored, visit.box, tick.pixel_aspect))
    return events + [_tell("arrival", visit, zone, tick) for zone in entered]


def _tell(event_type: EventType, visit: Visit, zone: str | None, tick: Tick) -> Event:
    # The time that it took to be sure that it had left a zone was not spent there.
    since = visit.since if zone is None else visit.stays[zone].since + visit.stays[zone].outside_s
    return Event(
        event_type=event_type,
        object_id=visit.object_id,
        track_id=visit.track_id,
        zone=zone,
        label=visit.label,
        score=visit.score,
        box=visit.box,
        width=tick.size_wh[0],
        height=tick.size_wh[1],
        frame=tick.frame,
        timestamp=tick.timestamp,
        duration_s=max(0.0, visit.last_seen - since) if event_type == "departure" else 0.0,
        snapshot=visit.snapshot,
    )
