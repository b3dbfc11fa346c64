"""Who may look and change, and what is refused."""

import socket
from http.server import BaseHTTPRequestHandler

import pytest

from tests.daemon.web.page.conftest import (
    ADMIN_TOKEN,
    FRESH,
    GATE,
    STILL,
    TOKEN,
    add_noise,
    find_on_stage,
    on_desktop,
)
from tests.support.browser import Page
from tests.support.daemon import Daemon
from tests.support.servers import http_server


def test_signing_out_and_in_and_the_admin_token(page, daemon):
    page.open(f"{daemon.url}/?token=wrong")
    page.wait_for("#toast", "the saved one is used")
    page.press("#account", "Sign out")
    page.wait_for("#sign-in")
    assert not page.texts("main")
    page.fill("@token", "wrong\n")
    page.wait_for("#sign-in @error", "not the right token")
    page.open(f"{daemon.url}/?token={TOKEN}")  # as it is typed, with its + and =
    page.wait_for(f"{STILL} {FRESH}")
    page.press(f"{GATE} [role=switch]")
    page.wait_for("#sign-in", "Sign in to make changes")
    page.fill("@token", f"{TOKEN}\n")
    page.wait_for("#sign-in @error", "not the right token")
    assert daemon.cameras()["gate"]["enabled"]
    page.fill("@token", f"{ADMIN_TOKEN}\n")
    page.press(f"{GATE} [aria-checked=false]")
    page.wait_for(f"{GATE} [aria-checked=true]")


@on_desktop
@pytest.mark.parametrize("shown", ["a visit", "an unsaved zone"])
def test_signing_out_in_one_tab_leaves_nothing_in_another(page, daemon, shown):
    if shown == "a visit":
        page.press("#recent .visit")
        page.wait_for("#visit img")
    else:
        page.press(f"{STILL} @edit")
        page.press("@addZone")
        page.drag(find_on_stage(page)(0.3, 0.3))
    driver, first = page.driver, page.driver.current_window_handle
    driver.switch_to.new_window("tab")
    page.open(daemon.url)
    page.press("#account", "Sign out")
    page.wait_for("#sign-in")
    driver.close()
    driver.switch_to.window(first)
    page.wait_for("#sign-in")
    assert (
        page.run("return document.querySelector('canvas, [src*=objects], li[data-id], #facts:not(:empty)')")
        is None
    )
    assert page.run("return found.map((dialog) => dialog.id)", "dialog") == ["sign-in"]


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
        cameras.a = {{ source = "{add_noise(empty_clip, tmp_path)}", max_fps = 1 }}"""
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
