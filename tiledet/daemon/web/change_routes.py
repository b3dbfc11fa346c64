"""The routes that change a camera: its zones, masks and lines, and its switch. `guard` says who may."""

import asyncio
import json
from typing import Any, cast

from aiohttp import web

from tiledet.daemon.camera_changes import find_camera
from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.controls import export_shapes
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.cameras.state import Kind
from tiledet.daemon.config.values import MAX_POINTS
from tiledet.daemon.hub import Hub
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.web.guard import Guard

MAX_BODY_BYTES = 65536  # several times the largest shape, however it is indented


class ChangeRoutes:
    def __init__(self, hub: Hub, guard: Guard) -> None:
        self._hub, self._guard, self._controls = hub, guard, hub.controls

    def table(self) -> list[web.RouteDef]:
        camera = "/api/cameras/{name:[^/]+}"
        shape = camera + "/{kind:zones|masks|lines}/{shape:[^/]+}"
        return [
            web.get("/api/access", self._access),
            web.get(f"{camera}/shapes.toml", self._export),
            web.put(f"{camera}/detect", self._switch),
            web.put(shape, self._put_shape),
            web.delete(shape, self._delete_shape),
        ]

    async def _access(self, request: web.Request) -> web.Response:
        return web.json_response(describe_access(self._hub, self._guard, request))

    async def _export(self, request: web.Request) -> web.Response:
        return web.Response(text=export_shapes(self._find_camera(request)))

    async def _switch(self, request: web.Request) -> web.Response:
        camera, body = self._find_camera(request), await read_json(request)
        if body.keys() != {"enabled"} or not isinstance(body["enabled"], bool):
            raise RefusalError(400, 'Send {"enabled": true} or {"enabled": false}.')
        await asyncio.to_thread(self._controls.switch, camera.name, body["enabled"])
        return web.json_response(describe_camera(camera))

    async def _put_shape(self, request: web.Request) -> web.Response:
        camera, kind, name = self._find_shape(request)
        body, old_name = await read_json(request), request.query.get("from")
        await asyncio.to_thread(self._controls.put_shape, camera, kind, name, body, old_name)
        return web.json_response(describe_camera(camera))

    async def _delete_shape(self, request: web.Request) -> web.Response:
        camera, kind, name = self._find_shape(request)
        await asyncio.to_thread(self._controls.delete_shape, camera, kind, name)
        return web.json_response(describe_camera(camera))

    def _find_shape(self, request: web.Request) -> tuple[Camera, Kind, str]:
        return self._find_camera(request), cast(Kind, request.match_info["kind"]), request.match_info["shape"]

    def _find_camera(self, request: web.Request) -> Camera:
        return find_camera(self._hub, request.match_info["name"])


def describe_access(hub: Hub, guard: Guard, request: web.Request) -> dict[str, Any]:
    reason = guard.forbid_change(request)
    return {
        "may_change": reason is None,
        "reason": reason,
        "admin_token": guard.has_admin_token,
        "record": hub.recorder is not None,
        "clips": any(map(hub.keeps_clips, hub.cameras.values())),
    }


async def read_json(request: web.Request) -> dict[str, Any]:
    try:
        if isinstance(content := json.loads(await request.read()), dict):
            return content
    except web.HTTPRequestEntityTooLarge:
        limits = f"{MAX_BODY_BYTES // 1024} KiB, and a shape may have {MAX_POINTS} points"
        raise RefusalError(413, f"The body is too large: the limit is {limits}.") from None
    except (ValueError, RecursionError):
        pass
    raise RefusalError(400, 'The body must be a JSON object, such as {"points": [[0, 0], [1, 0], [1, 1]]}.')
