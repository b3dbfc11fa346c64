"""The page in real Chromium, on a phone and on a desktop. Each file's tests share a daemon and a browser."""

import json
import time
from datetime import datetime, timezone
from urllib.parse import quote

import cv2
import numpy as np
import pytest

from tests.daemon.conftest import ODD_LABEL, ODD_NAME, make_event
from tests.support.browser import SCREENS, Page, chromium
from tests.support.daemon import Daemon
from tests.support.servers import free_port, make_clip
from tiledet.labels import COCO_80

TOKEN, ADMIN_TOKEN = "k3J+9xQ/mP0aZ7w=", "adm1n+&=/#%"
STILL, GATE, BARN = (f".camera:nth-child({number})" for number in (1, 2, 3))
FRESH = ":is([data-freshness=live],[data-freshness=latest])"  # on a busy machine the daemon itself lags
FETCHED = "return performance.getEntriesByType('resource').map((each) => each.name)"
STILL_WH = (240, 320)
STAGE_MARGIN_PX = 12
OLD_VISITS, OLDEST = 70, round(time.time()) - 3 * 86400  # of the barn, one a minute


def add_noise(clip, folder):
    """As a sensor does. A camera that repeats one picture is shown as frozen after a minute."""
    return make_clip(folder / f"noisy-{clip.name}", clip, options=["-vf", "noise=c0s=4:c0f=t", "-qp", "8"])


def record_old_visits(folder):
    picture = cv2.imencode(".jpg", np.full((24, 32, 3), 90, np.uint8))[1].tobytes()
    for number in range(OLD_VISITS):
        arrival = make_event(OLDEST + 60 * number, camera="barn")
        day = folder / f"{datetime.fromtimestamp(arrival.timestamp, timezone.utc):%Y-%m-%d}"
        day.mkdir(parents=True, exist_ok=True)
        (day / f"tiledet-{arrival.object_id}.jpg").write_bytes(picture)
        first = arrival.to_dict() | {"snapshot": f"{day.name}/tiledet-{arrival.object_id}.jpg"}
        first["label"] = "car" if number % 10 == 0 else "bus"
        enter = first | {"zone": "door", "timestamp": arrival.timestamp + 10}
        leave = {"event_type": "departure", "timestamp": arrival.timestamp + 35, "score": 0.9}
        in_zone = [enter, enter | leave | {"duration_s": 20}] * (number < 3)
        events = [first, *in_zone, first | leave | {"duration_s": 30}]
        with (day / f"tiledet-{day.name.replace('-', '')}T000000Z-events-00000000.jsonl").open("a") as file:
            file.writelines(f"{json.dumps(event)}\n" for event in events)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, reference_model, bus_clip):
    """A camera with people who stay, under odd names; one where a bus comes and goes; and a blind one."""
    folder = tmp_path_factory.mktemp("page")
    (folder / "labels.txt").write_text("\n".join([ODD_LABEL, *COCO_80[1:]]))
    blinking = ["-vf", "drawbox=t=fill:c=gray:enable='gt(t,2.5)'"]
    gate_clip = make_clip(folder / "gate.mp4", bus_clip.with_name("bus.png"), 6, blinking)
    record_old_visits(folder / "recordings")
    config = f"""
        http = {{ listen = "127.0.0.1:0", token = "{TOKEN}", admin_token = "{ADMIN_TOKEN}" }}
        record = {{ directory = "recordings", clips = true }}
        [detector]
        model = "{reference_model}"
        labels = "labels.txt"
        device = "cpu"
        tile = "none"
        threads = 1
        [cameras.{json.dumps(ODD_NAME)}]
        source = "{add_noise(bus_clip, folder)}"
        classes = [{json.dumps(ODD_LABEL)}, "bus"]
        threshold = 0.6
        max_fps = 2
        confirm = false
        zones.{json.dumps(ODD_NAME)}.points = [[0, 0], [1, 0], [1, 1], [0, 1]]
        [cameras.gate]
        source = "{gate_clip}"
        classes = ["bus"]
        max_fps = 2
        confirm = false
        leave_after_s = 0.5
        [cameras.barn]
        source = "rtsp://127.0.0.1:{free_port()}/"
        classes = ["car", "bus"]
        zones.door.points = [[0, 0], [1, 0], [1, 1]]"""
    with Daemon(folder, config, token=ADMIN_TOKEN) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture(params=SCREENS)
def page(request, browser, daemon):
    """Opened from a bookmark with the admin token. No test may make a script fail, or the page too wide."""
    page = Page(browser, request.param)
    page.open(f"{daemon.url}/?token={quote(ADMIN_TOKEN, safe='')}")
    page.wait_for(f"{STILL} {FRESH}")
    yield page
    assert page.run("return found[0].scrollWidth") <= page.width
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


on_desktop = pytest.mark.parametrize("page", ["desktop"], indirect=True)
on_phone = pytest.mark.parametrize("page", ["phone"], indirect=True)


def find_on_stage(page, size_wh=STILL_WH):
    """Gives the function that finds a point of the unzoomed picture on the screen."""
    box = page.locate(f"#stage {FRESH} canvas")
    size = np.array([box["width"], box["height"]])
    shown = np.multiply(size_wh, min((size - 2 * STAGE_MARGIN_PX) / size_wh))
    return lambda *point: ((box["x"], box["y"]) + size / 2 + np.subtract(point, 0.5) * shown).tolist()
