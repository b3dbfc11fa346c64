"""The routes of "That is nothing"."""

import asyncio
from typing import Any

from aiohttp import web

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.hub import Hub
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.web.visits import find_events
from tiledet.life.snapshots import open_close_up


class DismissalRoutes:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/api/objects/{id}/dismiss", self._dismiss),
            web.delete("/api/objects/{id}/dismiss", self._undo),
            web.get("/api/dismissals", self._list),
            web.get("/page/dismissals/{id}/picture", self._picture),
        ]

    async def _dismiss(self, request: web.Request) -> web.Response:
        object_id = request.match_info["id"]
        camera = self._hub.controls.find_dismisser(object_id) or await asyncio.to_thread(
            self._learn, object_id
        )
        if (dismissal := camera.state.dismissals.get(object_id)) is None:
            raise RefusalError(409, "Somebody has just chosen to report it again.")
        return web.json_response(_describe(camera, dismissal.same_as or object_id))

    async def _undo(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._hub.controls.undo_dismissal, request.match_info["id"])
        return web.json_response({})

    async def _list(self, request: web.Request) -> web.Response:
        things = [
            _describe(camera, object_id)
            for camera in self._hub.cameras.values()
            for object_id, dismissal in camera.state.dismissals.items()
            if dismissal.same_as is None
        ]
        return web.json_response(sorted(things, key=lambda each: -each["timestamp"]))

    async def _picture(self, request: web.Request) -> web.Response:
        """A dismissal outlasts its visit's picture, and then its own small look must do."""
        object_id = request.match_info["id"]
        if jpeg := await asyncio.to_thread(self._hub.read_snapshot, object_id):
            return web.Response(body=jpeg, content_type="image/jpeg")
        camera = self._hub.controls.find_dismisser(object_id)
        if camera and (dismissal := camera.state.dismissals.get(object_id)):
            return web.Response(body=dismissal.look, content_type="image/png")
        raise web.HTTPNotFound

    def _learn(self, object_id: str) -> Camera:
        """Dismiss an object by its look: the present one if it is in view, or else that in its picture."""
        for camera in self._hub.cameras.values():
            if (view := camera.view) and (look := camera.relay.find_look(object_id, view.result)):
                self._hub.controls.dismiss(camera, object_id, *look)
                return camera
        last = find_events(self._hub, object_id)[-1]
        if (owner := self._hub.cameras.get(last.camera)) is None:
            raise RefusalError(409, "That visit's camera has been removed.")
        try:
            jpeg = self._hub.read_snapshot(object_id) or b""
            seen = open_close_up(jpeg, last.box, (last.width, last.height))
        except (OSError, ValueError):
            raise RefusalError(409, "That visit's picture is no longer kept: choose a later one.") from None
        self._hub.controls.dismiss(owner, object_id, last.label, *seen)
        return owner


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
