"""Where on the Earth a map's pixels lie."""

import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiledet.boxes import Floats
from tiledet.errors import SourceError

_DEGREES = "EPSG:4326"
_HALF_THE_EQUATOR_M = 2e7
# In a .prj of the old keyword form, GDAL takes any other datum for WGS 84, and misreads or ignores these.
_KEYWORD_DATUM = re.compile(r"^\s*datum\s+(wgs84|wgs72|nad27|nad83|eur|ed50|gda94)\s", re.I | re.M)
_KEYWORD_TRAPS = re.compile(
    r"^\s*(zone\s+-|units\s+ds|xshift\s+-?[1-9]|yshift\s+(?!10{7}\b)-?[1-9])", re.I | re.M
)


class Placement(NamedTuple):
    """A map's georeferencing, which holds after its file has gone."""

    profile: dict[str, Any]  # `crs`, `transform`, `gcps` and `rpcs`, as rasterio writes them
    problem: str | None  # why it gives no longitude and latitude


def read_placement(dataset: Any) -> Placement | None:
    control_points, control_crs = dataset.gcps
    transform = None if dataset.transform.is_identity else dataset.transform
    if not (transform or control_points or dataset.rpcs):
        return None
    crs, problem = dataset.crs or control_crs, None
    if not crs and (transform or control_points):
        try:
            crs = _read_prj(Path(dataset.name))
        except SourceError as error:
            problem = f"{error}. Give it one, as with `rio edit-info --crs EPSG:32633 FILE`"
    profile = {
        "crs": crs and crs.to_wkt(),
        "transform": transform,
        "gcps": control_points,
        "rpcs": dataset.rpcs,
    }
    return Placement({name: value for name, value in profile.items() if value}, problem)


def _read_prj(picture: Path) -> Any:
    """GDAL reads a picture's world file, but not the .prj that comes with it."""
    from rasterio.crs import CRS

    names = (name + end for name in (picture.stem, picture.name) for end in (".prj", ".PRJ", ".Prj"))
    if not (path := next(filter(Path.is_file, map(picture.with_name, names)), None)):
        raise SourceError("it names no coordinate system")
    try:
        text = path.read_text("utf-8-sig", "replace").strip()
        if re.match("projection", text, re.I):
            return _read_keywords(text)
        # Not `from_user_input`, which would fetch an address.
        return CRS.from_string(text) if re.fullmatch(r"EPSG:\d+|\+proj=.*", text) else CRS.from_wkt(text)
    except Exception:  # GDAL's errors have no public base class
        raise SourceError(f"{path.name} holds no coordinate system that can be read with certainty") from None


def _read_keywords(text: str) -> Any:
    """ArcInfo's form, which rasterio reads only beside one of ArcInfo's grids."""
    import rasterio

    if not _KEYWORD_DATUM.search(f"{text}\n") or _KEYWORD_TRAPS.search(text):
        raise ValueError
    with tempfile.TemporaryDirectory() as folder:
        grid = Path(folder, "grid.asc")
        grid.write_text("ncols 1\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n0\n")
        grid.with_suffix(".prj").write_text(text, "utf-8")
        with rasterio.open(grid, driver="AAIGrid") as dataset:
            if not (dataset.crs.is_projected or dataset.crs.is_geographic):
                raise ValueError
            return dataset.crs


def to_degrees(placement: Placement, points_xy: Floats) -> Floats:
    """Longitudes and latitudes. A `SourceError` gives the cause, as the end of a sentence."""
    import rasterio

    if placement.problem:
        raise SourceError(placement.problem)
    if not len(points_xy):
        return points_xy
    try:
        with rasterio.Env():  # which sends GDAL's complaints to the log
            degrees = _transform(placement.profile, points_xy)
    except Exception:  # GDAL's errors have no public base class
        degrees = np.full((1, 2), np.nan)
    if not (np.isfinite(degrees).all() and (np.abs(degrees[:, 1]) <= 90).all()):
        raise SourceError(
            "its coordinates cannot be turned into longitude and latitude. Check its coordinate system"
        )
    degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
    return degrees


def _transform(profile: dict[str, Any], points_xy: Floats) -> Floats:
    from rasterio import transform, warp

    heights = None
    if "transform" in profile:
        model, crs = profile["transform"], profile["crs"]
    elif "gcps" in profile:
        model, crs = _join_across_the_seam(profile["gcps"], profile["crs"])
    else:  # a camera model needs the ground's height, and its own mean height is the best that the file knows
        model, crs = profile["rpcs"], _DEGREES
        heights = np.full(len(points_xy), model.height_off)
    xs, ys = transform.xy(model, points_xy[:, 1], points_xy[:, 0], heights, offset="ul")
    return np.transpose(warp.transform(crs, _DEGREES, xs, ys))


def _join_across_the_seam(points: list[Any], crs: str) -> tuple[list[Any], str]:
    """Control points at 179.9 and -179.9 degrees are neighbours, but a fit would run round the Earth."""
    from rasterio import CRS, warp
    from rasterio.control import GroundControlPoint

    xs, ys = np.transpose([(point.x, point.y) for point in points])
    if np.ptp(xs) <= (180 if CRS.from_wkt(crs).is_geographic else _HALF_THE_EQUATOR_M):
        return points, crs
    longitudes, latitudes = np.array(warp.transform(crs, _DEGREES, xs, ys))
    longitudes = longitudes[0] + (longitudes - longitudes[0] + 180) % 360 - 180
    if not 0 < np.ptp(longitudes) < 90:  # a map of the world
        return points, crs
    places = zip(points, longitudes, latitudes, strict=True)
    return [GroundControlPoint(point.row, point.col, x, y) for point, x, y in places], _DEGREES
