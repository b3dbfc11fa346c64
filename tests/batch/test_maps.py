"""GeoTIFFs: their windows, masks and coordinates."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.control import GroundControlPoint

from tests.batch.conftest import SETTINGS, bison, make_result, read_rows, read_tree, save_picture, search
from tests.conftest import tiledet
from tiledet import SettingError
from tiledet.batch import Outputs, search_files
from tiledet.batch.reading import maps
from tiledet.batch.saving.geojson import build_geometry, locate_objects
from tiledet.batch.searching import local
from tiledet.batch.searching.windows import plan_windows

EARTH_M = 6378137
NORTH_UP = Affine(0.05, 0, 1_500_000, 0, -0.05, 6_000_000)  # Web Mercator is easy to work out by hand


def save_map(path, bands=None, mask=None, **profile):
    bands = bison().transpose(2, 0, 1)[::-1] if bands is None else bands
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    profile = {"driver": "GTiff", "crs": "EPSG:3857", "transform": NORTH_UP, "dtype": bands.dtype} | profile
    with rasterio.open(path, "w", **shape, **profile) as dataset:
        dataset.write(bands)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def save_long_map(path, lefts):
    """Three windows, empty but for a bison's picture at each of these places."""
    profile = {
        "width": 12_000,
        "height": 240,
        "count": 3,
        "dtype": "uint8",
        "nodata": 0,
        "compress": "deflate",
    }
    with rasterio.open(path, "w", crs="EPSG:3857", transform=NORTH_UP, tiled=True, **profile) as dataset:
        for left in lefts:
            dataset.write(bison().transpose(2, 0, 1)[::-1], window=((0, 240), (left, left + 320)))
    return path


def from_mercator(x, y):
    return math.degrees(x / EARTH_M), math.degrees(2 * math.atan(math.exp(y / EARTH_M)) - math.pi / 2)


def read_features(path="a.geojson"):
    return json.loads(Path(path).read_text())["features"]


def read_placement(path):
    return maps.read_map(path, with_sidecars=True).placement


def measure_area(ring):
    x, y = (np.array(ring) - ring[0]).T
    return (x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2


@pytest.mark.parametrize(
    "kind", ["north up", "turned", "south up", "control points", "degrees past 180", "world file"]
)
def test_polygons_lie_where_the_pixels_do(kind):
    transform = {
        "turned": NORTH_UP @ Affine.rotation(30),
        "south up": NORTH_UP @ Affine.scale(1, -1),
        "degrees past 180": Affine(1e-6, 0, 200, 0, -1e-6, -20),
    }.get(kind, NORTH_UP)
    profile = {"transform": transform, "crs": "EPSG:4326" if kind == "degrees past 180" else "EPSG:3857"}
    if kind == "control points":
        corners = [(0, 0), (320, 0), (0, 240), (320, 240)]
        profile |= {
            "transform": None,
            "gcps": [GroundControlPoint(y, x, *transform @ (x, y)) for x, y in corners],
        }
    path = (
        save_map("a.png", driver="PNG", worldfile="yes")
        if kind == "world file"
        else save_map("a.tif", **profile)
    )
    (result,), summary = search(path, geojson="a.geojson", csv="a.csv")

    def locate(x, y):
        x, y = transform @ (x, y)
        return (x - 360, y) if kind == "degrees past 180" else from_mercator(x, y)

    (feature,), (row,), (x1, y1, x2, y2) = read_features(), read_rows("a.csv"), result[0].box
    (ring,) = feature["geometry"]["coordinates"]
    assert ring[0] == ring[-1] and measure_area(ring) > 0 and feature["properties"]["label"] == "animal"
    for corner in [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]:
        assert np.abs(np.subtract(ring, locate(*corner))).max(axis=1).min() < 2e-8  # a tenth of a pixel
    centre = float(row["longitude"]), float(row["latitude"])
    assert centre == pytest.approx(locate((x1 + x2) / 2, (y1 + y2) / 2), abs=2e-8) and not summary.errors


@pytest.mark.parametrize(
    ("crs", "origin", "degrees"),
    [
        ("EPSG:32733", (500_000, 10_000_000), (15, 0)),  # UTM, south
        ("EPSG:2193", (1_600_000, 10_000_000), (173, 0)),  # whose definition names the northing first
        ("EPSG:2263", (984_250, 0), (-74, 40 + 10 / 60)),  # a cone, in feet
        ("EPSG:3035", (4_321_000, 3_210_000), (10, 52)),  # equal area
    ],
)
@pytest.mark.parametrize("in_sidecar", [False, True])
def test_a_projections_origin_is_where_its_definition_puts_it(crs, origin, degrees, in_sidecar):
    transform = Affine.translation(*origin) @ Affine.scale(0.05, -0.05) @ Affine.translation(-30, -20)
    save_map("a.tif", crs=None if in_sidecar else crs, transform=transform)
    if in_sidecar:
        Path("a.prj").write_text(rasterio.CRS.from_string(crs).to_wkt(version="WKT1_ESRI"))
    notes = locate_objects(read_placement("a.tif"), make_result([[20, 10, 40, 30]], (320, 240)))
    assert notes["centres"] == [pytest.approx(degrees, abs=1e-7)]  # a centimetre


def test_a_polygon_across_longitude_180_is_cut_in_two():
    geometry = build_geometry([[179.0, 1], [179.0, 2], [-178.0, 2], [-178.0, 1]])
    assert geometry["type"] == "MultiPolygon"
    assert [measure_area(ring) for (ring,) in geometry["coordinates"]] == [1, 2]
    assert all(abs(x) <= 180 for (ring,) in geometry["coordinates"] for x, _ in ring)


def test_a_plan_turns_a_map_as_a_run_does():
    save_map("a.tif")
    assert tiledet("plan", Path("a.tif").absolute(), "--rotate", 90).stdout.startswith("240 x 320")


def test_a_picture_with_no_place_is_named_and_the_rest_are_mapped():
    local_grid = 'LOCAL_CS["site",UNIT["metre",1]]'
    sources = [
        save_picture("p.jpg"),
        save_map("b.tif", crs=None),
        save_map("c.tif", crs=local_grid),
        save_map("d.tif"),
    ]
    _, summary = search(sources, geojson="a.geojson", csv="a.csv")
    reasons = ["p.jpg on the map: it is not georeferenced", "no coordinate system", "cannot be turned into"]
    assert all(reason in str(error) for reason, error in zip(reasons, summary.errors, strict=True))
    assert [each["properties"]["source"] for each in read_features()] == ["d.tif"]
    assert len(read_rows("a.csv")) == 4


@pytest.mark.parametrize("kind", ["alpha", "mask", "no data", "black", "white", "fifth band"])
def test_no_object_and_no_inference_where_a_map_holds_no_data(kind):
    rgb = np.zeros((3, 240, 1280), np.uint8)
    rgb[..., :320] = rgb[..., 960:] = bison().transpose(2, 0, 1)[::-1]
    opaque = np.zeros((1, 240, 1280), np.uint8)
    opaque[..., :320] = 255
    bands, profile = {
        "alpha": (np.concatenate([rgb, opaque]), {}),
        "fifth band": (np.concatenate([rgb, rgb[:1], opaque]), {"photometric": "rgb"}),
        "mask": (rgb, {"mask": opaque[0]}),
        "no data": (np.where(opaque, rgb, 7).astype(np.uint8), {"nodata": 7}),
        "black": (rgb & opaque, {}),
        "white": (rgb | ~opaque, {}),
    }[kind]
    save_map("a.tif", bands, **profile)
    if kind == "fifth band":
        with rasterio.open("a.tif", "r+") as dataset:
            dataset.colorinterp = [*dataset.colorinterp[:4], rasterio.enums.ColorInterp.alpha]
    (result,), _ = search("a.tif", {"tile": 320, "overlap": 0})
    assert len(result) == 1 and result[0].box[2] < 320
    assert result.inferences == (3 if kind in ("black", "white") else 2)  # of 5


@pytest.mark.parametrize("kind", ["12 bits", "float", "bands in another order", "strips of planes"])
def test_any_kind_of_pixel_gives_the_same_picture(kind):
    rgb = bison().transpose(2, 0, 1)[::-1]
    bands = {
        "12 bits": rgb.astype(np.uint16) << 4,
        "float": rgb / np.float32(255),
        "bands in another order": rgb[::-1],
    }.get(kind, rgb)
    save_map("a.tif", bands, interleave="band")
    if kind == "bands in another order":
        with rasterio.open("a.tif", "r+") as dataset:
            dataset.colorinterp = dataset.colorinterp[::-1]
    image, opaque = maps.read_window("a.tif", (10, 20, 110, 70))
    assert np.abs(image.astype(int) - bison()[20:70, 10:110]).max() <= 1 and opaque.all()


@pytest.mark.parametrize("kind", ["7 bits", "negative", "deep negative", "radar", "palette", "NaN"])
def test_any_kind_of_grey_gives_the_same_picture(kind):
    grey = bison()[None, ..., 0]
    bands, profile = {
        "7 bits": (grey >> 1, {"nbits": 7}),
        "negative": (~grey, {"photometric": "miniswhite"}),
        "deep negative": (~(grey * np.uint16(257)), {"photometric": "miniswhite"}),
        "radar": (grey * np.complex64(1j), {}),
        "palette": (~grey, {}),
        "NaN": (np.where(np.arange(320) < 300, grey / 255, np.nan), {}),
    }[kind]
    save_map("a.tif", bands, **profile)
    if kind == "palette":
        with rasterio.open("a.tif", "r+") as dataset:
            dataset.write_colormap(1, {index: (255 - index,) * 3 for index in range(256)})
    image, opaque = maps.read_window("a.tif", (0, 0, 320, 240))
    assert np.abs(image.astype(int) - grey[0, ..., None])[:, :300].max() <= 1
    assert opaque[:, :300].all() and opaque[:, 300:].any() == (kind != "NaN")


def test_a_long_map_has_one_box_on_each_seam_and_every_output():
    windows = plan_windows((12_000, 240))
    lefts = [
        windows[0][2] - 200,
        windows[2][0] - 30,
    ]  # one is cut by a window's edge, and one is whole in both
    outputs = {"annotated": "out.tif", "crops": "crops", "save_labels": "set", "geojson": "a.geojson"}
    (result,), _ = search(save_long_map("a.tif", lefts), {"tile": 480, "overlap": "50%"}, **outputs)
    (alone,), _ = search(save_picture("alone.png"))
    assert sorted(result.xyxy.tolist()) == [
        pytest.approx(alone.xyxy[0] + (x, 0, x, 0), abs=25) for x in lefts
    ]
    assert (result.width, result.source) == (12_000, "a.tif") and result.inferences <= 16
    assert len(read_features()) == len(read_tree("crops")) == 2
    assert 2 <= len(read_tree("set/images")) == len(read_tree("set/labels")) <= 4
    with rasterio.open("out.tif") as drawn, rasterio.open("a.tif") as original:
        assert (drawn.crs, drawn.transform, drawn.shape) == (original.crs, original.transform, original.shape)
        changed = np.flatnonzero((drawn.read() != original.read()).any(axis=(0, 1)))
        assert (changed.min(), changed.max()) == pytest.approx(
            (result.xyxy[:, 0].min(), result.xyxy.max()), abs=6
        )
        assert drawn.read_masks(1)[100, [0, lefts[0] + 100]].tolist() == [0, 255]


def test_a_map_is_resumed_window_by_window(monkeypatch):
    read, read_window = [], local.read_window

    def fail_once_on_the_last(path, window):
        read.append(window)
        if len(read) == 3:
            raise OSError("the card was pulled")
        return read_window(path, window)

    monkeypatch.setattr(local, "read_window", fail_once_on_the_last)
    settings = {"resume": True, "tile": 480, "overlap": "50%"}
    (error,) = search(save_long_map("a.tif", [0]), settings, csv="a.csv")[1].errors
    assert "card was pulled" in str(error) and "1 of 3 windows" in str(error) and len(read_rows("a.csv")) == 1
    assert search("a.tif", settings, csv="a.csv")[1].counts == {"animal": 1}
    assert read[3:] == read[2:3]


@pytest.mark.parametrize("with_rasterio", [True, False])
def test_an_annotated_geotiff_keeps_its_place(monkeypatch, caplog, with_rasterio):
    monkeypatch.setattr(maps, "has_rasterio", lambda: with_rasterio)
    save_map("a.tif", crs="EPSG:32633")
    search("a.tif", annotated="out.tif")
    with rasterio.open("out.tif") as drawn:
        assert (drawn.crs, drawn.transform) == ("EPSG:32633", NORTH_UP)
    assert "lost" not in caplog.text
    search("a.tif", annotated="out.jpg")
    assert "lost the georeferencing" in caplog.text


def test_geojson_without_rasterio_names_the_command(monkeypatch):
    monkeypatch.setattr("tiledet.batch.refusals.has_rasterio", lambda: False)
    with pytest.raises(SettingError, match="pip install rasterio"):
        search_files("a.tif", Outputs(geojson="a.geojson"), **SETTINGS)


def test_a_map_that_is_cut_short_is_named():
    content = Path(save_map("a.tif")).read_bytes()
    Path("a.tif").write_bytes(content[: len(content) // 2])
    results, summary = search(["a.tif", save_map("b.tif")])
    assert len(results) == 1 and "Cannot read a.tif" in str(summary.errors[0])
