"""The page's jobs in real Chromium, on a phone and on a desktop. All share one daemon and one browser."""

import json
import socket
import time
from contextlib import ExitStack
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from selenium.webdriver import Keys

from tests.daemon.conftest import ODD_LABEL, ODD_NAME, make_event
from tests.support.browser import SCREENS, Page, chromium, wait_patiently
from tests.support.daemon import Daemon
from tests.support.servers import free_port, http_server, make_clip
from tiledet.daemon.web.routes import MAX_STREAMS
from tiledet.labels import COCO_80

TOKEN, ADMIN_TOKEN = "k3J+9xQ/mP0aZ7w=", "adm1n+&=/#%"
STILL, GATE, BARN = (f".camera:nth-child({number})" for number in (1, 2, 3))
FRESH = ":is([data-freshness=live],[data-freshness=latest])"  # on a busy machine the daemon itself lags
FETCHED = "return performance.getEntriesByType('resource').map((each) => each.name)"
STILL_WH = (240, 320)
STAGE_MARGIN_PX = 12
OLD_VISITS, OLDEST = 70, round(time.time()) - 3 * 86400  # of the barn, one a minute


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
        source = "{bus_clip}"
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


def shapes(daemon, kind):
    return {shape["name"]: shape for shape in daemon.cameras()[ODD_NAME][kind]}


def open_editor(page):
    page.press(f"{STILL} @edit")
    return find_on_stage(page)


def find_on_stage(page):
    """Gives the function that finds a point of the unzoomed picture on the screen."""
    box = page.locate(f"#stage {FRESH} canvas")
    size = np.array([box["width"], box["height"]])
    shown = np.multiply(STILL_WH, min((size - 2 * STAGE_MARGIN_PX) / STILL_WH))
    return lambda *point: ((box["x"], box["y"]) + size / 2 + np.subtract(point, 0.5) * shown).tolist()


def start_shape(page, button, text=None):
    page.press(button, text)
    page.wait_for("@save")


def save_shape(page):
    page.press("@save")
    page.wait_for("@addZone")


def near(*points):
    return [pytest.approx(point, abs=0.01) for point in points]


def test_it_shows_cameras_visits_and_health_with_names_as_text(page, daemon):
    assert page.driver.current_url == f"{daemon.url}/"
    page.wait_for("#health", "Watching 2 cameras · 1 blind")
    page.wait_for(f"{BARN} .cover", "Connection refused")
    assert page.texts(f"{BARN} .counts") == ["Cannot tell what is there"]
    page.wait_for(f"{STILL} .occupied", ODD_LABEL)
    assert page.texts(f"{STILL} h2") == [ODD_NAME]
    assert page.run("return found[0].scrollWidth <= found[0].clientWidth", f"{STILL} h2")
    page.choose("#recent select", ODD_NAME)
    page.wait_for("#recent .visit", f"{ODD_LABEL} · {ODD_NAME}")
    assert not page.run("return document.querySelector('#odd, img[src=x]')")
    fetched = page.run(FETCHED)
    assert all(url.startswith(daemon.url) for url in fetched)

    # The pixels in the three colours of unusual classes.
    count_boxes = """
        const { data } = found[0].getContext("2d").getImageData(0, 0, found[0].width, found[0].height);
        const colours = [0xff6be3a9, 0xff5ca0ff, 0xffffa8b9];
        return new Uint32Array(data.buffer).filter((pixel) => colours.includes(pixel)).length"""
    assert page.run(count_boxes, f"{STILL} canvas") > 300
    page.press("#layers label", "Objects")
    wait_patiently(lambda: page.run(count_boxes, f"{STILL} canvas") == 0)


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


def test_that_is_nothing_is_seen_and_undone(page, daemon):
    page.wait_for(f"{STILL} .counts li", "1 bus")
    page.press(f"{STILL} @enlarge")
    page.drag(find_on_stage(page)(0.5, 0.3))
    page.wait_for("#visit h2", "Bus")
    page.press("@dismiss", "That is nothing")
    page.wait_for("@dismiss", "Report it again")
    daemon.wait_for_frames(ODD_NAME)
    counts = daemon.cameras()[ODD_NAME]["counts"]
    assert (counts["bus"], counts[ODD_LABEL] > 0) == (0, True)
    page.press("#visit button", "Close")
    page.press("@done")
    page.press(f"{STILL} @history")
    page.wait_for("#history .visit", "Marked as nothing")
    page.press("nav a", "Ignored")
    page.wait_for("#ignored li", f"Bus · {ODD_NAME}")
    page.press("#ignored @undo")
    page.wait_for("#ignored", "Nothing is ignored.")
    wait_patiently(lambda: daemon.cameras()[ODD_NAME]["counts"]["bus"])


def test_history_is_filtered_and_paged_and_its_facts_agree(page):
    def wait_for_visits(count):
        wait_patiently(lambda: len(page.texts("#history .visit")) == count)

    page.choose("#recent select", "barn")  # a quiet camera beside a busy one
    page.wait_for("#recent .visit", "barn")
    page.press(f"{BARN} @history")
    wait_for_visits(60)
    page.press("@more")
    wait_for_visits(OLD_VISITS)
    assert not page.texts("@more")
    page.choose("[name=label]", "car")
    wait_for_visits(7)
    page.choose("[name=after]", f"{datetime.fromtimestamp(OLDEST + 60 * 25):%Y-%m-%dT%H:%M}")
    wait_for_visits(4)
    page.choose("[name=zone]", "door")
    page.wait_for("#history @note", "No visit matches.")
    page.choose("[name=after]", "")
    wait_for_visits(1)
    page.choose("[name=label]", "")
    wait_for_visits(3)
    page.press("#history .visit", "Bus")
    page.press("@older")
    page.type(Keys.ARROW_RIGHT)
    page.wait_for("#visit h2", "Car")
    assert not page.texts("@older")
    page.wait_for("#visit @facts", "Stayed 30 s · Best score 90%")
    assert page.texts("#visit @moments", "In door, for 20 s")
    wait_patiently(lambda: page.run("return found[0].naturalWidth", "#visit img"))


def test_an_alerts_link_opens_its_visit_and_the_clip_plays(page, daemon):
    def find_clip():
        return next(
            (each for each in daemon.ask("/api/objects?camera=gate").json["objects"] if each["clip"]), None
        )

    page.open(f"{daemon.url}/#visit={wait_patiently(find_clip)['object_id']}")
    page.press("@moments button", "Play the clip")
    wait_patiently(lambda: page.run("return found[0]?.currentTime > 0 && found[0].videoWidth", "video"))


def test_rows_hold_still_under_the_readers_hand(page):
    page.wait_for("#recent .visit")
    box = page.locate("#recent li:nth-child(2)")
    point = (box["x"] + 50, box["y"] + 30)
    page.hover(*point)
    under = f"return document.elementFromPoint{point}.closest('li').dataset.id"
    before = page.run(under)
    page.wait_for("#recent @fresh", "new")
    assert page.run(under) == before
    page.press("#recent @fresh")
    wait_patiently(lambda: page.run("return found[0].dataset.id", "#recent li:nth-child(2)") != before)


def test_a_camera_that_is_off_never_looks_empty(page, daemon):
    page.press(f"{STILL} [role=switch]")
    page.wait_for(f"{STILL} .cover", "Switched off")
    page.wait_for("#health", "1 off")
    assert page.texts(f"{STILL} .counts") == ["Not watching"]
    assert daemon.cameras()[ODD_NAME]["enabled"] is False
    page.choose("#recent select", ODD_NAME)
    page.wait_for("#recent .visit", "In view when last watched")
    page.press(f"{STILL} [aria-checked=false]")
    page.wait_for(f"{STILL} .counts .label")


def test_signing_out_and_in_and_the_admin_token(page, daemon):
    page.open(f"{daemon.url}/?token=wrong")
    page.wait_for("#toast", "the saved one is used")
    page.press("#account", "Sign out")
    page.wait_for("#sign-in")
    assert not page.texts("main")
    page.fill("@token", "wrong\n")
    page.wait_for("#sign-in @error", "not the right token")
    page.open(f"{daemon.url}/?token={TOKEN}")  # as it is typed, with its + and =
    page.wait_for(f"{STILL} {FRESH}")  # the first picture moves the cards below it
    page.press(f"{GATE} [role=switch]")
    page.wait_for("#sign-in", "Sign in to make changes")
    page.fill("@token", f"{TOKEN}\n")
    page.wait_for("#sign-in @error", "not the right token")
    assert daemon.cameras()["gate"]["enabled"]
    page.fill("@token", f"{ADMIN_TOKEN}\n")
    page.press(f"{GATE} [aria-checked=false]")
    page.wait_for(f"{GATE} [aria-checked=true]")


@on_desktop
def test_an_old_picture_never_passes_for_live_and_a_failed_list_is_tried_again(page):
    page.command("Network.setBlockedURLs", urls=["*/frame?*", "*/api/objects?*"])
    page.choose("#recent select", "barn")
    page.wait_for("#recent @note", "Cannot load the visits")
    page.wait_for(f"{STILL} [data-freshness=old] .age", "s ago")
    page.command("Network.setBlockedURLs", urls=[])
    page.wait_for(f"{STILL} {FRESH}")
    page.wait_for("#recent .visit", "barn")


@on_desktop
def test_a_slow_link_gets_a_smaller_picture(page):
    link = {"offline": False, "latency": 0, "uploadThroughput": -1}
    page.command("Network.emulateNetworkConditions", downloadThroughput=15_000, **link)
    page.wait_for(f"{STILL} @rate", "Smaller picture")
    page.command("Network.emulateNetworkConditions", downloadThroughput=-1, **link)
    page.wait_for_none(f"{STILL} @rate", "Smaller picture")


@on_desktop
def test_the_page_holds_no_stream_so_any_number_of_windows_may_be_open(page, daemon):
    with ExitStack() as stack:
        streams = [stack.enter_context(daemon.open("/api/stream?kind=event")) for _ in range(MAX_STREAMS)]
        assert {stream.status for stream in streams} == {200}
        page.press(f"{STILL} @enlarge")
        page.wait_for(f"#stage {FRESH}")


@on_desktop
def test_a_hidden_tab_has_nothing_encoded(page, daemon):
    driver, first = page.driver, page.driver.current_window_handle
    driver.switch_to.new_window("tab")
    daemon.wait_for_frames(ODD_NAME)
    encoded = daemon.metric("tiledet_encoded_frames_total")
    daemon.wait_for_frames(ODD_NAME)
    assert daemon.metric("tiledet_encoded_frames_total") == encoded
    driver.close()
    driver.switch_to.window(first)
    wait_patiently(lambda: daemon.metric("tiledet_encoded_frames_total") > encoded)


@pytest.mark.parametrize(
    "query", ["", "width=0&crop=0,0,1,1", "width=9&crop=0,0,0,1", "width=9&crop=0,0,nan,1"]
)
def test_a_wrong_request_for_a_frame_is_refused(daemon, query):
    assert daemon.ask(f"/page/cameras/gate/frame?{query}").status == 400


@pytest.mark.parametrize(
    "path",
    ["/", "/healthz", "/metrics", "/api/stream", "/page/status", "/page/cameras/gate/frame", "/x"],
)
def test_every_route_needs_the_token(daemon, path):
    for query, headers in (
        ("", {}),
        ("?token=", {}),
        ("?token=%C3%BC", {}),
        ("", {"Authorization": "Bearer no"}),
    ):
        answer = daemon.ask(path + query, headers=headers)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_token_opens_it_under_any_name_and_stays_out_of_the_log(daemon):
    assert daemon.ask("/api/detect", b"x", headers={}).status == 401
    assert daemon.ask(f"/api/cameras?token={TOKEN}", headers={"Host": "shed.example"}).status == 200
    with socket.create_connection(("127.0.0.1", daemon.port), 60) as client:
        client.sendall(f"GET /?token={TOKEN} nonsense\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)
    assert TOKEN not in daemon.log


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>Another site")


def test_without_a_token_other_sites_get_nothing_and_a_lost_daemon_shows(browser, tmp_path, empty_clip):
    attempts = """
        const [url, done] = arguments;
        const image = Object.assign(new Image(), { src: `${url}/api/cameras/a/snapshot.jpg` });
        const opaque = fetch(`${url}/metrics`, { mode: "no-cors" });
        const reads = [image.decode(), fetch(`${url}/api/cameras`), opaque];
        Promise.allSettled(reads).then((all) => done(all.map((each) => each.status)))"""
    config = f"""
        detector = {{ device = "cpu", threads = 1 }}
        http.listen = "127.0.0.1:0"
        cameras.a = {{ source = "{empty_clip}", max_fps = 1 }}"""
    page = Page(browser, "desktop")
    with Daemon(tmp_path, config) as daemon, http_server(OtherSite) as other:
        page.open(f"http://rebound.example:{daemon.port}/api/cameras")
        assert "not known by that name" in browser.page_source
        page.open(daemon.url)
        page.wait_for("#health", "Watching 1 camera")
        assert browser.execute_async_script(attempts, daemon.url) == ["fulfilled"] * 3
        page.open(other)
        assert browser.execute_async_script(attempts, daemon.url) == ["rejected"] * 3
        page.open(daemon.url)
        page.wait_for(".counts", "Nothing in view")
    page.wait_for("#health", "No connection")
    page.wait_for(".counts", "Cannot tell what is there")
    assert not page.texts("[data-freshness=live]")
    browser.get_log("browser")
