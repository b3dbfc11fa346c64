"""The state machine, as pure functions: a scene and a frame's objects give the next scene and the events.

    reported --arrival--> moving <--> parked
                             \\         /
                              hidden (until it returns) --departure--> gone

Each arrival, in the picture or in a zone, gets exactly one departure. Time counts only while the camera is
watching, so nothing departs while it is blind.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tiledet.boxes import Size, stretch
from tiledet.frames import Picture
from tiledet.labels import MOVER
from tiledet.life.lines import Crossings, Line, finish_crossings, keep_passages, pass_lines
from tiledet.life.parking import (
    are_in_place,
    fills_its_place,
    may_still_stand,
    measure_patience_s,
    reidentify,
)
from tiledet.life.snapshots import measure_cover, rate_view, take_close_up
from tiledet.life.visits import PARKED_AFTER_S, Scene, Stay, Visit, name_kind
from tiledet.life.zones import Zone, follow_stay
from tiledet.result import Detection, Event, EventType, Result
from tiledet.settings import StreamOptions
from tiledet.tiling.masks import Masks, locate_feet, measure_depths
from tiledet.video.appearance import take_patch

MAX_VISITS = 1000  # at a time. Only a broken model or threshold gives more
MAX_BREAK_S = 600.0  # in watching. After a longer one, whoever stands in someone's place is someone else
RELABEL_S = 1.0  # under a label of another kind: one stray frame must not raise an alarm
UNCONFIRMED_SIGHTINGS = 2  # before an arrival, where the tracker does not confirm: most flukes come once
_SCORE_ERROR = 1e-4  # of float32


@dataclass(frozen=True, kw_only=True)
class Rules:
    name_object: Callable[[Any], str]  # gives a new id, from the timestamp of an arrival
    options: StreamOptions = field(default_factory=StreamOptions)
    thresholds: Mapping[str, float] = field(default_factory=dict)
    zones: Sequence[Zone] = ()
    lines: Sequence[Line] = ()
    masks: Masks = field(default_factory=Masks)


class Tick(NamedTuple):
    """When and where something happens."""

    size_wh: Size
    timestamp: Any
    frame: int = 0
    now_s: float = 0.0  # by a steady clock
    elapsed_s: float = 0.0  # of watching, since the last frame
    pixel_aspect: float = 1.0


Step = tuple[Scene, list[Event]]


def advance(scene: Scene, result: Result, picture: Picture, tick: Tick, rules: Rules) -> Step:
    """What one frame's objects make of the scene."""
    if not (len(result) or scene.visits):  # as on most of a camera's frames
        return Scene(tick.size_wh), []
    detections, leave_after_s = list(result), rules.options.leave_after_s
    seen, hidden, gone = _follow_tracks(_fit(scene, tick.size_wh).visits, detections, picture, tick, rules)
    events, followed = [event for visit in gone for event in depart(visit, tick)], set(seen)
    for index, found in enumerate(detections):
        if index in followed:
            continue
        if lost := reidentify(hidden, found, picture, leave_after_s):
            hidden.remove(lost)
            seen[index] = lost.but(track_id=lost.track_id or found.track_id, later_track_id=found.track_id)
        elif len(seen) + len(hidden) < MAX_VISITS:
            seen[index] = Visit(
                found.label,
                found.score,
                found.box,
                found.box,
                tick.now_s,
                tick.now_s,
                track_id=found.track_id,
            )

    # The geometry of all at once, as NumPy is slow on single boxes.
    xyxy, earlier = result.xyxy[list(seen)], list(seen.values())
    feet, in_place = locate_feet(xyxy, tick.size_wh), are_in_place(earlier, xyxy).tolist()
    covers = measure_cover(xyxy, np.array([visit.is_parked for visit in earlier], bool)).tolist()
    depths_px = [measure_depths(zone.points, feet, tick.size_wh).tolist() for zone in rules.zones]

    visits = []
    for (index, before), is_in_place, cover, (x, y), *depths in zip(
        seen.items(), in_place, covers, feet.tolist(), *depths_px, strict=True
    ):
        watched = tick if index in followed else tick._replace(elapsed_s=0.0)
        visit = _see(before, detections[index], is_in_place, cover, watched, rules)
        visit = _picture(visit, detections[index], picture, watched, rules.options)
        visit = _move_among_zones(visit, bool(before.object_id), depths, watched, rules)
        events += _tell_changes(before, visit, picture, tick, rules)
        if rules.lines and not detections[index].age_s:  # a box that is only foreseen crosses nothing
            visit, crossings = pass_lines(visit, (x, y), rules.lines, tick.size_wh)
            events += _tell_crossings(visit, crossings, tick)
        visits.append(visit)
    return Scene(tick.size_wh, visits + hidden), events


def depart(visit: Visit, tick: Tick) -> list[Event]:
    """It ends any crossing that it had begun, and leaves its zones and then the picture."""
    departures = [_tell("departure", visit, zone, tick) for zone in (*visit.zones, None) if visit.object_id]
    return _tell_crossings(visit, finish_crossings(visit), tick) + departures


def prune(scene: Scene, is_unwanted: Callable[[Visit], bool], rules: Rules, tick: Tick) -> Step:
    """These and the masked depart at once. Others leave each zone that has gone or no longer takes them."""
    visits, events = [], []
    masked = rules.masks.hide(np.reshape([visit.box for visit in scene.visits], (-1, 4)), scene.size_wh)
    for visit, is_masked in zip(scene.visits, masked, strict=True):
        visit = keep_passages(visit, rules.lines)
        if is_masked or is_unwanted(visit):
            events += depart(visit, tick)
            continue
        names = {zone.name for zone in rules.zones if zone.takes(visit.label)}
        events += [_tell("departure", visit, name, tick) for name in visit.zones if name not in names]
        stays = {name: stay for name, stay in visit.stays.items() if name in names}
        visits.append(visit if len(stays) == len(visit.stays) else visit.but(stays=stays))
    return Scene(scene.size_wh, visits), events


def resume(scene: Scene, now_s: float, rules: Rules) -> Scene:
    """The scene of an earlier stream, whose objects now await new tracks."""
    visits = []
    for stored in scene.arrived.visits:
        visit = stored.but(track_id=None, later_track_id=None, is_hidden=True)
        if not visit.is_parked:  # earlier releases counted this only for what is parked
            visit = visit.but(gone_s=visit.unseen_s)
        break_s = now_s - visit.last_seen - visit.unseen_s
        if abs(break_s) > MAX_BREAK_S:  # or the clock was set, so it counts towards no duration
            stays = {name: replace(stay, since=stay.since + break_s) for name, stay in visit.stays.items()}
            visit = visit.but(since=visit.since + break_s, last_seen=visit.last_seen + break_s, stays=stays)
            if visit.is_creature or not visit.is_parked:
                visit = visit.but(parked_s=0.0, gone_s=rules.options.leave_after_s)
        visits.append(visit)
    return Scene(scene.size_wh, visits)


def _fit(scene: Scene, size_wh: Size) -> Scene:
    """A camera may come back at another resolution."""
    if size_wh == scene.size_wh:
        return scene
    visits = []
    for visit in scene.visits:
        box, place = stretch(np.array([visit.box, visit.place]), scene.size_wh, size_wh).tolist()
        visits.append(visit.but(box=tuple(box), place=tuple(place)))
    return Scene(size_wh, visits)


def _follow_tracks(
    visits: Sequence[Visit], detections: Sequence[Detection], picture: Picture, tick: Tick, rules: Rules
) -> tuple[dict[int, Visit], list[Visit], list[Visit]]:
    """The visits that are reported, by their detections' indexes; the hidden; and those that depart."""
    unclaimed = {found.track_id: index for index, found in enumerate(detections)}
    seen, hidden, gone = {}, [], []
    for visit in visits:
        if visit.mislabelled_s >= RELABEL_S:  # the dog that proves to be a person must alert as one
            gone.append(visit)
        elif visit.track_id in unclaimed:  # and a later track, if it had one, was something else
            seen[unclaimed.pop(visit.track_id)] = (
                visit.but(later_track_id=None) if visit.later_track_id else visit
            )
        elif visit.later_track_id in unclaimed:
            seen[unclaimed.pop(visit.later_track_id)] = visit
        elif (missed := _miss(visit, picture, tick)).gone_s < measure_patience_s(
            visit, rules.options.leave_after_s
        ):
            hidden.append(missed)
        else:
            gone.append(visit)
    return seen, hidden, gone


def _miss(visit: Visit, picture: Picture, tick: Tick) -> Visit:
    unseen_s, was_held = visit.unseen_s + tick.elapsed_s, visit.unseen_s > 0 and not visit.gone_s
    is_held = (was_held and not _is_look_due(unseen_s, tick)) or may_still_stand(visit, picture)
    gone_s = 0.0 if is_held else visit.gone_s + tick.elapsed_s
    return visit.but(is_hidden=True, is_best_view=False, unseen_s=unseen_s, gone_s=gone_s)


def _see(visit: Visit, found: Detection, is_in_place: bool, cover: float, tick: Tick, rules: Rules) -> Visit:
    """The visit with its object reported once more. It arrives if that is due."""
    options, parked_s = rules.options, (visit.parked_s + tick.elapsed_s) * is_in_place
    # A track that is only being kept alive reports the threshold itself, which is no evidence.
    is_sighted = not found.age_s and found.score > rules.thresholds.get(found.label, 0) + _SCORE_ERROR
    # A belief fades as its object walks out of sight, which makes the visit no less real.
    score = max(visit.score, found.score) if options.confirm else found.score
    # A mover was never called anything else, so it takes its class with no second arrival.
    label = visit.label if visit.object_id and visit.label != MOVER else found.label
    sightings, seen_s = visit.sightings + is_sighted, visit.seen_s + tick.elapsed_s
    is_due = (options.confirm or sightings >= UNCONFIRMED_SIGHTINGS) and seen_s >= options.arrive_after_s
    return visit.but(
        object_id=visit.object_id or (rules.name_object(tick.timestamp) if is_due else ""),
        label=label,
        score=score if is_sighted else visit.score,
        box=found.box,
        place=visit.place if is_in_place else found.box,
        parked_s=parked_s,
        has_parked=visit.has_parked or parked_s >= PARKED_AFTER_S,
        likeness=visit.likeness * is_in_place,
        mislabelled_s=(visit.mislabelled_s + tick.elapsed_s) * (name_kind(label) != name_kind(found.label)),
        sightings=sightings,
        seen_s=seen_s,
        last_seen=tick.now_s,
        unseen_s=0.0,
        gone_s=0.0,
        is_hidden=False,
        is_best_view=False,
        cover=cover,
    )


def _picture(visit: Visit, found: Detection, picture: Picture, tick: Tick, options: StreamOptions) -> Visit:
    """With its best snapshot, and a likeness of its place that follows the light."""
    if visit.object_id and (options.with_snapshots or options.with_images):
        visit = rate_view(visit, found, picture)
    if visit.is_best_view and options.with_snapshots:
        visit = visit.but(snapshot=take_close_up(picture.stored, visit.box, tick.pixel_aspect))
    # Only from a sighting: a box that is foreseen may lie on the empty ground, which would hold it for ever.
    is_due = visit.is_in_full_view and (not visit.is_parked or _is_look_due(visit.parked_s, tick))
    if not found.age_s and (is_due or not visit.likeness) and fills_its_place(visit):
        visit = visit.but(likeness=take_patch(picture.stored, visit.place).tobytes())
    return visit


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
        stay = follow_stay(stay, zone, visit, depth_px, elapsed_s, rules.options)
        if stay and zone.takes(visit.label):
            stays[zone.name] = stay
    return visit if stays == visit.stays else visit.but(stays=stays)


def _tell_crossings(visit: Visit, crossings: Crossings, tick: Tick) -> list[Event]:
    return [
        replace(_tell("crossing", visit, None, tick), line=line, direction=direction)
        for line, direction in crossings.items()
    ]


def _tell_changes(before: Visit, visit: Visit, picture: Picture, tick: Tick, rules: Rules) -> list[Event]:
    if visit.object_id == before.object_id and visit.stays is before.stays:
        return []
    left = visit.but(stays=before.stays, last_seen=before.last_seen)
    events = [_tell("departure", left, zone, tick) for zone in before.zones if zone not in visit.zones]
    entered: list[str | None] = [None] if visit.object_id != before.object_id else []
    entered += [zone for zone in visit.zones if zone not in before.zones]
    if entered and rules.options.with_snapshots and before.object_id:  # of this moment, not its best
        visit = visit.but(snapshot=take_close_up(picture.stored, visit.box, tick.pixel_aspect))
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
