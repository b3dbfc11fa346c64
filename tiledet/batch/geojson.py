"""Where on the Earth a map's objects are, and the GeoJSON file that says so (RFC 7946)."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tiledet.batch.coco import write_json_list
from tiledet.batch.maps import open_map, read_crs
from tiledet.batch.record import Entry
from tiledet.boxes import Floats, centres
from tiledet.result import Result

NOT_GEOREFERENCED = (
    "it is not georeferenced. Stitch the pictures into a GeoTIFF first, "
    "or use --csv, which gives the camera's GPS position"
)
_DECIMALS = 9  # a tenth of a millimetre, well under any drone's pixel

Ring = list[list[float]]


def locate_objects(path: str, result: Result) -> dict[str, Any]:
    """The longitudes and latitudes of each box's `corners` and of the `centres`, or why it has `no_place`."""
    corners = result.xyxy[:, [0, 1, 0, 3, 2, 3, 2, 1]].reshape(-1, 4, 2)
    points = np.concatenate([corners, centres(result.xyxy)[:, None]], axis=1).reshape(-1, 2)
    with open_map(path) as dataset:
        degrees = _to_degrees(dataset, points.astype(float))
    if isinstance(degrees, str):
        return {"no_place": degrees}
    places = degrees.round(_DECIMALS).reshape(-1, 5, 2)
    return {"corners": places[:, :4].tolist(), "centres": places[:, 4].tolist()}


def _to_degrees(dataset: Any, points_xy: Floats) -> Floats | str:
    from rasterio import transform, warp

    control_points, control_crs = dataset.gcps
    if not dataset.transform.is_identity:
        placement, crs = dataset.transform, read_crs(dataset)
    elif control_points:
        placement, crs = control_points, control_crs
    elif dataset.rpcs:
        placement, crs = dataset.rpcs, "EPSG:4326"
    else:
        return NOT_GEOREFERENCED
    if not crs:
        return "it names no coordinate system. Give it one, as with `rio edit-info --crs EPSG:32633 FILE`"
    if not len(points_xy):
        return points_xy
    # A camera model needs the ground's height, and its own mean height is the best that the file knows.
    heights = np.full(len(points_xy), placement.height_off) if placement is dataset.rpcs else None
    try:
        xs, ys = transform.xy(placement, points_xy[:, 1], points_xy[:, 0], heights, offset="ul")
        degrees = np.transpose(warp.transform(crs, "EPSG:4326", xs, ys))
    except Exception:  # GDAL's errors have no public base class
        degrees = np.full((1, 2), np.nan)
    if not (np.isfinite(degrees).all() and (np.abs(degrees[:, 1]) <= 90).all()):
        return "its coordinates cannot be turned into longitude and latitude. Check its coordinate system"
    degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
    return degrees


def write_geojson(path: Path, entries: Iterable[Entry]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": ')
        write_json_list(file, _list_features(entries))
        file.write("}\n")


def _list_features(entries: Iterable[Entry]) -> Iterator[dict[str, Any]]:
    for result, notes in entries:
        for found, corners in zip(result.to_dict()["detections"], notes["corners"], strict=True):
            properties = {key: found[key] for key in ("label", "class_id", "score", "box")}
            yield {
                "type": "Feature",
                "geometry": build_geometry(corners),
                "properties": properties | {"source": result.source},
            }


def build_geometry(corners: Ring) -> dict[str, Any]:
    """A closed, anticlockwise polygon, or its two halves if it lies across longitude 180."""
    is_split = max(x for x, _ in corners) - min(x for x, _ in corners) > 180
    ring = [[x % 360 if is_split else x, y] for x, y in corners]
    (ax, ay), (bx, by), (cx, cy), (dx, dy) = ring
    if (cx - ax) * (dy - by) < (cy - ay) * (dx - bx):  # the diagonals' cross product has the area's sign
        ring.reverse()
    ring.append(ring[0])
    if not is_split:
        return {"type": "Polygon", "coordinates": [ring]}
    halves = _clip_at_180(ring, -1), [[round(x - 360, _DECIMALS), y] for x, y in _clip_at_180(ring, 1)]
    return {"type": "MultiPolygon", "coordinates": [[[*half, half[0]]] for half in halves if len(half) > 2]}


def _clip_at_180(ring: Ring, side: int) -> Ring:
    kept = []
    for (x1, y1), (x2, y2) in itertools.pairwise(ring):
        if (x1 - 180) * side >= 0:
            kept.append([x1, y1])
        if (x1 - 180) * (x2 - 180) < 0:
            kept.append([180, round(y1 + (y2 - y1) * (180 - x1) / (x2 - x1), _DECIMALS)])
    return kept
