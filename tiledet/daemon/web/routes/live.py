"""The routes that show what is there now: health, cameras, live streams and uploads."""

import asyncio
import math
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal

from aiohttp import web
from pydantic import PositiveInt

from tiledet.daemon import metrics
from tiledet.daemon.cameras.camera import Camera, View
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.live import BOUNDARY, KINDS, LIVE, Variant, describe_view
from tiledet.daemon.web.routing import CAMERA, Routes, allow, find_camera, limit_requests, read_parameter
from tiledet.errors import DeviceError, SettingError
from tiledet.sources.pictures.decoders import TooLargeError
from tiledet.sources.pictures.images import read_image

MAX_STREAMS = 32  # a quarter of the connections, so that plain requests always get through
MAX_UPLOADS = 4  # each holds its whole body in memory
UPLOAD_S = 60.0  # the default 20 MB at under 3 Mbit/s
NO_MORE_STREAMS = f"{MAX_STREAMS} streams are open, which is the limit: close one."
NO_MORE_UPLOADS = f"{MAX_UPLOADS} pictures are waiting, which is the limit: try again."

routes = Routes()
_searcher = ThreadPoolExecutor(1, "tiledet-upload")  # one decoded upload in memory at a time


@routes.add("GET", "/healthz")
async def get_health(hub: Hub, request: web.Request) -> web.Response:
    health = hub.health()
    return web.json_response(health, status=200 if health["status"] == "ok" else 503)


@routes.add("GET", "/metrics")
async def get_metrics(hub: Hub, request: web.Request) -> web.Response:
    return web.Response(body=hub.metrics.text(), headers={"Content-Type": metrics.CONTENT_TYPE})


@routes.add("GET", "/api/cameras")
async def list_cameras(hub: Hub, request: web.Request) -> list[dict[str, Any]]:
    return [*map(describe_camera, hub.cameras.values())]


@routes.add("GET", f"{CAMERA}/latest")
async def get_latest(hub: Hub, request: web.Request) -> dict[str, Any]:
    return describe_view(_find_view(hub, request)[1])


@routes.add("GET", f"{CAMERA}/snapshot.jpg")
async def get_snapshot(hub: Hub, request: web.Request) -> web.Response:
    camera, view = _find_view(hub, request)
    jpeg = await request.app[LIVE].jpeg(camera, view, _read_variant(request))
    headers = {"Tiledet-Frame": str(view.result.frame)}
    return web.Response(body=jpeg, content_type="image/jpeg", headers=headers)


@routes.add("GET", f"{CAMERA}/live.mjpg", allow_head=False)
async def stream_pictures(hub: Hub, request: web.Request) -> web.StreamResponse:
    parts = request.app[LIVE].mjpeg(_find_view(hub, request)[0], _read_variant(request))
    return await _stream(request, f"multipart/x-mixed-replace; boundary={BOUNDARY}", parts)


@routes.add("GET", "/api/stream", allow_head=False)
async def stream_events(hub: Hub, request: web.Request) -> web.StreamResponse:
    kinds = set(request.query.getall("kind", KINDS))
    if not kinds <= set(KINDS):
        raise RefusalError(400, f"kind is one of {', '.join(KINDS)}; repeat it for several.")
    cameras = {find_camera(hub, name).name for name in request.query.getall("camera", [])}
    return await _stream(request, "text/event-stream", request.app[LIVE].events(kinds, cameras))


@routes.add("POST", "/api/detect")
async def detect(hub: Hub, request: web.Request) -> dict[str, Any]:
    if request.content_type == "multipart/form-data":
        raise RefusalError(400, "Send the picture itself as the body, as with `curl --data-binary @FILE`.")
    _check_size(hub, request.content_length or 0)
    with limit_requests(request, MAX_UPLOADS, NO_MORE_UPLOADS):
        allow(request, UPLOAD_S)
        body = bytearray()
        async for chunk in request.content.iter_any():
            body += chunk
            _check_size(hub, len(body))
        allow(request, math.inf)  # the search has deadlines of its own
        return await asyncio.wrap_future(_searcher.submit(_search, hub, body))


async def _stream(request: web.Request, content_type: str, parts: AsyncIterator[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, "X-Accel-Buffering": "no"})
    with limit_requests(request, MAX_STREAMS, NO_MORE_STREAMS), suppress(ConnectionError):
        await response.prepare(request)
        async for part in parts:
            if request.transport is None:
                break
            if part:
                await response.write(part)
            allow(request)
    return response


def _check_size(hub: Hub, size: int) -> None:
    if size > (most_mb := hub.config.http.max_upload_mb) * 1e6:
        raise RefusalError(413, f"The picture is over the limit of {most_mb:g} MB: see http.max_upload_mb.")


def _search(hub: Hub, body: bytearray) -> dict[str, Any]:
    try:
        image = read_image(body, max_pixels=round(hub.config.http.max_upload_megapixels * 1e6))
        return hub.detector.detect(image).to_dict()
    except (TooLargeError, SettingError) as error:  # too many pixels, or too many tiles
        raise RefusalError(413, str(error)) from None
    except DeviceError as error:
        raise RefusalError(503, str(error)) from None


def _find_view(hub: Hub, request: web.Request) -> tuple[Camera, View]:
    camera = find_camera(hub, request.match_info["name"])
    if (view := camera.view) is None:
        raise RefusalError(503, camera.explain_absence())
    return camera, view


def _read_variant(request: web.Request) -> Variant:
    boxes = read_parameter(request, "boxes", Literal["0", "1"], "0 or 1")
    return boxes != "0", read_parameter(request, "width", PositiveInt, "a number of pixels"), None
