"""Where on the Earth a map's objects are, and the GeoJSON file that says so (RFC 7946)."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tiledet.batch.reading.placement import Placement, to_degrees
from tiledet.batch.record import Entry
from tiledet.batch.text import write_json
from tiledet.boxes import centres
from tiledet.errors import SourceError
from tiledet.result import Result

NOT_GEOREFERENCED = (
    "it is not georeferenced. Stitch the pictures into a GeoTIFF first, "
    "or use --csv, which gives the camera's GPS position"
)
_DECIMALS = 9  # a tenth of a millimetre, well under any drone's pixel

Ring = list[list[float]]


def locate_objects(placement: Placement, result: Result) -> dict[str, Any]:
    """The longitudes and latitudes of each box's `corners` and of the `centres`, or why it has `no_place`."""
    corners = result.xyxy[:, [0, 1, 0, 3, 2, 3, 2, 1]].reshape(-1, 4, 2)
    points = np.concatenate([corners, centres(result.xyxy)[:, None]], axis=1).reshape(-1, 2)
    try:
        degrees = to_degrees(placement, points.astype(float))
    except SourceError as error:
        return {"no_place": str(error)}
    places = degrees.round(_DECIMALS).reshape(-1, 5, 2)
    return {"corners": places[:, :4].tolist(), "centres": places[:, 4].tolist()}


def write_geojson(path: Path, entries: Iterable[Entry]) -> None:
    write_json(path, {"type": "FeatureCollection", "features": _list_features(entries)})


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
