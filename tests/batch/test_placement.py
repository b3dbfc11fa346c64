"""Maps whose coordinate system lies beside them, or that lie across longitude 180."""

from pathlib import Path

import pytest
from rasterio.control import GroundControlPoint

from tests.batch.conftest import make_result, read_rows, save_picture, search
from tests.batch.test_maps import read_placement, save_map
from tiledet.batch.saving.geojson import locate_objects
from tiledet.batch.searching import local

KEYWORDS = "Projection UTM\r\nZone 33\r\nDatum WGS84\r\nUnits METERS\r\nParameters\r\n"


def save_sheet(name="a.tif", world="a.tfw"):
    """At 15 degrees east on the equator, if it is in zone 33."""
    Path(world).write_text("0.05\n0\n0\n-0.05\n500000\n0\n")
    return save_picture(name)


def read_place():
    (row,) = read_rows("a.csv")
    return (round(float(row["longitude"]), 3), round(float(row["latitude"]), 3)) if row["latitude"] else None


@pytest.mark.parametrize(
    ("picture", "world", "prj", "text"),
    [
        ("a.tif", "a.tfw", "a.prj", KEYWORDS),
        ("a.TIF", "a.TFW", "a.PRJ", "\ufeffEPSG:32633\n"),
        ("a.jpg", "a.jgw", "a.jpg.prj", "+proj=utm +zone=33 +datum=WGS84"),
    ],
)
def test_a_prj_in_any_form(picture, world, prj, text):
    Path(prj).write_text(text, "utf-8")
    _, summary = search(save_sheet(picture, world), csv="a.csv")
    assert read_place() == (15, 0) and not summary.errors and not summary.passed_over


@pytest.mark.parametrize(
    "text", ["", "junk", KEYWORDS.replace("WGS84", "TOKYO"), KEYWORDS.replace("33", "-33")]
)
def test_a_prj_that_is_not_understood_is_named_and_costs_no_object(text, caplog):
    Path("a.prj").write_text(text)
    _, summary = search(save_sheet(), csv="a.csv", annotated="out.tif")
    assert read_place() is None and "a.prj holds no coordinate system" in caplog.text and not summary.errors


def test_a_prj_that_comes_later_needs_no_second_search(monkeypatch):
    search(save_sheet(), {"resume": True}, csv="a.csv")
    Path("a.prj").write_text(KEYWORDS)
    monkeypatch.setattr(local, "read_window", None)
    assert not search("a.tif", {"resume": True}, csv="a.csv")[1].errors and read_place() == (15, 0)


@pytest.mark.parametrize(
    ("crs", "west", "east", "longitudes"),
    [
        ("EPSG:4326", 179.999, -179.999, [179.9995, -179.9995]),
        ("EPSG:4326", 359.999, 0.001, [-0.0005, 0.0005]),
        ("EPSG:3857", 20_037_397.02, -20_037_397.02, [179.9995, -179.9995]),
        ("EPSG:4326", -180, 180, [-90, 90]),
    ],
)
def test_control_points_on_both_sides_of_a_seam(crs, west, east, longitudes):
    height = 0.001 if crs == "EPSG:4326" else 111
    points = [
        GroundControlPoint(y, x, lon, -height * y / 240)
        for x, lon in ((0, west), (320, east))
        for y in (0, 240)
    ]
    placement = read_placement(save_map("a.tif", crs=crs, transform=None, gcps=points))
    notes = locate_objects(placement, make_result([[70, 0, 90, 20], [230, 0, 250, 20]], (320, 240)))
    assert [longitude for longitude, _ in notes["centres"]] == pytest.approx(longitudes, abs=1e-6)
