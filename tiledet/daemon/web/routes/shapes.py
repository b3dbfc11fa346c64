"""The routes that draw, rename, delete and export a camera's zones, masks and lines."""

import json
import time
from typing import Any, cast

import numpy as np
from aiohttp import web

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.counts import narrow_groups
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.cameras.state import KINDS, MAX_SHAPES, Kind, Rename, Shape, record_edits
from tiledet.daemon.config.loading import read_table
from tiledet.daemon.config.tables import LineConfig, MaskConfig, Table, ZoneConfig
from tiledet.daemon.config.values import check_names
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.routing import CAMERA, Routes, find_camera
from tiledet.settings import Polygon

MAX_CLASSES = 100  # of a zone or line: more than COCO has, and one without any takes them all
MAX_RENAMES = 200  # remembered for a camera: each of its shapes a few times over
TABLES: dict[Kind, type[Table]] = {"zones": ZoneConfig, "masks": MaskConfig, "lines": LineConfig}
SHAPE = CAMERA + "/{kind:zones|masks|lines}/{shape:[^/]+}"

routes = Routes()


@routes.add("PUT", SHAPE)
def put_shape(hub: Hub, request: web.Request, body: dict[str, Any]) -> dict[str, Any]:
    """Add or redraw a shape. With `from`, that one goes in the same step, and hands on its past."""
    camera, kind, name = _find_shape(hub, request)
    shape, old_name = _parse_shape(kind, body), request.query.get("from", name)
    with hub.lock:
        others = dict.fromkeys(camera.shapes[kind])
        changes: dict[str, Shape | None] = {name: shape}
        renames = camera.state.renames
        if old_name != name:
            _check_exists(camera, kind, old_name)
            if name in others:
                raise RefusalError(
                    409, f"There is a {kind[:-1]} called {name!r} already: choose another name."
                )
            changes[old_name] = others.pop(old_name)
            renames = [*renames, Rename(kind, old_name, name, time.time())][-MAX_RENAMES:]
        if name not in others and len(others) >= MAX_SHAPES:
            raise RefusalError(400, f"A camera may have up to {MAX_SHAPES} {kind}: delete one first.")
        check_names(others | {name: None})
        narrow_groups(camera.names, camera.groups, shape.classes)
        edits = record_edits(camera.config, kind, getattr(camera.state, kind), changes)
        hub.change(camera, **{kind: edits}, renames=renames)
    return describe_camera(camera)


@routes.add("DELETE", SHAPE)
def delete_shape(hub: Hub, request: web.Request) -> dict[str, Any]:
    camera, kind, name = _find_shape(hub, request)
    with hub.lock:
        _check_exists(camera, kind, name)
        edits = record_edits(camera.config, kind, getattr(camera.state, kind), {name: None})
        hub.change(camera, **{kind: edits})
    return describe_camera(camera)


@routes.add("GET", f"{CAMERA}/shapes.toml")
async def export_shapes(hub: Hub, request: web.Request) -> web.Response:
    """As TOML tables, whose strings and lists are written as JSON's are."""
    camera, write = find_camera(hub, request.match_info["name"]), json.JSONEncoder(ensure_ascii=False).encode
    lines = ["# Put these in place of this camera's zones, masks and lines in the configuration."]
    for kind in KINDS:
        for name, (shape, _) in camera.shapes[kind].items():
            lines += ["", f"[cameras.{write(camera.name)}.{kind}.{write(name)}]"]
            lines += [f"{key} = {write(value)}" for key, value in shape if value is not None]
    return web.Response(text="\n".join(lines) + "\n")


def _find_shape(hub: Hub, request: web.Request) -> tuple[Camera, Kind, str]:
    path = request.match_info
    return find_camera(hub, path["name"]), cast(Kind, path["kind"]), path["shape"]


def _check_exists(camera: Camera, kind: Kind, name: str) -> None:
    if name not in camera.shapes[kind]:
        raise RefusalError(404, f"The camera has no {kind[:-1]} of that name. It may just have been deleted.")


def _parse_shape(kind: Kind, body: Any) -> Shape:
    shape = Shape(**read_table(TABLES[kind], body).model_dump())
    if len(shape.classes or ()) > MAX_CLASSES:
        raise RefusalError(400, f"A {kind[:-1]} may name up to {MAX_CLASSES} classes.")
    if _crosses_itself(shape.points):
        raise RefusalError(400, "The outline crosses itself: give its corners in their order round it.")
    return shape


def _crosses_itself(points: Polygon) -> bool:
    starts = np.array(points)
    edges = np.roll(starts, -1, axis=0) - starts
    offsets = starts[None] - starts[:, None]
    # On which side of each edge each corner lies. Two edges cross if each has the other's ends on both sides.
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    sides = np.sign(sides.round(12))
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())
