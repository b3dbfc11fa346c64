"""The live page's files, and the routes that are its own and may change with it."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from aiohttp import MultipartWriter, web
from pydantic import PositiveInt

from tiledet.boxes import Box
from tiledet.daemon.cameras.camera import Camera, View
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.guard import forbid_change
from tiledet.daemon.web.live import LIVE, Crop
from tiledet.daemon.web.queries import parse_query
from tiledet.daemon.web.routes.dismissals import list_dismissals
from tiledet.daemon.web.routing import Routes, read_parameter
from tiledet.labels import UNUSED, group_of

PAGE = Path(__file__).parent.with_name("page")
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

routes = Routes()


@routes.add("GET", "/")
@routes.add("GET", r"/page/{file:[a-z-]+\.(?:css|js|svg)}", name="asset")
async def get_file(hub: Hub, request: web.Request) -> web.Response:
    return read_file(request.match_info.get("file", "index.html"))


def read_file(name: str) -> web.Response:
    if not (path := PAGE / name).is_file():
        raise web.HTTPNotFound
    return web.Response(body=path.read_bytes(), content_type=PAGE_TYPES[path.suffix], charset="utf-8")


@routes.add("GET", "/api/access")
async def describe_access(hub: Hub, request: web.Request) -> dict[str, Any]:
    reason = forbid_change(hub.config.http, request)
    return {
        "may_change": reason is None,
        "reason": reason,
        "admin_token": hub.config.http.admin_token is not None,
        "record": hub.recorder is not None,
        "clips": any(map(hub.keeps_clips, hub.cameras.values())),
    }


@routes.add("GET", "/page/status")
async def get_status(hub: Hub, request: web.Request) -> web.Response:
    status = {
        "cameras": [
            describe_camera(each) | {"objects": _list_objects(each)} for each in hub.cameras.values()
        ],
        "dismissals": await list_dismissals(hub, request),
        "health": hub.health(),
        "events": hub.journal.end,
        "access": await describe_access(hub, request),
    }
    response = web.json_response(status)
    response.enable_compression()  # it goes each second, also over a slow link
    return response


@routes.add("GET", "/page/choices")
def list_filter_choices(hub: Hub, request: web.Request) -> list[dict[str, Any]]:
    """All that the history can be searched by, also where the camera or the shape has gone."""
    return [each._asdict() for each in hub.history.list_series(parse_query(hub, request))]


@routes.add("GET", "/page/camera-choices")
async def list_form_choices(hub: Hub, request: web.Request) -> dict[str, Any]:
    names = [name for name in dict.fromkeys(hub.detector.names) if name != UNUSED]
    return {
        "classes": list(dict.fromkeys([*filter(None, map(group_of, names)), *names])),
        "usual_classes": hub.config.detector.classes,
        "threshold": statistics.median(hub.detector.thresholds.values()),
        "clips": hub.config.record and hub.config.record.clips,
        "configured": list(hub.config.cameras),
    }


@routes.add("GET", "/page/cameras/{name:[^/]+}/frame")
async def get_frame(hub: Hub, request: web.Request) -> web.Response:
    """A picture with its own boxes and its age, in one answer so that they cannot disagree.

    204 if there is none, or none but the one whose stamp is `after`.
    """
    width = read_parameter(request, "width", PositiveInt, "a number of pixels")
    x1, y1, x2, y2 = read_parameter(request, "crop", Box, "four numbers", ",") or (0, 0, 0, 0)
    if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
        raise RefusalError(400, "crop is a box, in fractions of the picture.")
    camera = hub.cameras.get(request.match_info["name"])
    view = camera.view if camera else None
    if not (camera and view) or view.stamp == request.query.get("after"):
        return web.Response(status=204)
    w, h = view.result.width, view.result.height
    crop = (math.floor(x1 * w), math.floor(y1 * h), math.ceil(x2 * w), math.ceil(y2 * h))
    facts = json.dumps(describe_frame(camera, view, crop), separators=(",", ":"))
    jpeg = await request.app[LIVE].jpeg(camera, view, (False, width, crop))
    form = MultipartWriter("form-data")
    form.append(facts).set_content_disposition("form-data", name="view")
    picture = form.append(jpeg, {"Content-Type": "image/jpeg"})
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
