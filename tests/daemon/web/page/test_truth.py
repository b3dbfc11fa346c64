"""What the page says when a camera, the daemon or the network is in trouble, and what it counts."""

import math
import socket
import threading
import time
from dataclasses import replace
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest
from selenium.webdriver import Keys

from tests.daemon.conftest import ODD_NAME, make_event
from tests.daemon.door import DOOR, LEFT, InProcess, configure, draw, film, shape_path
from tests.daemon.web.page import doorstep
from tests.daemon.web.page.conftest import ADMIN_TOKEN, FRESH, OLDEST, TOKEN, add_noise, on_desktop, on_phone
from tests.daemon.web.page.doorstep import (
    DOOR_CARD,
    blocking,
    list_shapes,
    open_editor,
)
from tests.support.browser import Page, wait_patiently
from tests.support.servers import free_port
from tiledet.daemon.cameras import camera
from tiledet.daemon.cameras.pace import OVERLOAD, Pace
from tiledet.sources import deadlines

daemon = doorstep.daemon
UP, DOWN = "↑\ufe0e", "↓\ufe0e"


@on_phone
def test_a_frozen_or_lagging_camera_says_so_wherever_its_picture_is(page, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(camera, "FROZEN_S", 0)
        page.wait_for("#health", "Nothing is being watched · 1 blind · 1 frozen")
        page.wait_for(f"{DOOR_CARD} .age", "Frozen")
        assert page.texts(f"{DOOR_CARD} .counts") == ["Cannot tell what is there"]
        assert not page.texts(FRESH)
        page.press(f"{DOOR_CARD} @enlarge")
        page.wait_for("#stage .cover", "very same picture")
    monkeypatch.setattr(Pace, "overload", property(lambda _: OVERLOAD, lambda *_: None), raising=False)
    page.wait_for("#stage .warning", "Most of its frames are dropped")
    page.wait_for("#health", "1 falling behind")


@on_desktop
def test_a_silent_daemon_is_told_before_any_request_has_failed(page, daemon, monkeypatch):
    health, woken = daemon.hub.health, threading.Event()
    monkeypatch.setattr(
        daemon.hub, "health", lambda: woken.wait(60) and health()
    )  # it holds the server's loop
    first_word = """
        const told = () => found[0].textContent === "No connection";
        return new Promise((done) => new MutationObserver(() => told() && done(problems.textContent))
            .observe(found[0], { childList: true }) || told() && done(problems.textContent))"""
    try:
        assert page.run(first_word, "#health") == ""
        page.wait_for(f"{DOOR_CARD} .counts", "Cannot tell what is there")
    finally:
        woken.set()
    page.wait_for(f"{DOOR_CARD} {FRESH}")


def test_only_what_can_be_seen_is_counted_and_a_starting_camera_is_called_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(camera, "FROZEN_S", math.inf)
    monkeypatch.setattr(deadlines, "OPEN_TIMEOUT_S", 600)  # so that the gate is starting throughout
    clip = film(tmp_path / "gone.mp4", (3, draw("across")), (120, draw()))
    page = Page(browser, "phone")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        other = f'[cameras.gate]\nsource = "rtsp://127.0.0.1:{mute.getsockname()[1]}/"'
        config = configure(clip, camera=other).replace("leave_after_s = 0.3", "leave_after_s = 600")
        with InProcess(tmp_path, config) as daemon:
            gate = wait_patiently(
                lambda: "Connecting" in (gate := daemon.cameras()["gate"])["problem"] and gate
            )
            assert gate["state"] == "starting"
            assert "Camera gate is starting." in daemon.ask("/healthz").json["problems"]
            page.open(daemon.url)
            page.wait_for(f"{DOOR_CARD} .counts", "Nothing in view1 just out of sight")
            assert daemon.cameras()["door"]["counts"]["parcel"] == 1
            daemon.send("PUT", f"{DOOR}/detect", {"enabled": False})
            page.wait_for(f"{DOOR_CARD} .counts", "Not watching")
            film(clip, (2, draw()))
            daemon.send("PUT", f"{DOOR}/detect", {"enabled": True})
            page.wait_for(f"{DOOR_CARD} .counts", "Nothing in view")
            assert page.texts(f"{DOOR_CARD} .counts") == ["Nothing in view"]
            assert page.texts("#recent @stay") == ["In view when last watched"]
            page.open("about:blank")


@on_desktop
def test_a_link_and_a_picture_that_met_a_lost_network_come_when_it_is_back(page, daemon):
    (visit,) = daemon.ask(f"/api/objects?before={OLDEST + 1}").json["objects"]
    with blocking(page, "*/api/objects/*"):
        page.open(f"{daemon.url}/#visit={visit['object_id']}")
        page.wait_for("#visit @missing", "Trying again")
        page.wait_for("#recent @noPicture", "Waiting for the picture")
    page.wait_for("#visit img[data-state=shown]")
    page.wait_for_none("#recent @noPicture", "Waiting")
    page.open(f"{daemon.url}/#visit=nonsense")
    page.wait_for("#visit @missing", "That visit is no longer kept, or its link is wrong.")


def test_the_sign_in_box_follows_the_daemon_and_needs_no_storage(browser, tmp_path, parcel_clip):
    config = configure(add_noise(parcel_clip, tmp_path)).replace(':0"', f':{free_port()}"')
    page = Page(browser, "phone")
    block = "Object.defineProperty(window, 'localStorage', { get() { throw new Error('denied'); } })"
    script = page.command("Page.addScriptToEvaluateOnNewDocument", source=block)

    def start(keys=""):
        return InProcess(tmp_path, f"{keys}\n{config}")

    with start(f'http.token = "{TOKEN}"') as daemon:
        page.open(daemon.url)
        page.wait_for("#sign-in")
        page.type(Keys.ESCAPE * 2)
        assert page.texts("#sign-in")
    with start():
        page.wait_for_none("#sign-in")
        page.wait_for(FRESH)
    with start(f'http.admin_token = "{ADMIN_TOKEN}"'):
        page.press("#account", "Sign in")
        page.fill("@token", f"{ADMIN_TOKEN}\n")
        page.wait_for("#account", "Sign out")
        assert not page.texts("#sign-in")
    with start(f'http.token = "{TOKEN}"') as daemon:
        page.wait_for("#health", "Locked")
        page.wait_for("#sign-in")
        page.open(f"{daemon.url}/?token={quote(TOKEN)}")
        page.wait_for(FRESH)
        page.open("about:blank")
    page.command("Page.removeScriptToEvaluateOnNewDocument", **script)
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@on_phone
def test_a_line_is_drawn_and_turned_round_and_a_zone_is_given_a_wait(page, daemon):
    at = open_editor(page)
    page.press("@addLine")
    page.drag(at(0.9, 0.3), at(0.7, 0.3), at(0.6, 0.3))
    page.press("@reverse")
    page.press("@save")
    page.press("@shapes button", "step")
    page.fill("@after", "30\n")
    page.wait_for("@shapes button", "step (after 30 s)")
    points = list_shapes(daemon, "lines")["line 1"]["points"]
    assert points == [pytest.approx(point, abs=0.01) for point in ((0.6, 0.3), (0.9, 0.3))]
    page.wait_for(f"{DOOR_CARD} .counts li", f"line 1 today: {UP} 0 · {DOWN} 0")
    daemon.send("DELETE", f"{DOOR}/lines/line%201")


@on_phone
def test_crossings_are_charted_by_the_hour_and_found_under_a_new_name(page, daemon):
    day, across = datetime.fromtimestamp(round(time.time()) - 86400), {"points": LEFT[:2]}
    day = day.replace(minute=30, second=0)
    daemon.send("PUT", f"{DOOR}/lines/sill", across)
    for hour, way in ((8, "left"), (8, "right"), (8, "right"), (17, "right")):
        arrival = make_event(day.replace(hour=hour).timestamp(), camera="door")
        daemon.hub.history.add(arrival)
        daemon.hub.history.add(replace(arrival, event_type="crossing", line="sill", direction=way))
    coverage, at = daemon.hub.history.coverage, lambda hour: day.replace(hour=hour).timestamp()
    coverage.spans["door"][:0] = [(at(7), at(14)), (at(17) - 600, at(18))]
    daemon.send("PUT", f"{shape_path('lines', ODD_NAME)}?from=sill", across)
    page.wait_for(f"{DOOR_CARD} .counts li", ODD_NAME)

    page.press("nav a", "Counts")
    page.wait_for(".chart")
    page.choose("@day", f"{day + timedelta(days=1):%Y-%m-%d}")  # today, unless midnight has just passed
    page.press("@earlier")
    page.wait_for(".chart:first-child @what", f"{UP} To its left: 1 · {DOWN} To its right: 2")
    assert page.texts(".chart:first-child :is(h2,li>strong)") == [ODD_NAME, "1", "3"]
    heights = page.run("return found.map((node) => node.offsetHeight)", ".chart:first-child i+i")
    assert [height for height in heights if height] == pytest.approx([129, 65], abs=1)
    box = page.locate(".chart:first-child @plot")
    page.drag((box["x"] + box["width"] * (len(heights) - 7.5) / len(heights), box["y"] + 50))
    page.wait_for(".chart:first-child @what", "The camera was not watching")
    page.type(Keys.ARROW_RIGHT)
    page.wait_for(".chart:first-child @what", "right: 1")
    assert page.texts(".chart:first-child @when", "watched for 40 min")
    table = daemon.ask(page.run("return found[0].pathname + found[0].search", "#counts @download")).body
    assert table.decode().count(",right,person,2,3600\r\n") == 1
    page.press(".chart:first-child @visits")
    assert page.wait_for("#history @zones") == [f"Crossed {ODD_NAME}"]
    daemon.send("DELETE", shape_path("lines", ODD_NAME))
    page.press("nav a", "History")
    offered = "return [...found[0].options].map((option) => option.value)"
    wait_patiently(
        lambda: page.run(offered, "[name=zone]") == ["", "step", "door"]
    )  # which the barn once had
    assert page.run(offered, "[name=line]") == ["", ODD_NAME]
