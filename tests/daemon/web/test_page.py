import os
import shutil
import socket
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

import pytest
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService
from selenium.webdriver.common.by import By

from tests.conftest import wait_until
from tests.daemon.conftest import ODD_LABEL, ODD_NAME, odd_config
from tests.support.daemon import Daemon
from tests.support.servers import http_server, need
from tiledet.daemon.config.loading import load_config
from tiledet.daemon.config.variables import Variables

TOKEN = "t0ken+&=/#%"
ENV = {"STREAM_KEY": "s3cr3t", "TOKEN": TOKEN}
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --window-size=1280,900"""


@pytest.fixture(scope="module")
def browser():
    need("chromium", "chromedriver")
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.add_argument(
        "--host-resolver-rules=MAP rebound.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    )
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with Chrome(options, ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, reference_model, bus_clip):
    folder = tmp_path_factory.mktemp("page")
    with Daemon(
        folder, odd_config(folder, reference_model, bus_clip) + 'token = "${TOKEN}"', ENV, TOKEN
    ) as daemon:
        yield daemon
    assert "t0ken" not in daemon.log


@pytest.fixture
def page(browser, daemon):
    """The page, opened from a bookmark with the token, once it shows a picture."""
    browser.get(f"{daemon.url}/?token={quote(TOKEN, safe='')}")
    wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "canvas[data-frame]"), 60)
    return browser


def one(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def text_of(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)


@pytest.mark.parametrize(
    "path", ["/", "/healthz", "/metrics", "/api/cameras", "/api/events", "/api/stream", "/nope"]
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
    assert (
        daemon.ask(f"/api/cameras?token={quote(TOKEN, safe='')}", headers={"Host": "shed.example"}).status
        == 200
    )
    with socket.create_connection(("127.0.0.1", daemon.port), 60) as client:
        client.sendall(f"GET /?token={TOKEN} nonsense\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)
    assert "t0ken" not in daemon.log


def test_it_asks_for_the_token(browser, daemon):
    browser.get(f"{daemon.url}/?token=wrong")
    wait_until(lambda: text_of(browser, ".wrong") == "That is not the token.")
    one(browser, "#sign-in input").send_keys(TOKEN + "\n")
    wait_until(lambda: one(browser, "main").is_displayed())
    browser.get_log("browser")  # the refusals so far


def test_it_shows_cameras_events_and_health_with_names_as_text(page, daemon):
    assert page.current_url == f"{daemon.url}/"
    wait_until(lambda: text_of(page, "#health") == "1 of 2 cameras blind")
    wait_until(lambda: "Connection refused" in text_of(page, ".is-blind .blind"))
    wait_until(lambda: ODD_LABEL in text_of(page, ".counts .occupied"))
    wait_until(lambda: page.execute_script("return document.querySelector('#events img')?.naturalWidth"))
    assert text_of(page, ".camera h2") == ODD_NAME
    assert text_of(page, "#events strong") == ODD_LABEL
    assert not page.find_elements(By.CSS_SELECTOR, "#odd, img[src=x]")
    one(page, "#events button").click()
    assert one(page, "#close-up img").is_displayed()
    assert page.get_log("browser") == []
    fetched = page.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert all(url.startswith(daemon.url) for url in fetched)


def test_boxes_are_drawn_and_can_be_turned_off(page):
    count_yellow = """
        const canvas = document.querySelector("canvas");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return new Uint32Array(data.buffer).filter((pixel) => pixel === 0xff5ad4ff).length"""
    wait_until(lambda: page.execute_script(count_yellow) > 500)
    one(page, "[name=boxes] + span").click()
    assert page.execute_script(count_yellow) == 0


def test_on_a_phone_it_fits_and_a_drawn_mask_is_toml_that_loads(page, daemon, tmp_path):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    wait_until(lambda: page.execute_script("return document.documentElement.scrollWidth") == 360)
    one(page, ".draw").click()
    board = one(page, "#editor canvas")
    wait_until(board.is_displayed)
    width, height = board.size["width"], board.size["height"]
    taps = ActionChains(page, duration=0)
    for x, y in ((-0.25, -0.25), (0.25, -0.25), (0, 0), (0.4, 0.4)):
        taps.move_to_element_with_offset(board, x * width, y * height).click()
    taps.click(one(page, ".undo")).drag_and_drop_by_offset(board, 0, height / 4).perform()
    one(page, "[value=masks] + span").click()
    one(page, "#editor [name=name]").send_keys('the "road"')
    one(page, ".copy").click()
    assert text_of(page, ".copy") == "Copied"
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    edited = daemon.path.with_name("edited.toml")
    edited.write_text(f"{daemon.path.read_text()}\n{one(page, 'textarea').get_property('value')}")
    points = load_config(edited, Variables(ENV)).cameras[ODD_NAME].masks['the "road"'].points
    assert points == [pytest.approx(point, abs=0.01) for point in ((0.25, 0.25), (0.75, 0.25), (0.5, 0.75))]


def test_a_hidden_tab_has_nothing_encoded(page, daemon):
    first = page.current_window_handle
    page.switch_to.new_window("tab")
    daemon.wait_for_frames(ODD_NAME)
    encoded = daemon.metric("tiledet_encoded_frames_total")
    daemon.wait_for_frames(ODD_NAME)
    assert daemon.metric("tiledet_encoded_frames_total") == encoded
    page.close()
    page.switch_to.window(first)
    wait_until(lambda: daemon.metric("tiledet_encoded_frames_total") > encoded)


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
    with Daemon(tmp_path, config) as daemon, http_server(OtherSite) as other:
        browser.get(f"http://rebound.example:{daemon.port}/api/cameras")
        assert "not known by that name" in browser.page_source
        browser.get(daemon.url)
        wait_until(lambda: text_of(browser, "#health") == "Watching 1 camera")
        assert browser.execute_async_script(attempts, daemon.url) == ["fulfilled"] * 3
        browser.get(other)
        assert browser.execute_async_script(attempts, daemon.url) == ["rejected"] * 3
        browser.get(daemon.url)
        wait_until(lambda: text_of(browser, ".counts") == "Nothing in view")
    wait_until(lambda: text_of(browser, "#health") == "No connection")
    assert text_of(browser, ".counts") == "Cannot tell what is there"
