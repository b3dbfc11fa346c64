"""The routes that are the live page's own, and may change with it."""

import asyncio
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from aiohttp import MultipartWriter, web

from tiledet.daemon.cameras.camera import Camera, View
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.hub import Hub
from tiledet.daemon.web.change_routes import describe_access
from tiledet.daemon.web.guard import Guard
from tiledet.daemon.web.live import Crop, Live
from tiledet.daemon.web.queries import parse_query

MAX_WIDTH = 8192  # no camera's picture is wider


class PageRoutes:
    def __init__(self, hub: Hub, live: Live, guard: Guard) -> None:
        self._hub, self._live, self._guard = hub, live, guard

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/page/status", self._status),
            web.get("/page/choices", self._choices),
            web.get("/page/cameras/{name:[^/]+}/frame", self._frame),
        ]

    async def _status(self, request: web.Request) -> web.Response:
        hub = self._hub
        status = {
            "cameras": [
                describe_camera(each) | {"objects": _list_objects(each)} for each in hub.cameras.values()
            ],
            "health": hub.health(),
            "events": hub.journal.end,
            "access": describe_access(hub, self._guard, request),
        }
        response = web.json_response(status)
        response.enable_compression()  # it goes each second, also over a slow link
        return response

    async def _choices(self, request: web.Request) -> web.Response:
        """All that the history can be searched by, also where the camera or the shape has gone."""
        named = await asyncio.to_thread(self._hub.history.list_series, parse_query(self._hub, request))
        return web.json_response([each._asdict() for each in named])

    async def _frame(self, request: web.Request) -> web.Response:
        """A picture with its own boxes and its age, in one answer so that they cannot disagree.

        204 if there is none, or none but the one whose stamp is `after`.
        """
        try:
            width = int(request.query["width"])
            x1, y1, x2, y2 = map(float, request.query["crop"].split(","))
            if not (0 < width <= MAX_WIDTH and 0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
                raise ValueError
        except (KeyError, ValueError):
            raise web.HTTPBadRequest(reason="Give width in pixels, and crop as four fractions") from None
        camera = self._hub.cameras.get(request.match_info["name"])
        view = camera.view if camera else None
        if not (camera and view) or view.stamp == request.query.get("after"):
            return web.Response(status=204)
        w, h = view.result.width, view.result.height
        crop = (math.floor(x1 * w), math.floor(y1 * h), math.ceil(x2 * w), math.ceil(y2 * h))
        facts = json.dumps(describe_frame(camera, view, crop), separators=(",", ":"))
        form = MultipartWriter("form-data")
        form.append(facts).set_content_disposition("form-data", name="view")
        picture = form.append(await self._live.jpeg(view, False, width, crop), {"Content-Type": "image/jpeg"})
        picture.set_content_disposition("form-data", name="picture", filename="frame.jpg")
        return web.Response(body=form)


def describe_frame(camera: Camera, view: View, crop: Crop) -> dict[str, Any]:
    result = view.result

    def to_fractions(box: Sequence[float]) -> list[float]:
        sides = (result.width, result.height) * 2
        return [round(value / side, 5) for value, side in zip(box, sides, strict=True)]

    return {
        "stamp": view.stamp,
        "age_s": round(view.age_s, 2),
        "settled": view.settled,
        "crop": to_fractions(crop),
        "regions": [to_fractions(region) for region in result.regions.tolist()],
        "boxes": [each | {"box": to_fractions(each["box"])} for each in _list_boxes(camera, view)],
    }


def _list_objects(camera: Camera) -> list[dict[str, Any]]:
    boxes = _list_boxes(camera, view) if (view := camera.view) else ()
    return [{key: each[key] for key in each if key != "box"} for each in boxes if each["state"] != "new"]


def _list_boxes(camera: Camera, view: View) -> Iterator[dict[str, Any]]:
    """What can be seen, what has just gone out of sight, and then what has not arrived yet.

    Whatever was there before the camera was last switched off is left out, until it is seen again.
    """
    standing = camera.relay.list_standing()
    for each in view.result.present:
        is_seen = each.state != "hidden" or each.object_id in standing
        if is_seen or each.track_id is not None:
            facts = {key: getattr(each, key) for key in ("object_id", "label", "box", "zones")}
            yield facts | {"state": "seen" if is_seen else "hidden"}
    counted = {each.track_id for each in view.result.present}
    for found in view.result:
        if found.track_id not in counted:
            yield {"label": found.label, "box": found.box, "zones": [], "state": "new"}
