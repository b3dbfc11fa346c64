"""The routes of "That is nothing"."""

import time
from typing import Any

from aiohttp import web

from tiledet.boxes import Box, Size
from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.dismissals import make_dismissal
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.routing import Routes
from tiledet.daemon.web.visits import find_events
from tiledet.frames import Image
from tiledet.life.snapshots import open_close_up

MAX_DISMISSALS = 200  # for a camera. A place that needs more needs a mask

routes = Routes()


@routes.add("POST", "/api/objects/{id}/dismiss")
def dismiss(hub: Hub, request: web.Request) -> dict[str, Any]:
    object_id = request.match_info["id"]
    with hub.lock:
        if (camera := hub.find_dismisser(object_id)) is None:
            camera, look = _find_look(hub, object_id)
            if len(dismissals := camera.state.dismissals) >= MAX_DISMISSALS:
                limit = f"A camera may have up to {MAX_DISMISSALS} dismissed things"
                raise RefusalError(409, f"{limit}: undo one, or draw a mask.")
            dismissal = make_dismissal(*look, round(time.time(), 3))
            # It is listed and undone as one thing, but is known by each of its looks.
            alike = (each.same_as or key for key, each in dismissals.items() if each.is_same_thing(dismissal))
            dismissal = dismissal.model_copy(update={"same_as": next(alike, None)})
            hub.change(camera, dismissals={object_id: dismissal} | dismissals)
        return _describe(camera, camera.state.dismissals[object_id].same_as or object_id)


@routes.add("DELETE", "/api/objects/{id}/dismiss")
def undo_dismissal(hub: Hub, request: web.Request) -> dict[str, Any]:
    object_id = request.match_info["id"]
    with hub.lock:
        if (camera := hub.find_dismisser(object_id)) is None:
            raise RefusalError(404, "That thing is not ignored, so there is nothing to undo.")
        dismissals = camera.state.dismissals
        thing = dismissals[object_id].same_as or object_id
        rest = {key: each for key, each in dismissals.items() if (each.same_as or key) != thing}
        hub.change(camera, dismissals=rest)
    return {}


@routes.add("GET", "/api/dismissals")
async def list_dismissals(hub: Hub, request: web.Request) -> list[dict[str, Any]]:
    things = [
        _describe(camera, object_id)
        for camera in hub.cameras.values()
        for object_id, dismissal in camera.state.dismissals.items()
        if dismissal.same_as is None
    ]
    return sorted(things, key=lambda each: -each["timestamp"])


@routes.add("GET", "/page/dismissals/{id}/picture")
def get_picture(hub: Hub, request: web.Request) -> web.Response:
    """A dismissal outlasts its visit's picture, and then its own small look must do."""
    if jpeg := hub.read_snapshot(object_id := request.match_info["id"]):
        return web.Response(body=jpeg, content_type="image/jpeg")
    if (camera := hub.find_dismisser(object_id)) and (dismissal := camera.state.dismissals.get(object_id)):
        return web.Response(body=dismissal.look, content_type="image/png")
    raise web.HTTPNotFound


def _find_look(hub: Hub, object_id: str) -> tuple[Camera, tuple[str, Image, Box, Size]]:
    """Its present look if it is in view, or else that in its picture."""
    for camera in hub.cameras.values():
        if (view := camera.view) and (look := camera.relay.find_look(object_id, view.result)):
            return camera, look
    last = find_events(hub, object_id)[-1]
    if (owner := hub.cameras.get(last.camera)) is None:
        raise RefusalError(409, "That visit's camera has been removed.")
    try:
        seen = open_close_up(hub.read_snapshot(object_id) or b"", last.box, (last.width, last.height))
    except (OSError, ValueError):
        raise RefusalError(409, "That visit's picture is no longer kept: choose a later one.") from None
    return owner, (last.label, *seen)


def _describe(camera: Camera, object_id: str) -> dict[str, Any]:
    dismissal = camera.state.dismissals[object_id]
    x1, y1, x2, y2 = (round(side, 4) for side in dismissal.box)
    return {
        "object_id": object_id,
        "camera": camera.name,
        "label": dismissal.label,
        "points": [[x1, y1], [x2, y1], [x2, y2], [x1, y2]],
        "timestamp": dismissal.timestamp,
    }
