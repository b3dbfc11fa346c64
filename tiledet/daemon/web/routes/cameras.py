"""The routes that add, change, switch, remove, try and find cameras. A refused change alters nothing."""

import asyncio
import base64
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web

from tiledet.daemon.cameras import probe
from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.counts import narrow_groups
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.cameras.state import (
    KINDS,
    MAX_SHAPES,
    CameraState,
    Setup,
    list_configured,
    merge_shapes,
    record_edits,
    summarise,
)
from tiledet.daemon.config.tables import MAX_CAMERAS, CameraConfig
from tiledet.daemon.config.values import check_names
from tiledet.daemon.hub import Hub
from tiledet.daemon.planning import Plan, plan_camera
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.camera_keys import read_body
from tiledet.daemon.web.guard import forbid_change
from tiledet.daemon.web.routing import CAMERA, Routes, allow, find_camera, limit_requests, read_json
from tiledet.errors import SettingError, SourceError
from tiledet.frames import POLL_S
from tiledet.labels import add_mover
from tiledet.life.snapshots import encode_jpeg
from tiledet.sources.onvif.discovery import find_cameras

log = logging.getLogger(__name__)

MAX_PROBES = 2  # each has a process, and a decoder
MAX_SEARCHES = 4  # of the network: one for each person who is looking
PICTURE_WIDTH = 960  # twice the form's, for a dense screen

routes = Routes()
_workers = ThreadPoolExecutor(MAX_PROBES + MAX_SEARCHES, "tiledet-probe")


@routes.add("GET", CAMERA)
async def get_keys(hub: Hub, request: web.Request) -> dict[str, Any]:
    """They can be sent back as they are. They are not for whoever may only look."""
    if reason := forbid_change(hub.config.http, request):
        raise RefusalError(403, reason)
    camera = find_camera(hub, request.match_info["name"])
    return {"source": camera.address} | camera.config.list_settings()


@routes.add("PUT", CAMERA)
def put_camera(hub: Hub, request: web.Request, body: dict[str, Any]) -> dict[str, Any]:
    """Keys that the body leaves out return to their defaults, but the source and the shapes stay."""
    name = request.match_info["name"]
    with hub.lock:
        old = _find_old(hub, name, request.query.get("from"))
        keys, given = read_body(body, old)
        stored = hub.state_file.state.setups.get(old.name) if old else None
        kept = {"source": stored.keys["source"]} if stored and stored.keys and "source" in stored.keys else {}
        keys = kept | {key: value for key, value in keys.items() if key not in KINDS}
        plan = plan_camera(hub.config, name, keys, hub.detector.names)
        state = _replace_shapes(old.state if old else CameraState(), plan.table, given)
        _check_shapes(hub, plan, state)

        setup = Setup(keys=keys, replaces=summarise(hub.config.cameras.get(name)))
        if old and old.name != name:
            setups = {old.name: _mark_removed(hub, old.name), name: setup}
            hub.state_file.save({old.name: None, name: state}, setups)
            hub.remove_camera(old)
        else:
            hub.state_file.save({name: state}, {name: setup})
        if old and (old.name, old.config, old.state) == (name, plan.table, state):
            old.settings_problem = None
            return describe_camera(old)
        log.info("Camera %s was %s.", name, "changed" if old else "added")
        return describe_camera(hub.put_camera(name, plan))


@routes.add("DELETE", CAMERA)
def delete_camera(hub: Hub, request: web.Request) -> dict[str, Any]:
    """Its password, shapes and dismissals go with it. Its history stays."""
    with hub.lock:
        camera = find_camera(hub, name := request.match_info["name"])
        hub.state_file.save({name: None}, {name: _mark_removed(hub, name)})
        hub.remove_camera(camera)
    log.info("Camera %s was removed.", name)
    return {}


@routes.add("PUT", f"{CAMERA}/detect")
def switch_camera(hub: Hub, request: web.Request, body: dict[str, Any]) -> dict[str, Any]:
    camera = find_camera(hub, request.match_info["name"])
    if body.keys() != {"enabled"} or not isinstance(body["enabled"], bool):
        raise RefusalError(400, 'Send {"enabled": true} or {"enabled": false}.')
    hub.switch(camera.name, body["enabled"])
    return describe_camera(camera)


@routes.add("POST", "/api/probe")
async def try_camera(hub: Hub, request: web.Request) -> dict[str, object]:
    old = find_camera(hub, request.query["camera"]) if "camera" in request.query else None
    _, table = read_body(await read_json(request), old)
    if old and old.address is None and table.source == old.config.source:
        raise RefusalError(400, "Only a camera on the network can be tried.")
    allow(request, probe.PROBE_S)
    stop, deadline = threading.Event(), time.monotonic() + probe.PROBE_S

    def look() -> dict[str, object]:
        if isinstance(found := probe.probe(table, stop), probe.Cause):
            return found._asdict()
        picture = base64.b64encode(encode_jpeg(found.image, PICTURE_WIDTH)).decode()
        return {"cause": None, "width": found.size_wh[0], "height": found.size_wh[1], "picture": picture}

    with limit_requests(request, MAX_PROBES, "Other cameras are being tried. Try again in a moment."):
        answer = asyncio.wrap_future(_workers.submit(look))
        try:
            while not answer.done() and request.transport and time.monotonic() < deadline:
                await asyncio.wait([answer], timeout=POLL_S)
        finally:
            stop.set()
        return await answer


@routes.add("POST", "/api/discover")
async def discover(hub: Hub, request: web.Request) -> list[dict[str, Any]]:
    with limit_requests(request, MAX_SEARCHES, "The network is being searched. Try again in a moment."):
        try:
            return [camera._asdict() for camera in await asyncio.wrap_future(_workers.submit(find_cameras))]
        except SourceError as error:
            raise RefusalError(503, str(error)) from None


def _find_old(hub: Hub, name: str, old_name: str | None) -> Camera | None:
    """The camera that is to be changed, if any, once its new name is known to be good."""
    old = hub.cameras.get(name) if old_name is None else find_camera(hub, old_name)
    if old_name not in (None, name):
        if name in hub.cameras:
            raise RefusalError(409, f"There is a camera called {name!r} already: choose another name.")
        if old_name in hub.config.cameras:
            raise RefusalError(409, "This camera's name is in the configuration, so change it there.")
    others = dict.fromkeys(hub.cameras.keys() - {name, old_name})
    if len(others) >= MAX_CAMERAS and name not in hub.cameras:
        raise RefusalError(400, f"There may be up to {MAX_CAMERAS} cameras: remove one first.")
    check_names(others | {name: None})
    return old


def _mark_removed(hub: Hub, name: str) -> Setup | None:
    """A name that the TOML has must be remembered, or the next start would bring it back, or refuse it."""
    config = hub.config
    is_named = name in config.cameras or (config.notify and name in (config.notify.cameras or ()))
    return Setup(replaces=summarise(config.cameras.get(name))) if is_named else None


def _replace_shapes(state: CameraState, table: CameraConfig, given: CameraConfig) -> CameraState:
    """Shapes in a body take the place of all of their kind, as if they had been drawn on the page."""
    for kind in (kind for kind in KINDS if kind in given.model_fields_set):
        if len(wanted := list_configured(given, kind)) > MAX_SHAPES:
            raise RefusalError(400, f"A camera may have up to {MAX_SHAPES} {kind}.")
        edits = record_edits(table, kind, {}, dict.fromkeys(list_configured(table, kind)) | wanted)
        state = state.model_copy(update={kind: edits})
    return state


def _check_shapes(hub: Hub, plan: Plan, state: CameraState) -> None:
    """A zone for a class that its camera no longer looks for would stay empty without a word."""
    for kind in KINDS:
        for name, (shape, _) in merge_shapes(plan.table, state, kind).items():
            try:
                narrow_groups(add_mover(hub.detector.names), plan.groups, shape.classes)
            except SettingError:
                wanted = ", ".join(shape.classes or ())
                reason = f"The {kind[:-1]} {name!r} is for {wanted}. Look for that too, or change it."
                raise RefusalError(400, reason) from None
