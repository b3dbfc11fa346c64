"""Make the yard guide's picture: the daemon's page on a desktop, beside its zone editor on a phone.

python -m docs.photograph_page

It needs the `test` extra and Chromium.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from tests.support.browser import Page, chromium, wait_patiently
from tests.support.daemon import Daemon

DOCS = Path(__file__).parent
CONFIG = """
    http.listen = "127.0.0.1:0"
    record = { directory = "recordings", clips = true }
    [cameras.yard]
    source = "yard.mp4"
    zones.path.points = [[0.1, 0.8], [0.7, 0.8], [0.7, 1], [0.1, 1]]
    lines.drive.points = [[0.45, 0.55], [0.4, 0.98]]
"""
VISITS = 6  # fill the list


def photograph(page, daemon):
    """At a moment when the person is on the path, and the bison in view."""

    def is_lively():
        found = daemon.ask("/api/cameras/yard/latest").json["detections"]
        return len(found) == 2 and all(250 < each["box"][0] < 950 for each in found)

    wait_patiently(is_lively)
    return cv2.imdecode(np.frombuffer(page.driver.get_screenshot_as_png(), np.uint8), cv2.IMREAD_COLOR)


def photograph_both(daemon, driver):
    wait_patiently(lambda: len(daemon.ask("/api/objects").json["objects"]) >= VISITS)
    page = Page(driver, "desktop")
    page.command("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
    page.open(daemon.url)
    page.wait_for(".camera .counts li", "path")
    desktop = photograph(page, daemon)
    page = Page(driver, "phone")
    page.open(daemon.url)
    page.press(".camera @edit")
    page.press("@shapes button", "path")
    phone = photograph(page, daemon)
    below = len(desktop) - len(phone)
    return np.hstack(
        [desktop, cv2.copyMakeBorder(phone, 0, below, 16, 0, cv2.BORDER_CONSTANT, value=(90,) * 3)]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.argv[1:] = [f"{folder}/yard.mp4"]
        runpy.run_path(str(DOCS.parent / "examples/make_sample_video.py"), run_name="__main__")
        with Daemon(Path(folder), CONFIG) as daemon, chromium() as driver:
            both = photograph_both(daemon, driver)
    cv2.imwrite(str(DOCS / "page.jpg"), both, [cv2.IMWRITE_JPEG_QUALITY, 85])
