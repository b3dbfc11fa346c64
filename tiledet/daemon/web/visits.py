"""A visit as the API tells it, put together from its object's events."""

from collections.abc import Sequence
from typing import Any

from tiledet.daemon.events import OBJECT_ID, Event
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.csv_answers import write_time
from tiledet.daemon.web.queries import name_today
from tiledet.labels import MOVER

Visit = dict[str, Any]

COLUMNS = ("object_id", "camera", "label", "arrived", "departed", "duration_s", "score", "dismissed")


def find_events(hub: Hub, object_id: str) -> list[Event]:
    if events := OBJECT_ID.fullmatch(object_id) and hub.history.list_object_events(object_id):
        return events
    raise RefusalError(404, "That visit is no longer kept, or its link is wrong.")


def describe_visit(hub: Hub, events: Sequence[Event]) -> Visit:
    """Its zones and lines go by today's names."""
    first = events[0].to_dict()
    whole: dict[str, Any] = {"arrived": first["timestamp"], "departed": None, "duration_s": None}
    stays, crossings = [], []
    unfinished: dict[str | None, dict[str, Any]] = {None: whole}
    for event in events:
        at = event.timestamp
        if event.event_type == "departure":
            unfinished.pop(event.zone, {}).update(departed=at, duration_s=round(event.duration_s, 1))
        elif event.line is not None:
            name = name_today(hub, event.camera, "lines", event.line, at)
            crossings.append({"line": name, "direction": event.direction, "timestamp": at})
        elif event.zone is not None:
            name = name_today(hub, event.camera, "zones", event.zone, at)
            unfinished[event.zone] = {"name": name, "arrived": at, "departed": None, "duration_s": None}
            stays.append(unfinished[event.zone])
    # An arrival has the belief that just sufficed. It has usually grown since.
    view = camera.view if (camera := hub.cameras.get(first["camera"])) else None
    present = view.result.present if view else ()
    now = [each for each in present if each.object_id == first["object_id"]]
    labels = [*(event.label for event in events), *(each.label for each in now)]  # a mover may be named
    return {
        **{key: first[key] for key in ("object_id", "camera", "box", "width", "height")},
        "label": next((label for label in labels if label != MOVER), MOVER),
        "score": round(max([*(each.score for each in now), *(event.score for event in events)]), 3),
        **whole,
        "zones": stays,
        "crossings": crossings,
        "dismissed": hub.find_dismisser(first["object_id"]) is not None,
    }


def list_columns(lines: Sequence[str], zones: Sequence[str]) -> list[str]:
    """A word before each name keeps it apart from the other columns, whatever it is."""
    return [*COLUMNS, *(f"line {name}" for name in lines), *(f"zone {name}" for name in zones)]


def make_row(visit: Visit, lines: Sequence[str], zones: Sequence[str]) -> list[object]:
    """With each line's net crossing, and the seconds of the finished stays in each zone."""
    facts = visit | {key: write_time(visit[key]) for key in ("arrived", "departed") if visit[key]}
    row = [facts[key] for key in COLUMNS]
    for line in lines:
        ways = [each["direction"] for each in visit["crossings"] if each["line"] == line]
        net = ways.count("right") - ways.count("left")
        row.append(None if net == 0 else "right" if net > 0 else "left")
    for zone in zones:
        spent_s = [each["duration_s"] for each in visit["zones"] if each["name"] == zone and each["departed"]]
        row.append(round(sum(spent_s), 1) if spent_s else None)
    return row
