"""Taking up what was in view when the daemon last ran, so that each arrival gets exactly one departure.

Scenes are saved only every few seconds, but events at once. Where the two differ, the events are right.
"""

from collections.abc import Collection
from dataclasses import replace

from tiledet.daemon.events import Event
from tiledet.daemon.outputs.history import History, Query
from tiledet.life.machine import MAX_BREAK_S, Tick, depart
from tiledet.life.visits import Scene, Stay, Visit

MAX_UNFINISHED = 250  # at one start, so that their departures fit into the outputs' queues


def recover_scenes(
    saved: dict[str, Scene], history: History, cameras: Collection[str], now: float
) -> tuple[dict[str, Scene], list[Event]]:
    """What each camera should expect to see, and the departures of all that no camera can."""
    found = [(camera, scene.size_wh, visit) for camera, scene in saved.items() for visit in scene.visits]
    saved_ids = {visit.object_id for _, _, visit in found}
    for last in history.list_unfinished(MAX_UNFINISHED):
        if last.object_id not in saved_ids:
            since = history.list_object_events(last.object_id)[0].timestamp
            stored = Visit(last.label, last.score, last.box, last.box, since, last.timestamp, last.object_id)
            found.append((last.camera, (last.width, last.height), stored))

    scenes: dict[str, Scene] = {}
    departures: list[Event] = []
    for camera, size_wh, stored in found:
        events = history.list_object_events(stored.object_id)
        if (visit := _catch_up(stored, events)) is None:
            continue
        scene = scenes.get(camera, Scene(size_wh))
        is_recent = abs(now - visit.last_seen) < MAX_BREAK_S
        may_be_there = is_recent or visit.object_id in saved_ids
        if camera in cameras and may_be_there and size_wh == scene.size_wh and all(size_wh):
            scenes[camera] = Scene(size_wh, [*scene.visits, visit])
        else:
            # Last month's visitor must not be said to have left today.
            left_at = now if is_recent else max([visit.last_seen, *(event.timestamp for event in events)])
            departures += [Event.at(camera, each) for each in depart(visit, Tick(size_wh, left_at))]
    return scenes, departures


def recall_events(history: History) -> tuple[list[Event], list[Event]]:
    """The last run's last events, and all those of the objects that it left in view, oldest first."""
    recent, _ = history.find_events(Query())
    unfinished = history.list_unfinished(MAX_UNFINISHED)
    return recent[::-1], [
        event for last in unfinished for event in history.list_object_events(last.object_id)
    ]


def _catch_up(visit: Visit, events: list[Event]) -> Visit | None:
    """The visit in the zones that its events say. None if they say that it has left."""
    stays = dict(visit.stays)
    for zone, last in {event.zone: event for event in events}.items():
        if zone is None:
            if any(event.zone is None and event.event_type == "departure" for event in events):
                return None
        elif last.event_type == "arrival":
            stay = stays.get(zone) or Stay(min(last.timestamp, visit.last_seen))
            stays[zone] = replace(stay, announced=True)
        else:
            stays.pop(zone, None)
    return replace(visit, stays=stays)
