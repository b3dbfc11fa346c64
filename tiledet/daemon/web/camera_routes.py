"""The routes that add, change, remove, try and find cameras. `guard` says who may."""

import asyncio
import base64
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from tiledet.daemon.camera_changes import delete_camera, find_camera, put_camera
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.hub import Hub
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.setups import probe
from tiledet.daemon.setups.bodies import read_body
from tiledet.daemon.setups.merging import list_keys
from tiledet.daemon.web.change_routes import read_json
from tiledet.daemon.web.guard import Guard
from tiledet.errors import SourceError
from tiledet.frames import POLL_S
from tiledet.labels import UNUSED, group_of
from tiledet.life.snapshots import encode_jpeg
from tiledet.sources.onvif.discovery import Found, find_cameras

MAX_PROBES = 2  # each has a process, and a decoder
PICTURE_WIDTH = 960  # twice the form's, for a dense screen


class CameraRoutes:
    def __init__(self, hub: Hub, guard: Guard, allow: Callable[[web.Request, float], None]) -> None:
        """`allow` gives a request's connection more time before it is cut as stalled."""
        self._hub, self._guard, self._allow = hub, guard, allow
        self._probes = 0
        self._workers = ThreadPoolExecutor(MAX_PROBES + 1, "tiledet-probe")
        self._search: asyncio.Future[list[Found]] | None = None

    def table(self) -> list[web.RouteDef]:
        camera = "/api/cameras/{name:[^/]+}"
        return [
            web.get(camera, self._get),
            web.put(camera, self._put),
            web.delete(camera, self._delete),
            web.post("/api/probe", self._probe),
            web.post("/api/discover", self._discover),
            web.get("/page/camera-choices", self._choices),
        ]

    async def _get(self, request: web.Request) -> web.Response:
        """Its keys, which can be sent back as they are. They are not for whoever may only look."""
        if reason := self._guard.forbid_change(request):
            raise RefusalError(403, reason)
        camera = find_camera(self._hub, request.match_info["name"])
        return web.json_response({"source": camera.address} | list_keys(camera.config))

    async def _put(self, request: web.Request) -> web.Response:
        name, body = request.match_info["name"], await read_json(request)
        self._allow(request, probe.PROBE_S)  # it may wait for another change, and then for its camera to stop
        camera = await asyncio.to_thread(put_camera, self._hub, name, body, request.query.get("from"))
        return web.json_response(describe_camera(camera))

    async def _delete(self, request: web.Request) -> web.Response:
        self._allow(request, probe.PROBE_S)
        await asyncio.to_thread(delete_camera, self._hub, request.match_info["name"])
        return web.json_response({})

    async def _probe(self, request: web.Request) -> web.Response:
        old = find_camera(self._hub, request.query["camera"]) if "camera" in request.query else None
        _, table = read_body(await read_json(request), old)
        if old and old.address is None and table.source == old.config.source:
            raise RefusalError(400, "Only a camera on the network can be tried.")
        if self._probes >= MAX_PROBES:
            raise RefusalError(503, "Other cameras are being tried. Try again in a moment.")
        self._allow(request, probe.PROBE_S)
        stop, deadline = threading.Event(), time.monotonic() + probe.PROBE_S

        def look() -> dict[str, object]:
            if isinstance(found := probe.probe(table, stop), probe.Cause):
                return found._asdict()
            picture = base64.b64encode(encode_jpeg(found.image, PICTURE_WIDTH)).decode()
            return {"cause": None, "width": found.size_wh[0], "height": found.size_wh[1], "picture": picture}

        self._probes += 1
        try:
            answer = asyncio.wrap_future(self._workers.submit(look))
            while not answer.done() and request.transport and time.monotonic() < deadline:
                await asyncio.wait([answer], timeout=POLL_S)
            stop.set()
            return web.json_response(await answer)
        finally:
            stop.set()
            self._probes -= 1

    async def _discover(self, request: web.Request) -> web.Response:
        """Whoever asks during a search shares it."""
        if self._search is None or self._search.done():
            self._search = asyncio.wrap_future(self._workers.submit(find_cameras))
        try:
            return web.json_response([camera._asdict() for camera in await asyncio.shield(self._search)])
        except SourceError as error:
            raise RefusalError(503, str(error)) from None

    async def _choices(self, request: web.Request) -> web.Response:
        """What the page's form offers. This route is the page's own, and may change with it."""
        detector, config = self._hub.detector, self._hub.config
        names = [name for name in dict.fromkeys(detector.names) if name != UNUSED]
        return web.json_response(
            {
                "classes": list(dict.fromkeys([*filter(None, map(group_of, names)), *names])),
                "usual_classes": config.detector.classes,
                "threshold": statistics.median(detector.thresholds.values()),
                "clips": config.record and config.record.clips,
                "configured": list(config.cameras),
            }
        )
