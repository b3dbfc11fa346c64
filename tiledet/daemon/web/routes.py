"""The routes that show what is there now: the page, health, cameras, live streams and uploads."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

from aiohttp import web

from tiledet.daemon import metrics
from tiledet.daemon.camera_changes import find_camera
from tiledet.daemon.cameras.camera import Camera, View
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.hub import Hub
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.web.live import BOUNDARY, KINDS, Live, describe_view
from tiledet.errors import DeviceError, SettingError, SourceError
from tiledet.sources.pictures.decoders import TooLargeError
from tiledet.sources.pictures.images import read_image

MAX_STREAMS = 32  # a quarter of the connections, so that plain requests always get through
MAX_UPLOADS = 4  # each holds its whole body in memory
UPLOAD_S = 60.0  # the default 20 MB at under 3 Mbit/s
PAGE = files("tiledet.daemon.web") / "page"
PAGE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def page_file(name: str) -> web.Response:
    content_type = PAGE_TYPES[name.rpartition(".")[2]]
    return web.Response(body=(PAGE / name).read_bytes(), content_type=content_type, charset="utf-8")


class Routes:
    def __init__(self, hub: Hub, live: Live, allow: Callable[[web.Request, float], None]) -> None:
        """`allow` gives a request's connection more time before it is cut as stalled."""
        self._config, self._hub, self._live, self._allow = hub.config.http, hub, live, allow
        self._uploads = 0
        self._searcher = ThreadPoolExecutor(1, "tiledet-upload")  # one decoded upload in memory at a time

    def table(self) -> list[web.RouteDef]:
        camera = "/api/cameras/{name:[^/]+}"
        return [
            web.get("/", self._page),
            web.get("/page/{file:[a-z-]+\\.(?:css|js|svg)}", self._page, name="asset"),
            web.get("/healthz", self._health),
            web.get("/metrics", self._metrics),
            web.get("/api/cameras", self._cameras),
            web.get(f"{camera}/latest", self._latest),
            web.get(f"{camera}/snapshot.jpg", self._snapshot),
            web.get(f"{camera}/live.mjpg", self._mjpeg, allow_head=False),
            web.get("/api/stream", self._stream, allow_head=False),
            web.post("/api/detect", self._detect),
        ]

    async def _page(self, request: web.Request) -> web.Response:
        name = request.match_info.get("file", "index.html")
        if not (PAGE / name).is_file():
            raise web.HTTPNotFound
        return page_file(name)

    async def _health(self, request: web.Request) -> web.Response:
        health = self._hub.health()
        return web.json_response(health, status=200 if health["status"] == "ok" else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self._hub.metrics.text(), headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _cameras(self, request: web.Request) -> web.Response:
        return web.json_response([*map(describe_camera, self._hub.cameras.values())])

    async def _latest(self, request: web.Request) -> web.Response:
        view = _view_of(find_camera(self._hub, request.match_info["name"]))
        return web.json_response(describe_view(view))

    async def _snapshot(self, request: web.Request) -> web.Response:
        view = _view_of(find_camera(self._hub, request.match_info["name"]))
        jpeg = await self._live.jpeg(view, *_picture_options(request))
        return web.Response(
            body=jpeg, content_type="image/jpeg", headers={"Tiledet-Frame": str(view.result.frame)}
        )

    async def _mjpeg(self, request: web.Request) -> web.StreamResponse:
        camera = find_camera(self._hub, request.match_info["name"])
        _view_of(camera)
        parts = self._live.mjpeg(camera, *_picture_options(request))
        return await self._pour(request, f"multipart/x-mixed-replace; boundary={BOUNDARY}", parts)

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        kinds = set(request.query.getall("kind", KINDS))
        if not kinds <= set(KINDS):
            raise RefusalError(400, f"kind is one of {', '.join(KINDS)}; repeat it for several.")
        cameras = {find_camera(self._hub, name).name for name in request.query.getall("camera", [])}
        return await self._pour(request, "text/event-stream", self._live.events(kinds, cameras))

    async def _pour(
        self, request: web.Request, content_type: str, parts: AsyncIterator[bytes]
    ) -> web.StreamResponse:
        if self._live.clients >= MAX_STREAMS:
            raise RefusalError(503, f"{MAX_STREAMS} streams are open, which is the limit: close one.")
        response = web.StreamResponse(headers={"Content-Type": content_type, "X-Accel-Buffering": "no"})
        self._live.clients += 1
        try:
            await response.prepare(request)
            async for part in parts:
                if request.transport is None:
                    break
                if part:
                    await response.write(part)
                self._allow(request, 0)
        except ConnectionError:
            pass
        finally:
            self._live.clients -= 1
        return response

    async def _detect(self, request: web.Request) -> web.Response:
        if request.content_type == "multipart/form-data":
            raise RefusalError(
                400, "Send the picture itself as the body, as with `curl --data-binary @FILE`."
            )
        self._check_size(request.content_length or 0)
        if self._uploads >= MAX_UPLOADS:
            raise RefusalError(503, f"{MAX_UPLOADS} pictures are waiting, which is the limit: try again.")
        self._uploads += 1
        try:
            self._allow(request, UPLOAD_S)
            body = bytearray()
            async for chunk in request.content.iter_any():
                body += chunk
                self._check_size(len(body))
            self._allow(request, float("inf"))  # the search has deadlines of its own
            return web.json_response(await asyncio.wrap_future(self._searcher.submit(self._search, body)))
        finally:
            self._uploads -= 1

    def _check_size(self, size: int) -> None:
        if size > self._config.max_upload_mb * 1e6:
            limit = f"{self._config.max_upload_mb:g} MB"
            raise RefusalError(413, f"The picture is over the limit of {limit}: see http.max_upload_mb.")

    def _search(self, body: bytearray) -> dict[str, Any]:
        try:
            image = read_image(body, max_pixels=round(self._config.max_upload_megapixels * 1e6))
            return self._hub.detector.detect(image).to_dict()
        except (TooLargeError, SettingError) as error:  # too many pixels, or too many tiles
            raise RefusalError(413, str(error)) from None
        except DeviceError as error:
            raise RefusalError(503, str(error)) from None
        except SourceError as error:
            raise RefusalError(400, str(error)) from None


def _view_of(camera: Camera) -> View:
    if (view := camera.view) is None:
        state = "starting." if camera.is_starting else f"blind. {camera.problem}"
        raise RefusalError(
            503, f"Camera {camera.name} is {state if camera.state.enabled else 'switched off.'}"
        )
    return view


def _picture_options(request: web.Request) -> tuple[bool, int | None]:
    boxes, width = request.query.get("boxes", "1"), request.query.get("width")
    if boxes not in ("0", "1") or not (
        width is None or (width.isdecimal() and len(width) < 6 and int(width))
    ):
        raise RefusalError(400, "boxes is 0 or 1, and width is a number of pixels.")
    return boxes == "1", int(width) if width else None
