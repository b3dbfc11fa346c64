"""The routes that answer from the history: events, objects, their pictures, and dismissals."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from aiohttp import web

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.events import OBJECT_ID, Event
from tiledet.daemon.hub import Hub
from tiledet.daemon.outputs.history import Cursor, Query
from tiledet.daemon.outputs.journal import RECENT_EVENTS
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.web.clip_routes import has_clip
from tiledet.labels import group_of
from tiledet.life.snapshots import open_close_up

MAX_EVENTS = 10_000  # in one answer: 3 MB
PAGE_OF_OBJECTS, MAX_OBJECTS = 50, 500  # each takes a query and a look at the disk
LATEST_TIME = 1e11  # a larger number is in milliseconds


class HistoryRoutes:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._history = hub, hub.history

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/api/events", self._events),
            web.get("/api/history", self._reach),
            web.get("/api/objects", self._objects),
            web.get("/api/objects/{id}", self._object),
            web.get("/api/objects/{id}/snapshot.jpg", self._snapshot),
            web.post("/api/objects/{id}/dismiss", self._dismiss),
            web.delete("/api/objects/{id}/dismiss", self._undo_dismissal),
            web.get("/api/dismissals", self._dismissals),
        ]

    async def _events(self, request: web.Request) -> web.Response:
        query = self._parse_query(request, RECENT_EVENTS, MAX_EVENTS)
        events, cursor = await asyncio.to_thread(self._history.find_events, query)
        response = web.json_response([event.to_dict() for event in reversed(events)])
        if cursor:
            older = request.rel_url.update_query(cursor=_write_cursor(cursor))
            response.headers["Link"] = f'<{older}>; rel="next"'
        return response

    async def _reach(self, request: web.Request) -> web.Response:
        def describe() -> dict[str, Any]:
            recorder = self._hub.recorder
            cameras = {name: recorder.archive.find_reach(name) for name in self._hub.cameras if recorder}
            return {"events_since": self._history.find_oldest_time(), "cameras": cameras}

        return web.json_response(await asyncio.to_thread(describe))

    async def _objects(self, request: web.Request) -> web.Response:
        query = self._parse_query(request, PAGE_OF_OBJECTS, MAX_OBJECTS)

        def find_page() -> dict[str, Any]:
            arrivals, cursor = self._history.find_arrivals(query)
            stories = (self._history.list_object_events(each.object_id) or [each] for each in arrivals)
            return {"objects": [*map(self._describe, stories)], "next": cursor and _write_cursor(cursor)}

        return web.json_response(await asyncio.to_thread(find_page))

    async def _object(self, request: web.Request) -> web.Response:
        object_id = request.match_info["id"]
        return web.json_response(await asyncio.to_thread(lambda: self._describe(self._find(object_id))))

    async def _snapshot(self, request: web.Request) -> web.Response:
        at = _parse_time(request, "at")
        if jpeg := await asyncio.to_thread(self._hub.read_snapshot, request.match_info["id"], at):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise RefusalError(404, "No snapshot of that object is kept.")

    async def _dismiss(self, request: web.Request) -> web.Response:
        object_id = request.match_info["id"]
        camera = self._hub.controls.find_dismisser(object_id) or await asyncio.to_thread(
            self._learn, object_id
        )
        return web.json_response(
            next(each for each in _list_dismissals(camera) if each["object_id"] == object_id)
        )

    async def _undo_dismissal(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._hub.controls.undo_dismissal, request.match_info["id"])
        return web.json_response({})

    async def _dismissals(self, request: web.Request) -> web.Response:
        dismissals = [each for camera in self._hub.cameras.values() for each in _list_dismissals(camera)]
        return web.json_response(sorted(dismissals, key=lambda each: -each["timestamp"]))

    def _learn(self, object_id: str) -> Camera:
        """Dismiss an object by its look: the present one if it is in view, or else that in its picture."""
        for camera in self._hub.cameras.values():
            if (view := camera.view) and (look := camera.relay.find_look(object_id, view.result)):
                self._hub.controls.dismiss(camera, object_id, *look)
                return camera
        last = self._find(object_id)[-1]
        if last.camera not in self._hub.cameras:
            raise RefusalError(409, "That object's camera is no longer in the configuration.")
        try:
            seen = open_close_up(
                self._hub.read_snapshot(object_id) or b"", last.box, (last.width, last.height)
            )
        except (OSError, ValueError):
            raise RefusalError(409, "That object's picture is no longer kept: dismiss a later one.") from None
        self._hub.controls.dismiss(self._hub.cameras[last.camera], object_id, last.label, *seen)
        return self._hub.cameras[last.camera]

    def _find(self, object_id: str) -> list[Event]:
        if events := OBJECT_ID.fullmatch(object_id) and self._history.list_object_events(object_id):
            return events
        raise RefusalError(404, "There is no such object: /api/objects lists them.")

    def _describe(self, events: list[Event]) -> dict[str, Any]:
        """One object, from all its events."""
        first = events[0].to_dict()
        whole: dict[str, Any] = {"arrived": first["timestamp"], "departed": None, "duration_s": None}
        stays: list[dict[str, Any]] = []
        for event in events:
            if event.event_type == "departure":
                unfinished = [s for s in stays if s["name"] == event.zone and s["departed"] is None]
                for stay in [whole] if event.zone is None else unfinished:
                    stay |= {"departed": event.timestamp, "duration_s": round(event.duration_s, 1)}
            elif event.zone is not None:
                stays.append(
                    {"name": event.zone, "arrived": event.timestamp, "departed": None, "duration_s": None}
                )
        # An arrival has the belief that just sufficed. It has usually grown since.
        view = camera.view if (camera := self._hub.cameras.get(first["camera"])) else None
        present = view.result.present if view else ()
        scores_now = [each.score for each in present if each.object_id == first["object_id"]]
        return {
            **{key: first[key] for key in ("object_id", "camera", "label", "box", "width", "height")},
            "score": round(max([*scores_now, *(event.score for event in events)]), 3),
            **whole,
            "zones": stays,
            "clip": has_clip(self._hub, events),
            "dismissed": self._hub.controls.find_dismisser(first["object_id"]) is not None,
        }

    def _parse_query(self, request: web.Request, default_limit: int, max_limit: int) -> Query:
        """An empty value, as a form sends it, chooses nothing."""
        label, limit = request.query.get("label"), request.query.get("limit") or str(default_limit)
        if not (limit.isdecimal() and len(limit) < 20 and int(limit)):
            raise RefusalError(400, f"limit is a whole number from 1 to {max_limit}.")
        return Query(
            camera=request.query.get("camera") or None,
            zone=request.query.get("zone") or None,
            labels=[label, *(n for n in self._hub.detector.names if group_of(n) == label)] if label else [],
            after=_parse_time(request, "after"),
            before=_parse_time(request, "before"),
            cursor=_parse_cursor(request.query.get("cursor")),
            limit=min(int(limit), max_limit),  # the cursor leads to the rest
        )


def _list_dismissals(camera: Camera) -> list[dict[str, Any]]:
    described = []
    for object_id, dismissal in camera.state.dismissals.items():
        x1, y1, x2, y2 = (round(side, 4) for side in dismissal.box)
        what = {"object_id": object_id, "camera": camera.name, "label": dismissal.label}
        described.append(
            what | {"points": [[x1, y1], [x2, y1], [x2, y2], [x1, y2]], "timestamp": dismissal.timestamp}
        )
    return described


def _parse_time(request: web.Request, key: str) -> float | None:
    if not (text := request.query.get(key)):
        return None
    with suppress(ValueError):
        if abs(float(text)) < LATEST_TIME:
            return float(text)
    raise RefusalError(400, f"{key} is a Unix time in seconds, such as 1936764921.4.")


def _write_cursor(cursor: Cursor) -> str:
    return f"{cursor[0]}_{cursor[1]}"


def _parse_cursor(text: str | None) -> Cursor | None:
    if not text:
        return None
    timestamp, _, number = text.partition("_")
    with suppress(ValueError):
        if math.isfinite(float(timestamp)) and 0 <= int(number) < 2**63:
            return float(timestamp), int(number)
    raise RefusalError(400, "cursor is the value that the page before gave.")
