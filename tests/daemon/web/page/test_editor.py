"""Drawing zones and masks."""

from urllib.parse import quote

import numpy as np
import pytest
from selenium.webdriver import Keys

from tests.daemon.conftest import ODD_NAME
from tests.daemon.web.page.conftest import (
    FETCHED,
    STILL,
    STILL_WH,
    find_on_stage,
)
from tests.support.browser import wait_patiently


def shapes(daemon, kind):
    return {shape["name"]: shape for shape in daemon.cameras()[ODD_NAME][kind]}


def open_editor(page):
    page.press(f"{STILL} @edit")
    return find_on_stage(page)


def start_shape(page, button, text=None):
    page.press(button, text)
    page.wait_for("@save")


def save_shape(page):
    page.press("@save")
    page.wait_for("@addZone")


def near(*points):
    return [pytest.approx(point, abs=0.01) for point in points]


def test_a_zone_is_drawn_adjusted_renamed_and_deleted(page, daemon):
    at = open_editor(page)
    start_shape(page, "@addZone")
    for corner in ((0.2, 0.2), (0.8, 0.2), (0.8, 0.8), (0.2, 0.8)):
        page.drag(at(*corner))
    page.drag(at(0.2, 0.2), at(0.3, 0.3), at(0.4, 0.4))
    page.press("#editor @undo")  # the drag, and not the last corner
    page.drag(at(0.5, 0.2))  # into the first side
    page.drag(at(0.8, 0.2))
    page.press("@removeCorner")
    page.drag(at(0.8, 0.8), at(0.85, 0.85), at(0.9, 0.9))
    page.press("@classes label", "bus")
    save_shape(page)
    zone = shapes(daemon, "zones")["zone 1"]
    assert zone["points"] == near((0.2, 0.2), (0.5, 0.2), (0.9, 0.9), (0.2, 0.8))
    assert zone["classes"] == ["bus"]
    page.wait_for("@shapes button", "Drawn here")
    page.wait_for("@shapes button", "From the configuration")
    assert "zone 1" in daemon.ask(page.run("return found[0].pathname", "@export")).body.decode()

    page.drag(at(0.4, 0.5))  # a tap within it opens it
    page.press("@redraw")
    for corner in ((0.2, 0.2), (0.8, 0.2), (0.2, 0.8), (0.8, 0.8)):
        page.drag(at(*corner))
    page.wait_for("@hint", "crosses itself")
    page.press("#editor @undo")
    page.fill("#editor @name", "a/b?")
    save_shape(page)
    assert shapes(daemon, "zones").keys() == {ODD_NAME, "a/b?"}
    assert shapes(daemon, "zones")["a/b?"]["points"] == near((0.2, 0.2), (0.8, 0.2), (0.2, 0.8))

    keep_toasts = (
        "const set = setTimeout; window.setTimeout = (then, ms) => set(then, ms === 8000 ? 6e5 : ms)"
    )
    page.run(keep_toasts)  # or a busy machine would miss Undo
    for undo in (True, False):
        start_shape(page, "@shapes button", "a/b?")
        page.press("@remove")
        page.wait_for("#toast", "Deleted")
        assert shapes(daemon, "zones").keys() == {ODD_NAME}
        if undo:
            page.press("#toast @undo")


def test_a_snug_mask_hides_an_object_and_a_drawing_is_never_lost_unasked(page, daemon):
    def find_bus():
        found = daemon.ask(f"/api/cameras/{quote(ODD_NAME, safe='')}/latest").json["detections"]
        return next((each["box"] for each in found if each["label"] == "bus"), None)

    x1, y1, x2, y2 = np.divide(wait_patiently(find_bus), STILL_WH * 2) + np.array([1, 1, -1, -1]) * 0.03
    at = open_editor(page)
    start_shape(page, "@addMask")
    for corner in ((x1, y1), (x2, y1), (x2, y2), (x1, y2)):
        page.drag(at(*corner))
    page.type(Keys.ESCAPE)
    page.press("#unsaved button", "Keep editing")
    page.wait_for_none("#unsaved")
    page.press("@done")
    page.press("#unsaved button", "Save")
    page.wait_for_none("#stage")
    assert find_bus() is None
    page.wait_for_none(f"{STILL} .counts li", "bus")
    daemon.send("DELETE", f"/api/cameras/{quote(ODD_NAME, safe='')}/masks/mask%201")


def test_zoom_fetches_a_part_and_a_speck_can_be_outlined(page, daemon):
    at = open_editor(page)
    start_shape(page, "@addMask")
    x, y = at(0.5, 0.5)
    for _ in range(2):
        page.zoom(x, y)
    crops = f"{FETCHED}.map((url) => new URL(url).searchParams.get('crop'))"
    wait_patiently(lambda: any(crop and float(crop.split(",")[1]) > 0.3 for crop in page.run(crops)))
    for right, down in ((-5, -5), (5, -5), (5, 5), (-5, 5)):
        page.drag((x + right, y + down))
    save_shape(page)
    points = np.array(shapes(daemon, "masks")["mask 1"]["points"])
    assert points.tolist() == near(*[(0.5, 0.5)] * 4)
    assert np.ptp(points, axis=0) * STILL_WH == pytest.approx([10 / 8] * 2, abs=0.2)  # 8 screen pixels to one
    daemon.send("DELETE", f"/api/cameras/{quote(ODD_NAME, safe='')}/masks/mask%201")
    page.press("@fullScreen")
    wait_patiently(lambda: page.run("return Boolean(document.fullscreenElement)"))
    page.press("@done")
    wait_patiently(lambda: page.run("return !document.fullscreenElement"))
